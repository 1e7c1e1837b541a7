package applications

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/cordwood/cordwood/internal/e2e/server"
	"github.com/cordwood/cordwood/interop/internal/kafka"
	"github.com/cordwood/cordwood/interop/internal/rig"
)

const (
	wordPartitions = 3
	vocabulary     = 40
	wordsPerBurst  = 10
	burstInterval  = 20 * time.Millisecond
)

// Each word's counts must be exactly 1, 2, 3 and so on, up to the number of times that it was written.
func TestStreamsCountsExactlyOnce(t *testing.T) {
	t.Parallel()
	jars, err := kafka.InstallArtifacts(kafka.Release, "kafka-streams")
	rig.Check(t, err)
	jars, err = jars.Compile(t.TempDir(), "testdata/CountWords.java")
	rig.Check(t, err)
	broker := rig.StartBroker(t)
	rig.Check(t, broker.CreateTopic("words", wordPartitions, nil))
	rig.Check(t, broker.CreateTopic("counts", wordPartitions, nil))
	stopWriting := writeWords(t, broker)
	streams := launch(t, jars, "CountWords", broker.Addr, t.TempDir())
	counted := followCounts(t, broker)

	for kill := range *kills {
		// Each kill finds the application at work: it has counted a word that was written since the last one.
		written := sumOfEnds(t, broker, "words")
		streams.await(func() error { return counted.reach(written + 1) })
		time.Sleep(rand.N(500 * time.Millisecond))
		killsStreams, killsBroker := kill%3 != 0, kill%3 != 1
		if killsStreams {
			streams.Kill()
		}
		if killsBroker {
			restart(t, broker)
		}
		if killsStreams {
			rig.Check(t, streams.Launch())
		}
	}
	want := stopWriting()
	total := sumOfEnds(t, broker, "words")
	streams.await(func() error { return counted.reach(total) })

	// Reading it all again shows what came after the last count that was due, and what has changed since.
	final := counts{t: t, latest: map[string]int64{}}
	for partition := range int32(wordPartitions) {
		var records []*kgo.Record
		streams.await(func() (err error) {
			records, err = readCommitted(broker, "counts", partition)
			return err
		})
		for _, record := range records {
			final.add(record)
		}
	}
	if !maps.Equal(final.latest, want) {
		t.Errorf("got the counts\n%v\nwant\n%v", final.latest, want)
	}
	for _, topic := range []string{"count-words-totals-repartition", "count-words-totals-changelog"} {
		if got := sumOfEnds(t, broker, topic); got < total {
			t.Errorf("%d words were counted, but only %d records went through %s", total, got, topic)
		}
	}
	t.Logf("%d words were counted exactly through %d kills", total, *kills)
}

// writeWords writes until the function that it returns is called, which gives the number of each word.
func writeWords(t *testing.T, broker *server.Server) (stop func() map[string]int64) {
	producer := newClient(t, broker, kgo.DefaultProduceTopic("words"))
	stopping, cancel := context.WithCancel(t.Context())
	written, done := map[string]int64{}, make(chan error, 1)
	go func() {
		var err error
		for ; err == nil && stopping.Err() == nil; time.Sleep(burstInterval) {
			var records []*kgo.Record
			for range wordsPerBurst {
				word := fmt.Sprint("word-", rand.IntN(vocabulary))
				written[word]++
				records = append(records, kgo.KeyStringRecord(strconv.Itoa(rand.Int()), word))
			}
			err = producer.ProduceSync(t.Context(), records...).FirstErr()
		}
		done <- err
	}()
	return func() map[string]int64 {
		cancel()
		rig.Check(t, <-done)
		return written
	}
}

// counts checks the application's output, record by record.
type counts struct {
	t        *testing.T
	consumer *kgo.Client
	latest   map[string]int64
	total    int64
}

func followCounts(t *testing.T, broker *server.Server) *counts {
	consumer := newClient(t, broker, kgo.ConsumeTopics("counts"), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	return &counts{t: t, consumer: consumer, latest: map[string]int64{}}
}

func (c *counts) add(record *kgo.Record) {
	word := string(record.Key)
	c.latest[word]++
	c.total++
	if want := strconv.FormatInt(c.latest[word], 10); string(record.Value) != want {
		c.t.Fatalf("offset %d of counts-%d counts %s as %s, want %s", record.Offset, record.Partition, word, record.Value, want)
	}
}

// reach takes in what has arrived, and fails if fewer words than total are counted.
func (c *counts) reach(total int64) error {
	c.consumer.PollFetches(nil).EachRecord(c.add) //nolint:staticcheck // A nil context means not to wait.
	if c.total < total {
		return fmt.Errorf("%d words are counted, want %d", c.total, total)
	}
	return nil
}

func newClient(t *testing.T, broker *server.Server, options ...kgo.Opt) *kgo.Client {
	t.Helper()
	made, err := kgo.NewClient(append(options, kgo.SeedBrokers(broker.Addr), kgo.MetadataMinAge(100*time.Millisecond))...)
	rig.Check(t, err)
	t.Cleanup(made.Close)
	return made
}

func sumOfEnds(t *testing.T, broker *server.Server, topic string) (total int64) {
	t.Helper()
	ends, err := broker.AwaitTopic(topic, wordPartitions)
	rig.Check(t, err)
	for _, end := range ends {
		total += end
	}
	return total
}
