package cleaner

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cordwood/cordwood/internal/batch"
	"github.com/cordwood/cordwood/internal/vfs/crashfs"
	"github.com/cordwood/cordwood/log"
)

// Tests run in a synctest bubble, where time.Sleep moves the clock at once and nothing else does.

const deleteRetention = time.Hour

// fixture is a compacted log on a disk of its own.
type fixture struct {
	*log.Log
	t       *testing.T
	disk    *crashfs.FS
	cleaner *Cleaner
	codec   batch.Codec
	// sequences holds each producer's next sequence number.
	sequences map[int64]int32
}

func withLog(t *testing.T, test func(*fixture)) {
	synctest.Test(t, func(t *testing.T) { test(newFixture(t, "topic-0", 1)) })
}

func newFixture(t *testing.T, name string, seed uint64) *fixture {
	f := &fixture{t: t, disk: crashfs.New(seed), cleaner: New(Options{}), sequences: map[int64]int32{}}
	config := log.DefaultConfig()
	config.Delete, config.Compact, config.DeleteRetention, config.FileDeleteDelay = false, true, deleteRetention, 0
	f.open(name, config)
	t.Cleanup(func() { f.Abandon() })
	return f
}

func (f *fixture) open(name string, config log.Config) {
	f.t.Helper()
	l, err := log.Open("/"+name, log.Options{FS: f.disk, Config: config})
	f.check(err)
	f.Log = l
}

// cutPower opens the log again on what a power cut leaves of its disk.
func (f *fixture) cutPower() {
	f.t.Helper()
	f.disk = f.disk.PowerCut()
	f.Abandon()
	f.open(f.Name(), f.Config())
}

func (f *fixture) check(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f *fixture) configure(change func(*log.Config)) {
	config := f.Config()
	change(&config)
	f.check(f.SetConfig(config))
}

// keepSegmentsApart makes each segment a group of its own.
func (f *fixture) keepSegmentsApart() {
	var largest int64
	for _, s := range f.Segments() {
		size, err := s.Size()
		f.check(err)
		largest = max(largest, size)
	}
	f.configure(func(c *log.Config) { c.SegmentBytes = largest })
}

// holdKeys gives the cleaner room for so many keys.
func (f *fixture) holdKeys(keys int64) {
	f.cleaner = New(Options{DedupeBufferBytes: (keys + 1) * slotBytes, LoadFactor: 1})
}

// build makes a batch of records spelled "key=value", "key" for a tombstone, or "=value" for no key.
func (f *fixture) build(fields batch.Fields, records ...string) batch.Batch {
	fields.Codec = f.codec
	builder := batch.NewBuilder(fields)
	for _, record := range records {
		var key, value []byte
		keyText, valueText, hasValue := strings.Cut(record, "=")
		if keyText != "" {
			key = []byte(keyText)
		}
		if hasValue {
			value = []byte(valueText)
		}
		builder.Add(time.Now().UnixMilli(), key, value)
	}
	b, err := builder.Build()
	f.check(err)
	return b
}

// store appends a batch unchecked, as a follower does, so that it can be of any kind.
func (f *fixture) store(b batch.Batch) {
	f.t.Helper()
	b.SetBaseOffset(max(b.BaseOffset(), f.Offsets().End))
	f.check(f.AppendReplicated(b))
	f.check(f.Commit(f.t.Context(), b.LastOffset()+1))
}

func (f *fixture) write(records ...string) { f.store(f.build(batch.Plain(), records...)) }

// seal writes each record as a batch, and rolls.
func (f *fixture) seal(records ...string) {
	for _, record := range records {
		f.write(record)
	}
	f.check(f.Roll())
}

func (f *fixture) next(producer int64, transactional bool, records ...string) batch.Batch {
	fields := batch.Fields{LeaderEpoch: -1, ProducerID: producer, BaseSequence: f.sequences[producer], Transactional: transactional}
	f.sequences[producer] += int32(len(records))
	return f.build(fields, records...)
}

func (f *fixture) produce(producer int64, records ...string) {
	f.store(f.next(producer, false, records...))
}

func (f *fixture) transact(producer int64, records ...string) {
	f.store(f.next(producer, true, records...))
}

const commit, abort = true, false

func (f *fixture) end(producer int64, outcome bool) {
	f.store(batch.NewMarker(producer, 0, batch.Marker{Commit: outcome}, time.Now().UnixMilli()))
}

func (f *fixture) forgetProducers() { f.ExpireProducers(0) }

func (f *fixture) clean() {
	f.t.Helper()
	f.check(f.cleaner.Clean(f.t.Context(), f.Log))
}

// cleanTo runs a round and compares the log with want, which is in the form that layout gives.
func (f *fixture) cleanTo(want string) {
	f.t.Helper()
	f.clean()
	f.expect(want)
}

func (f *fixture) expect(want string) {
	f.t.Helper()
	if got := f.layout(); got != want {
		f.t.Fatalf("the log is\n\t%s\nand should be\n\t%s", got, want)
	}
	f.verify()
}

func (f *fixture) expectFirstDirty(want int64) {
	f.t.Helper()
	if got := f.FirstDirtyOffset(); got != want {
		f.t.Fatalf("the first dirty offset is %d, want %d", got, want)
	}
}

// verify holds the indexes of the sealed segments against their batches.
func (f *fixture) verify() {
	f.t.Helper()
	segments := f.Segments()
	for i, s := range segments[:len(segments)-1] {
		f.check(s.Verify(segments[i+1].BaseOffset(), true, func([]byte) error { return nil }))
	}
}

// layout spells the log. A bar ends each sealed segment, brackets hold a batch, and a star marks a
// delete horizon. A batch without records shows its last offset, and its producer if it has one.
func (f *fixture) layout() string {
	var words []string
	for _, s := range f.Segments() {
		for b, err := range s.Batches() {
			f.check(err)
			words = append(words, f.spell(b))
		}
		words = append(words, "|")
	}
	return strings.Join(words[:len(words)-1], " ")
}

func (f *fixture) spell(b batch.Batch) string {
	var words []string
	switch marker, isMarker := b.Marker(); {
	case isMarker:
		words = append(words, fmt.Sprintf("%d:%s", b.BaseOffset(), map[bool]string{commit: "commit", abort: "abort"}[marker.Commit]))
	case b.Count() == 0 && b.ProducerID() >= 0:
		words = append(words, fmt.Sprintf("%d p%d", b.LastOffset(), b.ProducerID()))
	case b.Count() == 0:
		words = append(words, fmt.Sprint(b.LastOffset()))
	default:
		for r, err := range b.Records() {
			f.check(err)
			words = append(words, fmt.Sprintf("%d:%s", r.Offset, spellRecord(r)))
		}
	}
	if _, hasHorizon := b.DeleteHorizon(); hasHorizon {
		return "[" + strings.Join(words, " ") + "]*"
	}
	return "[" + strings.Join(words, " ") + "]"
}

func spellRecord(r batch.Record) string {
	if r.Value == nil {
		return string(r.Key)
	}
	return string(r.Key) + "=" + string(r.Value)
}

// committed returns by offset what a read_committed consumer gets, which goes by the transaction indexes.
func (f *fixture) committed() map[int64]string {
	f.t.Helper()
	records := map[int64]string{}
	for offset := f.Offsets().Start; offset < f.Offsets().LastStable; {
		fetched, err := f.Read(offset, log.ReadOptions{MaxBytes: 1 << 20, Isolation: log.ReadCommitted})
		f.check(err)
		data, err := fetched.Batches.AppendTo(nil)
		fetched.Batches.Release()
		if f.check(err); len(data) == 0 {
			f.t.Fatalf("a consumer is stuck at offset %d of %s", offset, f.layout())
		}
		for len(data) > 0 {
			b := batch.Batch(data)
			data, offset = data[b.Size():], b.LastOffset()+1
			if b.IsControl() || isAborted(fetched, b) {
				continue
			}
			for r, err := range b.Records() {
				f.check(err)
				records[r.Offset] = spellRecord(r)
			}
		}
	}
	return records
}

func isAborted(fetched log.Fetched, b batch.Batch) bool {
	for _, txn := range fetched.Aborted {
		if b.IsTransactional() && txn.ProducerID == b.ProducerID() && txn.FirstOffset <= b.LastOffset() && b.LastOffset() < txn.LastOffset {
			return true
		}
	}
	return false
}
