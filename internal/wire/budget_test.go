package wire

import (
	"context"
	"crypto/tls"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"
)

func TestBudgetCountsOnlyBytesThatHaveArrived(t *testing.T) {
	const stallers, sentBytes = 20, 10_000
	server := serve(t, echo, Options{MemoryBytes: 2 << 20})
	large := frame(barrierKey, 1, make([]byte, 10<<20))
	for range stallers {
		dial(t, server).send(large[:sentBytes])
	}
	awaitReceived(t, server, stallers*sentBytes)
	if used := server.budget.used(); used > 2*stallers*sentBytes {
		t.Errorf("%d bytes are held for %d that have arrived", used, stallers*sentBytes)
	}
	client, body := dial(t, server), make([]byte, 500_000)
	client.send(frame(barrierKey, 1, body))
	client.expect(1, body)
}

func (b *budget) waiting() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.waiters)
}

func TestSpentBudgetDelaysLargeRequestsOnly(t *testing.T) {
	server := serve(t, echo, Options{MemoryBytes: 16 << 10, toleratedLag: testTimeout})
	body := make([]byte, 40<<10)
	large := frame(barrierKey, 1, body)
	first, second := dial(t, server), dial(t, server)
	first.send(large[:len(large)-1])
	awaitReceived(t, server, len(large)-1)

	second.send(large)
	eventually(t, "the second waits", func() bool { return server.budget.waiting() == 1 })
	dial(t, server).ping()
	first.send(large[len(large)-1:])
	first.expect(1, body)
	second.expect(1, body)
}

func TestWaitForMemoryIsBounded(t *testing.T) {
	var reserved atomic.Int32
	server := serve(t, func(ctx context.Context, request *Request, _ *Reply) error {
		err := request.Client.Reserve(1 << 20)
		reserved.Add(1)
		<-ctx.Done()
		return err
	}, Options{MemoryBytes: 64 << 10, StallTimeout: 50 * time.Millisecond, toleratedLag: testTimeout})
	dial(t, server).send(frame(barrierKey, 1, nil))
	eventually(t, "the first has overdrawn", func() bool { return reserved.Load() == 1 })
	dial(t, server).send(frame(barrierKey, 1, nil))
	expectDropped(t, server, "no_memory")
	server.Close()
	if used := server.budget.used(); used != 0 {
		t.Errorf("%d bytes are still held", used)
	}
}

func TestClientsThatSitOnMemoryMakeWayForOthers(t *testing.T) {
	const hoarders, requestBytes, replyBytes = 8, 200 << 10, 1 << 20
	handler := func(ctx context.Context, request *Request, reply *Reply) error {
		switch request.Body[0] {
		case 'p':
			<-ctx.Done()
		case 'r':
			err := request.Client.Reserve(replyBytes)
			reply.Bytes = append(reply.Bytes, make([]byte, replyBytes)...)
			return err
		}
		return nil
	}
	large := func(kind byte) []byte { return frame(barrierKey, 1, slices.Repeat([]byte{kind}, requestBytes)) }
	for name, hoard := range map[string]func(peer){
		"stall":      func(p peer) { _, _ = p.Write(large('s')[:requestBytes]) },
		"park":       func(p peer) { _, _ = p.Write(large('p')) },
		"never read": func(p peer) { _, _ = p.Write(slices.Repeat(frame(barrierKey, 1, []byte("r")), 100)) },
		"trickle": func(p peer) {
			for _, err := p.Write(large('t')[:requestBytes*3/4]); err == nil; _, err = p.Write([]byte{0}) {
				time.Sleep(time.Millisecond)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			overBoth(t, func(t *testing.T, security *tls.Config) {
				var hoarding sync.WaitGroup
				t.Cleanup(hoarding.Wait)
				server := serveOver(t, security, handlerFunc(handler), Options{MemoryBytes: 1 << 20})
				for range hoarders {
					client := dial(t, server)
					hoarding.Go(func() { hoard(client) })
				}
				eventually(t, "memory is short", func() bool { return server.budget.waiting() > 0 })
				healthy := dial(t, server)
				healthy.send(frame(barrierKey, 1, make([]byte, 600<<10)))
				healthy.expect(1, nil)
				eventually(t, "some are evicted", func() bool { return testutil.ToFloat64(server.metrics.dropped.WithLabelValues("evicted")) > 0 })
				server.losePatience()
				server.Close()
				if used := server.budget.used(); used != 0 || len(server.budget.holders) != 0 {
					t.Errorf("%d bytes are still held", used)
				}
			})
		})
	}
}

func TestThoseWhoWasteMostAreEvictedAndOnlyAsManyAsNeeded(t *testing.T) {
	b, now := &budget{limitBytes: 8000, toleratedLag: time.Second}, time.Now().Add(time.Hour)
	holder := func(sizeBytes int, lag time.Duration) *account {
		a := b.open(t.Context(), netip.Addr{}, nil)
		a.charge(sizeBytes)
		a.input.begin(now.Add(-lag))
		return a
	}
	holder(4000, time.Second) // keeps pace
	holder(100, 5*time.Second)
	large, old := holder(1000, 2*time.Second), holder(500, time.Minute)
	holder(800, 2*time.Second)
	if got := b.victimsLocked(now); !slices.Equal(got, []*account{old, large}) {
		t.Errorf("got %d victims, or the wrong ones", len(got))
	}
}

func TestOrderOfService(t *testing.T) {
	const size = 100
	b := &budget{limitBytes: 16 * size, maxWait: testTimeout, toleratedLag: testTimeout}
	hog := b.open(t.Context(), netip.Addr{}, nil)
	hog.charge(12 * size)
	if _, err := b.open(t.Context(), netip.Addr{}, nil).take(size, size); err != nil || b.overdrawn == nil {
		t.Fatalf("the overdraft was not taken: %v", err)
	}
	served := make(chan int)
	for n := range 4 {
		go func() {
			_, _ = b.open(t.Context(), netip.Addr{}, nil).take(size, size)
			served <- n
		}()
		eventually(t, "it waits", func() bool { return b.waiting() == n+1 })
	}
	known := b.open(t.Context(), netip.Addr{}, nil)
	known.finished(size)
	if taken, err := known.take(size/2, size); taken != size || err != nil {
		t.Fatalf("a known client got %d bytes and error %v", taken, err)
	}
	known.giveBack(size)
	for _, want := range []int{0, 1, 3, 2} {
		if want == 3 {
			b.mu.Lock()
			b.suspects = map[netip.Addr]time.Time{{}: time.Now().Add(time.Hour)}
			b.mu.Unlock()
		}
		hog.giveBack(size)
		if got := <-served; got != want {
			t.Errorf("waiter %d was served in place of %d", got, want)
		}
	}
	if taken, err := b.open(t.Context(), netip.IPv6Loopback(), nil).take(size, size); taken != size || err != nil {
		t.Errorf("a client from a blameless address got %d bytes and error %v", taken, err)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	clear(b.suspects)
}

func TestRangesAreNotCopiedWhenMemoryIsShort(t *testing.T) {
	small := &testRange{data: slices.Repeat([]byte("s"), 10_000)}
	client := dial(t, serve(t, func(_ context.Context, _ *Request, reply *Reply) error {
		return AppendRange(reply, small)
	}, Options{MemoryBytes: 16 << 10}))
	client.send(frame(barrierKey, 1, nil))
	client.expect(1, small.data)
	if small.sent.Load() != 1 {
		t.Error("the range did not go to the socket directly")
	}
}
