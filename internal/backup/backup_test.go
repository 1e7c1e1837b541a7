package backup

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/batch"
	"github.com/cordwood/cordwood/internal/e2e/client"
	"github.com/cordwood/cordwood/internal/extension"
	"github.com/cordwood/cordwood/internal/vfs/crashfs"
)

const smallSegments = "segment.bytes=1048576"

// awaitCompaction waits until the cleaner has left fewer records, and has stopped.
func (n *node) awaitCompaction(topic string, below int) {
	n.t.Helper()
	eventually(n.t, "compaction", func() bool { return len(n.records(topic, 0)) < below })
	_, err := Broker{n.client, patience}.pauseCompaction(n.t.Context())
	check(n.t, err)
}

func TestRestoreMatchesAfterCompactionRetentionAndANewTopicOfTheSameName(t *testing.T) {
	t.Parallel()
	source, store := start(t, nil, t.TempDir(), "node.id=7"), newStore(t)
	source.create("compacted", 1, smallSegments)
	source.create("retained", 2, smallSegments)
	source.create("trimmed", 1)
	source.create("emptied", 1)
	source.create("again", 3)
	source.fill("compacted", 0, 25, 3)
	source.fill("retained", 1, 25, 1)
	for _, topic := range []string{"trimmed", "emptied", "again"} {
		source.fill(topic, 0, 3, 1)
	}
	source.produce(&kgo.Record{Topic: "retained", Headers: []kgo.RecordHeader{{Key: "h", Value: []byte("v")}}})
	source.commit("retained", 1, 24)
	source.commit("again", 0, 2)
	atFirst := source.describe()
	first := source.backUp(store)
	if first.CopiedBytes != first.Bytes || source.backUp(store).CopiedBytes != 0 {
		t.Fatalf("the first backup copied %d of %d bytes, or the second copied any", first.CopiedBytes, first.Bytes)
	}

	check(t, source.conn.Set("compacted", "cleanup.policy", "compact"))
	check(t, source.conn.Set("retained", "retention.bytes", "1"))
	check(t, source.conn.DeleteRecords("trimmed", 0, 2))
	check(t, source.conn.DeleteRecords("emptied", 0, 3))
	check(t, source.conn.DeleteTopic("again"))
	source.create("again", 1)
	_, err := source.conn.Produce("again", 0, client.Batch{Records: oneRecord}.Encode())
	check(t, err)
	_, err = source.admin.AlterBrokerConfigs(t.Context(), []kadm.AlterConfig{{Name: "message.max.bytes", Value: new("2000000")}}, 7)
	check(t, err)
	eventually(t, "retention", func() bool { return source.offset("retained", 1, client.Earliest) == 20 })
	source.awaitCompaction("compacted", 9)
	source.backUp(store)
	same(t, restore(t, RestoreOptions{Store: store, Generation: 2}).describe(), atFirst)

	restored := restore(t, RestoreOptions{Store: store}, "node.id=3", "offsets.topic.num.partitions=9")
	same(t, restored.describe(), source.describe())
	if internal, err := restored.admin.ListTopicsWithInternal(t.Context(), "__consumer_offsets"); err != nil ||
		len(internal["__consumer_offsets"].Partitions) != 2 || internal["__consumer_offsets"].Partitions[0].Leader != 3 {
		t.Fatalf("the restored offsets topic is %+v: %v", internal, err)
	}
	restored.fill("emptied", 0, 1, 1)
	if records := restored.records("emptied", 0); len(records) != 1 || !strings.HasPrefix(records[0], "3 ") {
		t.Fatalf("the emptied topic went on with %q", records)
	}
	_, err = restored.tryBackUp(Options{Store: store})
	refused(t, err, "a store is for one cluster")

	last := source.backUp(store)
	listing, err := List(t.Context(), store)
	check(t, err)
	if len(listing.Generations) != 2 || listing.StoredBytes != last.Bytes || last.FreedBytes < 4e6 {
		t.Fatalf("after %+v the store has %+v", last, listing)
	}

	one := restore(t, RestoreOptions{Store: store, Topics: []string{"trimmed"}})
	same(t, one.records("trimmed", 0), source.records("trimmed", 0))
	if topics, err := one.admin.ListTopics(t.Context()); err != nil || len(topics) != 1 {
		t.Fatalf("with one topic chosen there are %v: %v", topics.Names(), err)
	}
}

// slowly makes the chunks small enough for a megabyte to be several.
func (n *node) slowly(store Store, reporter Reporter) (Result, error) {
	w, err := NewWriter(n.t.Context(), Options{Broker: Broker{n.client, patience}, Store: store, Reporter: reporter})
	check(n.t, err)
	defer func() { check(n.t, w.Close()) }()
	w.chunkBytes = minChunkBytes
	return w.Backup(n.t.Context())
}

// during returns a store that holds the first uploads back until action has run.
func during(store Store, action func()) Store {
	var once sync.Once
	return watchedStore{store, func(string) error {
		once.Do(action)
		return nil
	}}
}

func TestCompactionDuringTheCopyLosesNoKey(t *testing.T) {
	t.Parallel()
	source, store := start(t, nil, t.TempDir()), newStore(t)
	source.create("state", 1, smallSegments)
	source.fill("state", 0, 22, 22)
	_, err := source.slowly(during(store, func() {
		// Every record of the cut now gives way to one beyond it.
		source.fill("state", 0, 33, 22)
		check(t, source.conn.Set("state", "cleanup.policy", "compact"))
		eventually(t, "compaction", func() bool { return len(source.records("state", 0)) <= 27 })
	}), quiet())
	check(t, err)
	same(t, restore(t, RestoreOptions{Store: store}).records("state", 0), source.records("state", 0))
}

func TestABackupPausesACleanerThatKeepsOvertakingIt(t *testing.T) {
	t.Parallel()
	source, store := start(t, nil, t.TempDir()), newStore(t)
	source.create("state", 1, smallSegments, "cleanup.policy=compact", "min.cleanable.dirty.ratio=0")
	source.fill("state", 0, 12, 12)
	resume, err := Broker{source.client, patience}.pauseCompaction(t.Context())
	check(t, err)
	source.fill("state", 0, 24, 12)
	time.Sleep(50 * time.Millisecond) // Five backoffs. If it is too short, the test shows less.
	if count := len(source.records("state", 0)); count != 36 {
		t.Fatalf("a paused cleaner left %d records", count)
	}
	_, err = source.slowly(during(store, func() {
		resume()
		eventually(t, "compaction", func() bool { return len(source.records("state", 0)) < 20 })
	}), quiet())
	check(t, err)
	// The pause has ended with the backup.
	source.fill("state", 0, 24, 12)
	eventually(t, "compaction", func() bool { return len(source.records("state", 0)) < 24 })
}

func TestARunningBackupHoldsRetentionBack(t *testing.T) {
	t.Parallel()
	source, store := start(t, nil, t.TempDir()), newStore(t)
	source.create("events", 1, smallSegments)
	source.create("control", 1, smallSegments)
	source.fill("events", 0, 22, 1)
	want := source.records("events", 0)
	_, err := source.slowly(during(store, func() {
		check(t, source.conn.Set("events", "retention.bytes", "1"))
		check(t, source.conn.Set("control", "retention.bytes", "1"))
		source.fill("control", 0, 11, 1)
		eventually(t, "retention", func() bool { return source.offset("control", 0, client.Earliest) > 0 })
	}), quiet())
	check(t, err)
	same(t, restore(t, RestoreOptions{Store: store}).records("events", 0), want)
	eventually(t, "retention after the backup", func() bool { return source.offset("events", 0, client.Earliest) > 0 })
}

func TestABackupResumesAndStaysIncrementalAcrossRestarts(t *testing.T) {
	t.Parallel()
	source, store := start(t, nil, t.TempDir()), newStore(t)
	source.create("events", 1, smallSegments)
	source.create("state", 1, "cleanup.policy=compact")
	source.fill("events", 0, 15, 1)
	source.fill("state", 0, 5, 5)
	var uploads atomic.Int32
	_, err := source.slowly(watchedStore{store, func(string) error {
		if uploads.Add(1) > 12 {
			return errors.New("the link is down")
		}
		return nil
	}}, quiet())
	refused(t, err, "the link is down")
	_, err = List(t.Context(), store)
	refused(t, err, "holds no complete backup")

	for _, wantBatches := range []int64{8, 2, 2} {
		check(t, source.Close())
		source = start(t, nil, source.dir)
		if wantBatches == 2 {
			source.fill("events", 0, 1, 1)
			source.fill("state", 0, 1, 1)
		}
		if result, err := source.slowly(store, quiet()); err != nil || result.CopiedBytes/100_000 != wantBatches {
			t.Fatalf("copied %d bytes, want %d batches: %v", result.CopiedBytes, wantBatches, err)
		}
	}
	same(t, restore(t, RestoreOptions{Store: store}).describe(), source.describe())
}

func TestABrokerThatWentBackIsFollowedAndReported(t *testing.T) {
	t.Parallel()
	source, store, older := start(t, nil, t.TempDir()), newStore(t), t.TempDir()
	source.create("events", 1)
	source.fill("events", 0, 2, 1)
	check(t, source.Close())
	check(t, os.CopyFS(older, os.DirFS(source.dir)))
	source = start(t, nil, source.dir)
	source.fill("events", 0, 2, 1)
	source.backUp(store)

	// The same offsets and sizes, with other records.
	forked, said := start(t, nil, older), new(notes)
	forked.fill("events", 0, 3, 1)
	_, err := forked.tryBackUp(Options{Store: store, Reporter: said.reporter()})
	check(t, err)
	said.require(t, "segment 0 of events-0 is not as the last backup found it")
	same(t, restore(t, RestoreOptions{Store: store}).describe(), forked.describe())
	same(t, restore(t, RestoreOptions{Store: store, Generation: 1}).describe(), source.describe())
}

func flipByte(t *testing.T, path string, position int) {
	t.Helper()
	data, err := os.ReadFile(path)
	check(t, err)
	data[position] ^= 1
	check(t, os.WriteFile(path, data, 0o644))
}

func TestDamageOnTheBrokerIsNotCopied(t *testing.T) {
	t.Parallel()
	source, store, said := start(t, nil, t.TempDir(), "log.initial.task.delay.ms=600000"), newStore(t), new(notes)
	source.create("events", 1, smallSegments)
	source.fill("events", 0, 12, 1)
	want := slices.Delete(source.records("events", 0), 1, 2)
	flipByte(t, filepath.Join(source.dir, "events-0", "00000000000000000000.log"), 150_000)
	_, err := source.tryBackUp(Options{Store: store, Reporter: said.reporter()})
	check(t, err)
	said.require(t, "the backup lacks what that loses")
	same(t, restore(t, RestoreOptions{Store: store}).records("events", 0), want)
}

func TestDamageInTheStoreIsFoundRefusedAndHealed(t *testing.T) {
	t.Parallel()
	source, store := start(t, nil, t.TempDir()), newStore(t)
	source.create("events", 1)
	source.fill("events", 0, 1, 1)
	source.backUp(store)
	source.fill("events", 0, 1, 1)
	source.backUp(store)
	verify := func(wantBroken ...int64) Verification {
		t.Helper()
		v, err := Verify(t.Context(), store, 0, quiet())
		if err != nil || !slices.Equal(v.Broken, wantBroken) || v.Current != (len(wantBroken) == 0) {
			t.Fatalf("got %+v, want %v broken: %v", v, wantBroken, err)
		}
		return v
	}
	verified := verify().Finished
	newest, err := readManifest(t.Context(), store, 2)
	check(t, err)
	object := filepath.Join(store.String(), newest.Chunks[1].object())
	flipByte(t, object, 3) // In the base offset, which the batch's own checksum leaves out.
	if problems := verify(2).Problems; len(problems) != 1 || !strings.HasPrefix(problems[0], "events-0, segment 0: records/") {
		t.Fatalf("the problems are %q", problems)
	}
	if got := lastVerified(t.Context(), store); !got.Equal(verified) {
		t.Fatalf("a failed check moved the time of verification to %v", got)
	}
	_, err = Restore(t.Context(), RestoreOptions{Store: store, Dir: t.TempDir(), Reporter: quiet()})
	refused(t, err, "it is damaged")

	check(t, os.Remove(object))
	verify(2)
	source.backUp(store)
	verify()

	flipByte(t, filepath.Join(store.String(), manifestObject(3)), 100)
	verify(3)
	_, err = Restore(t.Context(), RestoreOptions{Store: store, Dir: t.TempDir(), Reporter: quiet()})
	refused(t, err, "--generation chooses one")
	said := new(notes)
	if result, err := source.tryBackUp(Options{Store: store, Reporter: said.reporter()}); err != nil || result.Number != 4 || result.Expired > 0 {
		t.Fatalf("beside a damaged manifest the backup gave %+v: %v", result, err)
	}
	said.require(t, "no space is freed until generations/000000000003 is removed")
	same(t, restore(t, RestoreOptions{Store: store}).describe(), source.describe())
}

func TestTheBrokerRefusesReadsOutsideTheCut(t *testing.T) {
	t.Parallel()
	source := start(t, nil, t.TempDir())
	source.create("events", 1)
	source.fill("events", 0, 1, 1)
	b := Broker{source.client, patience}
	cut, err := b.cut(t.Context())
	check(t, err)
	id, s := cut.Topics[0].ID, cut.Topics[0].Partitions[0].Segments[0]
	for request, want := range map[extension.BackupReadRequest]error{
		{TopicID: id, Stamp: s.Stamp, Position: 1, Length: s.Bytes - 1}: nil,
		{TopicID: id, Stamp: s.Stamp, Position: 1, Length: s.Bytes}:     kerr.InvalidRequest,
		{TopicID: id, Stamp: s.Stamp, Position: -1, Length: 1}:          kerr.InvalidRequest,
		{TopicID: id, Stamp: s.Stamp, Length: -1}:                       kerr.InvalidRequest,
		{TopicID: id, Stamp: s.Stamp + 1, Length: 1}:                    kerr.OffsetNotAvailable,
		{TopicID: id, Stamp: s.Stamp, Base: 1, Length: 1}:               kerr.OffsetNotAvailable,
		{TopicID: id, Partition: 1}:                                     kerr.UnknownTopicOrPartition,
		{}:                                                              kerr.UnknownTopicID,
	} {
		if _, err := b.read(t.Context(), nil, request); !errors.Is(err, want) {
			t.Errorf("%+v gave %v, want %v", request, err, want)
		}
	}
	if _, err := ask(t.Context(), b, extension.PauseCompaction, extension.PauseCompactionRequest{Millis: 60_001}); !errors.Is(err, kerr.InvalidRequest) {
		t.Errorf("a long pause gave %v", err)
	}
}

func TestABatchLargerThanAChunkAndAMirrorsOpenTransaction(t *testing.T) {
	t.Parallel()
	source, store := start(t, crashfs.New(0), "/data"), newStore(t)
	source.create("large", 1, "max.message.bytes=20000000")
	for _, size := range []int{10, maxChunkBytes + 1, 10} {
		_, err := source.conn.Produce("large", 0, client.Batch{Records: []kmsg.Record{{Value: make([]byte, size)}}}.Encode())
		check(t, err)
	}
	source.create("mirror", 1, extension.MirrorSetting+"=elsewhere")
	topics, err := source.admin.ListTopics(t.Context())
	check(t, err)
	builder := batch.NewBuilder(batch.Fields{BaseOffset: 1 << 40, ProducerID: 5, Transactional: true})
	builder.Add(time.Now().UnixMilli(), nil, []byte("open"))
	open, err := builder.Build()
	check(t, err)
	appended, err := extension.MirrorAppend.Send(t.Context(), source.client, extension.MirrorAppendRequest{Partitions: []extension.MirrorBatches{
		{TopicID: extension.TopicID(topics["mirror"].ID), From: 1 << 40, Batches: open},
	}})
	check(t, err)
	check(t, appended.Partitions[0].Err())
	source.backUp(store)
	same(t, restore(t, RestoreOptions{Store: store}).describe(), source.describe())
}
