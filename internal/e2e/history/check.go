package history

import (
	"cmp"
	"slices"
)

// place is where a record is.
type place struct {
	partition Partition
	offset    int64
}

type checker struct {
	*History
	found Findings

	sends        map[ID]*Send
	transactions map[ID]*Transaction
	// kept has the place of each send that is in the final log.
	kept map[ID]place
	// tookEffect has the transactions with a record in the final log. That settles an unknown outcome.
	tookEffect map[ID]bool
}

// Check returns the faults that a history proves.
func Check(h *History) Findings {
	c := &checker{
		History: h, found: Findings{}, sends: map[ID]*Send{}, transactions: map[ID]*Transaction{},
		kept: map[ID]place{}, tookEffect: map[ID]bool{},
	}
	for _, send := range h.Sends {
		c.sends[send.ID] = send
	}
	for _, transaction := range h.Transactions {
		c.transactions[transaction.ID] = transaction
	}
	c.checkLog()
	c.checkSends()
	c.checkPolls()
	c.checkCoverage()
	c.checkOffsets()
	c.checkCopies()
	c.checkReplicas()
	return c.found
}

// mayCommit reports whether the transaction is allowed to have taken effect.
func (t *Transaction) mayCommit() bool { return t.Ending == Committing && t.Outcome != Failed }

// committed reports whether the client was told that the transaction took effect.
func (t *Transaction) committed() bool { return t.Ending == Committing && t.Outcome == OK }

// sendOf returns the send that wrote a record, or nil after reporting that none did.
func (c *checker) sendOf(partition Partition, record Record) *Send {
	send := c.sends[record.Send]
	if send == nil || send.Partition != partition {
		c.found.add(Unexplained, "nobody sent %+v to %v", record, partition)
		return nil
	}
	return send
}

// checkLog requires that the final log holds only what may be there, once, and in each client's order.
func (c *checker) checkLog() {
	for partition, records := range c.Log {
		latest := map[string]ID{}
		for _, record := range records {
			send := c.sendOf(partition, record)
			if send == nil {
				continue
			}
			if first, twice := c.kept[send.ID]; twice {
				c.found.add(DoubledWrite, "offsets %d and %d both hold %+v", first.offset, record.Offset, send)
				continue
			}
			c.kept[send.ID] = place{partition, record.Offset}
			if send.ID < latest[send.Client] {
				c.found.add(Unexplained, "send %d overtook %+v", latest[send.Client], send)
			}
			latest[send.Client] = send.ID
			if transaction := c.transactions[send.Transaction]; transaction != nil {
				c.tookEffect[transaction.ID] = true
				if !transaction.mayCommit() {
					c.found.add(AbortedRead, "the log shows %+v of %+v", send, transaction)
				}
			}
		}
	}
}

// checkSends requires that the final log holds all that must be there.
func (c *checker) checkSends() {
	acknowledged := map[place]*Send{}
	for _, send := range c.Sends {
		if send.Outcome != OK {
			continue
		}
		promised := place{send.Partition, send.Offset}
		if earlier := acknowledged[promised]; earlier != nil {
			c.found.add(LostWrite, "one offset was given to %+v and to %+v", earlier, send)
		}
		acknowledged[promised] = send

		transaction := c.transactions[send.Transaction]
		actual, kept := c.kept[send.ID]
		switch {
		case kept && actual != promised:
			c.found.add(LostWrite, "%+v is at offset %d", send, actual.offset)
		case kept:
		case transaction == nil:
			c.found.add(LostWrite, "the log lacks %+v", send)
		case c.tookEffect[transaction.ID]:
			c.found.add(TornTransaction, "the log lacks %+v, but shows other records of %+v", send, transaction)
		case transaction.committed():
			c.found.add(LostWrite, "the log lacks %+v, and all else of %+v", send, transaction)
		}
	}
}

// checkPolls requires that each record that a consumer got was committed by then, and has stayed.
func (c *checker) checkPolls() {
	for _, poll := range c.Polls {
		for _, record := range poll.Records {
			send := c.sendOf(poll.Partition, record)
			if send == nil {
				continue
			}
			transaction := c.transactions[send.Transaction]
			_, there := slices.BinarySearchFunc(c.Log[poll.Partition], record, func(a, b Record) int {
				return cmp.Or(cmp.Compare(a.Offset, b.Offset), cmp.Compare(a.Send, b.Send))
			})
			switch {
			case transaction != nil && (!transaction.mayCommit() || poll.Ended < transaction.Began):
				c.found.add(AbortedRead, "at %v, %s read %+v of %+v", poll.Ended, poll.Client, send, transaction)
			case !there:
				c.found.add(LostWrite, "at %v, %s read %+v at offset %d, where the log lacks it", poll.Ended, poll.Client, send, record.Offset)
			}
		}
	}
}

// checkCoverage requires that no reader was led past a record. A group is one reader, which starts at offset 0.
func (c *checker) checkCoverage() {
	type reading struct {
		reader    string
		partition Partition
	}
	type coverage struct {
		first, last int64
		offsets     map[int64]bool
	}
	covered := map[reading]*coverage{}
	for _, poll := range c.Polls {
		key := reading{cmp.Or(poll.Group, poll.Client), poll.Partition}
		for _, record := range poll.Records {
			if covered[key] == nil {
				covered[key] = &coverage{offsets: map[int64]bool{}}
				if poll.Group == "" {
					covered[key].first = record.Offset
				}
			}
			covered[key].last = max(covered[key].last, record.Offset)
			covered[key].offsets[record.Offset] = true
		}
	}
	for key, read := range covered {
		for _, record := range c.Log[key.partition] {
			if read.first <= record.Offset && record.Offset <= read.last && !read.offsets[record.Offset] {
				c.found.add(LostWrite, "%s read %v up to offset %d, but never got %+v", key.reader, key.partition, read.last, record)
			}
		}
	}
}
