package broker

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/cordwood/cordwood/internal/backup"
	"github.com/cordwood/cordwood/internal/extension"
	"github.com/cordwood/cordwood/internal/inspect"
	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/internal/relay"
	"github.com/cordwood/cordwood/internal/replica"
	"github.com/cordwood/cordwood/internal/vfs/crashfs"
	"github.com/cordwood/cordwood/logmanager"
)

func noNotes(t *testing.T) backup.Reporter {
	return backup.Reporter{Progress: func(int64, int64) {}, Note: func(note string) { t.Errorf("a note: %s", note) }}
}

// backUp adds a generation, as a new process would.
func (c *testCluster) backUp(store backup.Store, reporter backup.Reporter) backup.Result {
	c.t.Helper()
	client := c.client(extension.ClientOptions()...)
	defer client.Close()
	writer, err := backup.NewWriter(bounded(c.t), backup.Options{
		Broker: backup.Broker{Client: client, Timeout: 20 * time.Second}, Store: store, Keep: backup.Keep{Last: 100}, Reporter: reporter,
	})
	must(c.t, err)
	result, err := writer.Backup(bounded(c.t))
	must(c.t, errors.Join(err, writer.Close()))
	return result
}

func restoreOnto(t *testing.T, disk *crashfs.FS, store backup.Store, generation int64) fixture {
	t.Helper()
	var notes []string
	reporter := backup.Reporter{Progress: func(int64, int64) {}, Note: func(note string) { notes = append(notes, note) }}
	_, err := backup.Restore(bounded(t), backup.RestoreOptions{Store: store, Dir: "/data", FS: disk, Generation: generation, Reporter: reporter})
	if must(t, err); len(notes) != 1 || !strings.Contains(notes[0], "min.insync.replicas is left out") {
		t.Errorf("the restore's notes are %q", notes)
	}
	return start(t, Options{FS: disk, DataDir: "/data", Listen: freePort, Settings: map[string]string{"node.id": "2", "log.journal.bytes": "1048576"}})
}

// committedIn returns the values of a partition's committed records.
func committedIn(t *testing.T, b *Broker, topic string, partition int32) (values []string) {
	t.Helper()
	l, err := b.logs.Log(logmanager.Partition{Topic: topic, Index: partition})
	must(t, err)
	client, err := kgo.NewClient(kgo.SeedBrokers(b.Addr()), kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.KeepControlRecords(),
		kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{topic: {partition: kgo.NewOffset().AtStart()}}))
	must(t, err)
	defer client.Close()
	for next, ctx := l.Offsets().Start, bounded(t); next < l.Offsets().End; {
		fetches := client.PollFetches(ctx)
		must(t, fetches.Err())
		for _, record := range fetches.Records() {
			if next = record.Offset + 1; !record.Attrs.IsControl() {
				values = append(values, string(record.Value))
			}
		}
	}
	return values
}

func TestABackupFollowsTheLeaderAndCopiesNothingTwice(t *testing.T) {
	t.Parallel()
	const valueBytes = 10_000
	c := startCluster(t, nil)
	c.createTopic("t", 1, 3, "min.insync.replicas=2", "compression.type=uncompressed")
	store := backup.NewDirStore(crashfs.New(1), "/store")
	var want []string
	write := func(count int) { // No two replicas begin a segment at the same offset.
		for range count {
			want = append(want, strings.Repeat(rand.Text(), valueBytes/26))
			c.produce("t", want[len(want)-1])
			if n := c.nodes[int32(len(want)%3+1)]; n.Broker != nil {
				eventually(t, "it has the record", func() bool { return n.log("t").Offsets().End == int64(len(want)) })
				must(t, n.log("t").Roll())
			}
		}
	}
	expect := func(reporter backup.Reporter, least, most int64) {
		t.Helper()
		// The key is as long as the value.
		if copied := c.backUp(store, reporter).CopiedBytes / (2 * valueBytes); copied < least || copied > most {
			t.Errorf("it copied the bytes of %d records, want %d to %d", copied, least, most)
		}
	}
	write(30)
	leader := c.awaitInSync("t", 3).Leader
	var once sync.Once
	interrupted := noNotes(t)
	interrupted.Progress = func(done, _ int64) {
		if done > 0 {
			once.Do(func() { c.cut(leader) })
		}
	}
	expect(interrupted, 30, 33)
	for range 3 {
		c.start(leader)
		leader = c.awaitInSync("t", 3).Leader
		c.stop(leader)
		expect(noNotes(t), 0, 0)
		write(2)
		expect(noNotes(t), 2, 2)
		write(4)
		expect(noNotes(t), 4, 4)
	}
	_, err := c.admin().DeleteRecords(bounded(t), kadm.Offsets{"t": {0: {Topic: "t", At: 7}}})
	must(t, err)
	expect(noNotes(t), 0, 0)

	grown := planCluster(t, 3, nil)
	lone := restoreOnto(t, grown.nodes[2].disk, store, 0)
	lone.produce("t", 0, "alone")
	if got := committedIn(t, lone.Broker, "t", 0); !slices.Equal(got, append(want[7:], "alone")) {
		t.Fatalf("the restored partition has %d records, and they are not the %d of the source", len(got), len(want[7:])+1)
	}
	must(t, lone.Close())
	grown.start(1, 2, 3)
	grown.produce("t", "grown")
	topic, _ := grown.nodes[2].replicas.Image().Topic("t")
	_, err = grown.nodes[2].replicas.Commit(metadata.Reassign{TopicID: topic.ID, Target: []int32{2, 1, 3}})
	must(t, err)
	grown.awaitValues("t", append(want[7:], "alone", "grown"), 1, 2, 3)
}

func TestABackupDoesNotJoinALogThatHasDiverged(t *testing.T) {
	t.Parallel()
	c := startCluster(t, nil)
	c.createTopic("t", 1, 2, "unclean.leader.election.enable=true")
	c.createTopic("compacted", 1, 3, "cleanup.policy=compact", "min.insync.replicas=2")
	c.produce("t", "a")
	c.produce("compacted", "a")
	replicas, store := c.awaitInSync("t", 2).Replicas, backup.NewDirStore(crashfs.New(1), "/store")
	c.stop(replicas[1])
	c.produce("t", "lost")
	c.backUp(store, noNotes(t))
	c.cut(replicas[0])
	c.start(replicas[1])
	c.produce("t", "kept", "b")
	c.produce("compacted", "b")
	var notes []string
	c.backUp(store, backup.Reporter{Progress: func(int64, int64) {}, Note: func(note string) { notes = append(notes, note) }})
	if len(notes) == 0 || !strings.Contains(notes[0], "t-0 is not as the last backup found it at offset 1") {
		t.Errorf("the notes are %q", notes)
	}
	for generation, want := range map[int64][]string{1: {"a", "lost", "a"}, 2: {"a", "kept", "b", "a", "b"}} {
		restored := restoreOnto(t, crashfs.New(2), store, generation)
		if got := append(committedIn(t, restored.Broker, "t", 0), committedIn(t, restored.Broker, "compacted", 0)...); !slices.Equal(got, want) {
			t.Errorf("generation %d has %q", generation, got)
		}
	}
}

func TestABackupOfAClusterDividesNoTransaction(t *testing.T) {
	t.Parallel()
	c := startCluster(t, nil)
	c.createTopic("t", 3, 3)
	c.createTopic("plain", 1, 3)
	c.begin(c.client(kgo.TransactionalID("first")), "plain", "open", 0)
	ctx, stop := context.WithCancel(bounded(t))
	var working sync.WaitGroup
	var commits atomic.Int64
	for node := range int32(3) {
		client := c.client(kgo.TransactionalID(c.keyAt(replica.TransactionsTopic, node+1)))
		working.Go(func() {
			for i := 0; ctx.Err() == nil; i++ {
				err := client.BeginTransaction()
				for partition := range int32(3) {
					client.Produce(t.Context(), &kgo.Record{Topic: "t", Partition: partition, Value: fmt.Appendf(nil, "%d-%d", node, i)}, nil)
				}
				if err = errors.Join(err, client.Flush(t.Context()), client.EndTransaction(t.Context(), kgo.TryCommit)); err != nil {
					t.Error(err)
					return
				}
				commits.Add(1)
			}
		})
	}
	client := c.client()
	working.Go(func() { // A group that is always at the very end.
		for ctx.Err() == nil {
			if record, err := client.ProduceSync(ctx, &kgo.Record{Topic: "plain"}).First(); err == nil {
				_ = kadm.NewClient(client).CommitAllOffsets(ctx, "g", kadm.Offsets{"plain": {0: {Topic: "plain", At: record.Offset + 1, LeaderEpoch: -1}}}) // The next will do.
			}
		}
	})
	store := backup.NewDirStore(crashfs.New(1), "/store")
	var acknowledged []int64
	for len(acknowledged) < 6 && !t.Failed() {
		before := commits.Load()
		eventually(t, "more transactions commit", func() bool { return commits.Load() > before+3 })
		acknowledged = append(acknowledged, commits.Load())
		c.backUp(store, noNotes(t))
	}
	stop()
	working.Wait()
	for i, least := range acknowledged {
		restored := restoreOnto(t, crashfs.New(2), store, int64(i+1))
		first := slices.Sorted(slices.Values(committedIn(t, restored.Broker, "t", 0)))
		for partition := int32(1); partition < 3; partition++ {
			if got := slices.Sorted(slices.Values(committedIn(t, restored.Broker, "t", partition))); !slices.Equal(got, first) || int64(len(got)) < least {
				t.Errorf("generation %d has %d transactions in one partition and %d in another, after %d had committed", i+1, len(first), len(got), least)
			}
		}
		offsets, err := kadm.NewClient(restored.newClient()).FetchOffsets(bounded(t), "g")
		must(t, err)
		plain, _ := restored.logs.Log(logmanager.Partition{Topic: "plain"})
		if at, end := offsets["plain"][0].At, plain.Offsets().End-1; at > end { // The last is the restore's abort marker.
			t.Errorf("generation %d has the group at %d, and the records end at %d", i+1, at, end)
		}
		must(t, restored.Close())
	}
}

type relayLog struct{ t *testing.T }

func (l relayLog) Notice(text string)         { l.t.Log(text) }
func (relayLog) Progress(relay.Totals, int64) {}

func TestMirrorAndReplayBetweenClusters(t *testing.T) {
	t.Parallel()
	source, target := startCluster(t, nil), startCluster(t, map[string]string{"default.replication.factor": "3"})
	source.createTopic("t", 3, 3)
	producer := source.client()
	var want []string
	write := func() {
		want = append(want, strconv.Itoa(len(want)))
		for partition := range int32(3) {
			must(t, producer.ProduceSync(bounded(t), &kgo.Record{Topic: "t", Partition: partition, Value: []byte(want[len(want)-1])}).FirstErr())
		}
	}
	write()
	_, err := source.admin().DeleteRecords(bounded(t), kadm.Offsets{"t": {0: {Topic: "t", At: 1}}})
	must(t, err)
	write()
	source.commitAt("g", "t", 1, 2)
	options := relay.MirrorOptions{
		Source: source.client(extension.ClientOptions()...), Target: target.client(extension.ClientOptions()...),
		Interval: 50 * time.Millisecond, Timeout: 20 * time.Second, Observer: relayLog{t},
	}
	ctx, stop := context.WithCancel(bounded(t))
	defer stop()
	mirrored := make(chan error, 1)
	go func() {
		_, err := relay.Mirror(ctx, options)
		mirrored <- err
	}()
	target.awaitValues("t", want[1:], 1, 2, 3)
	source.cut(1)
	target.cut(2)
	write()
	target.awaitValues("t", want[1:], 1, 3)
	stop()
	must(t, <-mirrored)
	target.start(2)

	totals, err := relay.Replay(bounded(t), relay.ReplayOptions{
		Source: options.Source, Topic: "t", To: "again", Partition: -1, Timeout: options.Timeout, Observer: relayLog{t},
		DialTarget: func(_ context.Context, more ...kgo.Opt) (*kgo.Client, error) {
			return kgo.NewClient(append(more, kgo.SeedBrokers(target.nodes[1].addr))...)
		},
	})
	if must(t, err); totals.Records != 8 {
		t.Errorf("replayed %d records", totals.Records)
	}
	target.awaitValues("again", want[1:], 1, 2, 3)

	source.begin(source.client(kgo.TransactionalID("open")), "t", "undecided", 0, 1, 2)
	if _, err := relay.Promote(bounded(t), options, false); !errors.Is(err, kerr.InvalidTxnState) {
		t.Errorf("a promotion with an open transaction: %v", err)
	}
	promotion, err := relay.Promote(bounded(t), options, true)
	if must(t, err); promotion.Aborted != 3 {
		t.Errorf("it aborted %d", promotion.Aborted)
	}
	target.produce("t", "here")
	target.awaitCommitted("t", append(want[1:], "here"), 0)
	if offsets, err := target.admin().FetchOffsets(bounded(t), "g"); err != nil || offsets["t"][1].At != 2 {
		t.Errorf("the group is at %v: %v", offsets, err)
	}
}

func TestTheToolsOnANodesDirectory(t *testing.T) {
	t.Parallel()
	c := startCluster(t, nil)
	c.createTopic("spread", 3, 1)
	c.createTopic("t", 1, 3)
	c.produce("t", "a", "b")
	credential := metadata.NewCredential("alice", "SCRAM-SHA-256", 4096, []byte("a salt for alice"), []byte("password"))
	_, err := c.nodes[1].replicas.Commit(credential)
	must(t, err)
	c.cut(1)
	c.nodes[1].disk = crashfs.New(9) // It is sent all the metadata at once.
	c.start(1)
	c.awaitValues("t", []string{"a", "b"}, 1, 2)
	c.stop(1)
	c.stop(2)
	c.cut(3)
	for id := int32(1); id <= 3; id++ {
		var dump bytes.Buffer
		must(t, inspect.Dump(t.Context(), &dump, "/data", inspect.DumpOptions{FS: c.nodes[id].disk, JSON: true}))
		text := dump.String()
		for _, field := range strings.Split(dump.String(), `"`) {
			decoded, _ := base64.StdEncoding.DecodeString(field) // Most are not.
			text += string(decoded)
		}
		if !strings.Contains(text, "alice") || strings.Contains(text, base64.StdEncoding.EncodeToString(credential.StoredKey)) {
			t.Errorf("the dump of node %d lacks the user, or has its key", id)
		}
		options := inspect.Options{FS: c.nodes[id].disk, Report: func(f inspect.Finding) { t.Log(f) }}
		if summary, err := inspect.Verify(t.Context(), "/data", options); err != nil || summary.Problems > 0 {
			t.Errorf("node %d has %d problems: %v", id, summary.Problems, err)
		}
	}

	must(t, c.nodes[2].disk.Corrupt("/data/t-0/00000000000000000000.log", 62, []byte("xx")))
	repaired, err := inspect.Repair(t.Context(), "/data", inspect.Options{FS: c.nodes[2].disk})
	if must(t, err); repaired.Found == 0 || len(repaired.Remaining) > 0 {
		t.Errorf("the repair: %+v", repaired)
	}
	c.start(1, 2, 3)
	c.awaitValues("t", []string{"a", "b"}, 2) // What it lost comes from another replica.
}
