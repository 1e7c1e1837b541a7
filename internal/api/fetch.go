// Fetch, versions 4 to 18. Version 7 brings sessions, 9 the leader's epoch, 11 reading from followers, 12 the
// detection of truncation, 13 names topics by id, and 16 a new leader.
//
// Followers use Replicate, so a fetch in the name of one fails, and gets no session. Unlike in Kafka, a session
// can be used only by the principal that opened it, and a follower serves only while it is in sync, and only
// consumers that name a rack.

package api

import (
	"context"
	"iter"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/internal/replica"
	"github.com/cordwood/cordwood/internal/wire"
	"github.com/cordwood/cordwood/log"
)

const (
	// maxFetchWait bounds how long a request holds its share of the read buffers.
	maxFetchWait = 5 * time.Minute

	fetchStorageErrorVersion = 6
	replicaStateTag          = 1
	divergingEpochTag        = 0
)

// fetching is a Fetch request being answered.
type fetching struct {
	call
	replica.Fetch
	replicaID, sessionID, sessionEpoch int32
	topics                             []topicEntry
	// wanted runs parallel to Fetch.Reads.
	wanted    []wantedPartition
	forgotten []replica.SessionKey
	// throttled is positive if the client came with no quota left. Nothing is then read, so its session misses nothing.
	throttled time.Duration
	hinted    hintedBrokers
}

type wantedPartition struct{ index, currentEpoch int32 }

var fetchings = sync.Pool{New: func() any { return new(fetching) }}

func (c call) fetch(ctx context.Context, body []byte, reply *wire.Reply) error {
	f := fetchings.Get().(*fetching)
	defer f.release()
	f.call, f.Listener = c, c.client.Listener
	if err := f.decode(body); err != nil {
		return err
	}
	f.applyQuota()
	var sessionID int32
	var sessionErr error
	if f.sessionEpoch == newSessionEpoch || f.sessionEpoch == noSessionEpoch {
		sessionID = f.runFull(ctx)
	} else {
		sessionID, sessionErr = f.runIncremental(ctx)
	}
	out := c.encoder(reply)
	out.expect(f.topics)
	out.int32(c.throttle(metadata.ConsumerByteRate, f.chargeQuota(), reply))
	if c.version >= 7 {
		out.int16(c.code(sessionErr))
		out.int32(sessionID)
	}
	f.encodeTopics(out)
	out.endpointsTag(f.hinted)
	return nil
}

// runFull reads all the partitions of the request, and returns the id of a new session, or 0.
func (f *fetching) runFull(ctx context.Context) int32 {
	if f.sessionID != 0 {
		f.sessions.close(f.sessionID, f.client.Principal)
	}
	if f.throttled > 0 {
		f.topics = emptied(f.topics)
		return 0
	}
	f.resolve()
	f.Run(ctx)
	if f.sessionEpoch == noSessionEpoch || f.replicaID >= 0 || !f.hasLegalNames() {
		return 0
	}
	session := f.sessions.open(tenantKey{f.client.Principal, f.client.Remote.Addr()}, f.version >= topicIDVersion, len(f.Reads), time.Now())
	if session == nil {
		return 0
	}
	for i, key := range f.keys() {
		session.Set(key, f.position(i))
		session.Told(key, &f.Reads[i])
	}
	return f.sessions.release(session, time.Now())
}

// runIncremental applies the request to its session, and replaces it with the partitions that have news.
func (f *fetching) runIncremental(ctx context.Context) (int32, error) {
	if f.replicaID >= 0 || !f.hasLegalNames() {
		f.sessions.close(f.sessionID, f.client.Principal) // The full request that follows gets the errors.
	}
	session, err := f.sessions.take(f.sessionID, f.client.Principal, f.sessionEpoch, f.version >= topicIDVersion)
	if err != nil {
		f.topics = emptied(f.topics)
		return 0, err
	}
	// Rights are checked whenever a partition is read. This has a quiet one report a lost right or role too.
	if sequence := f.replicas.Image().Sequence(); (f.authorizer != nil || f.replicas.Cluster() != nil) && sequence != session.checkedAt {
		session.checkedAt = sequence
		session.ReadAllNext()
	}
	for i, key := range f.keys() {
		session.Set(key, f.position(i))
	}
	for _, key := range f.forgotten {
		session.Forget(key)
	}
	f.topics, f.wanted, f.Reads = emptied(f.topics), emptied(f.wanted), emptied(f.Reads)
	if f.throttled > 0 {
		return f.sessions.release(session, time.Now()), nil
	}
	lookUp := func(ref replica.TopicRef) replica.Topic {
		return f.lookUp(opRead, topicEntry{name: ref.Name, id: ref.ID})
	}
	for _, key := range session.Run(ctx, &f.Fetch, lookUp) {
		if last := len(f.topics) - 1; last < 0 || f.topics[last].name != key.Topic.Name || f.topics[last].id != key.Topic.ID {
			f.topics = append(f.topics, topicEntry{name: key.Topic.Name, id: key.Topic.ID})
		}
		f.topics[len(f.topics)-1].partitions++
		f.wanted = append(f.wanted, wantedPartition{index: key.Index})
	}
	return f.sessions.release(session, time.Now()), nil
}

// hasLegalNames keeps a session from holding long names, which no topic can have.
func (f *fetching) hasLegalNames() bool {
	return f.version >= topicIDVersion ||
		!slices.ContainsFunc(f.topics, func(topic topicEntry) bool { return metadata.ValidateTopicName(topic.name) != nil })
}

// keys yields the key of each of the request's Reads. They do not point into the request.
func (f *fetching) keys() iter.Seq2[int, replica.SessionKey] {
	return func(yield func(int, replica.SessionKey) bool) {
		next := 0
		for _, topic := range f.topics {
			ref := replica.TopicRef{Name: strings.Clone(topic.name), ID: topic.id}
			for end := next + topic.partitions; next < end; next++ {
				if !yield(next, replica.SessionKey{Topic: ref, Index: f.wanted[next].index}) {
					return
				}
			}
		}
	}
}

func (f *fetching) position(i int) replica.Position {
	read := &f.Reads[i]
	return replica.Position{Offset: read.Offset, MaxBytes: read.MaxBytes, CurrentEpoch: f.wanted[i].currentEpoch, LastEpoch: read.LastEpoch}
}

func (f *fetching) decode(body []byte) error {
	in := f.decoder(body)
	if f.replicaID = -1; f.version < 15 {
		f.replicaID = in.Int32()
	}
	f.MaxWait = min(time.Duration(in.Int32())*time.Millisecond, maxFetchWait)
	f.MinBytes = int64(min(in.Int32(), f.settings.FetchMaxBytes))
	f.MaxBytes = int64(min(in.Int32(), f.settings.FetchMaxBytes))
	var known bool
	if f.Isolation, known = isolation(in.Int8()); !known {
		return errMalformed
	}
	if f.sessionEpoch = noSessionEpoch; f.version >= 7 {
		f.sessionID, f.sessionEpoch = in.Int32(), in.Int32()
	}
	for topics := in.count(); topics > 0 && in.Ok(); topics-- {
		topic := in.topic()
		f.topics = append(f.topics, topic)
		for i := 0; i < topic.partitions && in.Ok(); i++ {
			f.decodePartition(&in)
		}
		in.skipTags()
	}
	if f.version >= 7 {
		for forgotten := in.count(); forgotten > 0 && in.Ok(); forgotten-- {
			topic := in.topic()
			for i := 0; i < topic.partitions && in.Ok(); i++ {
				f.forgotten = append(f.forgotten, replica.SessionKey{Topic: replica.TopicRef{Name: topic.name, ID: topic.id}, Index: in.Int32()})
			}
			in.skipTags()
		}
	}
	if f.version >= 11 {
		f.Rack = in.string()
	}
	if in.flexible {
		f.decodeTags(&in)
	}
	return in.err()
}

func (f *fetching) decodePartition(in *decoder) {
	wanted := wantedPartition{index: in.Int32(), currentEpoch: replica.NoEpoch}
	if f.version >= 9 {
		wanted.currentEpoch = max(in.Int32(), replica.NoEpoch)
	}
	read := replica.Read{Offset: in.Int64(), LastEpoch: replica.NoEpoch}
	if f.version >= 12 {
		read.LastEpoch = max(in.Int32(), replica.NoEpoch)
	}
	if f.version >= 5 {
		in.Int64() // a follower's start offset
	}
	read.MaxBytes = int64(in.Int32())
	in.skipTags()
	f.wanted, f.Reads = append(f.wanted, wanted), append(f.Reads, read)
}

func (f *fetching) decodeTags(in *decoder) {
	for count := in.Uvarint(); count > 0 && in.Ok(); count-- {
		tag, value := in.Uvarint(), kbin.Reader{Src: in.Span(int(in.Uvarint()))}
		if tag == replicaStateTag && f.version >= 15 {
			if f.replicaID = value.Int32(); !value.Ok() {
				in.fail()
			}
		}
	}
}

// isolation translates a client's isolation level. No client may see past the high watermark.
func isolation(level int8) (_ log.Isolation, known bool) {
	if level == 1 {
		return log.ReadCommitted, true
	}
	return log.ReadUncommitted, level == 0
}

// resolve finds the log of each partition, or the reason why it cannot be read.
func (f *fetching) resolve() {
	next := 0
	for _, entry := range f.topics {
		var topic replica.Topic
		switch {
		case f.replicaID < 0:
			topic = f.lookUp(opRead, entry)
		case f.mayOnCluster(opClusterAction):
			topic = f.find(entry)
		default:
			topic = replica.NoTopic(kerr.TopicAuthorizationFailed)
		}
		for range entry.partitions {
			read, wanted := &f.Reads[next], f.wanted[next]
			next++
			read.Partition, read.Err = topic.Readable(wanted.index, wanted.currentEpoch, f.Rack)
			if read.Err == nil && f.replicaID >= 0 {
				read.Err = strangerError(wanted.currentEpoch)
			}
		}
	}
}

// strangerError is the answer to a follower that the leader does not know: one of them is behind.
func strangerError(currentEpoch int32) error {
	if currentEpoch == replica.NoEpoch {
		return kerr.NotLeaderForPartition
	}
	return kerr.UnknownLeaderEpoch
}

func (f *fetching) encodeTopics(out encoder) {
	out.length(len(f.topics))
	next := 0
	for _, topic := range f.topics {
		out.topic(topic)
		fetchedBytes, name := 0, ""
		for range topic.partitions {
			read := &f.Reads[next]
			if size := f.encodePartition(out, topic, f.wanted[next].index, read); size > 0 {
				fetchedBytes, name = fetchedBytes+size, read.Partition.Topic
			}
			next++
		}
		out.noTags()
		if fetchedBytes > 0 {
			f.metrics.countFetched(name, int64(fetchedBytes))
		}
	}
}

// encodePartition hands the batches over to the reply, and returns their size.
func (f *fetching) encodePartition(out encoder, topic topicEntry, index int32, read *replica.Read) int {
	if read.Err != nil {
		read.Fetched = log.Fetched{Offsets: log.Offsets{Start: -1, LastStable: -1, HighWatermark: -1}}
	}
	start, batches := len(out.Bytes), read.Fetched.Batches
	out.int32(index)
	out.int16(f.codeSince(fetchStorageErrorVersion, read.Err))
	out.int64(read.Fetched.Offsets.HighWatermark)
	out.int64(read.Fetched.Offsets.LastStable)
	if f.version >= 5 {
		out.int64(read.Fetched.Offsets.Start)
	}
	f.encodeAborted(out, read)
	if read.Redirected && read.Err == nil {
		out.int32(read.Near) // Only a version that has the field can name a rack.
	} else if f.version >= 11 {
		out.int32(-1)
	}
	size := batches.Len()
	out.length(size)
	if err := wire.AppendRange(out.Reply, batches); err != nil {
		out.Bytes, read.Err = out.Bytes[:start], err
		return f.encodePartition(out, topic, index, read)
	}
	if read.Err != nil && f.version >= fetchHintVersion {
		out.hintTag(fetchHintTag, f.hint(topic.id, index, read.Err, &f.hinted))
		return size
	}
	if read.Diverged == nil {
		out.noTags()
		return size
	}
	const tagCount, divergingEpochBytes = 1, 4 + 8 + 1
	out.Bytes = append(out.Bytes, tagCount, divergingEpochTag, divergingEpochBytes)
	out.int32(read.Diverged.Epoch)
	out.int64(read.Diverged.Offset)
	out.noTags()
	return size
}

func (f *fetching) encodeAborted(out encoder, read *replica.Read) {
	if f.Isolation != log.ReadCommitted || read.Err != nil {
		out.length(-1)
		return
	}
	out.length(len(read.Fetched.Aborted))
	for _, aborted := range read.Fetched.Aborted {
		out.int64(aborted.ProducerID)
		out.int64(aborted.FirstOffset)
		out.noTags()
	}
}

func (f *fetching) release() {
	*f = fetching{
		Fetch:  replica.Fetch{Reads: emptied(f.Reads)},
		topics: emptied(f.topics), wanted: emptied(f.wanted), forgotten: emptied(f.forgotten),
	}
	fetchings.Put(f)
}
