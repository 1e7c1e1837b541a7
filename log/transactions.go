package log

import (
	"cmp"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/internal/batch"
)

// Marker ends a producer's transaction in one log. For this module only.
type Marker struct {
	ProducerID       int64
	ProducerEpoch    int16
	Commit           bool
	CoordinatorEpoch int32
	// RaisesEpoch says that ProducerEpoch is above the transaction's own, as with transaction.version 2.
	RaisesEpoch bool
	// TimestampMs is when the transaction was decided, or 0 for now. With the same in each of its markers,
	// a time divides the transactions of all logs alike.
	TimestampMs int64
	// MayBeLate is for a marker that has crossed a network. It is refused if it would end a transaction that
	// began after a marker of the same coordinator epoch and no earlier time.
	MayBeLate bool
}

// AppendMarker appends a marker, unless a later epoch of its producer or coordinator has been seen.
// The transaction is decided for readers once Commit has returned. For this module only.
func (l *Log) AppendMarker(marker Marker) (Appended, error) {
	b := batch.NewMarker(marker.ProducerID, marker.ProducerEpoch,
		batch.Marker{Commit: marker.Commit, CoordinatorEpoch: marker.CoordinatorEpoch}, cmp.Or(marker.TimestampMs, l.now().UnixMilli()))
	return l.appendOwn(b, func() error {
		if marker.MayBeLate && !marker.RaisesEpoch && l.producers.IsLate(marker.ProducerID, marker.CoordinatorEpoch, marker.TimestampMs) {
			return fmt.Errorf("%w: the marker is a copy of one for an earlier transaction", kerr.TransactionCoordinatorFenced)
		}
		return l.producers.CheckMarker(marker.ProducerID, marker.ProducerEpoch, marker.RaisesEpoch, marker.CoordinatorEpoch)
	})
}

// AppendInternal appends one batch that a coordinator built. The topic's limits and the checks of
// sequences are for clients, and do not apply. It changes the batch's header, and does not keep it.
// For this module only.
func (l *Log) AppendInternal(data []byte) (Appended, error) {
	return l.appendInternal(data, func() error { return nil })
}

func (l *Log) appendInternal(data []byte, check func() error) (Appended, error) {
	if size, ok := batch.Peek(data); !ok || size != len(data) {
		return Appended{}, fmt.Errorf("%w: the bytes to append are not one whole batch", kerr.CorruptMessage)
	}
	return l.appendOwn(data, check)
}

// appendOwn appends a batch of the broker's making, if check, which runs under mu, agrees. It is not
// throttled: such batches are small, and their writers hold locks.
func (l *Log) appendOwn(b batch.Batch, check func() error) (appended Appended, err error) {
	l.mu.Lock()
	if err = l.leadable(); err == nil {
		err = check()
	}
	if err == nil {
		appended, err = l.writeNext(b)
		appended.AppendTime = -1
	}
	writeback := l.segments.active.Writeback()
	l.mu.Unlock()
	l.startWriteback(writeback)
	return appended, err
}

// Verified is a producer's leave to write to one log in its present transaction. A marker ends it, so a
// write that the coordinator approved cannot arrive late and open a transaction that nobody will close.
// For this module only.
type Verified struct {
	ProducerID    int64
	ProducerEpoch int16
	// NewEpoch says that each of the producer's transactions has its own epoch, and so starts at sequence 0.
	NewEpoch bool

	log *Log
	// since is where the log ended before the coordinator was asked.
	since int64
}

// BeginVerification is called before the transaction's coordinator is asked whether the producer may
// write here. If it reports that the transaction is open in this log, there is no need to ask. For this module only.
func (l *Log) BeginVerification(producerID int64, producerEpoch int16) (_ Verified, open bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return Verified{ProducerID: producerID, ProducerEpoch: producerEpoch, log: l, since: l.end.offset},
		l.producers.InTransaction(producerID, producerEpoch)
}

// AppendVerified is Append for a transactional batch. It fails if verified has ended. For this module only.
func (l *Log) AppendVerified(data []byte, verified Verified) (Appended, error) {
	return l.append(data, &verified)
}

// Defer is for a batch that could not be verified, and that its producer is told to send again. Until it
// does, its later batches are refused. For this module only.
func (l *Log) Defer(data []byte) {
	if _, ok := batch.Peek(data); ok {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.producers.Defer(data)
	}
}

// CheckVerified fails if verified has ended. It is for a caller of AppendInternal, which must itself
// keep markers out between the two calls. For this module only.
func (l *Log) CheckVerified(verified Verified) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.checkVerified(verified)
}

func (l *Log) checkVerified(verified Verified) error {
	if verified.log != l {
		return ErrClosed
	}
	return l.producers.CheckUnended(verified.ProducerID, verified.ProducerEpoch, verified.since)
}
