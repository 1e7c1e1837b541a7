package cleaner

import (
	"fmt"
	"slices"

	"github.com/cordwood/cordwood/index"
	"github.com/cordwood/cordwood/internal/batch"
	"github.com/cordwood/cordwood/log"
)

// transactions follows the transactions of a log through one pass over its batches, in order.
type transactions struct {
	log *log.Log
	// aborted holds each producer's aborted transactions that reach into the current segment and have
	// not been passed yet, oldest first.
	aborted map[int64][]index.AbortedTxn
	// unended holds the producers that have had a batch, even an empty one, since their last marker.
	// It lasts for the whole pass, because a transaction can span any number of segments.
	unended map[int64]bool
}

func newTransactions(l *log.Log) *transactions {
	return &transactions{log: l, aborted: map[int64][]index.AbortedTxn{}, unended: map[int64]bool{}}
}

// enter prepares for the batches of the next segment.
func (t *transactions) enter(rewrite *log.Rewrite, s span) error {
	aborted, err := rewrite.Aborted(s.BaseOffset(), s.endOffset)
	if err != nil {
		return err
	}
	clear(t.aborted)
	for _, txn := range aborted {
		t.aborted[txn.ProducerID] = append(t.aborted[txn.ProducerID], txn)
	}
	return nil
}

// membership is what a batch has to do with transactions.
type membership struct {
	// aborted is set for the data and the marker of the aborted transaction txn.
	aborted bool
	txn     index.AbortedTxn
	// endsBatches is set for a marker if the pass has met a batch of its transaction.
	endsBatches bool
}

// observe must be given every batch of the pass.
func (t *transactions) observe(b batch.Batch) (membership, error) {
	if !b.IsTransactional() {
		return membership{}, nil
	}
	id := b.ProducerID()
	var m membership
	aborted := t.aborted[id]
	for len(aborted) > 0 && aborted[0].LastOffset < b.BaseOffset() {
		aborted = aborted[1:]
		t.aborted[id] = aborted
	}
	if len(aborted) > 0 && aborted[0].FirstOffset <= b.LastOffset() {
		m.aborted, m.txn = true, aborted[0]
	}
	if !b.IsControl() {
		t.unended[id] = true
		return m, nil
	}

	m.endsBatches = t.unended[id]
	delete(t.unended, id)
	// The index has no checksum. To believe a wrong one would remove committed records for good.
	if marker, ok := b.Marker(); ok && m.endsBatches && marker.Commit == m.aborted {
		t.suspect(max(m.txn.LastOffset, b.LastOffset()))
		return m, fmt.Errorf("%w: the transaction index disagrees with the marker at offset %d", index.ErrCorrupt, b.BaseOffset())
	}
	return m, nil
}

// suspect has the indexes of the segment that holds an offset rebuilt.
func (t *transactions) suspect(offset int64) {
	for _, s := range slices.Backward(t.log.Segments()) {
		if s.BaseOffset() <= offset {
			s.MarkSuspect()
			return
		}
	}
}
