package extension

import (
	"context"
	"crypto/rand"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// leaseTime is how long a reader that was killed goes on holding records.
	leaseTime     = time.Minute
	renewInterval = 2 * time.Second
	leaseTimeout  = 10 * time.Second
)

type partitionID struct {
	topic TopicID
	index int32
}

// Keeper renews a lease until it is closed. Its methods may be called from any goroutine.
//
// A renewal that fails is tried again, and not reported: if records go meanwhile, the reader's own
// fetch says so.
type Keeper struct {
	broker kmsg.Requestor
	name   string
	stop   context.CancelFunc
	done   chan struct{}
	// sending keeps an older list of positions from overtaking a newer one.
	sending sync.Mutex

	mu   sync.Mutex
	from map[partitionID]int64
}

// KeepLease holds each partition from the given offset on, from before it returns. The purpose, such
// as "backup", begins the lease's name. If the broker is not Cordwood, the error is ErrUnsupported.
func KeepLease(ctx context.Context, broker kmsg.Requestor, purpose string, from []Position) (*Keeper, error) {
	k := &Keeper{broker: broker, name: purpose + "-" + strings.ToLower(rand.Text()[:8]), done: make(chan struct{})}
	if _, err := k.Replace(ctx, from); err != nil {
		return nil, err
	}
	ctx, k.stop = context.WithCancel(context.WithoutCancel(ctx))
	go k.renew(ctx)
	return k, nil
}

// Replace holds these positions and no others, from before it returns. It returns the start of each
// partition that already starts later.
func (k *Keeper) Replace(ctx context.Context, from []Position) (gone []Position, err error) {
	k.mu.Lock()
	k.from = make(map[partitionID]int64, len(from))
	for _, position := range from {
		k.from[partitionID{position.TopicID, position.Partition}] = position.Offset
	}
	k.mu.Unlock()
	return k.send(ctx)
}

// Advance lets go of a held partition's records before an offset, with the next renewal. It does no I/O.
func (k *Keeper) Advance(to Position) {
	k.mu.Lock()
	defer k.mu.Unlock()
	id := partitionID{to.TopicID, to.Partition}
	if held, found := k.from[id]; found {
		k.from[id] = max(held, to.Offset)
	}
}

// Close drops the lease, and must come before the client is closed. If the broker cannot be reached
// within a moment, the lease is left to expire.
func (k *Keeper) Close() {
	k.stop()
	<-k.done
	ctx, cancel := context.WithTimeout(context.Background(), renewInterval)
	defer cancel()
	_, _ = k.Replace(ctx, nil) // It expires anyway.
}

func (k *Keeper) renew(ctx context.Context) {
	defer close(k.done)
	ticker := time.NewTicker(renewInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			_, _ = k.send(ctx) // See Keeper.
		}
	}
}

func (k *Keeper) send(ctx context.Context) ([]Position, error) {
	k.sending.Lock()
	defer k.sending.Unlock()
	request := LeaseRequest{Name: k.name, Millis: leaseTime.Milliseconds()}
	k.mu.Lock()
	for id, offset := range k.from {
		request.From = append(request.From, Position{id.topic, id.index, offset})
	}
	k.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, leaseTimeout)
	defer cancel()
	response, err := Lease.Send(ctx, k.broker, request)
	return response.Gone, err
}
