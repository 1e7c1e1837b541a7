package log

import (
	"errors"

	"github.com/cordwood/cordwood/internal/journal"
	"github.com/cordwood/cordwood/internal/layout"
)

var errRolled = errors.New("the frame's segment is no longer active")

// member is a Log as a journal.Member.
type member struct{ *Log }

func (m member) Backlog() (journal.Frame, journal.Backlog) {
	m.stateMu.Lock()
	defer m.stateMu.Unlock()
	switch {
	case m.closed || m.durable.offset >= m.syncNeeded:
		return journal.Frame{}, journal.Nothing
	case m.durable.base != m.end.base:
		// A frame needs its segment's name to be durable, and all of the segment before.
		return journal.Frame{}, journal.Unframed
	}
	return journal.Frame{
		Key: m.key, Incarnation: m.incarnation, BaseOffset: m.end.base, NextOffset: m.end.offset,
		Position: m.durable.position, Length: m.end.position - m.durable.position,
	}, journal.Framed
}

// ReadFrame may race with a truncation, but the frame is then of a past incarnation.
func (m member) ReadFrame(frame journal.Frame, data []byte) error {
	m.stateMu.Lock()
	active := m.segments.active
	m.stateMu.Unlock()
	if active.BaseOffset() != frame.BaseOffset {
		return errRolled
	}
	_, err := active.ReadAt(data, frame.Position)
	return err
}

func (m member) Journaled(frame journal.Frame) {
	m.advanceDurable(frame.Incarnation, mark{offset: frame.NextOffset, base: frame.BaseOffset, position: frame.Position + frame.Length})
}

func (m member) SyncDirectly() (journal.Frame, error) { return m.syncBatches() }

func (m member) Flush() {
	m.mu.Lock()
	defer m.mu.Unlock()
	_ = m.flush() // A failure has fenced the volume, which reports it.
}

func (m member) Recovered() error {
	defer m.lockAll()()
	switch m.stored.recovered {
	case replayed:
		return nil
	case extended:
		return m.syncLocked()
	default:
		return m.reincarnate(m.end)
	}
}

func (m member) Checkpoint() (journal.Entry, bool, error) {
	m.syncMu.Lock()
	defer m.syncMu.Unlock()
	err := m.syncFiles()
	if errors.Is(err, ErrClosed) {
		return journal.Entry{}, false, nil
	}
	return m.stored.entry, true, err
}

func (m member) Checkpointed(entry journal.Entry) {
	m.syncMu.Lock()
	defer m.syncMu.Unlock()
	m.stateMu.Lock()
	current := !m.closed && entry.Incarnation == m.incarnation
	m.stateMu.Unlock()
	state, err := layout.ParseLogState(entry.State)
	if !current || err != nil {
		return
	}
	m.pin(state.BaseOffset)
	_ = m.setMarker(&m.stored.incarnationMarker, "") // The entry outranks a marker that stays.
}
