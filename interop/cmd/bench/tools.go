//go:build linux

package main

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"

	"github.com/cordwood/cordwood/internal/e2e/server"
	"github.com/cordwood/cordwood/interop/internal/kafka"
)

const (
	toolPartitions = 6
	toolValueBytes = 1024
	maxToolBytes   = 256 * mebibyte
	// toolBytesPerPing makes 2,048 records for EndToEndLatency at the full size.
	toolBytesPerPing = 128 << 10
)

// toolLine finds figures in a tool's summary.
type toolLine struct {
	pattern *regexp.Regexp
	metrics []metric // One for each group of the pattern.
}

var (
	// Kafka's tools write MB for MiB.
	producerLine = toolLine{
		regexp.MustCompile(`\(([\d.]+) MB/sec\).* (\d+) ms 99th`),
		[]metric{higher("ProducerPerformance, MiB/s"), lower("ProducerPerformance p99 at full rate, ms")},
	}
	// The rate is that of the last columns, which leave out the wait to join the group.
	consumerLine = toolLine{regexp.MustCompile(`(?m), ([\d.]+), [\d.]+$`), []metric{higher("ConsumerPerformance, MiB/s")}}
	// The percentiles are in whole milliseconds, which is too coarse.
	latencyLine = toolLine{regexp.MustCompile(`Avg latency: ([\d.]+) ms`), []metric{lower("EndToEndLatency mean, ms")}}
)

func (l toolLine) parse(output string) (figures []float64, err error) {
	match := l.pattern.FindStringSubmatch(output)
	if match == nil {
		return nil, fmt.Errorf("found no %s in:\n%s", l.metrics[0].Name, output)
	}
	for _, text := range match[1:] {
		value, parseErr := strconv.ParseFloat(text, 64)
		figures, err = append(figures, value), errors.Join(err, parseErr)
	}
	return figures, err
}

// measureTools runs Kafka's own clients, after one untimed round on Kafka.
func (b *bench) measureTools(brokers rivals) (err error) {
	if b.apache, err = kafka.Install(); err != nil {
		return err
	}
	if !b.alone && b.warmUp > 0 {
		if err := b.toolsRound(brokers[kafkaDefault], func(metric, float64) {}); err != nil {
			return err
		}
	}
	return b.inTurn(defaults, func(c contender, _ int) error {
		if err := b.settleRivals(brokers, b.lightBytes()); err != nil {
			return err
		}
		return b.toolsRound(brokers[c], func(m metric, sample float64) { b.record(m, c, sample) })
	})
}

func (b *bench) toolsRound(broker *server.Server, record func(metric, float64)) error {
	t, err := b.newTopicWith(broker, toolPartitions, nil)
	if err != nil {
		return err
	}
	sizeBytes := min(b.roundBytes(), maxToolBytes)
	records := sizeBytes / toolValueBytes
	run := func(class string, line toolLine, count int64, arguments ...string) error {
		// The Java flag keeps decimal points from becoming commas.
		output, err := b.apache.Tool("", "-Duser.language=en", append([]string{
			"org.apache.kafka.tools." + class, "--bootstrap-server", broker.Addr, "--topic", t.name, "--num-records", fmt.Sprint(count),
		}, arguments...)...)
		if err != nil {
			return err
		}
		figures, err := line.parse(output.Stdout)
		for i, sample := range figures {
			record(line.metrics[i], sample)
		}
		return errors.Join(err, b.ctx.Err())
	}
	if err := run("ProducerPerformance", producerLine, records, "--record-size", fmt.Sprint(toolValueBytes), "--throughput", "-1"); err != nil {
		return err
	}
	// The tool exits with status 0 even if records were refused.
	if ends, err := broker.AwaitTopic(t.name, t.partitions); err != nil || sum(ends) != records {
		return errors.Join(err, fmt.Errorf("ProducerPerformance stored %d of %d records", sum(ends), records))
	}
	if err := run("ConsumerPerformance", consumerLine, records, "--group", t.name); err != nil {
		return err
	}
	err = run("EndToEndLatency", latencyLine, sizeBytes/toolBytesPerPing, "--record-size", fmt.Sprint(single.valueBytes), "--producer-acks", "all")
	return errors.Join(err, t.remove())
}
