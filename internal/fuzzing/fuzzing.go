// Package fuzzing lets fuzz targets and tests fail on large allocations, which Go's fuzzer overlooks.
package fuzzing

import (
	"runtime/metrics"
	"testing"
)

const (
	// SmallBytes is ample for a parser of a few KiB, and far below what a false length would claim.
	SmallBytes = 16 << 20
	// bytesPerInputByte allows for the round trips that targets make.
	bytesPerInputByte = 1000
)

// Bound fails t if, between now and its end, the process allocates more than baseBytes and an allowance
// for the size of the inputs. The test must not run beside others.
func Bound(t *testing.T, baseBytes int, inputs ...[]byte) {
	t.Helper()
	limit, before := baseBytes, totalBytes()
	for _, input := range inputs {
		limit += bytesPerInputByte * len(input)
	}
	t.Cleanup(func() {
		if used := totalBytes() - before; used > limit {
			t.Errorf("%d bytes were allocated, and the limit is %d", used, limit)
		}
	})
}

// AllocatedBytes returns about how much the process allocates while work runs.
func AllocatedBytes(work func()) int {
	before := totalBytes()
	work()
	return totalBytes() - before
}

func totalBytes() int {
	sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	metrics.Read(sample)
	return int(sample[0].Value.Uint64())
}
