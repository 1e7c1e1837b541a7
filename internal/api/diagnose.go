// The requests behind broker doctor. Diagnose needs no right, and shows only what the caller may describe. It needs no
// quorum either.

package api

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/acl"
	"github.com/cordwood/cordwood/internal/doctor"
	"github.com/cordwood/cordwood/internal/extension"
	"github.com/cordwood/cordwood/internal/metadata"
)

// polledAge is how old the examination may be that a poller gets.
const polledAge = 10 * time.Second

// Diagnose returns what a caller may learn of the cluster's problems, from an examination at most 10 s old.
func (h *Handler) Diagnose(ctx context.Context, caller acl.Caller) (doctor.Report, error) {
	return h.report(ctx, caller, polledAge, doctor.DefaultTransactionAge)
}

func (c call) diagnose(ctx context.Context, request extension.DiagnoseRequest) (doctor.Report, error) {
	if request.TransactionAgeMs < 0 {
		return doctor.Report{}, fmt.Errorf("%w: a transaction's age cannot be negative", kerr.InvalidRequest)
	}
	return c.report(ctx, c.who(), 0, cmp.Or(time.Duration(request.TransactionAgeMs)*time.Millisecond, doctor.DefaultTransactionAge))
}

func (h *Handler) report(ctx context.Context, caller acl.Caller, maxAge, transactionAge time.Duration) (doctor.Report, error) {
	o, err := h.examiner.Examine(ctx, maxAge, h.observeQuorum)
	if err != nil {
		return doctor.Report{}, err
	}
	if h.authorizer != nil {
		image := h.image()
		describes := func(kind kmsg.ACLResourceType) func(string) bool {
			return func(name string) bool {
				return h.authorizer.Allows(image, caller, acl.Action{Operation: opDescribe, Type: kind, Name: name})
			}
		}
		o = o.VisibleTo(doctor.Rights{
			Cluster: describes(onCluster)(acl.Cluster), Topic: describes(onTopic), Group: describes(onGroup), TransactionalID: describes(onTransactionalID),
		})
	}
	return doctor.Diagnose(o, time.Now(), transactionAge), nil
}

func (h *Handler) observeQuorum(ctx context.Context) *doctor.Quorum {
	cluster := h.replicas.Cluster()
	if cluster == nil {
		return nil
	}
	view := leadersView(ctx, cluster.Quorum)
	q := &doctor.Quorum{Node: h.replicas.NodeID(), HasLeader: view.Leader != metadata.NoLeader}
	for _, member := range view.Members {
		if !member.Votes {
			continue
		}
		if q.Voters++; member.Progress != nil && !member.Progress.Heard {
			q.Away = append(q.Away, member.Node)
		}
	}
	return q
}

func (c call) observe(ctx context.Context, request extension.ObserveRequest) (doctor.Observations, error) {
	return c.examiner.Observe(ctx, request)
}

func (c call) findOwners(ctx context.Context, request extension.FindOwnersRequest) (extension.FindOwnersResponse, error) {
	return c.transactions.FindOwners(ctx, request)
}

func (c call) identify(context.Context, struct{}) (extension.Identity, error) {
	return extension.Identity{ClusterID: c.replicas.ClusterID(), Node: c.replicas.NodeID()}, nil
}
