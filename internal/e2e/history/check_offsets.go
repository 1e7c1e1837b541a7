package history

import (
	"cmp"
	"slices"
	"time"
)

// slot is what a committed offset is kept for.
type slot struct {
	group     string
	partition Partition
}

// floor is an offset that a slot must not fall below after some time.
type floor struct {
	since  time.Duration
	offset int64
	cause  ID
	// An offset in a transaction binds only stable fetches, and does so from the moment that it is stored:
	// until the marker is written, they must be answered with an error.
	transactional bool
}

// checkOffsets requires that each offset that was shown had been committed, and that none fell.
func (c *checker) checkOffsets() {
	commits := map[ID]*Commit{}
	floors := map[slot][]floor{}
	for _, commit := range c.Commits {
		commits[commit.ID] = commit
		transaction, binding := c.transactions[commit.Transaction], commit.Outcome == OK
		if transaction != nil {
			binding = transaction.committed() || transaction.mayCommit() && c.tookEffect[transaction.ID]
		}
		if binding {
			for partition, offset := range commit.Offsets {
				key := slot{commit.Group, partition}
				floors[key] = append(floors[key], floor{commit.Ended, offset, cmp.Or(commit.Transaction, commit.ID), transaction != nil})
			}
		}
	}
	fetches := map[slot][]*Fetch{}
	for _, fetch := range slices.Concat(c.Fetches, c.Offsets) {
		for partition, shown := range fetch.Offsets {
			key := slot{fetch.Group, partition}
			floors[key] = append(floors[key], floor{since: fetch.Ended, offset: shown.Offset, cause: fetch.ID})
			fetches[key] = append(fetches[key], fetch)
			if shown.Offset >= 0 {
				c.checkOrigin(fetch, partition, commits[shown.Commit])
			}
		}
	}
	for key := range fetches {
		c.checkFloors(key, fetches[key], floors[key])
	}
}

func (c *checker) checkOrigin(fetch *Fetch, partition Partition, commit *Commit) {
	if commit == nil || commit.Group != fetch.Group || commit.Offsets[partition] != fetch.Offsets[partition].Offset {
		c.found.add(Unexplained, "nobody committed the offset of %v in %+v", partition, fetch)
		return
	}
	switch transaction := c.transactions[commit.Transaction]; {
	case transaction == nil:
	case !transaction.mayCommit() || fetch.Ended < transaction.Began:
		c.found.add(AbortedRead, "%+v shows an offset of %v from %+v", fetch, partition, transaction)
	case !c.tookEffect[transaction.ID]:
		c.found.add(TornTransaction, "%+v shows an offset of %v from %+v, whose records the log lacks", fetch, partition, transaction)
	}
}

func (c *checker) checkFloors(key slot, fetches []*Fetch, floors []floor) {
	slices.SortFunc(fetches, func(a, b *Fetch) int { return cmp.Compare(a.Began, b.Began) })
	slices.SortFunc(floors, func(a, b floor) int { return cmp.Compare(a.since, b.since) })
	plain, transactional := floor{offset: -1}, floor{offset: -1}
	for _, fetch := range fetches {
		for ; len(floors) > 0 && floors[0].since < fetch.Began; floors = floors[1:] {
			highest := &plain
			if floors[0].transactional {
				highest = &transactional
			}
			if floors[0].offset > highest.offset {
				*highest = floors[0]
			}
		}
		switch shown := fetch.Offsets[key.partition].Offset; {
		case shown < plain.offset:
			c.found.add(OffsetMovedBack, "%v was at %d by %v (call %d), and then %+v", key.partition, plain.offset, plain.since, plain.cause, fetch)
		case shown < transactional.offset && fetch.Stable:
			c.found.add(TornTransaction, "%+v committed offset %d of %v, and then %+v",
				c.transactions[transactional.cause], transactional.offset, key.partition, fetch)
		}
	}
}

// checkCopies requires of each group that copies records in transactions that in the end there is one copy of
// each record below its committed offsets, and none of any other.
func (c *checker) checkCopies() {
	copies := map[string]map[ID]*Send{}
	for _, send := range c.Sends {
		if send.CopyOf == 0 {
			continue
		}
		group := c.transactions[send.Transaction].Group
		if copies[group] == nil {
			copies[group] = map[ID]*Send{}
		}
		if _, kept := c.kept[send.ID]; !kept {
			continue
		}
		if first := copies[group][send.CopyOf]; first != nil {
			c.found.add(DoubledWrite, "the log shows two copies that %s made of one record: %+v and %+v", group, first, send)
		}
		copies[group][send.CopyOf] = send
	}
	for _, fetch := range c.Offsets {
		if copies[fetch.Group] == nil {
			continue
		}
		for partition, committed := range fetch.Offsets {
			for _, record := range c.Log[partition] {
				switch made := copies[fetch.Group][record.Send]; {
				case made == nil && record.Offset < committed.Offset:
					c.found.add(TornTransaction, "%s ends at %+v of %v with no copy of %+v", fetch.Group, committed, partition, record)
				case made != nil && record.Offset >= committed.Offset:
					c.found.add(TornTransaction, "%s ends at %+v of %v, but %+v is a copy of %+v", fetch.Group, committed, partition, made, record)
				}
			}
		}
	}
}
