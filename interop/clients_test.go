package interop

import (
	"bytes"
	"context"
	"fmt"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/cordwood/cordwood/interop/internal/rig"
)

const (
	linesPerCodec = 300
	clientTimeout = time.Minute
)

// codecs are in the order of their numbers in a batch's attributes.
var codecs = []string{"none", "gzip", "snappy", "lz4", "zstd"}

// kafkaClient moves lines of the form KEY:VALUE to and from partition 0 of a topic. Beyond the codec,
// its settings are the defaults.
type kafkaClient struct {
	name  string
	write func(t *testing.T, addr, topic string, codec int, lines string)
	read  func(t *testing.T, addr, topic string, count int) string
}

var clients = []kafkaClient{
	{"kcat", kcatWrite, kcatRead},
	{"franz-go", franzWrite, franzRead},
	{"java", javaWrite, javaRead},
}

func TestEachClientReadsWhatEachWroteWithEachCodec(t *testing.T) {
	t.Parallel()
	broker := rig.StartBroker(t)
	rig.Check(t, broker.CreateTopic("mixed", 1, nil))
	var written strings.Builder
	for _, writer := range clients {
		for codec, name := range codecs {
			lines := compressibleLines(writer.name + "-" + name)
			writer.write(t, broker.Addr, "mixed", codec, lines)
			written.WriteString(lines)
		}
	}
	// A client that misreads ApiVersions falls back to no compression without a word.
	stored := readAll(t, dial(t, broker), "mixed", 0)
	for i, record := range stored {
		if got, want := int(record.Attrs.CompressionType()), i/linesPerCodec%len(codecs); got != want {
			t.Fatalf("record %s is stored with codec %s", record.Key, codecs[got])
		}
	}
	for _, reader := range clients {
		if got := reader.read(t, broker.Addr, "mixed", len(stored)); got != written.String() {
			t.Errorf("%s read %d bytes that differ from the %d written; they begin %.200q", reader.name, len(got), written.Len(), got)
		}
	}
}

func TestProducersCreateTheirTopics(t *testing.T) {
	t.Parallel()
	broker := rig.StartBroker(t)
	kcatWrite(t, broker.Addr, "by-kcat", 0, "key:value\n")
	// The Java client warns of the first answer, which Kafka gives too: the topic is not there yet.
	_, err := rig.Apache(t).Tool("value\n", "org.apache.kafka.tools.ConsoleProducer", "--bootstrap-server", broker.Addr, "--topic", "by-java")
	rig.Check(t, err)
	requireContains(t, kcat(t, broker.Addr, "", "-L"), `topic "by-kcat" with 1 partitions`, `topic "by-java" with 1 partitions`)
	for _, topic := range []string{"by-kcat", "by-java"} {
		if got := kcat(t, broker.Addr, "", "-C", "-t", topic, "-e"); got != "value\n" {
			t.Errorf("%s holds %q", topic, got)
		}
	}
}

// compressibleLines each shrink on their own, so no client finds a batch of them better left plain.
func compressibleLines(prefix string) string {
	var lines strings.Builder
	for i := range linesPerCodec {
		fmt.Fprintf(&lines, "%s-%d:%s\n", prefix, i, strings.Repeat("Käfer "+strconv.Itoa(i), 50))
	}
	return lines.String()
}

func kcat(t *testing.T, addr, input string, arguments ...string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), clientTimeout)
	defer cancel()
	// An empty settings file keeps the user's own out.
	command := exec.CommandContext(ctx, "kcat", append([]string{"-F", "/dev/null", "-q", "-b", addr}, arguments...)...)
	var stderr bytes.Buffer
	command.Stdin, command.Stderr = strings.NewReader(input), &stderr
	output, err := command.Output()
	if err != nil {
		t.Fatalf("kcat %s: %v\n%s", strings.Join(arguments, " "), err, &stderr)
	}
	return string(output)
}

func kcatWrite(t *testing.T, addr, topic string, codec int, lines string) {
	kcat(t, addr, lines, "-P", "-t", topic, "-K", ":", "-X", "compression.codec="+codecs[codec])
}

func kcatRead(t *testing.T, addr, topic string, _ int) string {
	return kcat(t, addr, "", "-C", "-t", topic, "-p", "0", "-o", "beginning", "-e", "-K", ":", "-X", "check.crcs=true")
}

func javaWrite(t *testing.T, addr, topic string, codec int, lines string) {
	tool(t, lines, "ConsoleProducer", "--bootstrap-server", addr, "--topic", topic, "--compression-codec", codecs[codec],
		"--reader-property", "parse.key=true", "--reader-property", "key.separator=:")
}

func javaRead(t *testing.T, addr, topic string, count int) string {
	return tool(t, "", "consumer.ConsoleConsumer", "--bootstrap-server", addr, "--topic", topic,
		"--partition", "0", "--offset", "earliest", "--max-messages", strconv.Itoa(count),
		"--formatter-property", "print.key=true", "--formatter-property", "key.separator=:")
}

func franzWrite(t *testing.T, addr, topic string, codec int, lines string) {
	compression := []kgo.CompressionCodec{
		kgo.NoCompression(), kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression(),
	}[codec]
	producer, err := kgo.NewClient(kgo.SeedBrokers(addr), kgo.DefaultProduceTopic(topic), kgo.ProducerBatchCompression(compression))
	rig.Check(t, err)
	defer producer.Close()
	var records []*kgo.Record
	for line := range strings.Lines(lines) {
		key, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), ":")
		records = append(records, kgo.KeyStringRecord(key, value))
	}
	ctx, cancel := context.WithTimeout(t.Context(), clientTimeout)
	defer cancel()
	rig.Check(t, producer.ProduceSync(ctx, records...).FirstErr())
}

func franzRead(t *testing.T, addr, topic string, count int) string {
	consumer, err := kgo.NewClient(kgo.SeedBrokers(addr),
		kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{topic: {0: kgo.NewOffset().AtStart()}}))
	rig.Check(t, err)
	defer consumer.Close()
	ctx, cancel := context.WithTimeout(t.Context(), clientTimeout)
	defer cancel()
	var lines strings.Builder
	for count > 0 {
		fetches := consumer.PollFetches(ctx)
		rig.Check(t, fetches.Err())
		for record := range fetches.RecordsAll() {
			fmt.Fprintf(&lines, "%s:%s\n", record.Key, record.Value)
			count--
		}
	}
	return lines.String()
}
