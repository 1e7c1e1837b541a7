// DescribeConfigs, versions 1 to 4. Version 3 brings types and documentation.
//
// Only topics, brokers and groups have settings, and only those that have an effect are listed. As in
// Kafka, a broker describes no other broker's.

package api

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/config"
	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/internal/replica"
)

// maxSpareDescriptions is how many more resources one answer may describe than there are topics.
// Each takes a thousand times the bytes that ask for it, so repeats cannot be left unbounded.
const maxSpareDescriptions = 100

var (
	errNoDefaults  = fmt.Errorf("%w: name a topic or a group; their defaults are broker settings", kerr.InvalidRequest)
	errManyRepeats = fmt.Errorf("%w: the request names the same resources too many times", kerr.InvalidRequest)
	errManyGroups  = fmt.Errorf("%w: one request may describe at most %d groups", kerr.InvalidRequest, metadata.MaxGroupsWithSettings)
)

func (c call) describeConfigs(request *kmsg.DescribeConfigsRequest) *kmsg.DescribeConfigsResponse {
	image := c.replicas.Image()
	allowance, groupAllowance := image.TopicCount()+maxSpareDescriptions, metadata.MaxGroupsWithSettings
	response := kmsg.NewPtrDescribeConfigsResponse()
	for _, resource := range request.Resources {
		var entries []config.Entry
		scope, err := c.scope(resource.ResourceType, resource.ResourceName)
		if refusal := c.needOnSettings(opDescribeConfigs, resource.ResourceType, resource.ResourceName); refusal != nil {
			err = refusal
		} else if allowance == 0 {
			err = errManyRepeats
		} else if scope.Group != "" && groupAllowance == 0 {
			err = errManyGroups
		}
		if err == nil {
			entries, err = c.replicas.DescribeSettings(image, scope)
		}
		// Any name is a group's, so those are counted apart.
		if err == nil && scope.Group == "" {
			allowance--
		} else if err == nil {
			groupAllowance--
		}
		answer := kmsg.DescribeConfigsResponseResource{ResourceType: resource.ResourceType, ResourceName: resource.ResourceName}
		answer.ErrorCode, answer.ErrorMessage = c.failure(err)
		for _, entry := range entries {
			if len(resource.ConfigNames) == 0 || slices.Contains(resource.ConfigNames, entry.Name) {
				answer.Configs = append(answer.Configs, describedConfig(entry, request))
			}
		}
		response.Resources = append(response.Resources, answer)
	}
	return response
}

// scope translates the name of something that has settings.
func (c call) scope(kind kmsg.ConfigResourceType, name string) (replica.Scope, error) {
	switch {
	case kind == kmsg.ConfigResourceTypeTopic:
		return replica.Scope{Topic: name}, metadata.ValidateTopicName(name)
	case kind == kmsg.ConfigResourceTypeGroupConfig && name == "":
		return replica.Scope{}, errNoDefaults
	case kind == kmsg.ConfigResourceTypeGroupConfig:
		return replica.Scope{Group: name}, nil
	case kind != kmsg.ConfigResourceTypeBroker:
		return replica.Scope{}, fmt.Errorf("%w: only topics, brokers and groups have settings", kerr.InvalidRequest)
	case name == "":
		return replica.Scope{Node: metadata.ClusterDefault}, nil
	}
	node, err := strconv.ParseInt(name, 10, 32)
	if _, registered := c.replicas.Image().Broker(int32(node)); err != nil || !registered && int32(node) != c.replicas.NodeID() {
		return replica.Scope{}, fmt.Errorf("%w: this is broker %d, and it knows no broker %.20q", kerr.InvalidRequest, c.replicas.NodeID(), name)
	}
	return replica.Scope{Node: int32(node)}, nil
}

func describedConfig(entry config.Entry, request *kmsg.DescribeConfigsRequest) kmsg.DescribeConfigsResponseResourceConfig {
	described := kmsg.DescribeConfigsResponseResourceConfig{
		Name: entry.Name, Value: entry.Value, ReadOnly: entry.ReadOnly, Source: entry.Source, ConfigType: entry.Type, IsSensitive: entry.Sensitive,
	}
	if request.IncludeDocumentation {
		described.Documentation = new(entry.Doc)
	}
	if request.IncludeSynonyms {
		for _, synonym := range entry.Synonyms {
			described.ConfigSynonyms = append(described.ConfigSynonyms, kmsg.DescribeConfigsResponseResourceConfigConfigSynonym{
				Name: synonym.Name, Value: synonym.Value, Source: synonym.Source,
			})
		}
	}
	return described
}
