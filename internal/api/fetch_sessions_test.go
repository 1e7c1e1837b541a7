package api_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/batch"
)

// session is the client's side of a fetch session on one topic.
type session struct {
	*conn
	from      topic
	id, epoch int32
}

func (c *conn) openSession(from topic, offsets ...int64) *session {
	c.t.Helper()
	request := fetching(from, offsets...)
	request.SessionEpoch = 0
	response := ask(c, request)
	if response.SessionID == 0 || len(sizes(response)) != len(offsets) {
		c.t.Fatalf("asked for a session and got %+v", response)
	}
	return &session{conn: c, from: from, id: response.SessionID}
}

// next returns the next request, which moves the given partitions to new offsets.
func (s *session) next(offsets map[int32]int64) *kmsg.FetchRequest {
	request := fetching(s.from)
	s.epoch++
	request.SessionID, request.SessionEpoch = s.id, s.epoch
	for partition, offset := range offsets {
		wanted := fetching(s.from, offset).Topics[0].Partitions[0]
		wanted.Partition = partition
		request.Topics[0].Partitions = append(request.Topics[0].Partitions, wanted)
	}
	return request
}

func answered(response *kmsg.FetchResponse) (partitions []kmsg.FetchResponseTopicPartition) {
	for _, topic := range response.Topics {
		partitions = append(partitions, topic.Partitions...)
	}
	return partitions
}

// expectNews takes, for each partition in the answer, its index and whether it has batches.
func (s *session) expectNews(what string, response *kmsg.FetchResponse, want ...string) {
	s.t.Helper()
	var got []string
	for _, partition := range answered(response) {
		got = append(got, fmt.Sprint(partition.Partition, " ", len(partition.RecordBatches) > 0))
	}
	expectCode(s.t, what, response.ErrorCode, nil)
	expect(s.t, what, got, want)
}

func TestASessionAnswersOnlyWithNews(t *testing.T) {
	connect(t).eachVersion(kmsg.Fetch, func(t *testing.T, c *conn, version int16) {
		if version < 7 {
			return
		}
		from := c.newTopic(3)
		s := c.openSession(from, 0, 0, 0)
		s.expectNews("at first", ask(c, s.next(nil)))

		waiting := s.next(nil)
		waiting.MaxWaitMillis = int32(testTimeout.Milliseconds())
		c.send(waiting)
		c.expectSilence()
		c.again().append(from, 1, pair("value"))
		s.expectNews("after an append", receive(c, waiting), "1 true")
		s.expectNews("without moving on", ask(c, s.next(nil)), "1 true")
		s.expectNews("after moving on", ask(c, s.next(map[int32]int64{1: 2})))
		c.deleteRecords(from, 1, 2)
		s.expectNews("after a new start offset", ask(c, s.next(nil)), "1 false")

		c.append(from, 0, pair("value"))
		forgetting := s.next(nil)
		forgetting.ForgottenTopics = []kmsg.FetchRequestForgottenTopic{{Topic: from.name, TopicID: from.id, Partitions: []int32{0, 2}}}
		s.expectNews("after forgetting", ask(c, forgetting))
		s.expectNews("after adding again", ask(c, s.next(map[int32]int64{2: 0})), "2 false")

		forgetting = s.next(nil)
		forgetting.ForgottenTopics = []kmsg.FetchRequestForgottenTopic{{Topic: from.name, TopicID: from.id, Partitions: []int32{1, 2}}}
		expect(t, "the id of an empty session", ask(c, forgetting).SessionID, 0)
		expectCode(t, "afterwards", ask(c, s.next(nil)).ErrorCode, kerr.FetchSessionIDNotFound)
	})
}

func TestSessionErrors(t *testing.T) {
	c := connect(t)
	from := c.newTopic(1)
	s := c.openSession(from, 0)
	s.epoch++
	expectCode(t, "a skipped epoch", ask(c, s.next(nil)).ErrorCode, kerr.InvalidFetchSessionEpoch)
	s.epoch = 0
	expectCode(t, "names in a session of ids", ask(c.at(kmsg.Fetch, 12), s.next(nil)).ErrorCode, kerr.FetchSessionTopicIDError)

	closing := fetching(from, 0)
	closing.SessionID = s.id
	expect(t, "the id after closing", ask(c, closing).SessionID, 0)
	response := ask(c, s.next(nil))
	expectCode(t, "a closed session", response.ErrorCode, kerr.FetchSessionIDNotFound)
	expect(t, "topics", len(response.Topics), 0)
}

func TestASessionFollowsATopicThatIsCreatedAgain(t *testing.T) {
	c := start(t, nil).dial().at(kmsg.Fetch, 12)
	from := c.newTopic(1)
	s := c.openSession(from, 0)
	s.expectNews("at first", ask(c, s.next(nil)))
	c.deleteTopic(from)
	for range 2 {
		expectCode(t, "deleted", answered(ask(c, s.next(nil)))[0].ErrorCode, kerr.UnknownTopicOrPartition)
	}
	from.id = c.createTopics(creation(from.name, 1))[0].TopicID
	s.expectNews("created", ask(c, s.next(nil)), "0 false")
	c.append(from, 0, pair("value"))
	s.expectNews("appended", ask(c, s.next(nil)), "0 true")
}

func TestClientsBeyondTheLastSlotGetNoSession(t *testing.T) {
	server := start(t, settings{"max.incremental.fetch.session.cache.slots": "1"})
	c := server.dial()
	from := c.newTopic(1)
	s := c.openSession(from, 0)
	request := fetching(from, 0)
	request.SessionEpoch = 0
	expect(t, "a second session", ask(c, request).SessionID, 0)
	request.SessionID = s.id
	if id := ask(c, request).SessionID; id == 0 || id == s.id {
		t.Errorf("session %d was replaced by %d", s.id, id)
	}
	expect(t, "sessions", server.metric("cordwood_fetch_sessions"), 1)
}

// With room for one batch in each answer, every partition still gets its turn and all its records.
func TestASessionServesItsPartitionsInTurn(t *testing.T) {
	const partitions = 5
	c, random := start(t, nil).dial(), rand.New(rand.NewPCG(1, 1))
	from := c.newTopic(partitions)
	ends, positions := make([]int64, partitions), make([]int64, partitions)
	s := c.openSession(from, positions...)
	var moved map[int32]int64
	var waited [partitions]int
	for round := 0; round < 200 || !slices.Equal(ends, positions); round++ {
		for i := random.IntN(3); i > 0 && round < 200; i-- {
			partition := min(random.Int32N(partitions), random.Int32N(partitions))
			c.append(from, partition, pair("value"))
			ends[partition] += 2
		}
		request := s.next(moved)
		request.MaxBytes, moved = 1, map[int32]int64{}
		for _, partition := range answered(ask(c, request)) {
			if index := partition.Partition; len(partition.RecordBatches) > 0 {
				expect(t, "the first offset", batch.Batch(partition.RecordBatches).BaseOffset(), positions[index])
				positions[index] += 2
				moved[index], waited[index] = positions[index], 0
			}
		}
		for index := range waited {
			if positions[index] < ends[index] {
				waited[index]++
			}
			if waited[index] > partitions {
				t.Fatalf("in round %d, partition %d has been passed over %d times", round, index, waited[index])
			}
		}
	}
}
