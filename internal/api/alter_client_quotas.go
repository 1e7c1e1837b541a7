// AlterClientQuotas, versions 0 and 1.
//
// Unlike Kafka, it refuses request_percentage, controller_mutation_rate and quotas by ip, which are not enforced.

package api

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/metadata"
)

// quotaChange is one entry of the request.
type quotaChange struct {
	entity metadata.QuotaEntity
	editGroup
}

func (c call) alterClientQuotas(request *kmsg.AlterClientQuotasRequest) *kmsg.AlterClientQuotasResponse {
	changes := make([]quotaChange, len(request.Entries))
	if c.mayOnCluster(opAlterConfigs) {
		for i, entry := range request.Entries {
			changes[i] = readQuotaChange(entry)
		}
		c.changeQuotas(changes, request.ValidateOnly)
	} else {
		for i := range changes {
			changes[i].err = kerr.ClusterAuthorizationFailed
		}
	}
	response := kmsg.NewPtrAlterClientQuotasResponse()
	for i, entry := range request.Entries {
		answer := kmsg.NewAlterClientQuotasResponseEntry()
		answer.ErrorCode, answer.ErrorMessage = c.failure(changes[i].err)
		for _, part := range entry.Entity {
			answer.Entity = append(answer.Entity, kmsg.AlterClientQuotasResponseEntryEntity{Type: part.Type, Name: part.Name})
		}
		response.Entries = append(response.Entries, answer)
	}
	return response
}

func readQuotaChange(entry kmsg.AlterClientQuotasRequestEntry) (change quotaChange) {
	for _, part := range entry.Entity {
		if err := change.entity.Add(part.Type, part.Name); err != nil {
			return quotaChange{editGroup: editGroup{err: err}}
		}
	}
	change.err = change.entity.Check()
	_, repeated := distinct(entry.Ops, func(op kmsg.AlterClientQuotasRequestEntryOp) string { return op.Key })
	for _, op := range entry.Ops {
		switch key := metadata.QuotaKey(op.Key); {
		case repeated[op.Key]:
			change.err = fmt.Errorf("%w: %.100q is named more than once for the entity", kerr.InvalidRequest, key)
		case !op.Remove:
			change.edits = append(change.edits, metadata.SetQuota{Entity: change.entity, Key: key, Value: op.Value})
		case key == metadata.ProducerByteRate || key == metadata.ConsumerByteRate:
			change.edits = append(change.edits, metadata.DeleteQuota{Entity: change.entity, Key: key})
		}
	}
	return change
}

func (c call) changeQuotas(changes []quotaChange, validateOnly bool) {
	_, repeated := distinct(changes, func(change quotaChange) metadata.QuotaEntity { return change.entity })
	groups := make([]*editGroup, len(changes))
	for i := range changes {
		if groups[i] = &changes[i].editGroup; groups[i].err == nil && repeated[changes[i].entity] {
			groups[i].err = errRepeated
		}
	}
	c.commitGroups(groups, validateOnly)
}
