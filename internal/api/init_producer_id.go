// InitProducerId, versions 0 to 5. From version 3 a producer sends the id and epoch that it has;
// without a transactional id it gets a new id all the same.
//
// A request with a transactional id is refused.

package api

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func (c call) initProducerID(request *kmsg.InitProducerIDRequest) *kmsg.InitProducerIDResponse {
	id, err := c.newProducerID(request)
	if err != nil {
		return &kmsg.InitProducerIDResponse{ErrorCode: c.code(err), ProducerID: -1, ProducerEpoch: -1}
	}
	return &kmsg.InitProducerIDResponse{ProducerID: id}
}

func (c call) newProducerID(request *kmsg.InitProducerIDRequest) (int64, error) {
	switch {
	case (request.ProducerID == -1) != (request.ProducerEpoch == -1):
		return 0, kerr.InvalidRequest
	case request.TransactionalID != nil && *request.TransactionalID == "":
		return 0, kerr.InvalidRequest
	case request.TransactionalID != nil:
		return 0, errNoTransactions
	}
	id, err := c.replicas.NewProducerID()
	if err != nil {
		if c.warnings.Allow() {
			c.logger.Warn("cannot give out producer ids", "error", err)
		}
		// The Java producer takes a storage error here as fatal, and tries again after this one.
		return 0, kerr.CoordinatorLoadInProgress
	}
	return id, nil
}
