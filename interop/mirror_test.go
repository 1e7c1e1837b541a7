package interop

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/cordwood/cordwood/internal/e2e/client"
	"github.com/cordwood/cordwood/internal/e2e/server"
	"github.com/cordwood/cordwood/interop/internal/kafka"
	"github.com/cordwood/cordwood/interop/internal/rig"
)

func spellRecords(records []*kgo.Record, withPlace bool) string {
	var text strings.Builder
	for _, r := range records {
		if withPlace {
			fmt.Fprint(&text, r.Offset, r.Attrs, " ")
		}
		fmt.Fprintf(&text, "%d %#v %#v %#v\n", r.Timestamp.UnixMilli(), r.Key, r.Value, r.Headers)
	}
	return text.String()
}

// writeLedger commits and aborts by turns, and leaves the last transaction open.
func writeLedger(t *testing.T, broker *server.Server) *kgo.Client {
	rig.Check(t, broker.CreateTopic("ledger", 1, map[string]string{"follower.replication.throttled.replicas": "*"}))
	producer := newClient(t, broker, kgo.TransactionalID("ledger"), kgo.DefaultProduceTopic("ledger"))
	for i := range 7 {
		if i > 0 {
			rig.Check(t, producer.EndTransaction(t.Context(), i%2 == 1))
		}
		rig.Check(t, producer.BeginTransaction())
		rig.Check(t, producer.ProduceSync(t.Context(), kgo.StringRecord(fmt.Sprint("debit ", i)), kgo.StringRecord(fmt.Sprint("credit ", i))).FirstErr())
	}
	return producer
}

func TestMirrorFromKafkaAndReplayBack(t *testing.T) {
	t.Parallel()
	source := rig.NewKafka(t, kafka.Options{
		Dir: t.TempDir(), Settings: append([]string{"offsets.topic.num.partitions=1", "transaction.state.log.num.partitions=1"}, busyCleaner...),
	})
	rig.Check(t, source.Start())
	target := rig.NewCordwood(t)
	rig.Check(t, target.Start())
	run := func(status int, arguments ...string) string {
		t.Helper()
		ctx, cancel := context.WithTimeout(t.Context(), clientTimeout)
		defer cancel()
		command := exec.CommandContext(ctx, target.Command[0], arguments...)
		output, err := command.CombinedOutput()
		if command.ProcessState.ExitCode() != status {
			t.Fatalf("%s: %v\n%s", arguments, err, output)
		}
		return string(output)
	}

	samples := []*sample{
		{topic: "trimmed", settings: map[string]string{}, start: trimmedBelow},
		{topic: "stamped", settings: map[string]string{"message.timestamp.type": "LogAppendTime"}},
		{topic: "compacted", settings: map[string]string{"cleanup.policy": "compact", "min.cleanable.dirty.ratio": "0.001"}},
	}
	theirs := dial(t, source)
	for _, s := range samples {
		s.settings["internal.segment.bytes"] = "8192"
		rig.Check(t, source.CreateTopic(s.topic, 1, s.settings))
		var producerID int64
		rig.Check(t, source.Await(func(conn *client.Conn) (err error) {
			producerID, err = conn.NewProducerID()
			return err
		}))
		for i := range batchesPerTopic {
			_, err := theirs.Produce(s.topic, 0, sampleBatch(producerID, i))
			rig.Check(t, err)
		}
	}
	rig.Check(t, theirs.DeleteRecords("trimmed", 0, trimmedBelow))
	awaitCompaction(t, source, samples[2])
	producer := writeLedger(t, source)
	positions := kadm.Offsets{}
	positions.AddOffset("trimmed", 0, 500, 0)
	rig.Check(t, kadm.NewClient(producer).CommitAllOffsets(t.Context(), "readers", positions))

	requireContains(t, run(1, "mirror", "--from", target.Addr, "-b", source.Addr), "is not a Cordwood")
	requireContains(t, run(0, "mirror", "--from", source.Addr, "-b", target.Addr, "--once"),
		"of 4 topics, and the positions of 1 group", "ledger does not get the setting follower.replication.throttled.replicas=*")
	promote := []string{"mirror", "promote", "--yes", "--all", "--from", source.Addr, "-b", target.Addr, "--quiet-for", "0s"}
	requireContains(t, run(1, promote...), "ledger-0 has a transaction")
	rig.Check(t, producer.EndTransaction(t.Context(), kgo.TryCommit))
	var committed []*kgo.Record
	rig.Check(t, source.Await(func(conn *client.Conn) error {
		committed = nil
		err := conn.ReadCommitted("ledger", 0, func(r *kgo.Record) { committed = append(committed, r) })
		if errors.Is(err, client.ErrOpenTransaction) {
			return kerr.OffsetNotAvailable // Kafka writes the marker after it has answered.
		}
		return err
	}))
	run(0, promote...)

	ours := dial(t, target)
	for _, s := range append(samples, &sample{topic: "ledger"}) {
		want := readAll(t, theirs, s.topic, s.start)
		if got := readAll(t, ours, s.topic, s.start); len(want) == 0 || spellRecords(got, true) != spellRecords(want, true) {
			t.Errorf("%s has %d records here and %d in Kafka, or they differ", s.topic, len(got), len(want))
		}
	}
	if starts, err := ours.Offsets("trimmed", 1, client.Earliest); err != nil || starts[0] != trimmedBelow {
		t.Errorf("trimmed starts at %v: %v", starts, err)
	}
	copied, err := kadm.NewClient(newClient(t, target)).FetchOffsets(t.Context(), "readers")
	if err != nil || copied["trimmed"][0].At != 500 {
		t.Errorf("the group stands at %v: %v", copied, err)
	}

	// Replay reads the copy and writes to Kafka, and then reads Kafka.
	run(0, "replay", "ledger", "-b", target.Addr, "--to", "returned", "--to-server", source.Addr)
	run(0, "replay", "ledger", "-b", source.Addr, "--to", "fetched", "--to-server", target.Addr, "--group", "replay")
	for _, got := range [][]*kgo.Record{readAll(t, theirs, "returned", 0), readAll(t, ours, "fetched", 0)} {
		if len(got) != 8 || spellRecords(got, false) != spellRecords(committed, false) {
			t.Errorf("got\n%swant\n%s", spellRecords(got, false), spellRecords(committed, false))
		}
	}
	checkRecordCommands(t, target.Command[0], source)
	rig.Check(t, target.Stop())
	run(0, "verify", target.Dir)
	checkAdminCommands(t, target.Command[0], source)
	checkDoctor(t, target.Command[0], source)
}
