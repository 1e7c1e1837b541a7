// Package examine gathers what the doctor's rules go by, from this broker and the others of its cluster. Between
// examinations it only notes the disks' free space.
package examine

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/internal/auth"
	"github.com/cordwood/cordwood/internal/doctor"
	"github.com/cordwood/cordwood/internal/extension"
	"github.com/cordwood/cordwood/internal/group"
	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/internal/replica"
	"github.com/cordwood/cordwood/internal/retention"
	"github.com/cordwood/cordwood/internal/task"
	"github.com/cordwood/cordwood/internal/txn"
	"github.com/cordwood/cordwood/internal/vfs"
	"github.com/cordwood/cordwood/logmanager"
)

// stepTimeout is how long the brokers have for each step of an examination. It allows for one that waits for a third.
const stepTimeout = 5 * time.Second

// Options are the parts of a broker. Auth and FS may be nil.
type Options struct {
	Replicas     *replica.Manager
	Logs         *logmanager.Manager
	Groups       *group.Coordinator
	Transactions *txn.Coordinator
	Retention    *retention.Manager
	Auth         *auth.Manager
	// Dirs are the log directories, on FS.
	Dirs []string
	FS   vfs.FS
}

// Examiner is safe for concurrent use.
type Examiner struct {
	options Options
	tasks   *task.Runner
	disks   disks

	// examining is a lock, so that however many ask, one examination runs at a time. It guards the fields below.
	examining    chan struct{}
	last         doctor.Observations
	began, ended time.Time
}

// Start begins to note the disks' free space.
func Start(options Options) *Examiner {
	options.FS = vfs.OrOS(options.FS)
	e := &Examiner{options: options, tasks: task.New(), examining: make(chan struct{}, 1), disks: disks{byPath: map[string]*disk{}}}
	e.tasks.Repeat(task.Job{
		Name: "free-space", Delay: doctor.SampleInterval, Interval: doctor.SampleInterval,
		Run: func(context.Context) { e.NoteFreeSpace(time.Now()) },
	})
	return e
}

// Close stops that.
func (e *Examiner) Close() { e.tasks.Stop() }

// Examine returns observations of the whole cluster, which must not be changed. They are from an examination that began
// after the call, or ended within maxAge before it. quorum gives the quorum's state, or nil for a lone broker.
func (e *Examiner) Examine(ctx context.Context, maxAge time.Duration, quorum func(context.Context) *doctor.Quorum) (doctor.Observations, error) {
	called := time.Now()
	select {
	case e.examining <- struct{}{}:
		defer func() { <-e.examining }()
	case <-ctx.Done():
		return doctor.Observations{}, ctx.Err()
	}
	if e.began.After(called) || maxAge > 0 && called.Sub(e.ended) < maxAge {
		return e.last, nil
	}
	began, o := time.Now(), e.examine(ctx)
	if o.Quorum = quorum(ctx); ctx.Err() != nil {
		return doctor.Observations{}, ctx.Err()
	}
	e.last, e.began, e.ended = o, began, time.Now()
	return o, nil
}

func (e *Examiner) examine(ctx context.Context) (o doctor.Observations) {
	o.Checked = []doctor.Check{
		doctor.Brokers, doctor.Certificates, doctor.Disks, doctor.Replicas, doctor.Damage, doctor.Transactions, doctor.Rebalances,
		doctor.Unread, doctor.Retention, doctor.Compaction,
	}
	image := e.options.Replicas.Image()
	o.Add(doctor.Observations{Partitions: e.leaderless(image)})
	for _, b := range image.Brokers() {
		if b.State == metadata.Fenced && b.ID != e.options.Replicas.NodeID() {
			o.Skip("", "broker %d is fenced, so its disks and replicas were not examined", b.ID)
		}
		if b.State == metadata.Fenced && e.options.Replicas.Cluster() != nil {
			o.Absent = append(o.Absent, doctor.AbsentBroker{Node: b.ID, Fenced: true})
		}
	}
	nodes := append(e.options.Replicas.Running(image), e.options.Replicas.NodeID())
	slices.Sort(nodes)
	var heard []int32
	for _, answer := range askEach(ctx, e, slices.Compact(nodes), extension.Observe, extension.ObserveRequest{}, e.Observe) {
		if answer.Err == nil {
			o.Add(answer.Value)
			heard = append(heard, answer.Node)
			continue
		}
		o.Skip("", "broker %d has not answered, so its disks, partitions and groups were not examined", answer.Node)
		o.Absent = append(o.Absent, doctor.AbsentBroker{Node: answer.Node, Error: extension.Reason(answer.Err)})
	}
	if len(o.Transactions) > 0 {
		e.settle(ctx, &o, heard)
	}
	return o
}

// settle finds the owners of the open transactions.
func (e *Examiner) settle(ctx context.Context, o *doctor.Observations, nodes []int32) {
	var request extension.FindOwnersRequest
	for _, t := range o.Transactions {
		request.ProducerIDs = append(request.ProducerIDs, t.ProducerID)
	}
	slices.Sort(request.ProducerIDs)
	request.ProducerIDs = slices.Compact(request.ProducerIDs)

	internal, _ := e.options.Replicas.Image().Topic(replica.TransactionsTopic)
	var owners []doctor.Owner
	uncovered := internal.PartitionCount
	for _, answer := range askEach(ctx, e, nodes, extension.FindOwners, request, e.options.Transactions.FindOwners) {
		if answer.Err == nil {
			owners, uncovered = append(owners, answer.Value.Owners...), uncovered-answer.Value.Covered
		}
	}
	var after doctor.Observations
	var failed error
	for _, answer := range askEach(ctx, e, nodes, extension.Observe, extension.ObserveRequest{TransactionsOnly: true}, e.Observe) {
		after.Add(answer.Value)
		failed = errors.Join(failed, answer.Err)
	}
	if uncovered != 0 || failed != nil {
		o.Skip(doctor.Transactions, "a coordinator or a leader has not answered, so a hanging transaction may pass for a long one")
	}
	o.Transactions = doctor.Settle(o.Transactions, owners, uncovered == 0, after.Transactions)
}

func askEach[In, Out any](
	ctx context.Context, e *Examiner, nodes []int32, operation extension.Operation[In, Out], request In, local func(context.Context, In) (Out, error),
) []replica.Answer[Out] {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	return replica.AskEach(ctx, e.options.Replicas, nodes, operation, func(int32) In { return request }, local)
}

// leaderless goes by this broker's metadata, since no other may be there to speak for these partitions.
func (e *Examiner) leaderless(image *metadata.Image) (found []doctor.ShortPartition) {
	replicas := e.options.Replicas
	for stored := range image.Topics() {
		topic := replicas.TopicByID(stored.ID)
		for state := range image.Partitions(stored.ID) {
			status := replicas.Status(image, stored, state)
			isBeingCreated := state.Leader != metadata.NoLeader && !state.IsPlacedOn(state.Leader) && !slices.Contains(status.Offline, state.Leader)
			if status.Leader != metadata.NoLeader || isBeingCreated {
				continue
			}
			p := doctor.ShortPartition{
				Partition: doctor.Partition{Topic: stored.Name, Index: state.Index}, Leaderless: true, Missing: state.Replicas,
				Incomplete: slices.ContainsFunc(state.Replicas, func(node int32) bool { return !slices.Contains(status.Offline, node) }),
			}
			if replicas.Cluster() == nil {
				_, err := topic.Partition(state.Index, replica.NoEpoch)
				if err == nil || errors.Is(err, kerr.UnknownTopicID) || errors.Is(err, kerr.UnknownTopicOrPartition) {
					continue // It has just been created or deleted.
				}
				p.Error = err.Error()
			}
			found = append(found, p)
		}
	}
	return found
}
