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
	var node int32
	var err error
	switch keyType {
	case groupCoordinator:
		if err = c.need(opDescribe, onGroup, key); err == nil {
			node, err = c.groups.Find(key)
		}
	case transactionCoordinator:
		if err = c.need(opDescribe, onTransactionalID, key); err == nil {
			node, err = c.transactions.Find(key)
		}
	case shareCoordinator:
		err = errNoShareGroups
	default:
		err = errUnknownKeyType
	}
	broker, listens := c.broker(c.replicas.Image(), node)
	if err == nil && !listens {
		err = fmt.Errorf("%w: broker %d has no listener %s", kerr.CoordinatorNotAvailable, node, c.client.Listener)
	}
	if err != nil {
		found := kmsg.FindCoordinatorResponseCoordinator{Key: key, NodeID: -1, Port: -1}
		found.ErrorCode, found.ErrorMessage = c.failure(err)
		return found
	}
	return kmsg.FindCoordinatorResponseCoordinator{Key: key, NodeID: node, Host: broker.Host, Port: broker.Port}
}
