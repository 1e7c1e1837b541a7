// ListConfigResources, versions 0 and 1. Version 0 lists only subscriptions to client metrics.
//
// There are none of those, and no loggers that can be configured.

package api

import (
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

var configResourceTypes = []kmsg.ConfigResourceType{
	kmsg.ConfigResourceTypeGroupConfig, kmsg.ConfigResourceTypeClientMetrics, kmsg.ConfigResourceTypeBrokerLogger,
	kmsg.ConfigResourceTypeBroker, kmsg.ConfigResourceTypeTopic,
}

func (c call) listConfigResources(request *kmsg.ListConfigResourcesRequest) *kmsg.ListConfigResourcesResponse {
	response := kmsg.NewPtrListConfigResourcesResponse()
	if response.ErrorCode = c.code(c.needOnCluster(opDescribeConfigs)); response.ErrorCode != 0 {
		return response
	}
	for _, kind := range request.ResourceTypes {
		if !slices.Contains(configResourceTypes, kmsg.ConfigResourceType(kind)) {
			response.ErrorCode = c.code(kerr.UnsupportedVersion)
			return response
		}
	}
	for _, kind := range configResourceTypes {
		if c.version >= 1 && (len(request.ResourceTypes) == 0 || slices.Contains(request.ResourceTypes, int8(kind))) {
			for _, name := range c.configResources(kind) {
				response.ConfigResources = append(response.ConfigResources, kmsg.ListConfigResourcesResponseConfigResource{Name: name, Type: int8(kind)})
			}
		}
	}
	return response
}

func (c call) configResources(kind kmsg.ConfigResourceType) (names []string) {
	switch image := c.replicas.Image(); kind {
	case kmsg.ConfigResourceTypeGroupConfig:
		return slices.Collect(image.GroupsWithSettings())
	case kmsg.ConfigResourceTypeBroker:
		for _, broker := range c.brokers(image, true) {
			names = append(names, strconv.Itoa(int(broker.id)))
		}
	case kmsg.ConfigResourceTypeTopic:
		for topic := range image.Topics() {
			names = append(names, topic.Name)
		}
	}
	return names
}
