package batch

import (
	"errors"
	"io"
	"math"
	"testing"

	"github.com/klauspost/compress/zstd"
	"github.com/twmb/franz-go/pkg/kerr"
)

func TestOnlyCostlyBatchesTakeTheSlowLane(t *testing.T) {
	wideZstd := compression{codec: Zstd, compress: streaming(func(w io.Writer) io.WriteCloser {
		return must(zstd.NewWriter(w, zstd.WithWindowSize(2*quickScratchBytes), zstd.WithEncoderConcurrency(1)))
	})}
	holding := func(c compression, valueBytes int) Batch {
		s := newSent(2).with(c)
		s.records[1].Value = make([]byte, valueBytes)
		return s.encode()
	}
	for name, test := range map[string]struct {
		batch   Batch
		waiters int32
		slow    bool
	}{
		"ordinary, while others wait":    {holding(gzipped, minQuickBytes/2), 1, false},
		"expands far, alone":             {holding(gzipped, 2*minQuickBytes), 0, false},
		"expands far, while others wait": {holding(gzipped, 2*minQuickBytes), 1, true},
		"wide window":                    {holding(wideZstd, minQuickBytes), 0, true},
		"large block":                    {holding(rawSnappy, quickScratchBytes), 0, true},
	} {
		t.Run(name, func(t *testing.T) {
			l, rules := newLanes(1, math.MaxInt64), lenientRules()
			l.quickWaiters.Store(test.waiters)
			validate := func() error {
				_, err := l.run(len(test.batch), func(lent *stream) (Batch, error) {
					return validateRecords(test.batch, test.batch.Codec(), &rules, lent)
				})
				return err
			}
			expectCode(t, validate(), nil)
			l.slowQueueBytes.Store(maxSlowQueueBytes)
			if err := validate(); errors.Is(err, ErrBusy) != test.slow || err != nil && !kerr.IsRetriable(err) {
				t.Errorf("with the slow lane's queue full, got %v", err)
			}
		})
	}
}

func TestAMemoryLimitNarrowsTheLanes(t *testing.T) {
	if l := newLanes(64, 384<<20); cap(l.quick) != 6 || cap(l.slow) != 1 {
		t.Errorf("got %d quick and %d slow slots", cap(l.quick), cap(l.slow))
	}
}

func TestHugeRecordIsNotEncodedAgain(t *testing.T) {
	s, rules := newSent(1).with(lz4Frame), lenientRules()
	s.records[0].Value, rules.MaxBatchBytes = make([]byte, maxRebuiltRecordBytes), 1<<20
	b := s.encode()
	must(Validate(b, rules))
	rules.Recompress, rules.Codec = true, Zstd
	_, err := Validate(b, rules)
	expectCode(t, err, kerr.MessageTooLarge)
}
