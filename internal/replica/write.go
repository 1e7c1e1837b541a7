package replica

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/log"
)

var errTooFewInSync = fmt.Errorf("%w: fewer replicas are in sync than min.insync.replicas asks for", kerr.NotEnoughReplicas)

// Write is a batch that has been appended and may not be acknowledged until Commit returns.
type Write struct {
	log.Appended
	to Partition
}

// WithAcks returns the partition for a producer that asks for acks. Only with durability=page-cache does less
// than all mean that the other replicas are not waited for.
func (p Partition) WithAcks(acks int16) Partition {
	p.leaderOnly = p.leadership != nil && acks >= 0 && p.Log.Config().Durability == log.DurabilityPageCache
	return p
}

// CheckInSync fails while nothing can be committed, for want of replicas.
func (p Partition) CheckInSync() error {
	if p.leadership != nil && !p.leaderOnly && p.leadership.short.Load() {
		return errTooFewInSync
	}
	return nil
}

// Leader returns the log as the leader of this epoch may use it.
func (p Partition) Leader() log.Leader { return p.Log.Leader(p.LeaderEpoch) }

// Append validates and appends a client's batch, which it modifies but does not keep. The caller
// must call Commit on the result, best after appending to all partitions of a request.
func (p Partition) Append(batch []byte) (Write, error) {
	if err := p.CheckInSync(); err != nil {
		p.Log.Defer(batch)
		return Write{}, err
	}
	appended, err := p.Log.Append(batch)
	return Write{Appended: appended, to: p}, err
}

// AppendVerified is Append for a transactional batch.
func (p Partition) AppendVerified(batch []byte, verified log.Verified) (Write, error) {
	if err := p.CheckInSync(); err != nil {
		p.Log.Defer(batch)
		return Write{}, err
	}
	appended, err := p.Log.AppendVerified(batch, verified)
	return Write{Appended: appended, to: p}, err
}

// AppendMarker is Append for the end of a transaction.
func (p Partition) AppendMarker(marker log.Marker) (Write, error) {
	if err := p.CheckInSync(); err != nil {
		return Write{}, err
	}
	appended, err := p.Log.AppendMarker(marker)
	return Write{Appended: appended, to: p}, err
}

// StartCommits lets writes to several log directories reach their disks at the same time.
func (m *Manager) StartCommits() { m.logs.StartCommits() }

// Committed reports whether Commit would succeed at once. It may say no where only the leader is waited for.
func (w Write) Committed() bool { return w.to.Leader().Committed(w.NextOffset) }

// Commit waits until the batch is below the high watermark, unless WithAcks says otherwise. For
// a duplicate that is the original batch, which may still be on its way to the disk.
func (w Write) Commit(ctx context.Context) error {
	if w.to.leaderOnly {
		return w.to.Log.CommitLocally(ctx)
	}
	return w.to.Leader().Commit(ctx, w.NextOffset)
}
