//go:build linux

package main

import (
	"encoding/xml"
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

func wantInReport(t *testing.T, r results, wanted ...string) {
	t.Helper()
	got := strings.Join(strings.Fields(r.String()), " ")
	for _, want := range wanted {
		if !strings.Contains(got, want) {
			t.Errorf("%q is missing from:\n%s", want, r)
		}
	}
}

func TestRatiosAreOfMediansAndShowWhereKafkaWins(t *testing.T) {
	run := &runResult{}
	for _, sample := range []float64{300, 100, 2000} {
		run.add("small", higher("rate"), cordwoodDefault, sample)
	}
	run.add("small", higher("rate"), kafkaFlush, 4)
	run.add("small", lower("delay"), cordwoodDefault, 400)
	run.add("small", lower("delay"), kafkaDefault, 200)
	wantInReport(t, results{run}, "| rate | 300 (100-2000) | | | 4.00 |", "| rate | 75.0 | | |", "| delay | | 0.500 | |")
}

func TestGoalsAndBoundsGetVerdicts(t *testing.T) {
	run := &runResult{}
	for c, rate := range map[contender]float64{cordwoodDefault: 120, kafkaDefault: 100, kafkaFlush: 4} {
		run.add("small", higher("small, MiB/s"), c, rate)
	}
	run.add("interference on XFS", lower("rolls, "+timesUndisturbed), cordwoodDefault, 2.5)
	run.add("groups", lower("groups, "+idleCPU), cordwoodDefault, 0.2)
	wantInReport(t, results{run},
		"Cordwood than Kafka flush.messages=1 | 30 | 30.0 | holds |", "Cordwood than Kafka | 1.5 | 1.20 | MISSED |",
		timesUndisturbed+" | 2 | 2.50 | MISSED |", idleCPU+" | 1 | 0.200 | holds |")
}

func TestARerunReplacesWholeLoads(t *testing.T) {
	first, second := &runResult{}, &runResult{}
	first.add("small", higher("small rate"), cordwoodDefault, 1)
	first.add("small", higher("small rate"), kafkaDefault, 2)
	first.add("small", peakResident, cordwoodDefault, 500)
	first.add("wide", higher("wide rate"), cordwoodDefault, 3)
	first.add("wide", peakResident, cordwoodDefault, 150)
	second.add("small", higher("small rate"), cordwoodDefault, 4)
	second.add("small", peakResident, cordwoodDefault, 100)
	second.add("stream", higher("stream rate"), cordwoodDefault, 5)
	second.end("stream", time.Second, errors.New("the disk is full"))
	var merged results
	for _, run := range []*runResult{first, second} {
		path := filepath.Join(t.TempDir(), "run.json")
		if err := (results{run}).save(path); err != nil {
			t.Fatal(err)
		}
		read, err := readResults(path)
		if err != nil {
			t.Fatal(err)
		}
		merged = merged.merge(read)
	}
	wantInReport(t, merged, "| small rate | 4.00 | | wide rate | 3.00 | | "+peakResident.Name+" | 150 |", "stream FAILED, and is left out: the disk is full")
	if strings.Contains(merged.String(), "stream rate") {
		t.Errorf("the rows of a failed load are reported:\n%s", merged)
	}
}

func TestTheChartIsXMLAndShowsBothWinners(t *testing.T) {
	rows := table{
		{higher("a <win> & more"), map[contender][]float64{cordwoodDefault: {40}, kafkaDefault: {10}}},
		{lower("a loss, broker CPU"), map[contender][]float64{cordwoodDefault: {30}, kafkaDefault: {10}}},
	}
	svg, err := rows.chart()
	var parsed struct {
		Texts []string `xml:"text"`
	}
	if err := errors.Join(err, xml.Unmarshal([]byte(svg), &parsed)); err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{"a <win> & more", "4.00×", "a loss, broker CPU", "3.00×"} {
		if !slices.Contains(parsed.Texts, want) {
			t.Errorf("%q is not among %q", want, parsed.Texts)
		}
	}
	if _, err := (table{}).chart(); err == nil {
		t.Error("a chart of nothing was drawn")
	}
}

func TestPercentilesGoByRank(t *testing.T) {
	var latencies []time.Duration
	for latency := time.Duration(200); latency > 0; latency-- {
		latencies = append(latencies, latency)
	}
	if p50, p99, only := percentile(latencies, 50), percentile(latencies, 99), percentile([]time.Duration{7}, 99); p50 != 100 || p99 != 198 || only != 7 {
		t.Errorf("got %d, %d and %d", p50, p99, only)
	}
}

func TestARequestCountsForWhatItMet(t *testing.T) {
	between := func(from, until int64) interval { return interval{time.Unix(from, 0), time.Unix(until, 0)} }
	played := scene{
		requests: []interval{between(0, 1), between(9, 11), between(12, 15), between(18, 22), between(31, 36)},
		window:   between(10, 30), checkpoints: []interval{between(20, 25)},
	}
	if got := played.apartFromCheckpoints(); !slices.Equal(got, []time.Duration{2 * time.Second, 3 * time.Second}) {
		t.Errorf("apart from the checkpoint: %v", got)
	}
	if got := latenciesDuring(played.requests, played.checkpoints, nil); !slices.Equal(got, []time.Duration{4 * time.Second}) {
		t.Errorf("during the checkpoint: %v", got)
	}
}

func TestTheSummariesOfKafkasToolsAreRead(t *testing.T) {
	const progress = "9 records sent, 1.8 records/sec (0.10 MB/sec), 9.0 ms avg latency, 9.0 ms max latency.\n"
	for _, c := range []struct {
		line   toolLine
		output string
		want   []float64
	}{
		{producerLine, progress + "99 records sent, 9.5 records/sec (61.25 MB/sec), 4.10 ms avg latency, 90.00 ms max latency, " +
			"3 ms 50th, 20 ms 95th, 44 ms 99th, 80 ms 99.9th.\n", []float64{61.25, 44}},
		{consumerLine, "start.time, end.time, fetch.time.ms, fetch.MB.sec, fetch.nMsg.sec\n" +
			"10:00:00:000, 10:00:04:000, 10.0000, 2.5000, 10240, 2560.0000, 3500, 500, 20.0000, 20480.0000\n", []float64{20}},
		{latencyLine, "0\t55.1\nAvg latency: 1.2500 ms\nPercentiles: 50th = 1, 99th = 4, 99.9th = 55\n", []float64{1.25}},
	} {
		if got, err := c.line.parse(c.output); err != nil || !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, %v", c.line.metrics[0].Name, got, err)
		}
	}
	if _, err := producerLine.parse(progress); err == nil {
		t.Error("a line of progress was taken for the summary")
	}
}
