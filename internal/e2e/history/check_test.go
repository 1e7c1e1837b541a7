package history

import (
	"maps"
	"slices"
	"strings"
	"testing"
	"time"
)

var (
	in  = Partition{"in", 0}
	out = Partition{"out", 0}
)

func call(id ID, began, ended time.Duration) Call {
	return Call{ID: id, Client: "client", Began: began, Ended: ended, Outcome: OK}
}

// sound returns a history in which two records are sent, a transaction copies both and aborts, another
// copies both and commits, and a second group commits twice.
func sound() *History {
	offset := func(offset int64, commit ID) map[Partition]Committed {
		return map[Partition]Committed{in: {offset, commit}}
	}
	return &History{
		Sends: []*Send{
			{Call: call(1, 1, 2), Partition: in, Offset: 0},
			{Call: call(2, 1, 2), Partition: in, Offset: 1},
			{Call: call(3, 5, 6), Partition: out, Offset: 0, Transaction: 10, CopyOf: 1},
			{Call: call(4, 5, 6), Partition: out, Offset: 1, Transaction: 10, CopyOf: 2},
			{Call: call(5, 9, 10), Partition: out, Offset: 3, Transaction: 11, CopyOf: 1},
			{Call: call(6, 9, 10), Partition: out, Offset: 4, Transaction: 11, CopyOf: 2},
		},
		Transactions: []*Transaction{
			{Call: call(10, 7, 8), Ending: Aborting, Group: "copy"},
			{Call: call(11, 11, 14), Ending: Committing, Group: "copy"},
		},
		Polls: []*Poll{
			{Call: call(20, 3, 4), Group: "copy", Partition: in, Records: []Record{{0, 1}, {1, 2}}},
			{Call: call(21, 3, 13), Partition: out, Records: []Record{{4, 6}}},
		},
		Commits: []*Commit{
			{Call: call(30, 7, 8), Group: "copy", Offsets: map[Partition]int64{in: 2}, Transaction: 10},
			{Call: call(31, 11, 12), Group: "copy", Offsets: map[Partition]int64{in: 2}, Transaction: 11},
			{Call: call(32, 3, 4), Group: "read", Offsets: map[Partition]int64{in: 1}},
			{Call: call(33, 5, 8), Group: "read", Offsets: map[Partition]int64{in: 2}},
		},
		Fetches: []*Fetch{
			{Call: call(40, 13, 14), Group: "copy", Offsets: offset(-1, 0)}, // The marker is not written yet.
			{Call: call(41, 6, 7), Group: "read", Offsets: offset(1, 32)},   // The next commit is under way.
		},
		Log: map[Partition][]Record{in: {{0, 1}, {1, 2}}, out: {{3, 5}, {4, 6}}},
		Offsets: []*Fetch{
			{Call: call(42, 20, 21), Group: "copy", Stable: true, Offsets: offset(2, 31)},
			{Call: call(43, 20, 21), Group: "read", Stable: true, Offsets: offset(2, 33)},
		},
	}
}

func TestCheck(t *testing.T) {
	none := Committed{Offset: -1}
	unread := func(h *History) { h.Polls = h.Polls[:1] }
	for _, test := range []struct {
		name   string
		change func(*History)
		want   []Fault // In alphabetical order.
	}{
		{"nothing is wrong", func(*History) {}, nil},
		{"an unknown commit took effect", func(h *History) { h.Transactions[1].Outcome = Unknown }, nil},
		{"an unknown commit took none", func(h *History) {
			unread(h)
			h.Transactions[1].Outcome, h.Log[out], h.Offsets[0].Offsets[in] = Unknown, nil, none
		}, nil},
		{"an unknown send took no effect", func(h *History) {
			h.Sends = append(h.Sends, &Send{Call: Call{ID: 7, Outcome: Unknown}, Partition: in})
		}, nil},
		{"an unknown offset commit took no effect", func(h *History) {
			h.Commits[3].Outcome, h.Offsets[1].Offsets[in] = Unknown, Committed{1, 32}
		}, nil},

		{"an acknowledged record is gone", func(h *History) {
			h.Sends = append(h.Sends, &Send{Call: call(7, 1, 2), Partition: in, Offset: 2})
		}, []Fault{LostWrite}},
		{"a record has moved", func(h *History) { h.Log[out][0].Offset = 2 }, []Fault{LostWrite}},
		{"an offset was used twice", func(h *History) { h.Sends[2].Offset = 3 }, []Fault{LostWrite}},
		{"a record that was only read is gone", func(h *History) {
			h.Sends = append(h.Sends, &Send{Call: Call{ID: 7, Outcome: Unknown}, Partition: in})
			h.Polls[0].Records = append(h.Polls[0].Records, Record{2, 7})
		}, []Fault{LostWrite}},
		{"a group skipped a record", func(h *History) { h.Polls[0].Records = h.Polls[0].Records[1:] }, []Fault{LostWrite}},
		{"a whole transaction is gone", func(h *History) {
			unread(h)
			h.Log[out], h.Offsets[0].Offsets[in] = nil, none
		}, []Fault{LostWrite, TornTransaction}},

		{"a record is there twice", func(h *History) { h.Log[out] = append(h.Log[out], Record{5, 6}) }, []Fault{DoubledWrite}},
		{"two transactions copied the same", func(h *History) {
			h.Transactions[0].Ending, h.Log[out] = Committing, append([]Record{{0, 3}, {1, 4}}, h.Log[out]...)
		}, []Fault{DoubledWrite}},

		{"an aborted record was read", func(h *History) { h.Polls[1].Records = []Record{{0, 3}} }, []Fault{AbortedRead}},
		{"a record was read before its commit", func(h *History) { h.Polls[1].Ended = 10 }, []Fault{AbortedRead}},
		{"a fenced producer committed", func(h *History) { h.Transactions[1].Ending = Fencing }, []Fault{AbortedRead}},
		{"a refused commit took effect", func(h *History) { h.Transactions[1].Outcome = Failed }, []Fault{AbortedRead}},
		{"an aborted offset was shown", func(h *History) { h.Fetches[0].Offsets[in] = Committed{2, 30} }, []Fault{AbortedRead}},
		{"an offset was shown before its commit", func(h *History) {
			h.Fetches[0].Call, h.Fetches[0].Offsets[in] = call(40, 9, 10), Committed{2, 31}
		}, []Fault{AbortedRead}},

		{"half of the records took effect", func(h *History) {
			h.Transactions[1].Outcome, h.Log[out] = Unknown, h.Log[out][1:]
		}, []Fault{TornTransaction}},
		{"only the records took effect", func(h *History) {
			h.Transactions[1].Outcome, h.Offsets[0].Offsets[in] = Unknown, none
		}, []Fault{TornTransaction}},
		{"only the offsets took effect", func(h *History) {
			unread(h)
			h.Transactions[1].Outcome, h.Log[out] = Unknown, nil
		}, []Fault{TornTransaction}},
		{"a stable fetch missed a transaction", func(h *History) { h.Fetches[0].Stable = true }, []Fault{TornTransaction}},

		{"an acknowledged offset is gone", func(h *History) { h.Offsets[1].Offsets[in] = Committed{1, 32} }, []Fault{OffsetMovedBack}},
		{"an offset that was only shown is gone", func(h *History) {
			h.Commits[2].Outcome, h.Commits[3].Outcome, h.Offsets[1].Offsets[in] = Unknown, Unknown, none
		}, []Fault{OffsetMovedBack}},

		{"nobody sent a record", func(h *History) { h.Log[out] = append(h.Log[out], Record{5, 99}) }, []Fault{Unexplained}},
		{"nobody committed an offset", func(h *History) { h.Offsets[1].Offsets[in] = Committed{3, 33} }, []Fault{Unexplained}},
		{"records changed places", func(h *History) {
			unread(h)
			h.Sends[4].Offset, h.Sends[5].Offset, h.Log[out] = 4, 3, []Record{{3, 6}, {4, 5}}
		}, []Fault{Unexplained}},
	} {
		t.Run(test.name, func(t *testing.T) {
			h := sound()
			test.change(h)
			found := Check(h)
			if got := slices.Sorted(maps.Keys(found)); !slices.Equal(got, test.want) || (found.Err() == nil) != (got == nil) {
				t.Errorf("got %q, want %q:\n%v", got, test.want, found.Err())
			}
		})
	}
}

func TestDumpShowsEachOperation(t *testing.T) {
	var text strings.Builder
	if err := sound().Dump(&text); err != nil {
		t.Fatal(err)
	}
	if got, want := strings.Count(text.String(), "{Call:{ID:"), 18; got != want {
		t.Errorf("got %d operations, want %d:\n%s", got, want, &text)
	}
}
