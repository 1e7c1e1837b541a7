package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/cordwood/cordwood/internal/e2e/client"
	"github.com/cordwood/cordwood/internal/extension"
)

func (s site) mirror(source site, arguments ...string) job {
	s.t.Helper()
	return s.launch(append([]string{"mirror", "--from", source.Addr, "--interval", "20ms"}, arguments...)...)
}

func (s site) promote(source site, arguments ...string) job {
	s.t.Helper()
	return s.launch(append([]string{"mirror", "promote", "--yes", "--from", source.Addr, "--quiet-for", "0s"}, arguments...)...)
}

// transact writes to three partitions of "orders" until the function that it returns is called. Two
// producers' transactions overlap, and every third is aborted.
func transact(t *testing.T, source site) (stop func()) {
	running, cancel := context.WithCancel(t.Context())
	var producers errgroup.Group
	for id, codec := range []kgo.CompressionCodec{kgo.ZstdCompression(), kgo.NoCompression()} {
		producer := source.client(kgo.TransactionalID(fmt.Sprint("writer-", id)), kgo.ProducerBatchCompression(codec))
		producers.Go(func() (err error) {
			for n := 0; err == nil && running.Err() == nil; n++ {
				var records []*kgo.Record
				for i := range 6 {
					records = append(records, &kgo.Record{Topic: "orders", Partition: int32(i % 3), Value: fmt.Append(nil, id, n, i, strings.Repeat("x", 100))})
				}
				err = errors.Join(producer.BeginTransaction(), producer.ProduceSync(t.Context(), records...).FirstErr(),
					producer.EndTransaction(t.Context(), n%3 != 1))
			}
			return err
		})
	}
	t.Cleanup(func() { _ = producers.Wait() }) // If the test has failed, its context ends them.
	return func() {
		t.Helper()
		cancel()
		check(t, producers.Wait())
	}
}

func TestMirrorGoesOnAfterKills(t *testing.T) {
	t.Parallel()
	source, target := newSite(t), newSite(t)
	check(t, source.CreateTopic("orders", 3, map[string]string{"internal.segment.bytes": "16384"}))
	stop := transact(t, source)
	for range 3 {
		running := target.mirror(source)
		target.awaitGrowth("orders")
		running.kill()
	}
	// Two at once get in each other's way, but do no harm.
	running, rival := target.mirror(source), target.mirror(source)
	running.awaitOutput("following the source") // A mirror that finds no broker when it starts gives up.
	rival.awaitOutput("following the source")
	for range 2 {
		target.awaitGrowth("orders")
		target.Kill()
		check(t, target.Start())
	}
	target.awaitGrowth("orders")
	target.launch("mirror", "promote", "--yes", "orders", "--from", source.Addr, "--quiet-for", "2s").expect(1, "still being written to")
	rival.kill()
	stop()
	source.Kill()
	check(t, source.Start())

	// New partitions and topics are found.
	_, err := source.admin.UpdatePartitions(t.Context(), 4, "orders")
	check(t, err)
	check(t, source.client().ProduceSync(t.Context(), &kgo.Record{Topic: "orders", Partition: 3}).FirstErr())
	check(t, source.CreateTopic("later", 1, nil))
	source.put("later", "new")
	source.commit("readers", "orders", 2)
	awaitRelay(t, "the position", func() bool { return target.position("readers", "orders") == 2 && target.length("later") == 1 })
	target.promote(source, "--all").expect(0, "promoted later, orders")
	running.awaitOutput("orders has been promoted")
	running.signal(os.Interrupt).expect(0, "of 2 topics, and the positions of 1 group")

	target.Kill()
	check(t, target.Start())
	for partition := range int32(4) {
		requireSameRecords(t, target.records("orders", partition), source.records("orders", partition))
		requireEqual(t, "the committed records", placed(target.committed("orders", partition)), placed(source.committed("orders", partition)))
	}
	// The first producer here has the id of one at the source, and must not be taken for it.
	before := placed(target.committed("orders", 0))
	ends, err := target.AwaitTopic("orders", 1)
	check(t, err)
	check(t, target.begin("orders", "local").EndTransaction(t.Context(), kgo.TryCommit))
	awaitRelay(t, "the marker", func() bool { return target.length("orders") == source.length("orders")+2 })
	requireEqual(t, "the promoted topic", placed(target.committed("orders", 0)), fmt.Sprintf("%s %d=local", before, ends[0]))
	stopAndVerify(t, target.Server)
}

func TestMirrorSkipsDeletedRecordsOnlyIfToldTo(t *testing.T) {
	t.Parallel()
	source, target := newSite(t), newSite(t)
	trim := func(offset int64) { check(t, dial(t, source.Server).DeleteRecords("log", 0, offset)) }
	check(t, source.CreateTopic("log", 1, nil))
	source.put("log", "a", "b", "c")
	trim(2)
	open := source.begin("log", "open")
	target.mirror(source, "--once").expect(0, "copied 2 records")
	requireEqual(t, "the copy", placed(target.records("log", 0)), "2=c 3=open")
	starts, err := dial(t, target.Server).Offsets("log", 1, client.Earliest)
	check(t, err)
	requireEqual(t, "the start", starts[0], 2)

	// The transaction's marker is among what is lost.
	check(t, open.EndTransaction(t.Context(), kgo.TryAbort))
	awaitRelay(t, "the marker", func() bool { return source.length("log") == 5 })
	source.put("log", "lost", "also")
	trim(7)
	target.mirror(source, "--once").expect(1, "deleted offsets 4 to 6 of log-0", "--skip-lost")
	requireEqual(t, "the end", target.length("log"), 4)
	target.mirror(source, "--once", "--skip-lost").expect(0, "skipping offsets 4 to 6 of log-0")
	source.put("log", "d")
	target.promote(source, "log").expect(0)
	requireEqual(t, "the copy", placed(target.records("log", 0)), "2=c 3=open 7=d")
	target.launch("replay", "log", "--to", "committed").expect(0)
	requireEqual(t, "what is committed", placed(target.records("committed", 0)), "0=c 1=d")
	stopAndVerify(t, target.Server)
}

func TestMirrorStopsIfTheSourceLosesItsTail(t *testing.T) {
	t.Parallel()
	source, target := newSite(t), newSite(t)
	check(t, source.CreateTopic("log", 1, nil))
	source.put("log", "a")
	check(t, source.Stop())
	earlier := filepath.Join(t.TempDir(), "earlier")
	check(t, os.CopyFS(earlier, os.DirFS(source.Dir)))
	check(t, source.Start())
	source.put("log", "b", "c")
	running := target.mirror(source)
	awaitRelay(t, "the copy", func() bool { return target.length("log") == 3 })

	check(t, errors.Join(source.Stop(), os.RemoveAll(source.Dir), os.Rename(earlier, source.Dir), source.Start()))
	target.mirror(source, "--timeout", "1s").expect(1, "has lost records of log-0", "it ends at offset 1, and the copy at 3")
	source.put("log", "x", "y", "z")
	running.expect(1, "it has another record at offset 2")
	requireEqual(t, "the copy", placed(target.records("log", 0)), "0=a 1=b 2=c")
}

func TestMirrorFollowsGroupsUntilTheyMove(t *testing.T) {
	t.Parallel()
	source, target := newSite(t), newSite(t)
	check(t, source.CreateTopic("log", 1, nil))
	source.putNumbers("log", 0, 10)
	running := target.mirror(source)
	follow := func(group string, offset, want int64) {
		t.Helper()
		source.commit(group, "log", offset)
		awaitRelay(t, fmt.Sprint(group, " at ", want), func() bool { return target.position(group, "log") == want })
	}
	follow("rewound", 8, 8)
	follow("rewound", 3, 3)
	follow("beyond", 99, 10)
	positions, err := target.admin.FetchOffsets(t.Context(), "rewound")
	check(t, err)
	requireEqual(t, "epoch and metadata", fmt.Sprint(positions["log"][0].LeaderEpoch, positions["log"][0].Metadata), "-1note")

	// A consumer that moves here goes on where it was, and is not put back when it stops.
	follow("moved", 4, 4)
	consumer := target.client(kgo.ConsumerGroup("moved"), kgo.ConsumeTopics("log"), kgo.DisableAutoCommit(), kgo.FetchMaxWait(10*time.Millisecond))
	records := consumer.PollFetches(t.Context()).Records()
	requireEqual(t, "the first offset read", records[0].Offset, 4)
	source.commit("moved", "log", 5)
	running.awaitOutput(`group "moved" has members here`)
	running.signal(os.Interrupt).expect(0)
	check(t, consumer.CommitRecords(t.Context(), records[2]))
	consumer.Close()
	target.mirror(source, "--once").expect(0, `group "moved" has a position of its own in log`)
	requireEqual(t, "its position", target.position("moved", "log"), 7)
}

func TestMirrorTakesNoOtherWritesUntilPromoted(t *testing.T) {
	t.Parallel()
	source, target := newSite(t), newSite(t)
	check(t, source.CreateTopic("log", 1, nil))
	source.put("log", "a")
	source.begin("log", "open")
	target.mirror(source, "--once").expect(0)

	producer := target.client(kgo.TransactionalID("local"))
	check(t, producer.BeginTransaction())
	requireRefusal(t, producer.ProduceSync(t.Context(), &kgo.Record{Topic: "log"}).FirstErr(), kerr.PolicyViolation)
	check(t, producer.EndTransaction(t.Context(), kgo.TryAbort))
	open := target.records("log", 0)[1]
	abort := &kmsg.WriteTxnMarkersRequest{Markers: []kmsg.WriteTxnMarkersRequestMarker{{
		ProducerID: open.ProducerID, ProducerEpoch: open.ProducerEpoch, Topics: []kmsg.WriteTxnMarkersRequestMarkerTopic{{Topic: "log", Partitions: []int32{0}}},
	}}}
	answer, err := abort.RequestWith(t.Context(), target.client())
	check(t, err)
	requireRefusal(t, kerr.ErrorForCode(answer.Markers[0].Topics[0].Partitions[0].ErrorCode), kerr.PolicyViolation)
	requireEqual(t, "the end", target.length("log"), 2)

	target.promote(source, "log").expect(1, "began at offset 1 and is still open")
	source.Kill()
	target.launch("mirror", "promote", "--yes", "log", "--force").expect(0, "aborted 1 open transaction")
	target.Kill()
	check(t, target.Start())
	target.put("log", "b")
	requireEqual(t, "what is committed", placed(target.committed("log", 0)), "0=a 3=b")
}

func requireRefusal(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got %v, want %v", err, want)
	}
}

// A busy partition's offsets lie further from 0 than one segment can reach.
func TestMirrorAppendChecksItsBatchesAndStartsAtAnyOffset(t *testing.T) {
	t.Parallel()
	const far = 1 << 40
	target := newSite(t)
	check(t, target.CreateTopic("log", 1, map[string]string{extension.MirrorSetting: "elsewhere"}))
	topics, err := target.admin.ListTopics(t.Context(), "log")
	check(t, err)
	sender := target.client()
	batchAt := func(offset int64) []byte {
		var batch kmsg.RecordBatch
		check(t, batch.ReadFrom(client.Batch{Records: []kmsg.Record{{Value: []byte("v")}}, Idempotent: true}.Encode()))
		batch.FirstOffset = offset
		return client.Seal(batch)
	}
	send := func(partition int32, end, from int64, batches []byte) error {
		response, err := extension.MirrorAppend.Send(t.Context(), sender, extension.MirrorAppendRequest{Partitions: []extension.MirrorBatches{
			{TopicID: extension.TopicID(topics["log"].ID), Partition: partition, End: end, From: from, Batches: batches},
		}})
		check(t, err)
		return response.Partitions[0].Err()
	}
	check(t, send(0, 0, far, batchAt(far)))
	next := batchAt(far + 1)
	requireRefusal(t, send(0, far, far, next), kerr.OffsetNotAvailable)
	requireRefusal(t, send(1, 0, 0, next), kerr.UnknownTopicOrPartition)
	requireRefusal(t, send(0, far+1, far, next), kerr.InvalidRequest)
	for _, batches := range [][]byte{batchAt(far), next[:len(next)-1], append(batchAt(far+1), next...), append(batchAt(far + 1)[:len(next)-1], 1)} {
		requireRefusal(t, send(0, far+1, far+1, batches), kerr.InvalidRecord)
	}
	check(t, send(0, far+1, far+1, batchAt(far+5)))
	target.Kill()
	check(t, target.Start())
	requireEqual(t, "the log", placed(target.records("log", 0)), fmt.Sprintf("%d=v %d=v", far, far+5))
	stopAndVerify(t, target.Server)
}
