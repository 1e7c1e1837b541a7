package interop

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/e2e/client"
	"github.com/cordwood/cordwood/internal/e2e/server"
	"github.com/cordwood/cordwood/interop/internal/kafka"
	"github.com/cordwood/cordwood/interop/internal/rig"
)

const (
	batchesPerTopic = 200
	recordsPerBatch = 5
	trimmedBelow    = 123
)

var busyCleaner = []string{"log.initial.task.delay.ms=0", "log.cleaner.backoff.ms=10", "log.cleaner.dedupe.buffer.size=4194304"}

// sample is a partition of many small segments, from an idempotent producer that used every codec.
type sample struct {
	topic    string
	settings map[string]string
	start    int64

	lastBatch []byte
	records   []*kgo.Record // As the broker last served them.
}

func (s *sample) dir(broker *server.Server) string { return filepath.Join(broker.Dir, s.topic+"-0") }

// writeSamples kills and restarts the broker halfway, so part of each sample is the work of a recovery.
func writeSamples(t *testing.T, broker *server.Server) (samples []*sample, producerID int64) {
	t.Helper()
	samples = []*sample{
		{topic: "plain", settings: map[string]string{}},
		{topic: "trimmed", settings: map[string]string{}, start: trimmedBelow},
		{topic: "stamped", settings: map[string]string{"message.timestamp.type": "LogAppendTime"}},
		{topic: "compacted", settings: map[string]string{"cleanup.policy": "compact", "min.cleanable.dirty.ratio": "0.001"}},
	}
	for _, codec := range codecs[1:] {
		samples = append(samples, &sample{topic: "recoded-" + codec, settings: map[string]string{"compression.type": codec}})
	}
	for _, s := range samples {
		s.settings["internal.segment.bytes"], s.settings["index.interval.bytes"] = "8192", "512"
		rig.Check(t, broker.CreateTopic(s.topic, 1, s.settings))
	}
	rig.Check(t, broker.Await(func(conn *client.Conn) (err error) {
		producerID, err = conn.NewProducerID()
		return err
	}))
	conn := dial(t, broker)
	for i := range batchesPerTopic {
		if i == batchesPerTopic/2 {
			broker.Kill()
			rig.Check(t, broker.Start())
			awaitSamples(t, broker, samples)
			conn = dial(t, broker)
		}
		for _, s := range samples {
			s.lastBatch = sampleBatch(producerID, i)
			_, err := conn.Produce(s.topic, 0, s.lastBatch)
			rig.Check(t, err)
		}
	}
	rig.Check(t, conn.DeleteRecords("trimmed", 0, trimmedBelow))
	awaitCompaction(t, broker, samples[3])
	for _, s := range samples {
		s.records = readAll(t, conn, s.topic, s.start)
	}
	return samples, producerID
}

// sampleBatch has keys that recur, keys that do not, and a tombstone.
func sampleBatch(producerID int64, number int) []byte {
	batch := client.Batch{
		Codec:      kgo.CompressionCodecType(number % client.Codecs),
		Idempotent: true, ProducerID: producerID, Sequence: int32(number * recordsPerBatch),
	}
	for i := range recordsPerBatch {
		record := kmsg.Record{Key: fmt.Appendf(nil, "hot-%d", i), Headers: []kmsg.Header{{Key: "batch", Value: fmt.Append(nil, number)}}}
		if i == 2 && number%3 == 0 || i == 0 && number%7 == 0 {
			record.Key = fmt.Appendf(nil, "cold-%d-%d", number, i)
		}
		if i > 0 {
			record.Value = []byte(strings.Repeat(strconv.Itoa(number), 10))
		}
		batch.Records = append(batch.Records, record)
	}
	return batch.Encode()
}

func awaitSamples(t *testing.T, broker *server.Server, samples []*sample) {
	t.Helper()
	for _, s := range samples {
		_, err := broker.AwaitTopic(s.topic, 1)
		rig.Check(t, err)
	}
}

// awaitCompaction waits until the cleaner has reached the active segment, and so has no more to do.
func awaitCompaction(t *testing.T, broker *server.Server, s *sample) {
	t.Helper()
	for began := time.Now(); time.Since(began) < clientTimeout; time.Sleep(20 * time.Millisecond) {
		segments, err := filepath.Glob(filepath.Join(s.dir(broker), "*.log"))
		rig.Check(t, err)
		active, err := strconv.ParseInt(strings.TrimSuffix(filepath.Base(slices.Max(segments)), ".log"), 10, 64)
		rig.Check(t, err)
		closedVersions := 0
		for _, record := range readAll(t, dial(t, broker), s.topic, 0) {
			if record.Offset < active && string(record.Key) == "hot-1" {
				closedVersions++
			}
		}
		if closedVersions == 1 {
			return
		}
	}
	t.Fatal("the cleaner did not finish")
}

var dumpedRecord = regexp.MustCompile(`(?m)^\| offset: (\d+) \w+: (\d+) .* key: (\S+)(?: payload: (\d+))?$`)

func TestDumpLogSegmentsVerifiesOurFiles(t *testing.T) {
	t.Parallel()
	broker := rig.StartBroker(t, busyCleaner...)
	samples, producerID := writeSamples(t, broker)
	if err := broker.Stop(); !*rig.Reference { // The JVM's status tells of the signal.
		rig.Check(t, err)
	}
	dump := func(extension string, flags ...string) string {
		var files []string
		for _, s := range samples {
			matches, err := filepath.Glob(filepath.Join(s.dir(broker), "*"+extension))
			rig.Check(t, err)
			files = append(files, matches...)
		}
		// The tool exits with 0 whatever it finds, and reports mismatches on its standard error.
		output, err := rig.Apache(t).Tool("", "org.apache.kafka.tools.DumpLogSegments", append(flags, "--files", strings.Join(files, ","))...)
		rig.Check(t, err)
		if problems := harmlessGaps.ReplaceAllString(output.Stderr, ""); problems != "" || strings.Count(output.Stdout, "Dumping ") != len(files) {
			t.Fatalf("in %d %s files:\n%s", len(files), extension, problems)
		}
		return output.Stdout
	}

	logs := dump(".log", "--print-data-log")
	if strings.Contains(logs, "isvalid: false") || strings.Contains(logs, "invalid bytes") {
		t.Error("a segment has a bad checksum or a torn tail")
	}
	compareDump(t, logs, samples)
	requireContains(t, dump(".index"), "offset: ", " position: ")
	requireContains(t, dump(".timeindex"), "timestamp: ")
	requireContains(t, dump(".index", "--index-sanity-check"), "passed sanity check")
	requireContains(t, dump(".timeindex", "--index-sanity-check"), "passed sanity check")
	last := regexp.MustCompile(fmt.Sprintf(`producerId: %d producerEpoch: 0 .* lastSequence: %[2]d lastOffset: %[2]d offsetDelta: %d `,
		producerID, batchesPerTopic*recordsPerBatch-1, recordsPerBatch-1))
	if snapshots := dump(".snapshot"); len(last.FindAllString(snapshots, -1)) != len(samples) {
		t.Errorf("not every partition has a snapshot of the producer's last batch:\n%s", snapshots)
	}
}

// harmlessGaps matches the tool's remarks on the gaps that compaction leaves, and on each segment's first
// offset, which it makes for Kafka's own files too.
var harmlessGaps = regexp.MustCompile(`Non-consecutive offsets in .*?(/compacted-0/.*\n(  -?\d+ is followed by \d+\n)+|\n  -1 is followed by \d+\n)`)

// compareDump requires that Kafka's reader finds in the files the records that the broker served.
func compareDump(t *testing.T, dump string, samples []*sample) {
	t.Helper()
	dumped := dumpedRecord.FindAllStringSubmatch(dump, -1)
	for _, s := range samples {
		for len(dumped) > 0 && s.start > 0 && dumped[0][1] != strconv.FormatInt(s.start, 10) {
			dumped = dumped[1:] // A segment keeps what lies below the start.
		}
		for _, record := range s.records {
			want := []string{fmt.Sprint(record.Offset), fmt.Sprint(record.Timestamp.UnixMilli()), string(record.Key), string(record.Value)}
			if len(dumped) == 0 || !slices.Equal(dumped[0][1:], want) {
				t.Fatalf("%s: the broker served %q, but the dump goes on with %q", s.topic, want, dumped[:min(1, len(dumped))])
			}
			dumped = dumped[1:]
		}
	}
	if len(dumped) > 0 {
		t.Errorf("the files hold %d records that were not served", len(dumped))
	}
}

func TestKafkaTakesOverOnlyAfterACleanStop(t *testing.T) {
	t.Parallel()
	cordwood := rig.NewCordwood(t, busyCleaner...)
	rig.Check(t, cordwood.Start())
	samples, producerID := writeSamples(t, cordwood)
	cordwood.Kill()
	successor, topicFiles := prepareSuccessor(t, cordwood, samples)

	rig.Check(t, successor.Launch())
	if exit, failed := errors.AsType[*exec.ExitError](successor.Wait()); !failed || exit.ExitCode() != 1 {
		t.Fatalf("Kafka did not refuse a directory whose journal is not replayed: %v", exit)
	}
	requireContains(t, successor.Log(), "cordwood-running")

	rig.Check(t, cordwood.Start())
	rig.Check(t, cordwood.Stop())
	for path, contents := range topicFiles {
		rig.Check(t, os.WriteFile(path, contents, 0o644))
	}
	rig.Check(t, os.Truncate(successor.LogPath, 0))
	rig.Check(t, successor.Start())
	awaitSamples(t, successor, samples)
	requireContains(t, successor.Log(), fmt.Sprintf("Skipping recovery of %d logs", len(samples)))
	for _, s := range samples {
		checkTakeover(t, dial(t, successor), s, producerID)
	}
}

// prepareSuccessor returns a Kafka for Cordwood's directory, whose own metadata knows topics of the same
// names. Kafka chooses their ids, so it also returns the partition.metadata files that say them.
func prepareSuccessor(t *testing.T, cordwood *server.Server, samples []*sample) (*server.Server, map[string][]byte) {
	t.Helper()
	identity, err := os.ReadFile(filepath.Join(cordwood.Dir, "meta.properties"))
	rig.Check(t, err)
	options := kafka.Options{
		Dir:       t.TempDir(),
		ClusterID: string(regexp.MustCompile(`cluster\.id=(\S+)`).FindSubmatch(identity)[1]),
		Settings:  []string{"metadata.log.dir=" + t.TempDir(), "log.cleaner.backoff.ms=3600000"},
		JavaFlags: []string{"-XX:TieredStopAtLevel=1", "-Dorg.slf4j.simpleLogger.log.org.apache.kafka.storage=info", "-Dorg.slf4j.simpleLogger.log.kafka.log=info"},
	}
	options.Settings = append(options.Settings, kafka.QuickRejoin...)
	rig.Check(t, os.WriteFile(filepath.Join(options.Dir, "meta.properties"), identity, 0o644))
	standIn := rig.NewKafka(t, options)
	rig.Check(t, standIn.Start())
	for _, s := range samples {
		rig.Check(t, standIn.CreateTopic(s.topic, 1, s.settings))
	}
	_ = standIn.Stop() // The JVM's status tells of the signal.
	topicFiles := map[string][]byte{}
	for _, s := range samples {
		topicFiles[filepath.Join(s.dir(cordwood), "partition.metadata")], err = os.ReadFile(filepath.Join(s.dir(standIn), "partition.metadata"))
		rig.Check(t, err)
	}
	options.Dir = cordwood.Dir
	return rig.NewKafka(t, options), topicFiles
}

// checkTakeover has Kafka use each kind of file: it trusts them all after a clean stop.
func checkTakeover(t *testing.T, conn *client.Conn, s *sample, producerID int64) {
	t.Helper()
	same := func(a, b *kgo.Record) bool {
		return a.Offset == b.Offset && a.Timestamp.Equal(b.Timestamp) && slices.Equal(a.Key, b.Key) && slices.Equal(a.Value, b.Value)
	}
	offsetAt := func(timestamp int64) int64 {
		offsets, err := conn.Offsets(s.topic, 1, timestamp)
		rig.Check(t, err)
		return offsets[0]
	}
	if start := offsetAt(client.Earliest); start != s.start {
		t.Errorf("%s starts at %d, not %d", s.topic, start, s.start)
	}
	for i := 0; i < len(s.records); i += 97 {
		from := s.records[i]
		if got := readAll(t, conn, s.topic, from.Offset); !slices.EqualFunc(got, s.records[i:], same) {
			t.Fatalf("%s from offset %d: Kafka serves %d records that differ from our %d", s.topic, from.Offset, len(got), len(s.records)-i)
		}
		first := s.records[slices.IndexFunc(s.records, func(r *kgo.Record) bool { return !r.Timestamp.Before(from.Timestamp) })]
		if got := offsetAt(from.Timestamp.UnixMilli()); got != first.Offset {
			t.Errorf("%s: Kafka finds time %v at offset %d, not %d", s.topic, from.Timestamp, got, first.Offset)
		}
	}
	for i, batch := range [][]byte{s.lastBatch, sampleBatch(producerID, batchesPerTopic)} {
		offset, err := conn.Produce(s.topic, 0, batch)
		if want := int64(batchesPerTopic-1+i) * recordsPerBatch; err != nil || offset != want {
			t.Errorf("%s: the producer's retry and next batch: got offset %d (%v), want %d", s.topic, offset, err, want)
		}
	}
}
