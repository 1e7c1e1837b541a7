// FindCoordinator, versions 0 to 6. Version 1 brings the type of key, and 4 a list of keys.
//
// There are no coordinators. The request is served because librdkafka compresses with lz4 only for
// a broker that offers it, and because consumers of assigned partitions send it if they have a group
// id. They are pointed at this broker, where a client that goes on to join a group learns at once
// that JoinGroup is not supported. An error here would have it try again in silence.

package api

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	groupCoordinator = 0
	noTransactions   = "this broker does not support transactions or share groups"
)

var (
	errNoTransactions = fmt.Errorf("%w: %s", kerr.UnsupportedVersion, noTransactions)
	// librdkafka, which asks in versions before 3, retries in silence after any error but a denial.
	errTransactionsDenied = fmt.Errorf("%w: %s", kerr.TransactionalIDAuthorizationFailed, noTransactions)
)

func (c call) findCoordinator(request *kmsg.FindCoordinatorRequest) *kmsg.FindCoordinatorResponse {
	endpoint := c.endpoint()
	found := kmsg.FindCoordinatorResponseCoordinator{NodeID: c.replicas.NodeID(), Host: endpoint.Host, Port: endpoint.Port}
	if request.CoordinatorType != groupCoordinator {
		found = kmsg.FindCoordinatorResponseCoordinator{NodeID: -1, Port: -1}
		err := errNoTransactions
		if c.version < 3 {
			err = errTransactionsDenied
		}
		found.ErrorCode, found.ErrorMessage = c.failure(err)
	}
	response := &kmsg.FindCoordinatorResponse{
		ErrorCode: found.ErrorCode, ErrorMessage: found.ErrorMessage, NodeID: found.NodeID, Host: found.Host, Port: found.Port,
	}
	for _, found.Key = range request.CoordinatorKeys {
		response.Coordinators = append(response.Coordinators, found)
	}
	return response
}
