package quorum

import (
	"errors"
	"fmt"
	"log/slog"
	"math"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/cordwood/cordwood/internal/metadata"
)

// A member that lacks more than these of the applied entries, or any from before the leader started, gets
// a snapshot.
const (
	keptEntries = 1024
	keptBytes   = 8 << 20
)

// storage is Raft's log in memory. The store has the durable copy of the entries that are not applied yet.
type storage struct {
	*raft.MemoryStorage
	store *metadata.Store
	// addedBytes counts the entries since the last compaction.
	addedBytes int
}

func newStorage(store *metadata.Store) (*storage, error) {
	s := &storage{MemoryStorage: raft.NewMemoryStorage(), store: store}
	state := store.Image().Consensus()
	entries := make([]*raftpb.Entry, len(state.Tail))
	for i, entry := range state.Tail {
		entries[i] = &raftpb.Entry{
			Index: new(state.Applied + 1 + uint64(i)), Term: new(entry.Term), Type: raftpb.EntryType(entry.Type).Enum(), Data: entry.Data,
		}
	}
	return s, errors.Join(
		s.ApplySnapshot(&raftpb.Snapshot{Metadata: describe(store.Image())}), s.Append(entries),
		s.SetHardState(&raftpb.HardState{Term: new(state.Term), Vote: new(state.Vote), Commit: new(state.Applied)}))
}

func describe(image *metadata.Image) *raftpb.SnapshotMetadata {
	state := image.Consensus()
	return &raftpb.SnapshotMetadata{Index: new(state.Applied), Term: new(state.AppliedTerm), ConfState: confState(image)}
}

func confState(image *metadata.Image) *raftpb.ConfState {
	state := &raftpb.ConfState{}
	if image.Consensus().Applied == 0 {
		return state // Any members are from before the node started over.
	}
	for _, member := range image.Members() {
		if member.Votes {
			state.Voters = append(state.Voters, member.ID)
		} else {
			state.Learners = append(state.Learners, member.ID)
		}
	}
	return state
}

// Snapshot implements raft.Storage with the latest image, which has every member that could need it.
func (s *storage) Snapshot() (*raftpb.Snapshot, error) {
	image := s.store.Image()
	data, err := image.Shared()
	return &raftpb.Snapshot{Data: data, Metadata: describe(image)}, err
}

func (s *storage) add(ready raft.Ready) error {
	if !raft.IsEmptySnap(ready.Snapshot) {
		if err := s.ApplySnapshot(&raftpb.Snapshot{Metadata: ready.Snapshot.GetMetadata()}); err != nil {
			return err
		}
	}
	for _, entry := range ready.Entries {
		s.addedBytes += len(entry.GetData())
	}
	return s.Append(ready.Entries)
}

// after returns the entries that follow an index.
func (s *storage) after(index uint64) (tail []metadata.LogEntry, _ error) {
	last, err := s.LastIndex()
	if err != nil || last <= index {
		return nil, err
	}
	entries, err := s.Entries(index+1, last+1, math.MaxUint64)
	for _, entry := range entries {
		tail = append(tail, metadata.LogEntry{Term: entry.GetTerm(), Type: int32(entry.GetType()), Data: entry.GetData()})
	}
	return tail, err
}

func (s *storage) compact(applied uint64) error {
	first, err := s.FirstIndex()
	switch {
	case err != nil || applied < first:
		return err
	case s.addedBytes > keptBytes:
		s.addedBytes = 0
		return s.Compact(applied)
	case applied-first > 2*keptEntries:
		s.addedBytes /= 2
		return s.Compact(applied - keptEntries)
	}
	return nil
}

// raftLogger passes on what Raft has to say. The loop logs elections in terms of nodes, so most of it is detail.
type raftLogger struct{ logger *slog.Logger }

func (r raftLogger) Debug(...any)          {}
func (r raftLogger) Debugf(string, ...any) {}
func (r raftLogger) Info(v ...any)         { r.logger.Debug("raft", "says", fmt.Sprint(v...)) }
func (r raftLogger) Warning(v ...any)      { r.Info(v...) }
func (r raftLogger) Error(v ...any)        { r.logger.Error("raft", "says", fmt.Sprint(v...)) }
func (r raftLogger) Fatal(v ...any)        { r.Panic(v...) }
func (r raftLogger) Panic(v ...any)        { panic(fmt.Sprint(v...)) }

func (r raftLogger) Infof(format string, v ...any)    { r.Info(fmt.Sprintf(format, v...)) }
func (r raftLogger) Warningf(format string, v ...any) { r.Infof(format, v...) }
func (r raftLogger) Errorf(format string, v ...any)   { r.Error(fmt.Sprintf(format, v...)) }
func (r raftLogger) Fatalf(format string, v ...any)   { r.Panicf(format, v...) }
func (r raftLogger) Panicf(format string, v ...any)   { r.Panic(fmt.Sprintf(format, v...)) }
