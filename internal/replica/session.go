package replica

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/cordwood/cordwood/log"
)

// SessionKey names a partition as a fetch session's client does.
type SessionKey struct {
	Topic TopicRef
	Index int32
}

// Position is what a client asks of one partition.
type Position struct {
	Offset, MaxBytes        int64
	CurrentEpoch, LastEpoch int32
}

// Session is the set of partitions that a client fetches from one request to the next. It watches
// their logs all the while, so a fetch costs nothing for a partition in which nothing has happened.
// Its methods must be called one at a time.
type Session struct {
	entries   map[SessionKey]*sessionEntry
	isolation log.Isolation
	// reading runs parallel to the Reads of the fetch in progress, and keys to those of the last.
	reading []*sessionEntry
	keys    []SessionKey
	changed signal

	// mu guards queue. It is taken under a log's lock.
	mu sync.Mutex
	// queue holds the entries that the next fetch has to read, in the order in which it serves them.
	queue []*sessionEntry
}

type sessionEntry struct {
	session *Session
	key     SessionKey
	Position
	// told is what the client last heard. known is false until it has heard anything.
	told                  toldOffsets
	known, removed, taken bool
	watched               *log.Log
	queued                atomic.Bool
}

type toldOffsets struct{ start, lastStable, highWatermark int64 }

// NewSession returns an empty session, which must be closed.
func NewSession() *Session {
	return &Session{entries: map[SessionKey]*sessionEntry{}, changed: make(signal, 1)}
}

// Len is the number of partitions.
func (s *Session) Len() int { return len(s.entries) }

// Set adds a partition or moves the client's position in it. It keeps the key's name.
func (s *Session) Set(key SessionKey, position Position) {
	e := s.entries[key]
	if e == nil {
		e = &sessionEntry{session: s, key: key}
		s.entries[key] = e
	}
	e.Position = position
	e.Changed()
}

// Told records that the client has been sent a read of a partition outside Run.
func (s *Session) Told(key SessionKey, read *Read) {
	if e := s.entries[key]; e != nil {
		e.hear(read)
	}
}

// Forget removes a partition.
func (s *Session) Forget(key SessionKey) {
	if e := s.entries[key]; e != nil {
		e.removed = true
		e.watch(nil)
		delete(s.entries, key)
	}
}

// ReadAllNext has the next Run look up and read every partition, even those in which nothing has happened.
func (s *Session) ReadAllNext() {
	for _, e := range s.entries {
		e.Changed()
	}
}

// Close stops watching the logs.
func (s *Session) Close() {
	for key := range s.entries {
		s.Forget(key)
	}
}

// Run is Fetch.Run over the session's partitions, for a fetch that has no Reads. It leaves there the
// ones that the client has to hear of, and returns their keys, which are valid until the next call.
func (s *Session) Run(ctx context.Context, f *Fetch, lookUp func(TopicRef) Topic) []SessionKey {
	if f.Isolation != s.isolation {
		s.isolation = f.Isolation
		s.ReadAllNext()
	}
	ready := func() bool {
		s.takeQueue(f, lookUp)
		return f.read(len(s.entries) > len(f.Reads))
	}
	if !ready() && f.MaxWait > 0 {
		await(ctx, f.MaxWait, s.changed, ready)
	}
	return s.report(f)
}

// takeQueue adds the queued entries to the fetch. Each is watched and unqueued before it is read, so no
// change is missed.
func (s *Session) takeQueue(f *Fetch, lookUp func(TopicRef) Topic) {
	select {
	case <-s.changed:
	default:
	}
	s.mu.Lock()
	first := len(s.reading)
	for _, e := range s.queue {
		if e.queued.Store(false); !e.removed && !e.taken {
			e.taken, s.reading = true, append(s.reading, e)
		}
	}
	clear(s.queue)
	s.queue = s.queue[:0]
	s.mu.Unlock()

	var topic Topic
	for i, e := range s.reading[first:] {
		if i == 0 || e.key.Topic != s.reading[first+i-1].key.Topic {
			topic = lookUp(e.key.Topic)
		}
		read := Read{Offset: e.Offset, MaxBytes: e.MaxBytes, LastEpoch: e.LastEpoch}
		read.Partition, read.Err = topic.Readable(e.key.Index, e.CurrentEpoch, f.Rack)
		e.watch(read.Partition.Log)
		f.Reads = append(f.Reads, read)
	}
}

// report drops the reads that hold no news, and queues the entries that must be read again even if
// their logs stay as they are. Those that the size limit left out come first next time.
func (s *Session) report(f *Fetch) []SessionKey {
	for i, e := range s.reading {
		if r := &f.Reads[i]; r.Fetched.More && r.Fetched.Batches.Len() == 0 {
			e.Changed()
		}
	}
	s.keys = s.keys[:0]
	for i, e := range s.reading {
		r := &f.Reads[i]
		answered := r.Err != nil || r.Diverged != nil || r.Redirected || r.Fetched.Batches.Len() > 0
		if e.taken = false; answered {
			e.Changed()
		}
		if e.hear(r) || answered {
			f.Reads[len(s.keys)], s.keys = *r, append(s.keys, e.key)
		}
	}
	clear(f.Reads[len(s.keys):])
	clear(s.reading)
	f.Reads, s.reading = f.Reads[:len(s.keys)], s.reading[:0]
	return s.keys
}

// hear reports whether a read's offsets are news to the client.
func (e *sessionEntry) hear(r *Read) bool {
	offsets := r.Fetched.Offsets
	told := toldOffsets{start: offsets.Start, lastStable: offsets.LastStable, highWatermark: offsets.HighWatermark}
	news := !e.known || told != e.told
	e.told, e.known = told, r.Err == nil
	return news
}

// Changed implements log.Watcher.
func (e *sessionEntry) Changed() {
	if e.queued.Swap(true) {
		return
	}
	s := e.session
	s.mu.Lock()
	s.queue = append(s.queue, e)
	s.mu.Unlock()
	s.changed.Changed()
}

func (e *sessionEntry) watch(l *log.Log) {
	if l == e.watched {
		return
	}
	if e.watched != nil {
		e.watched.Unwatch(e)
	}
	if e.watched = l; l != nil {
		l.Watch(e)
	}
}
