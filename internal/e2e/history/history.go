// Package history runs Kafka clients against a broker or a cluster that crashes, records what they asked and were told,
// and checks that one log and one set of committed offsets explain it all.
//
// Run makes a History, with franz-go's client and nothing but Kafka's protocol. Check is a pure function of
// it. The seed decides what each client tries and when the broker crashes, but not how their steps
// interleave, so it is the History that explains a failure, and a seed only makes it likely again.
package history

import (
	"bufio"
	"fmt"
	"io"
	"time"
)

// History is what the clients did and saw, and what the broker held in the end.
type History struct {
	Sends        []*Send
	Polls        []*Poll
	Transactions []*Transaction
	Commits      []*Commit
	Fetches      []*Fetch
	Events       []Event

	// Log and Offsets are read last, under read_committed, when no transaction is open any more.
	Log     map[Partition][]Record
	Offsets []*Fetch
	// Replicas has what each node of a cluster holds of a partition in the end, as a line for each record.
	Replicas map[Partition][][]string
}

// ID names a send, a transaction or a commit. Zero is none.
type ID int

// Outcome is what a client may conclude from the answer to a call.
type Outcome string

// A call with an unknown outcome may take effect or not, and may do so after it has returned.
const (
	OK      Outcome = "ok"
	Failed  Outcome = "failed"
	Unknown Outcome = "unknown"
)

// Call is what all operations have in common. Its times count from the start of the run, on one clock.
type Call struct {
	ID           ID
	Client       string
	Began, Ended time.Duration
	Outcome      Outcome
	Error        string
}

// Partition is a partition of a topic.
type Partition struct {
	Topic string
	Index int32
}

func (p Partition) String() string { return fmt.Sprintf("%s-%d", p.Topic, p.Index) }

// Record is a record in a partition. Its value names the send that wrote it.
type Record struct {
	Offset int64
	Send   ID
}

// Send writes one record.
type Send struct {
	Call
	Partition   Partition
	Offset      int64 // If the outcome is OK.
	Transaction ID
	CopyOf      ID // The send whose record was consumed to make this one.
}

// Poll is what one poll returned from one partition, under read_committed.
type Poll struct {
	Call
	Group     string // Empty for a consumer that chose its own offset to start from.
	Partition Partition
	Records   []Record
}

// Ending is how a client ended a transaction.
type Ending string

// Only Committing allows a transaction to take effect.
const (
	Committing Ending = "commit"
	Aborting   Ending = "abort"
	Abandoning Ending = "abandon" // The client vanished.
	Fencing    Ending = "fence"   // The client tried to commit after another had taken its transactional id.
)

// Transaction is the call that ended a transaction. A client commits only once all its sends are acknowledged.
type Transaction struct {
	Call
	Ending Ending
	Group  string // The group whose records it copies, if any.
}

// Commit commits offsets, with its ID as their metadata. A client commits only offsets beyond the one that it
// started from.
type Commit struct {
	Call
	Group       string
	Offsets     map[Partition]int64
	Transaction ID // If set, the transaction's outcome counts in place of the commit's.
}

// Fetch is the answer to a request for a group's committed offsets.
type Fetch struct {
	Call
	Group  string
	Stable bool // Whether it asked for an error in place of an offset that an open transaction may change.
	// Offsets leaves out the partitions that were answered with an error.
	Offsets map[Partition]Committed
}

// Committed is a committed offset and the commit that its metadata names. Without one it is -1 and zero.
type Committed struct {
	Offset int64
	Commit ID
}

// Event is a crash or a change of assignment. It is there for the reader: no crash excuses anything.
type Event struct {
	At     time.Duration
	Client string
	What   string
}

// Dump writes the history as text, one line for each operation.
func (h *History) Dump(w io.Writer) error {
	out := bufio.NewWriter(w)
	dump(out, h.Events)
	dump(out, h.Transactions)
	dump(out, h.Sends)
	dump(out, h.Polls)
	dump(out, h.Commits)
	dump(out, h.Fetches)
	dump(out, h.Offsets)
	for partition, records := range h.Log {
		_, _ = fmt.Fprintln(out, partition, records) // Flush reports it.
	}
	return out.Flush()
}

func dump[T any](out *bufio.Writer, operations []T) {
	for _, operation := range operations {
		_, _ = fmt.Fprintf(out, "%T %+[1]v\n", operation) // Flush reports it.
	}
}
