package metadata

// mirror is one directory's copy of the store, open for writing. After an error that is not retriable
// it can only be closed.
type mirror struct {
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
func (m *mirror) resume(state loaded) error {
	m.snapshotBase = state.snapshot.base
	m.snapshotAt = max(m.options.SnapshotAfterBytes, int64(state.snapshot.end))
	if state.isNew() {
		return nil
	}
	if torn := state.journal.tornBytes; torn > 0 {
		m.options.Logger.Info("cutting off an unfinished metadata commit",
			"file", state.journal.path, "position", state.journal.end, "bytes", torn)
	}
	err := m.retryIfFull(func() (err error) {
		m.journal, err = resumeJournal(m.dir.fs, state.journal)
		return err
	})
	if err != nil {
		return err
	}
	if err := m.dir.fs.SyncDir(m.dir.path); err != nil {
		return err
	}
	if err := m.journal.seal(); err != nil || len(state.skipped) == 0 {
		return err
	}
	for _, damage := range state.skipped {
		m.options.Logger.Warn("replacing a damaged metadata snapshot from the generation before it; nothing is lost",
			"error", damage)
		if err := m.dir.fs.Remove(damage.Path); err != nil {
			return err
		}
	}
	return m.snapshot(state.image)
}

// append adds one commit, durably.
func (m *mirror) append(payload []byte) error {
	return m.retryIfFull(func() (err error) {
		if m.journal == nil {
			if m.journal, err = createJournal(m.dir, 0); err != nil {
				return err
			}
		}
		return m.journal.append(payload)
	})
}

// finishCommit follows an append that has brought about image.
func (m *mirror) finishCommit(image *Image) error {
	if err := m.journal.seal(); err != nil || m.journal.end < m.snapshotAt {
		return err
	}
	return m.snapshot(image)
}

func (m *mirror) retryIfFull(write func() error) error {
	err := write()
	if isRetriable(err) && m.options.ReleaseReserve(m.dir.path) {
		return write()
	}
	return err
}

func (m *mirror) close() error {
	if m.journal == nil {
		return nil
	}
	return m.journal.file.Close()
}
