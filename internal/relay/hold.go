package relay

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/cordwood/cordwood/internal/extension"
)

// holdRetryInterval is the wait after a hold has been refused.
const holdRetryInterval = 5 * time.Second

// hold keeps a Cordwood from deleting what a job has yet to read. Other brokers have no such request.
// A job goes on without it, so that records can be taken off a full disk: if some go, its fetch says so.
type hold struct {
	client   *kgo.Client
	purpose  string
	observer Observer

	keeper      *extension.Keeper
	held        []extension.Position
	unsupported bool
	// failed is zero unless the last request was refused.
	failed time.Time
}

// move holds these positions and no others. It waits for the broker only if the partitions differ from before.
func (h *hold) move(ctx context.Context, to []extension.Position) {
	samePartition := func(a, b extension.Position) bool { return a.TopicID == b.TopicID && a.Partition == b.Partition }
	var err error
	switch {
	case h.unsupported || time.Since(h.failed) < holdRetryInterval:
		return
	case slices.EqualFunc(h.held, to, samePartition):
		for _, position := range to {
			h.keeper.Advance(position)
		}
	case h.keeper == nil:
		h.keeper, err = extension.KeepLease(ctx, h.client, h.purpose, to)
	default:
		_, _ = h.keeper.Replace(ctx, to) // The keeper sends them again with each renewal.
	}
	switch h.unsupported = errors.Is(err, extension.ErrUnsupported); {
	case err == nil:
		h.held, h.failed = to, time.Time{}
	case !h.unsupported && ctx.Err() == nil:
		if h.failed.IsZero() {
			h.observer.Notice("the source's retention may delete records before they are read, because it cannot hold them: " + err.Error())
		}
		h.failed = time.Now()
	}
}

func (h *hold) release() {
	if h.keeper != nil {
		h.keeper.Close()
	}
}
