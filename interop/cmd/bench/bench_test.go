//go:build linux

package main

import (
	"strings"
	"testing"
	"time"

	"github.com/cordwood/cordwood/internal/e2e/server"
)

func TestRatiosAreOfMediansAndShowWhereKafkaWins(t *testing.T) {
	var results table
	for _, sample := range []float64{300, 100, 2000} {
		results.add(higher("rate"), cordwoodDefault, sample)
	}
	results.add(higher("rate"), kafkaFlush, 4)
	results.add(lower("delay"), cordwoodDefault, 400)
	results.add(lower("delay"), kafkaDefault, 200)
	got := strings.Join(strings.Fields(results.String()), " ")
	for _, want := range []string{"| rate | 300 (100-2000) | | | 4.00 |", "| rate | 75.0 | | |", "| delay | | 0.500 | |"} {
		if !strings.Contains(got, want) {
			t.Errorf("%q is missing from:\n%s", want, &results)
		}
	}
}

// Each load checks every reply and the end offsets, so one short round shows that it still works.
func TestEveryLoadRunsOnCordwood(t *testing.T) {
	b := &bench{options: options{roundGiB: 0.01}, ctx: t.Context(), work: t.TempDir()}
	var err error
	if b.binary, err = server.Build(b.work); err != nil {
		t.Fatal(err)
	}
	err = b.withBroker(cordwoodDefault, promptRemoval, func(broker *server.Server) error {
		if err := broker.Start(); err != nil {
			return err
		}
		for _, l := range loads {
			o, err := b.round(l, broker, cordwoodDefault, 50*time.Millisecond, b.ctx.Err)
			if err != nil || o.valueBytes == 0 && len(o.latencies) == 0 {
				t.Errorf("%s measured nothing: %v", l.name, err)
			}
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
}
