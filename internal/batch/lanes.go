package batch

import (
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"weak"

	"github.com/twmb/franz-go/pkg/kerr"
)

// Clients' batches are decompressed in one of two lanes, each with few slots: the work needs only a
// processor, so more would finish no sooner. Every batch starts in the quick lane. One that needs much
// memory, or expands far while others wait, starts again in the slow lane, and delays only its like.
const (
	// quickScratchBytes bounds the window, block or record that is held in the quick lane.
	quickScratchBytes = 8 << 20
	// A batch expands far beyond quickRatio times its size, and beyond minQuickBytes.
	quickRatio    = 16
	minQuickBytes = 1 << 20
	// maxSlowQueueBytes bounds the batches that wait for the slow lane, since they hold their requests'
	// memory. Each counts for at least minQueuedBytes.
	maxSlowQueueBytes = 8 << 20
	minQueuedBytes    = 32 << 10
)

// ErrBusy refuses a batch that may well be valid, with a code that makes its producer send it again.
var ErrBusy = fmt.Errorf("%w: too many batches that are costly to decompress are waiting; retry, or send smaller ones", kerr.RequestTimedOut)

var errNotQuick = errors.New("the batch belongs in the slow lane")

type lanes struct {
	quick        chan struct{}
	quickWaiters atomic.Int32
	quickStreams sync.Pool
	// A slow slot keeps its stream, which may have a huge window, only until the next garbage collection.
	slow           chan weak.Pointer[stream]
	slowQueueBytes atomic.Int64
}

// sharedLanes is sized on first use, by when a program has set its memory limit.
var sharedLanes = sync.OnceValue(func() *lanes { return newLanes(runtime.GOMAXPROCS(0), debug.SetMemoryLimit(-1)) })

func newLanes(processors int, memoryLimitBytes int64) *lanes {
	slots := func(wanted int, slotBytes int64) int64 {
		return max(1, min(int64(wanted), memoryLimitBytes/8/slotBytes))
	}
	l := &lanes{
		quick: make(chan struct{}, slots(2*processors, quickScratchBytes)),
		slow:  make(chan weak.Pointer[stream], slots(processors/2, MaxDecompressedBytes)),
	}
	l.quickStreams.New = func() any { return newStream(quickScratchBytes) }
	for range cap(l.slow) {
		l.slow <- weak.Pointer[stream]{}
	}
	return l
}

// run lends work a stream for a batch of the given size, and may call it twice.
func (l *lanes) run(batchBytes int, work func(*stream) (Batch, error)) (Batch, error) {
	if b, err := l.runQuick(batchBytes, work); !errors.Is(err, errNotQuick) {
		return b, err
	}
	queued := int64(max(batchBytes, minQueuedBytes))
	if total := l.slowQueueBytes.Add(queued); total > maxSlowQueueBytes && total > queued {
		l.slowQueueBytes.Add(-queued)
		return nil, ErrBusy
	}
	s := (<-l.slow).Value()
	l.slowQueueBytes.Add(-queued)
	if s == nil {
		s = newStream(MaxDecompressedBytes)
	}
	defer func() { l.slow <- weak.Make(s) }()
	return work(s)
}

func (l *lanes) runQuick(batchBytes int, work func(*stream) (Batch, error)) (Batch, error) {
	select {
	case l.quick <- struct{}{}:
	default:
		l.quickWaiters.Add(1)
		l.quick <- struct{}{}
		l.quickWaiters.Add(-1)
	}
	s := l.quickStreams.Get().(*stream)
	s.waiters, s.patientBytes = &l.quickWaiters, max(quickRatio*batchBytes, minQuickBytes)
	defer func() {
		l.quickStreams.Put(s)
		<-l.quick
	}()
	return work(s)
}
