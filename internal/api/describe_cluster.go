// DescribeCluster, versions 0 to 2. Version 1 can ask for controllers, which no listener here
// stands for.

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
	endpoint := c.endpoint()
	response.ClusterID, response.ControllerID = c.replicas.ClusterID(), c.replicas.NodeID()
	response.Brokers = []kmsg.DescribeClusterResponseBroker{
		{NodeID: c.replicas.NodeID(), Host: endpoint.Host, Port: endpoint.Port, Rack: c.rack()},
	}
	if request.IncludeClusterAuthorizedOperations {
		response.ClusterAuthorizedOperations = c.clusterOperations()
	}
	return response
}
