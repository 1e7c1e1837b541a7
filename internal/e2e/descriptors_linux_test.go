package e2e

import (
	"errors"
	"flag"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/cordwood/cordwood/internal/e2e/client"
	"github.com/cordwood/cordwood/internal/e2e/server"
)

var fullScale = flag.Bool("full-scale", false, "test 10,000 partitions and 100,000 segments under a limit of 4,096 descriptors")

const (
	wideTopic   = "wide"
	connections = 16
)

// grid is a topic in which each record has a segment to itself.
type grid struct {
	t          *testing.T
	broker     *server.Server
	partitions int32
	peakFiles  int
}

func TestFewDescriptorsServeManySegments(t *testing.T) {
	t.Parallel()
	partitions, segments, limit := int32(100), int64(2), 128
	if *fullScale {
		partitions, segments, limit = 10_000, 10, 4096
	}
	broker := newBroker(t, filepath.Join(t.TempDir(), "data"))
	// The shell lowers the hard limit too, to which a Go program would otherwise raise itself.
	broker.Command = append([]string{"sh", "-c", `ulimit -n "$0" && exec "$@"`, strconv.Itoa(limit)}, broker.Command...)
	g := &grid{t: t, broker: broker, partitions: partitions}
	start := func() { check(t, broker.Start()); g.requireEnd(segments) }

	check(t, broker.Start())
	g.step("create", func() {
		check(t, broker.CreateTopic(wideTopic, partitions, map[string]string{"internal.segment.bytes": "1024"}))
	})
	g.step("write", func() { g.write(0, segments) })
	g.step("read", func() { g.read(segments) })
	broker.Kill()
	g.step("start after SIGKILL", start)
	g.step("read", func() { g.read(segments) })
	g.step("write more", func() { g.write(segments, segments+1) })
	segments++
	g.step("stop and verify", func() { stopAndVerify(t, broker) })
	files, err := filepath.Glob(filepath.Join(broker.Dir, wideTopic+"-*", "*.log"))
	if check(t, err); int64(len(files)) < int64(partitions)*segments {
		t.Fatalf("there are only %d segments", len(files))
	}
	g.step("start after a clean stop", start)
	g.step("read", func() { g.read(segments) })
	g.step("delete", func() { check(t, dial(t, broker).DeleteTopic(wideTopic)) })
	check(t, broker.Stop())
	requireNoErrorsLogged(t, broker)
	t.Logf("%d partitions, %d segments; at most %d of %d descriptors seen open", partitions, len(files), g.peakFiles, limit)
}

func (g *grid) step(name string, do func()) {
	began := time.Now()
	do()
	took := time.Since(began).Round(time.Millisecond)
	var resident int64
	if g.broker.Running() {
		open, err := g.broker.OpenFiles()
		check(g.t, err)
		g.peakFiles = max(g.peakFiles, open)
		resident, _, err = g.broker.Resident()
		check(g.t, err)
	}
	g.t.Logf("%s: %v, %d MiB resident", name, took, resident>>20)
}

// cell is the value at an offset. Two do not fit in a segment.
func cell(partition int32, offset int64) string {
	return fmt.Sprintf("%d/%d/%s", partition, offset, strings.Repeat("x", 600))
}

// eachRequest shares the partitions out among connections, each of which goes through the offsets in order.
func (g *grid) eachRequest(from, to int64, do func(conn *client.Conn, offsets map[int32]int64) error) {
	var group errgroup.Group
	for first := range int32(connections) {
		conn := dial(g.t, g.broker)
		group.Go(func() (err error) {
			defer conn.Close()
			for offset := from; offset < to && err == nil; offset++ {
				offsets := map[int32]int64{}
				for partition := first; partition < g.partitions; partition += connections {
					offsets[partition] = offset
				}
				err = do(conn, offsets)
			}
			return err
		})
	}
	check(g.t, group.Wait())
}

func (g *grid) write(from, to int64) {
	g.eachRequest(from, to, func(conn *client.Conn, offsets map[int32]int64) error {
		var parts []client.Part
		for partition, offset := range offsets {
			batch := client.Batch{Records: []kmsg.Record{{Value: []byte(cell(partition, offset))}}}
			parts = append(parts, client.Part{Topic: wideTopic, Partition: partition, Batch: batch.Encode()})
		}
		var response kmsg.ProduceResponse
		if err := conn.Call(client.ProduceRequest(parts...), &response); err != nil {
			return err
		}
		for _, answer := range response.Topics[0].Partitions {
			if err := kerr.ErrorForCode(answer.ErrorCode); err != nil {
				return fmt.Errorf("produce to partition %d: %w", answer.Partition, err)
			}
		}
		return nil
	})
	g.requireEnd(to)
}

func (g *grid) read(end int64) {
	g.eachRequest(0, end, func(conn *client.Conn, offsets map[int32]int64) error {
		partitions, err := conn.Fetch(wideTopic, offsets, 0)
		for _, fetched := range partitions {
			offset := offsets[fetched.Partition]
			records, _, err := fetched.Records(offset)
			if err != nil || len(records) == 0 || string(records[0].Value) != cell(fetched.Partition, offset) {
				return errors.Join(fmt.Errorf("partition %d does not give its record at offset %d", fetched.Partition, offset), err)
			}
		}
		return err
	})
}

func (g *grid) requireEnd(want int64) {
	ends, err := g.broker.AwaitTopic(wideTopic, g.partitions)
	check(g.t, err)
	for partition, end := range ends {
		if end != want {
			g.t.Fatalf("partition %d ends at %d, not %d", partition, end, want)
		}
	}
}
