package log

import (
	"context"
	"sync"
)

// turn is a lock that may be held for long, by work that gives way when it is asked to.
type turn struct {
	held chan struct{}

	mu      *sync.Mutex
	cancel  context.CancelFunc // Asks the holder to give way. It may be nil.
	seizing int
}

func newTurn() turn { return turn{held: make(chan struct{}, 1), mu: new(sync.Mutex)} }

// take waits for the turn. The holder must release it soon after the returned context ends.
func (t *turn) take(ctx context.Context) (context.Context, error) {
	select {
	case t.held <- struct{}{}:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if ctx, t.cancel = context.WithCancel(ctx); t.seizing > 0 {
		t.cancel()
	}
	return ctx, nil
}

// try takes the turn if it is free, for work that is short.
func (t *turn) try() bool {
	select {
	case t.held <- struct{}{}:
		return true
	default:
		return false
	}
}

// seize takes the turn from whoever has it, or gets it first.
func (t *turn) seize() {
	t.addSeizing(1)
	t.interrupt()
	t.held <- struct{}{}
	t.addSeizing(-1)
}

func (t *turn) addSeizing(n int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.seizing += n
}

// interrupt asks the holder, if any, to give way.
func (t *turn) interrupt() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.cancel != nil {
		t.cancel()
		t.cancel = nil
	}
}

func (t *turn) release() {
	t.interrupt()
	<-t.held
}
