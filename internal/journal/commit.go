package journal

import (
	"slices"
)

const (
	// maxCommitBytes bounds the commit buffer. Members that do not fit go in the next commit.
	maxCommitBytes = 4 << 20
	// From directBytes on, writing a backlog twice costs more than a sync of its own. A member that is
	// alone in a commit shares the sync with nobody, so the journal only saves it the growing of a file.
	directBytes, directAloneBytes = 256 << 10, 64 << 10
)

// commit is the working memory of a commit, kept from one to the next.
type commit struct {
	slots  []*Slot
	framed []framed
	direct []*Slot
	later  []*Slot
	notes  []Frame
	buffer []byte
}

type framed struct {
	slot  *Slot
	frame Frame
}

// Drive makes sure that every member in line gets a commit. If none is under way, the first runs on
// the caller's goroutine, which saves an idle broker two hand-offs. The caller must hold no lock.
func (j *Journal) Drive() { j.drive(false) }

func (j *Journal) drive(evenForNotes bool) {
	j.mu.Lock()
	begin := !j.committing && (len(j.queue) > 0 || evenForNotes && len(j.noted) > 0)
	j.committing = j.committing || begin
	j.mu.Unlock()
	if begin && j.commitOnce(evenForNotes) {
		j.Go(func() {
			for more := true; more; {
				more = j.commitOnce(false)
			}
		})
	}
}

// commitOnce is run by the goroutine that set committing. It reports whether it must be run again.
func (j *Journal) commitOnce(evenForNotes bool) (more bool) {
	j.commitMu.Lock()
	c := &j.commit
	j.take(c)
	j.sort(c)
	// These need not wait for the journal's sync. Since committing is still set, they start no commit.
	j.syncDirectly(c.direct)
	if len(c.framed) > 0 || evenForNotes {
		j.write(c)
	}
	j.commitMu.Unlock()
	j.growIfWanted()

	j.mu.Lock()
	defer j.mu.Unlock()
	for _, s := range c.later {
		j.enqueue(s)
	}
	j.committing = len(j.queue) > 0
	return j.committing
}

// take empties the queue into c. A slot that is syncing stays out, since a frame must not overtake that.
func (j *Journal) take(c *commit) {
	j.mu.Lock()
	defer j.mu.Unlock()
	c.slots = c.slots[:0]
	for _, s := range j.queue {
		if s.queued = false; s.syncing {
			s.again = true
		} else {
			c.slots = append(c.slots, s)
		}
	}
	j.queue = slices.Delete(j.queue, 0, len(j.queue))
}

// sort chooses, for each slot, a frame in this commit, a direct sync, or the next commit.
func (j *Journal) sort(c *commit) {
	c.framed, c.direct, c.later = c.framed[:0], c.direct[:0], c.later[:0]
	capacity := min(maxCommitBytes, j.files.fileBytes) - commitHeaderBytes
	limit := min(directBytes, capacity-frameHeaderBytes)
	if len(c.slots) == 1 {
		limit = min(limit, directAloneBytes)
	}
	for _, s := range c.slots {
		switch frame, backlog := s.member.Backlog(); {
		case backlog == Nothing:
		case backlog == Unframed || frame.Length >= limit:
			c.direct = append(c.direct, s)
		case frameHeaderBytes+frame.Length > capacity:
			c.later = append(c.later, s)
		default:
			capacity -= frameHeaderBytes + frame.Length
			c.framed = append(c.framed, framed{slot: s, frame: frame})
		}
	}
}

// write makes c's frames durable, in the journal if it can and otherwise by direct syncs.
func (j *Journal) write(c *commit) {
	sizeBytes := int64(commitHeaderBytes)
	for _, f := range c.framed {
		sizeBytes += frameHeaderBytes + f.frame.Length
	}
	c.direct = c.direct[:0]
	var err error
	file := j.files.withRoom(sizeBytes)
	if file != nil {
		j.takeNotes(c, min(maxCommitBytes, file.room())-sizeBytes)
		if data := j.encode(c); data != nil {
			if err = file.write(data); err == nil {
				j.committed(c, len(data))
			}
		}
	}
	if file == nil || err != nil {
		for _, f := range c.framed {
			c.direct = append(c.direct, f.slot)
		}
	}
	j.syncDirectly(c.direct)
	if j.files.halfUsed() {
		j.RequestCheckpoint()
	}
}

// takeNotes adds as many notes as fit. A slot that has a frame needs none: the frame says more.
func (j *Journal) takeNotes(c *commit, roomBytes int64) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, f := range c.framed {
		f.slot.hasNote = false
	}
	c.notes = c.notes[:0]
	j.noted = slices.DeleteFunc(j.noted, func(s *Slot) bool {
		if s.hasNote && roomBytes >= frameHeaderBytes {
			roomBytes -= frameHeaderBytes
			s.hasNote, c.notes = false, append(c.notes, s.note)
		}
		return !s.hasNote
	})
}

// encode returns the commit's bytes, or nil if it has nothing in it. Frames that cannot be read move
// to c.direct.
func (j *Journal) encode(c *commit) []byte {
	e := newEncoder(c.buffer, j.generation, j.nextCommit)
	c.framed = slices.DeleteFunc(c.framed, func(f framed) bool {
		if err := f.slot.member.ReadFrame(f.frame, e.begin(f.frame)); err != nil {
			e.abandon()
			c.direct = append(c.direct, f.slot)
			return true
		}
		e.end()
		return false
	})
	for _, note := range c.notes {
		e.begin(note)
		e.end()
	}
	if c.buffer = e.finish(); len(c.framed)+len(c.notes) == 0 {
		return nil
	}
	return c.buffer
}

// committed tells the members, and has the next commit repeat where their frames ended. If this commit
// is damaged later, that is how recovery knows what it held.
func (j *Journal) committed(c *commit, sizeBytes int) {
	j.nextCommit++
	for _, f := range c.framed {
		f.slot.member.Journaled(f.frame)
	}
	j.Stats.Commits.Add(1)
	j.Stats.JournaledBytes.Add(int64(sizeBytes))
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, f := range c.framed {
		j.addNote(f.slot, f.frame)
	}
}

// syncDirectly starts the slots' own syncs, off the committer so that small commits never queue behind them.
func (j *Journal) syncDirectly(slots []*Slot) {
	for _, s := range slots {
		j.mu.Lock()
		s.syncing = true
		j.mu.Unlock()
		j.Go(s.syncDirectly)
	}
}

func (s *Slot) syncDirectly() {
	j := s.journal
	j.directSyncs <- struct{}{}
	note, err := s.member.SyncDirectly()
	<-j.directSyncs
	j.Stats.DirectSyncs.Add(1)

	j.mu.Lock()
	again := s.again
	s.syncing, s.again = false, false
	if err == nil {
		j.addNote(s, note)
	} else if s.index >= 0 && j.volume.Err() == nil {
		// The sync never reached the disk, for want of a descriptor, say. One that did has fenced the volume.
		j.touch(s)
	}
	if again {
		j.enqueue(s)
	}
	j.mu.Unlock()
	if again {
		j.Drive()
	}
}
