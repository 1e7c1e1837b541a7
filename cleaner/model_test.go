package cleaner

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cordwood/cordwood/internal/batch"
	"github.com/cordwood/cordwood/internal/vfs/crashfs"
	"github.com/cordwood/cordwood/log"
)

var seeds = flag.Uint64("seeds", 40, "how many random histories the model test plays")

const modelProducers = 3

// model plays a random history on a log, and knows every record that was committed to it.
type model struct {
	*fixture
	random  *rand.Rand
	history map[int64]string
	// open holds the records of each producer's open transaction.
	open map[int64]map[int64]string
}

// Whatever rounds run, and wherever the power fails within one, a consumer builds the same table.
func TestCompactionNeverChangesTheTable(t *testing.T) {
	for seed := range *seeds {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				m := &model{
					fixture: newFixture(t, "topic-0", seed), random: rand.New(rand.NewPCG(seed, 0)),
					history: map[int64]string{}, open: map[int64]map[int64]string{},
				}
				m.configure(func(c *log.Config) {
					c.SegmentBytes, c.IndexIntervalBytes = 300+m.random.Int64N(1000), m.random.Int64N(200)
					c.FileDeleteDelay = time.Duration(m.random.IntN(2)) * time.Minute
				})
				for range 150 {
					m.step()
				}
				m.finish()
			})
		})
	}
}

func (m *model) step() {
	producer := m.random.Int64N(modelProducers)
	switch action := m.random.IntN(100); {
	case action < 30:
		records := m.draw(m.history)
		m.write(records...)
	case action < 40:
		m.produce(modelProducers+producer, m.draw(m.history)...)
	case action < 55:
		if m.open[producer] == nil {
			m.open[producer] = map[int64]string{}
		}
		m.transact(producer, m.draw(m.open[producer])...)
	case action < 75:
		m.endTransaction(producer)
	case action < 80:
		m.seal()
	case action < 85:
		time.Sleep(time.Duration(m.random.Int64N(int64(deleteRetention))))
		m.ExpireProducers(deleteRetention)
	case action < 93:
		m.holdKeys(1 + m.random.Int64N(12))
		m.clean()
		m.compare()
	default:
		m.crashInARound()
		m.compare()
	}
}

// draw returns the records of the next batch, and notes them by offset.
func (m *model) draw(notes map[int64]string) []string {
	m.codec = []batch.Codec{batch.None, batch.Snappy}[m.random.IntN(2)]
	records := make([]string, 1+m.random.IntN(4))
	for i := range records {
		offset := m.Offsets().End + int64(i)
		if records[i] = fmt.Sprint("k", m.random.IntN(12)); m.random.IntN(4) > 0 {
			records[i] += fmt.Sprint("=", offset)
		}
		notes[offset] = records[i]
	}
	return records
}

func (m *model) endTransaction(producer int64) {
	outcome := m.random.IntN(2) == 0
	if m.end(producer, outcome); outcome == commit {
		maps.Copy(m.history, m.open[producer])
	}
	delete(m.open, producer)
}

func (m *model) crashInARound() {
	disk, remaining := m.disk, m.random.IntN(120)
	disk.SetHook(func(op crashfs.Op) error {
		if op.Kind.Mutates() {
			if remaining--; remaining == -1 {
				disk.Kill()
			}
		}
		return nil
	})
	if err := m.cleaner.Clean(m.t.Context(), m.Log); remaining >= 0 {
		m.check(err)
	}
	m.cutPower()
}

// table applies records in order, as far as an offset.
func table(records map[int64]string, until int64) map[string]string {
	values := map[string]string{}
	for _, offset := range slices.Sorted(maps.Keys(records)) {
		if key, value, hasValue := strings.Cut(records[offset], "="); offset >= until {
			break
		} else if hasValue {
			values[key] = value
		} else {
			delete(values, key)
		}
	}
	return values
}

func (m *model) compare() map[int64]string {
	m.t.Helper()
	m.verify()
	got, until := m.committed(), m.Offsets().LastStable
	for offset, record := range got {
		if record != m.history[offset] {
			m.t.Fatalf("offset %d holds %q, where %q was committed: %s", offset, record, m.history[offset], m.layout())
		}
	}
	if got, want := table(got, until), table(m.history, until); !maps.Equal(got, want) {
		m.t.Fatalf("a consumer's table is %v, want %v: %s", got, want, m.layout())
	}
	return got
}

// finish checks that in the end nothing is left but the table.
func (m *model) finish() {
	for producer := range int64(modelProducers) {
		m.endTransaction(producer)
	}
	m.seal()
	m.forgetProducers()
	m.holdKeys(100)
	for range 4 {
		m.clean()
		time.Sleep(deleteRetention)
	}
	got := m.compare()
	if layout := m.layout(); len(got) != len(table(got, m.Offsets().End)) || strings.Contains(layout, " p") || strings.Contains(layout, "abort") {
		m.t.Fatalf("more than the table is left: %s", layout)
	}
}
