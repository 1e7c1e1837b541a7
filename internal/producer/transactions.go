package producer

import (
	"cmp"
	"slices"
)

// transactions tracks those that hold the last stable offset back.
type transactions struct {
	// open ascends by first offset.
	open []openTxn
	// finished holds those whose markers may not be below the high watermark yet. Both fields
	// ascend, because an entry that can never again be the oldest is dropped.
	finished []finishedTxn
}

type openTxn struct {
	firstOffset, producerID int64
}

func (t openTxn) compare(offset int64) int { return cmp.Compare(t.firstOffset, offset) }

type finishedTxn struct {
	firstOffset, markerOffset int64
}

func (t *transactions) begin(firstOffset, producerID int64) {
	at, _ := slices.BinarySearchFunc(t.open, firstOffset, openTxn.compare)
	t.open = slices.Insert(t.open, at, openTxn{firstOffset, producerID})
}

// finish ends a transaction, and returns the last stable offset that its marker allows.
func (t *transactions) finish(firstOffset, markerOffset int64) int64 {
	if at, ok := slices.BinarySearchFunc(t.open, firstOffset, openTxn.compare); ok {
		t.open = slices.Delete(t.open, at, at+1)
	}
	for n := len(t.finished); n > 0 && t.finished[n-1].firstOffset > firstOffset; n-- {
		t.finished = t.finished[:n-1]
	}
	t.finished = append(t.finished, finishedTxn{firstOffset: firstOffset, markerOffset: markerOffset})
	if len(t.open) > 0 {
		return t.open[0].firstOffset
	}
	return markerOffset + 1
}

func (t *transactions) firstUnstableOffset(highWatermark int64) (int64, bool) {
	for len(t.finished) > 0 && t.finished[0].markerOffset < highWatermark {
		t.finished = t.finished[1:]
	}
	switch {
	case len(t.open) > 0 && len(t.finished) > 0:
		return min(t.open[0].firstOffset, t.finished[0].firstOffset), true
	case len(t.open) > 0:
		return t.open[0].firstOffset, true
	case len(t.finished) > 0:
		return t.finished[0].firstOffset, true
	}
	return 0, false
}
