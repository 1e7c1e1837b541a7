package group

import (
	"encoding/binary"
	"errors"
	"log/slog"
	"reflect"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/config"
	"github.com/cordwood/cordwood/internal/coordinator"
	"github.com/cordwood/cordwood/internal/metadata"
)

const (
	sessionTimeout   = 45 * time.Second
	rebalanceTimeout = 60 * time.Second
	week             = 7 * 24 * time.Hour
)

// tester is what testing.T and rapid.T share.
type tester interface {
	Helper()
	Fatalf(format string, args ...any)
}

// entry is a record in the log, or with no key the marker of a transaction.
type entry struct {
	coordinator.Record
	commit bool
}

// rig runs one shard, with group "g", as the runtime would, on a clock that only the test moves.
type rig struct {
	t        tester
	settings config.Groups
	image    *metadata.Image
	now      time.Time
	log      []entry
	shard    *shard
	ids      uint64
}

// newRig has the topic "orders", with four partitions. It takes settings as names and values in turn.
func newRig(t tester, settings ...string) *rig {
	overrides := map[string]string{}
	for pair := range slices.Chunk(settings, 2) {
		overrides[pair[0]] = pair[1]
	}
	loaded, err := config.Load(config.Sources{Overrides: overrides})
	must(t, err)
	r := &rig{t: t, settings: loaded.Groups, image: metadata.NewImage(), now: time.UnixMilli(1_800_000_000_000)}
	r.createTopic("orders", r.newID(), 4)
	r.restart()
	return r
}

func must(t tester, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

func expect[Value any](t tester, what string, got, want Value) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("%s: got %+v, want %+v", what, got, want)
	}
}

func expectError(t tester, what string, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func (r *rig) newID() (id [16]byte) {
	r.ids++
	binary.BigEndian.PutUint64(id[:], r.ids)
	return id
}

func (r *rig) edit(edits ...metadata.Edit) {
	image, err := r.image.Apply(edits...)
	must(r.t, err)
	r.image = image
}

func partitionsFrom(first, end int32) (partitions []metadata.Partition) {
	for index := first; index < end; index++ {
		partitions = append(partitions, metadata.NewPartition(index, 1))
	}
	return partitions
}

func (r *rig) createTopic(name string, id metadata.TopicID, partitions int32) {
	r.edit(metadata.CreateTopic{Name: name, ID: id, Partitions: partitionsFrom(0, partitions)})
}

func (r *rig) topic(name string) metadata.Topic {
	topic, _ := r.image.Topic(name)
	return topic
}

func (r *rig) growTopic(name string) {
	topic := r.topic(name)
	r.edit(metadata.AddPartitions{TopicID: topic.ID, Partitions: partitionsFrom(topic.PartitionCount, topic.PartitionCount+1)})
}

func (r *rig) deleteTopic(name string) {
	r.edit(metadata.DeleteTopic{TopicID: r.topic(name).ID})
	r.step(coordinator.NoProducer, func(step *coordinator.Step) { r.shard.sweep(step, visit.purgeDeletedTopics) })
}

// replayed returns a shard that has read a log and is not started.
func (r *rig) replayed(log []entry) *shard {
	s := newShard(&environment{
		settings: r.settings, image: func() *metadata.Image { return r.image }, newID: r.newID,
		logger: slog.New(slog.DiscardHandler), counters: newCounters(nil),
		groupSettings: func(string) config.GroupSettings {
			return config.GroupSettings{SessionTimeout: sessionTimeout, HeartbeatInterval: time.Second}
		},
	}, 0)
	for _, e := range log {
		if e.Key == nil {
			s.EndTransaction(e.ProducerID, e.commit)
		} else {
			must(r.t, s.Replay(e.Record))
		}
	}
	return s
}

func (r *rig) restart() {
	r.shard = r.replayed(r.log)
	r.step(coordinator.NoProducer, r.shard.Start)
}

func (r *rig) step(producerID int64, work func(*coordinator.Step)) {
	r.t.Helper()
	step := &coordinator.Step{Now: r.now}
	if work(step); step.SizeBytes() > coordinator.MaxStepBytes {
		r.t.Fatalf("a step wrote %d bytes", step.SizeBytes())
	}
	for _, record := range step.Records() {
		record.ProducerID = producerID
		r.log = append(r.log, entry{Record: record})
	}
	step.Finish()
}

func (r *rig) doIn(groupID string, producerID int64, operation func(visit) error) (err error) {
	r.step(producerID, func(step *coordinator.Step) { err = r.shard.visit(step, groupID, operation) })
	return err
}

func (r *rig) do(operation func(visit) error) error {
	return r.doIn("g", coordinator.NoProducer, operation)
}

// wait moves the clock, and stops at each deadline on the way.
func (r *rig) wait(duration time.Duration) {
	end := r.now.Add(duration)
	for due := r.shard.Deadline(); !due.After(end); due = r.shard.Deadline() {
		if due.After(r.now) {
			r.now = due
		}
		r.step(coordinator.NoProducer, r.shard.Expire)
	}
	r.now = end
}

func (r *rig) group() *group { return r.shard.lookUp("g") }

// expectGroup takes the type and state as ListGroups gives them.
func (r *rig) expectGroup(kind string, want state, members int) {
	r.t.Helper()
	listed := r.group().listing()
	expect(r.t, "the group", []any{listed.GroupType, listed.GroupState, r.group().memberCount()}, []any{kind, string(want), members})
}

// commitAs stores an offset for a partition of "orders".
func (r *rig) commitAs(commit Commit, producerID int64, partition int32, offset int64) error {
	commit.Offsets = []Offset{{Topic: "orders", Partition: partition, Offset: offset}}
	if resolveTopics(r.image, commit.Offsets, false) {
		commit.Fail(r.doIn(commit.Group, producerID, func(v visit) error { return v.commit(&commit, producerID) }))
	}
	return commit.Offsets[0].Err
}

// commit is from outside the group.
func (r *rig) commit(producerID int64, partition int32, offset int64) {
	r.t.Helper()
	must(r.t, r.commitAs(Commit{Group: "g", Generation: -1}, producerID, partition, offset))
}

func (r *rig) endTransaction(producerID int64, commit bool) {
	r.log = append(r.log, entry{Record: coordinator.Record{ProducerID: producerID}, commit: commit})
	r.shard.EndTransaction(producerID, commit)
}

func (r *rig) fetch(partition int32, requireStable bool) (found Offset) {
	must(r.t, r.do(func(v visit) error {
		offsets, err := v.fetch(Fetch{MemberEpoch: -1, RequireStable: requireStable, Offsets: []Offset{{Topic: "orders", Partition: partition}}})
		found = offsets[0]
		return err
	}))
	return found
}

func (r *rig) committed(partition int32) int64 { return r.fetch(partition, false).Offset }

func (r *rig) leave(memberID string) (err error) {
	return r.do(func(v visit) error { return v.leave([]kmsg.LeaveGroupRequestMember{{MemberID: memberID}})[0] })
}
