package applications

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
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

func TestStreamsCountsExactlyOnce(t *testing.T) {
	t.Parallel()
	broker := rig.StartBroker(t)
	rig.Check(t, broker.CreateTopic("words", wordPartitions, nil))
	rig.Check(t, broker.CreateTopic("counts", wordPartitions, nil))
	leader := func(string, int32) *server.Server { return broker }
	countWords(t, broker.Addr, leader, *kills, func(kill int, streams application) {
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
	})
}

// Each node in turn is killed, and stays down until the application has made progress without it. So each
// coordinator has had to move after three kills. From then on, the application is killed with every other node.
func TestStreamsCountsExactlyOnceOnACluster(t *testing.T) {
	t.Parallel()
	if *rig.Reference {
		t.Skip("the recipe is Cordwood's")
	}
	cluster := rig.NewCluster(t)
	rig.Check(t, cluster.Start())
	rig.Check(t, cluster.CreateTopic("words", wordPartitions, nil))
	rig.Check(t, cluster.CreateTopic("counts", wordPartitions, nil))
	leader := func(topic string, partition int32) *server.Server {
		id, err := cluster.Leader(topic, partition)
		rig.Check(t, err)
		return cluster.Node(id)
	}
	countWords(t, strings.Join(cluster.Addrs(), ","), leader, *kills/3, func(kill int, streams application) {
		for i, node := range cluster.Nodes {
			if !node.Running() && i != (kill-1)%3 {
				t.Fatalf("node %d ended by itself (%v)", i+1, node.Wait())
			}
		}
		rig.Check(t, cluster.Start())
		rig.Check(t, cluster.AwaitInSync())
		cluster.Nodes[kill%3].Kill()
		if kill >= 3 && kill%2 == 1 {
			streams.Kill()
			rig.Check(t, streams.Launch())
		}
	})
}

// leaders finds the broker that leads a partition.
type leaders func(topic string, partition int32) *server.Server

// countWords runs the application through some kills. Each word's counts must be exactly 1, 2, 3 and so on, up
// to the number of times that it was written.
func countWords(t *testing.T, seeds string, leader leaders, kills int, kill func(int, application)) {
	jars, err := kafka.InstallArtifacts(kafka.Release, "kafka-streams")
	rig.Check(t, err)
	jars, err = jars.Compile(t.TempDir(), "testdata/CountWords.java")
	rig.Check(t, err)
	stopWriting := writeWords(t, seeds)
	streams := launch(t, jars, "CountWords", seeds, t.TempDir())
	counted, admin := followCounts(t, seeds), kadm.NewClient(newClient(t, seeds))

	for i := range kills {
		// Each kill finds the application at work: it has counted a word that was written since the last one.
		written := sumOfEnds(t, admin, "words")
		streams.await(func() error { return counted.reach(written + 1) })
		time.Sleep(rand.N(500 * time.Millisecond))
		kill(i, streams)
	}
	want := stopWriting()
	total := sumOfEnds(t, admin, "words")
	streams.await(func() error { return counted.reach(total) })

	// Reading it all again shows what came after the last count that was due, and what has changed since.
	final := counts{t: t, latest: map[string]int64{}}
	for partition := range int32(wordPartitions) {
		var records []*kgo.Record
		streams.await(func() (err error) {
			records, err = readCommitted(leader("counts", partition), "counts", partition)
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
		if got := sumOfEnds(t, admin, topic); got < total {
			t.Errorf("%d words were counted, but only %d records went through %s", total, got, topic)
		}
	}
	t.Logf("%d words were counted exactly through %d kills", total, kills)
}

// writeWords writes until the function that it returns is called, which gives the number of each word.
func writeWords(t *testing.T, seeds string) (stop func() map[string]int64) {
	producer := newClient(t, seeds, kgo.DefaultProduceTopic("words"))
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

func followCounts(t *testing.T, seeds string) *counts {
	consumer := newClient(t, seeds, kgo.ConsumeTopics("counts"), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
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

func newClient(t *testing.T, seeds string, options ...kgo.Opt) *kgo.Client {
	t.Helper()
	made, err := kgo.NewClient(append(options, kgo.SeedBrokers(strings.Split(seeds, ",")...), kgo.MetadataMinAge(100*time.Millisecond))...)
	rig.Check(t, err)
	t.Cleanup(made.Close)
	return made
}

func sumOfEnds(t *testing.T, admin *kadm.Client, topic string) (total int64) {
	t.Helper()
	for began := time.Now(); ; time.Sleep(20 * time.Millisecond) {
		ends, err := admin.ListEndOffsets(t.Context(), topic)
		if err = cmp.Or(err, ends.Error()); err == nil || time.Since(began) > patience {
			rig.Check(t, err)
			ends.Each(func(end kadm.ListedOffset) { total += end.Offset })
			return total
		}
	}
}
