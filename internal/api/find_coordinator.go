// FindCoordinator, versions 0 to 6. Version 1 brings the type of key, 4 a list of keys, and 6 the keys of
// share groups, which are not supported.
//
// A coordinator's topic is created within the request that first needs it. Kafka has the client ask again.

package api

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// The types of key.
const (
	groupCoordinator       = 0
	transactionCoordinator = 1
	shareCoordinator       = 2
)

var (
	errNoShareGroups  = fmt.Errorf("%w: this broker does not support share groups", kerr.UnsupportedVersion)
	errUnknownKeyType = fmt.Errorf("%w: the type of key is not known", kerr.InvalidRequest)
)

func (c call) findCoordinator(request *kmsg.FindCoordinatorRequest) *kmsg.FindCoordinatorResponse {
	const listVersion = 4
	if c.version < listVersion {
		found := c.coordinatorOf(request.CoordinatorType, request.CoordinatorKey)
		return &kmsg.FindCoordinatorResponse{
			ErrorCode: found.ErrorCode, ErrorMessage: found.ErrorMessage, NodeID: found.NodeID, Host: found.Host, Port: found.Port,
		}
	}
	response := kmsg.NewPtrFindCoordinatorResponse()
	for _, key := range request.CoordinatorKeys {
		response.Coordinators = append(response.Coordinators, c.coordinatorOf(request.CoordinatorType, key))
	}
	return response
}

func (c call) coordinatorOf(keyType int8, key string) kmsg.FindCoordinatorResponseCoordinator {
	var err error
	switch keyType {
	case groupCoordinator:
		if err = c.need(opDescribe, onGroup, key); err == nil {
			_, err = c.groups.Partition(key)
		}
	case transactionCoordinator:
		if err = c.need(opDescribe, onTransactionalID, key); err == nil {
			_, err = c.transactions.Partition(key)
		}
	case shareCoordinator:
		err = errNoShareGroups
	default:
		err = errUnknownKeyType
	}
	if err != nil {
		found := kmsg.FindCoordinatorResponseCoordinator{Key: key, NodeID: -1, Port: -1}
		found.ErrorCode, found.ErrorMessage = c.failure(err)
		return found
	}
	endpoint := c.endpoint()
	return kmsg.FindCoordinatorResponseCoordinator{Key: key, NodeID: c.replicas.NodeID(), Host: endpoint.Host, Port: endpoint.Port}
}
