package cli

import (
	"fmt"
	"math"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"
	"github.com/spf13/cobra"
)

// maxBenchLatency is what any longer latency counts as.
const maxBenchLatency = time.Hour

// tally takes the same memory however many records it counts. It keeps microseconds, to three digits.
type tally struct {
	latencies *hdrhistogram.Histogram
	last      time.Duration
}

func newTally() *tally {
	return &tally{latencies: hdrhistogram.New(1, maxBenchLatency.Microseconds(), 3)}
}

func (t *tally) add(due, done time.Duration) {
	t.last = done
	_ = t.latencies.RecordValue(min(max(done-due, 0), maxBenchLatency).Microseconds()) // It fails only out of range.
}

// benchFigures count the bytes of values only, before compression.
type benchFigures struct {
	Records          int64   `json:"records"`
	Seconds          float64 `json:"seconds"`
	RecordsPerSecond float64 `json:"records_per_second"`
	MiBPerSecond     float64 `json:"mib_per_second"`
	P50              float64 `json:"p50_ms"`
	P90              float64 `json:"p90_ms"`
	P99              float64 `json:"p99_ms"`
	P999             float64 `json:"p99_9_ms"`
	Max              float64 `json:"max_ms"`
}

// summarize counts the time until the last record, or the given time if that is longer.
func (t *tally) summarize(recordBytes int, atLeast time.Duration) *benchFigures {
	milliseconds := func(percent float64) float64 { return float64(t.latencies.ValueAtPercentile(percent)) / 1000 }
	rounded := func(x float64) float64 { return math.Round(x*1000) / 1000 }
	seconds := max(t.last, atLeast, time.Microsecond).Seconds()
	perSecond := float64(t.latencies.TotalCount()) / seconds
	return &benchFigures{
		Records: t.latencies.TotalCount(), Seconds: rounded(seconds),
		RecordsPerSecond: rounded(perSecond), MiBPerSecond: rounded(perSecond * float64(recordBytes) / (1 << 20)),
		P50: milliseconds(50), P90: milliseconds(90), P99: milliseconds(99), P999: milliseconds(99.9), Max: milliseconds(100),
	}
}

type benchReport struct {
	Topic       string        `json:"topic"`
	Partitions  int           `json:"partitions"`
	RecordBytes int           `json:"record_bytes"`
	Acks        string        `json:"acks"`
	Compression string        `json:"compression"`
	Rate        *int          `json:"rate"`
	Produce     *benchFigures `json:"produce"`
	Consume     *benchFigures `json:"consume"`
}

func (r benchReport) print(cmd *cobra.Command) error {
	pace := "at full speed"
	if r.Rate != nil {
		pace = fmt.Sprintf("at %d a second", *r.Rate)
	}
	rows := [][]string{{"", "RECORDS/S", "MIB/S", "P50 MS", "P90 MS", "P99 MS", "P99.9 MS", "MAX MS"}}
	add := func(name string, f *benchFigures) {
		if f == nil {
			return
		}
		row := []string{name, fmt.Sprintf("%.0f", f.RecordsPerSecond)}
		for _, figure := range []float64{f.MiBPerSecond, f.P50, f.P90, f.P99, f.P999, f.Max} {
			row = append(row, fmt.Sprintf("%.2f", figure))
		}
		rows = append(rows, row)
	}
	add("produce", r.Produce)
	add("consume", r.Consume)
	return printf(cmd, "%s of %d bytes %s, to %s, with acks=%s and compression=%s\n%s",
		plural(r.Produce.Records, "record"), r.RecordBytes, pace, plural(r.Partitions, "partition"), r.Acks, r.Compression, formatTable(rows))
}
