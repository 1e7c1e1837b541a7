package api_test

import (
	"encoding/binary"
	"flag"
	"fmt"
	"io"
	"maps"
	"math"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/batch"
	"github.com/cordwood/cordwood/internal/vfs"
)

// load is the shape of a request: a batch of 100-byte records for each of several partitions.
type load struct{ partitions, records int }

var loads = []load{{1, 1}, {100, 1}, {100, 10}, {100, 150}, {1, 5000}}

func (l load) String() string {
	return fmt.Sprintf("partitions=%d/records=%d", l.partitions, l.records)
}

func (l load) batch() []byte {
	return build(batch.Plain(), strings.Repeat("x", 100), slices.Repeat([]int64{epoch}, l.records)...)
}

func (l load) production(to topic) *kmsg.ProduceRequest {
	return production(to, slices.Repeat([][]byte{l.batch()}, l.partitions)...)
}

var withACLs = flag.Bool("acls", false, "run the benchmarks as a user whose rights come from ACLs")

func onRealDisk(t testing.TB, guarded bool) *conn {
	s := &server{t: t, settings: settings{"log.dirs": t.TempDir(), "log.scrub.enable": "false"}}
	if !guarded {
		s.serve(vfs.OS{})
		return s.dial()
	}
	maps.Copy(s.settings, guardedSettings)
	s.serve(vfs.OS{})
	own := right{kmsg.ACLOperationAll, onTopic}.acl(allow)
	own.Host = "127.0.0.0/8"
	s.dial().createACLs(own)
	return s.dialAs(alice)
}

// skipReply allocates nothing, so that what is counted is the broker's.
func (c *conn) skipReply() {
	size, err := c.reader.Peek(4)
	must(c.t, err)
	for left := 4 + int(binary.BigEndian.Uint32(size)); left > 0; {
		if c.reader.Buffered() > 0 {
			skipped, _ := c.reader.Discard(min(left, c.reader.Buffered()))
			left -= skipped
			continue
		}
		skipped, err := io.ReadFull(c.socket, discarded[:min(left, len(discarded))])
		must(c.t, err)
		left -= skipped
	}
}

var discarded [256 << 10]byte

// repeat sends a request b.N times, with at most inFlight of them unanswered.
func (c *conn) repeat(b *testing.B, l load, request kmsg.Request, inFlight int) {
	frame := c.frame(request)
	b.SetBytes(int64(l.partitions * len(l.batch())))
	b.ReportAllocs()
	b.ResetTimer()
	for n := range b.N + inFlight {
		if n >= inFlight {
			c.skipReply()
		}
		if n < b.N {
			c.write(frame)
		}
	}
	b.StopTimer()
	b.ReportMetric(float64(b.N*l.partitions*l.records)/b.Elapsed().Seconds(), "records/s")
}

func BenchmarkProduce(b *testing.B) {
	for _, durability := range []string{"disk", "page-cache"} {
		for _, l := range loads {
			b.Run(durability+"/"+l.String(), func(b *testing.B) {
				c := onRealDisk(b, *withACLs)
				to := c.newTopic(int32(l.partitions), "durability="+durability)
				c.repeat(b, l, l.production(to), 5)
				expect(b, "records in the last partition", c.listOffset(to, int32(l.partitions-1), latest).Offset, int64(b.N*l.records))
			})
		}
	}
}

func BenchmarkFetch(b *testing.B) {
	for _, l := range append(loads, load{100, 500}) {
		b.Run(l.String(), func(b *testing.B) {
			c := onRealDisk(b, *withACLs)
			from := c.newTopic(int32(l.partitions), "durability=page-cache")
			ask(c, l.production(from))
			request := fetching(from, make([]int64, l.partitions)...)
			expect(b, "bytes", sizes(ask(c, request)), slices.Repeat([]int{len(l.batch())}, l.partitions))
			c.repeat(b, l, request, 1)
		})
	}
}

func TestAllocationsDoNotGrowWithRecordsOrPartitions(t *testing.T) {
	if info, _ := debug.ReadBuildInfo(); slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		t.Skip("the race detector makes pools drop what they are given")
	}
	t.Run("without ACLs", func(t *testing.T) { expectFewAllocations(t, onRealDisk(t, false)) })
	t.Run("with ACLs", func(t *testing.T) { expectFewAllocations(t, onRealDisk(t, true)) })
}

func expectFewAllocations(t *testing.T, c *conn) {
	// A request has 20 partitions and 200 records. The few allowed are those of waiting for a commit.
	const allowed = 10
	l := load{20, 10}
	for _, durability := range []string{"disk", "page-cache"} {
		of := c.newTopic(int32(l.partitions), "durability="+durability)
		fetch := fetching(of, make([]int64, l.partitions)...)
		for i := range fetch.Topics[0].Partitions {
			fetch.Topics[0].Partitions[i].PartitionMaxBytes = 10 << 10 // Each call of sendfile does allocate.
		}
		for _, request := range []kmsg.Request{l.production(of), fetch} {
			frame := c.frame(request)
			// The first rounds also pay for buffers and for the journal's first file.
			least := math.Inf(1)
			for round := 0; round < 100 && least > allowed; round++ {
				least = min(least, testing.AllocsPerRun(10, func() { c.write(frame); c.skipReply() }))
			}
			if least > allowed {
				t.Errorf("%s with durability=%s: %v allocations", kmsg.NameForKey(request.Key()), durability, least)
			}
		}
	}
}
