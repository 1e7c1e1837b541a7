package metadata

// storeCopy is one directory's copy of the store, open for writing. After an error that is not retriable
// it can only be closed.
type storeCopy struct {
	options *Options
	dir     directory
	// journal is nil until the first commit of a new store.
	journal *journal
	// snapshotBase is the base of the newest snapshot that is known to be intact, or 0.
	snapshotBase uint64
	// snapshotAt is the journal length at which the next snapshot is due.
	snapshotAt int64
}

// resume takes over from a process that may have died anywhere, with its last commit and the names
// of its last files in the page cache only.
func (c *storeCopy) resume(state loaded) error {
	c.snapshotBase = state.snapshot.base
	c.snapshotAt = max(c.options.SnapshotAfterBytes, int64(state.snapshot.end))
	if state.isNew() {
		return nil
	}
	if torn := state.journal.tornBytes; torn > 0 {
		c.options.Logger.Info("cutting off an unfinished metadata commit",
			"file", state.journal.path, "position", state.journal.end, "bytes", torn)
	}
	err := c.retryIfFull(func() (err error) {
		c.journal, err = resumeJournal(c.dir.fs, state.journal)
		return err
	})
	if err != nil {
		return err
	}
	if err := c.dir.fs.SyncDir(c.dir.path); err != nil {
		return err
	}
	if err := c.journal.seal(); err != nil || len(state.skipped) == 0 {
		return err
	}
	for _, damage := range state.skipped {
		c.options.Logger.Warn("replacing a damaged metadata snapshot from the generation before it; nothing is lost",
			"error", damage)
		if err := c.dir.fs.Remove(damage.Path); err != nil {
			return err
		}
	}
	return c.snapshot(state.image)
}

// append adds one commit, durably.
func (c *storeCopy) append(payload []byte) error {
	return c.retryIfFull(func() (err error) {
		if c.journal == nil {
			if c.journal, err = createJournal(c.dir, 0); err != nil {
				return err
			}
		}
		return c.journal.append(payload)
	})
}

// finishCommit follows an append that has brought about image.
func (c *storeCopy) finishCommit(image *Image) error {
	if err := c.journal.seal(); err != nil || c.journal.end < c.snapshotAt {
		return err
	}
	return c.snapshot(image)
}

func (c *storeCopy) retryIfFull(write func() error) error {
	err := write()
	if isRetriable(err) && c.options.ReleaseReserve(c.dir.path) {
		return write()
	}
	return err
}

func (c *storeCopy) close() error {
	if c.journal == nil {
		return nil
	}
	return c.journal.file.Close()
}
