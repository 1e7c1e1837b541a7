// DescribeCluster, versions 0 to 2. Version 1 can ask for controllers, which only
// other nodes can talk to, and 2 for fenced brokers.

package api

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	brokerEndpoint     = 1
	controllerEndpoint = 2
)

func (c call) describeCluster(request *kmsg.DescribeClusterRequest) *kmsg.DescribeClusterResponse {
	response := kmsg.NewPtrDescribeClusterResponse()
	if request.EndpointType != brokerEndpoint {
		code := kerr.UnsupportedEndpointType
		if request.EndpointType == controllerEndpoint {
			code = kerr.MismatchedEndpointType
		}
		response.ErrorCode, response.ErrorMessage = c.failure(fmt.Errorf("%w: this is a broker's endpoint", code))
		return response
	}
	brokers := c.brokers(c.replicas.Image(), request.IncludeFencedBrokers)
	response.ClusterID, response.ControllerID = c.replicas.ClusterID(), c.controllerID(brokers)
	for _, b := range brokers {
		response.Brokers = append(response.Brokers, kmsg.DescribeClusterResponseBroker{NodeID: b.id, Host: b.Host, Port: b.Port, Rack: b.rack, IsFenced: b.fenced})
	}
	if request.IncludeClusterAuthorizedOperations {
		response.ClusterAuthorizedOperations = c.clusterOperations()
	}
	return response
}
