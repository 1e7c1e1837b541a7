// Package coordinator runs the state machines of the group and transaction coordinators, one for each
// partition of an internal topic.
//
// An operation runs under its partition's lock. It changes the machine at once, and writes the records
// that say so, which are appended as one batch before the lock is released. So the next operation need
// not wait for the disk, and many share a commit. But none returns until all that it could have seen is
// below the high watermark, even if it only read or failed.
//
// Machines have no undo. If an append or a commit fails, the machine is dropped, those who wait on it
// are told NOT_COORDINATOR, and a new one is loaded from the log.
//
// A machine lives only on its partition's leader, and for one leader epoch. While too few replicas are in
// sync, its steps are ReadOnly and its timers wait.
package coordinator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
	"unicode/utf16"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/internal/replica"
	"github.com/cordwood/cordwood/log"
)

const (
	// loadWait is how long a request waits for a partition to load before its client is told to retry.
	loadWait = 5 * time.Second
	// confirmWait is how long followers are given to confirm their leader.
	confirmWait = time.Second
	// commitTimeout is how long the disk is given before a machine is dropped.
	commitTimeout = 30 * time.Second
	// replicationTimeout takes its place where there are followers, since they may have another leader by then.
	replicationTimeout = 5 * time.Second
	// inSyncInterval is how often a commit that waits for followers looks whether enough are left.
	inSyncInterval = 100 * time.Millisecond
	// A load that fails is tried again after a delay that doubles between these bounds.
	minReloadDelay = 50 * time.Millisecond
	maxReloadDelay = 10 * time.Second
)

var (
	errLoading     = fmt.Errorf("%w: its state is still being read", kerr.CoordinatorLoadInProgress)
	errUnloaded    = fmt.Errorf("%w: its state is being read again", kerr.NotCoordinator)
	errUnconfirmed = fmt.Errorf("%w: its followers have not confirmed that it leads", kerr.NotCoordinator)
	errStopping    = fmt.Errorf("%w: the broker is stopping", kerr.NotCoordinator)
)

// ErrElsewhere says that this broker does not lead a key's partition.
var ErrElsewhere = fmt.Errorf("%w: another broker leads its partition", kerr.NotCoordinator)

// ErrReadOnly is for an operation to answer with, in place of writing, if its Step is ReadOnly.
var ErrReadOnly = fmt.Errorf("%w: fewer replicas of its partition are in sync than min.insync.replicas asks for", kerr.CoordinatorNotAvailable)

// Options configures a Runtime. Logger and Metrics may be nil.
type Options[M Machine] struct {
	Replicas *replica.Manager
	// Topic is replica.OffsetsTopic or replica.TransactionsTopic.
	Topic string
	// New returns an empty machine. The partition's leader epoch is the coordinator's epoch.
	New func(partition, leaderEpoch int32) M
	// Moved, if set, is told that a partition has no machine here, since this broker does not lead it.
	Moved   func(partition int32)
	Logger  *slog.Logger
	Metrics prometheus.Registerer
}

// Runtime owns the machines of one topic. It is safe for concurrent use. Its own errors wrap
// COORDINATOR_NOT_AVAILABLE, COORDINATOR_LOAD_IN_PROGRESS or NOT_COORDINATOR, all of which clients retry.
type Runtime[M Machine] struct {
	Options[M]
	metrics metrics
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup
	// loads is a semaphore.
	loads chan struct{}

	// starting orders the start of shards against Close.
	starting sync.Mutex
	// shards is nil until the topic exists. Its partitions never change after that.
	shards atomic.Pointer[[]*shard[M]]
}

// Start begins to load the topic's partitions, if it exists, and does not wait for them.
func Start[M Machine](options Options[M]) *Runtime[M] {
	options.Logger = cmp.Or(options.Logger, slog.New(slog.DiscardHandler))
	r := &Runtime[M]{Options: options, metrics: newMetrics(options.Metrics, options.Topic), loads: make(chan struct{}, runtime.GOMAXPROCS(0))}
	r.ctx, r.cancel = context.WithCancel(context.Background())
	if r.existingShards() == nil && r.Replicas.Cluster() != nil {
		r.running.Go(r.awaitTopic)
	}
	return r
}

// awaitTopic is for a topic that another broker creates. Its timers must run here before any client calls.
func (r *Runtime[M]) awaitTopic() {
	for r.ctx.Err() == nil {
		_, changed := r.Replicas.Watch()
		if r.existingShards() != nil {
			return
		}
		select {
		case <-changed:
		case <-r.ctx.Done():
		}
	}
}

// Close fails all waiting and later calls, and drops the machines.
func (r *Runtime[M]) Close() {
	r.starting.Lock()
	r.cancel()
	r.starting.Unlock()
	r.running.Wait()
}

// existingShards returns nil if the topic does not exist.
func (r *Runtime[M]) existingShards() []*shard[M] {
	if shards := r.shards.Load(); shards != nil {
		return *shards
	}
	r.starting.Lock()
	defer r.starting.Unlock()
	if shards := r.shards.Load(); shards != nil {
		return *shards
	}
	topic, exists := r.Replicas.Image().Topic(r.Topic)
	if !exists || r.ctx.Err() != nil {
		return nil
	}
	shards := make([]*shard[M], topic.PartitionCount)
	for i := range topic.PartitionCount {
		shards[i] = newShard(r, i)
		r.running.Go(shards[i].run)
	}
	r.shards.Store(&shards)
	return shards
}

// shardOf creates the topic if need be.
func (r *Runtime[M]) shardOf(key string) (*shard[M], error) {
	shards := r.existingShards()
	if shards == nil && r.ctx.Err() == nil {
		topic, _ := r.Replicas.AutomaticTopic(r.Topic)
		if err := r.Replicas.CreateTopics([]replica.NewTopic{topic}, false)[0].Err; err != nil && !errors.Is(err, kerr.TopicAlreadyExists) {
			return nil, unavailable(fmt.Errorf("cannot create %s: %w", r.Topic, err))
		}
		shards = r.existingShards()
	}
	if shards == nil {
		return nil, cmp.Or(r.stopped(), unavailable(fmt.Errorf("%s is being created", r.Topic)))
	}
	return shards[PartitionOf(key, int32(len(shards)))], nil
}

// unavailable hides any Kafka code in cause, since that is about the internal topic and not the request.
func unavailable(cause error) error {
	return fmt.Errorf("%w: %s", kerr.CoordinatorNotAvailable, cause.Error())
}

// PartitionOf places a group id or a transactional id as Kafka does, by Java's hash of a string.
func PartitionOf(key string, partitions int32) int32 {
	var hash int32
	var units [2]uint16
	for _, character := range key {
		for _, unit := range utf16.AppendRune(units[:0], character) {
			hash = 31*hash + int32(unit)
		}
	}
	if hash == math.MinInt32 {
		return 0
	}
	return max(hash, -hash) % partitions
}

// Partition returns the partition that holds a key's state, unless that is led here and offline. It creates the
// topic on first use.
func (r *Runtime[M]) Partition(key string) (int32, error) {
	s, err := r.shardOf(key)
	if err != nil {
		return 0, err
	}
	if _, err := s.partition(); err != nil && !s.isElsewhere() {
		return 0, unavailable(err)
	}
	return s.index, nil
}

// Find returns the broker that leads the partition with a key's state. It creates the topic on first use.
func (r *Runtime[M]) Find(key string) (node int32, _ error) {
	s, err := r.shardOf(key)
	if err != nil {
		return 0, err
	}
	image := r.Replicas.Image()
	topic, _ := image.Topic(r.Topic)
	state, _ := image.Partition(topic.ID, s.index)
	if node = r.Replicas.Status(image, topic, state).Leader; node == metadata.NoLeader {
		return 0, unavailable(fmt.Errorf("%s-%d is offline", r.Topic, s.index))
	}
	return node, nil
}

// Do runs an operation on the machine that holds a key, and returns its error once the step is durable.
// What the operation wrote is stored even if it fails. After an error of the runtime's own, the step may
// or may not be in the log. Ending ctx does not interrupt a commit.
func (r *Runtime[M]) Do(ctx context.Context, key string, operation func(M, *Step) error) error {
	s, err := r.shardOf(key)
	if err == nil {
		_, err = s.do(ctx, plain(operation))
	}
	return err
}

// Confirm fails if another broker may have taken a key's partition over. An operation that writes nothing does not
// find that out by itself, so call this before one whose answer must not be stale.
func (r *Runtime[M]) Confirm(ctx context.Context, key string) error {
	s, err := r.shardOf(key)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, confirmWait)
	defer cancel()
	if partition, err := s.partition(); err == nil && partition.ConfirmLead(ctx) != nil {
		return errUnconfirmed
	}
	return nil // If it is not led here, the operation says so.
}

// DoInTransaction is Do for a step whose records belong to a producer's transaction. If that has ended
// in this partition since it was verified, the operation is not run.
func (r *Runtime[M]) DoInTransaction(ctx context.Context, key string, verified log.Verified, operation func(M, *Step) error) error {
	s, err := r.shardOf(key)
	if err == nil {
		_, err = s.do(ctx, transactional(verified, operation))
	}
	return err
}

// WriteMarker ends a producer's transaction in one partition and its machine, durably.
func (r *Runtime[M]) WriteMarker(ctx context.Context, partition int32, marker log.Marker) error {
	shards := r.existingShards()
	if partition < 0 || int(partition) >= len(shards) {
		return cmp.Or(r.stopped(), error(kerr.UnknownTopicOrPartition))
	}
	_, err := shards[partition].do(ctx, marking[M](marker))
	return err
}

func (r *Runtime[M]) stopped() error {
	if r.ctx.Err() != nil {
		return errStopping
	}
	return nil
}

// Each is Do for every partition that this broker leads, and for none if the topic does not exist. It goes on after an
// error, and returns the first.
func (r *Runtime[M]) Each(ctx context.Context, operation func(M, *Step) error) error {
	shards := r.existingShards()
	first := r.stopped()
	ctx, cancel := context.WithTimeout(ctx, loadWait)
	defer cancel()
	for _, s := range shards {
		if _, err := s.do(ctx, plain(operation)); !errors.Is(err, ErrElsewhere) {
			first = cmp.Or(first, err)
		}
	}
	return first
}

// Glance is Each for a look that changes nothing. It does not wait for the disk or the followers, so it answers while
// writes are stuck, and what it shows may not be durable. Unlike Peek it fails if it misses a partition that is led here.
func (r *Runtime[M]) Glance(ctx context.Context, look func(M) error) error {
	shards := r.existingShards()
	first := r.stopped()
	ctx, cancel := context.WithTimeout(ctx, loadWait)
	defer cancel()
	for _, s := range shards {
		if err := s.glance(ctx, look); !errors.Is(err, ErrElsewhere) {
			first = cmp.Or(first, err)
		}
	}
	return first
}

// Peek shows look each machine that is loaded, under its lock. It waits for neither a load nor the disk,
// so what it shows may not be durable: it is for metrics. look must change nothing.
func (r *Runtime[M]) Peek(look func(M)) {
	for _, s := range r.existingShards() {
		s.mu.Lock()
		if s.current != nil {
			look(s.current.machine)
		}
		s.mu.Unlock()
	}
}

// Await is Do for an operation that either fails or sees to it that the reply is sent, in this step or a
// later one. The machine bounds the wait. If ctx ends first, the reply is still the machine's to send.
func Await[M Machine, T any](ctx context.Context, r *Runtime[M], key string, operation func(M, *Step, *Reply[T]) error) (none T, _ error) {
	s, err := r.shardOf(key)
	if err != nil {
		return none, err
	}
	reply := NewReply[T]()
	t, err := s.do(ctx, plain(func(machine M, step *Step) error { return operation(machine, step, reply) }))
	if err != nil {
		return none, err
	}
	select {
	case <-reply.delivered:
	case <-t.ended:
	case <-ctx.Done():
	}
	select {
	case <-reply.delivered:
		return reply.value, nil
	case <-t.ended:
		return none, errUnloaded
	default:
		return none, errStopping // Or the client has gone, and reads no answer.
	}
}
