package api_test

import (
	"flag"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/vfs/crashfs"
	"github.com/cordwood/cordwood/log"
	"github.com/cordwood/cordwood/logmanager"
)

var crashRounds = flag.Int64("crash-rounds", 1, "how often to crash a transaction at each of its steps")

var transactionState = topic{name: "__transaction_state"}

// startTransactional returns a broker with two disks, and internal topics of one partition.
func startTransactional(t *testing.T, more settings) *server {
	overrides := settings{"transaction.state.log.num.partitions": "1", "offsets.topic.num.partitions": "1"}
	maps.Copy(overrides, twoDirs)
	maps.Copy(overrides, more)
	return start(t, overrides)
}

// logOf returns the log of partition 0.
func (s *server) logOf(of topic) *log.Log {
	found, err := s.logs.Log(logmanager.Partition{Topic: of.name})
	must(s.t, err)
	return found
}

func (c *conn) place(of topic, partition int32, dir string) {
	c.t.Helper()
	expectCode(c.t, "moving", c.move(of, partition, dir), nil)
	eventually(c.t, "the partition is in "+dir, func() bool { return slices.Equal(c.dirsOf(of, partition), []string{dir}) })
}

// apart returns a producer whose coordinator is on /first, and a topic with a partition on each disk.
func (s *server) apart(topicSettings ...string) (*transactor, topic) {
	c := s.dial()
	to, p := c.newTopic(2, topicSettings...), c.newTransactor()
	c.place(transactionState, 0, "/first")
	c.place(to, 0, "/first")
	c.place(to, 1, "/second")
	return p, to
}

// stallSyncsIn is stallSyncs for one directory.
func (s *server) stallSyncsIn(dir string) (release func()) {
	released := make(chan struct{})
	s.disk.SetHook(func(op crashfs.Op) error {
		if op.Kind == crashfs.Sync && strings.HasPrefix(op.Path, dir) {
			<-released
		}
		return nil
	})
	release = sync.OnceFunc(func() { close(released) })
	s.t.Cleanup(release)
	return release
}

// crashDuring sends requests, and crashes before the given one of the changes that they make to the disk,
// or else after their answers. It starts the broker again, and returns the answers that came.
func (s *server) crashDuring(c *conn, requests []kmsg.Request, step int64, crash func(*crashfs.FS) *crashfs.FS) (answers []kmsg.Response, finished bool) {
	disk, stop := s.disk, s.stop
	var stopping sync.WaitGroup
	crashed := sync.OnceValue(func() *crashfs.FS {
		defer stopping.Go(func() { _ = stop() })
		return crash(disk)
	})
	var steps atomic.Int64
	disk.SetHook(func(op crashfs.Op) error {
		if op.Kind.Mutates() && steps.Add(1) > step {
			crashed()
		}
		return nil
	})
	var frames []byte
	for _, request := range requests {
		frames = append(frames, c.frame(request)...)
	}
	c.write(frames)
	for _, request := range requests {
		if answer, err := c.Request(s.t.Context(), request); err == nil {
			answers = append(answers, answer)
		}
	}
	finished = steps.Load() <= step
	s.disk = crashed()
	stopping.Wait()
	s.serve(s.disk)
	return answers, finished
}

// Each round crashes once at every step, in the next of three ways.
func TestEveryCrashOfATransactionLeavesAllOrNothing(t *testing.T) {
	t.Parallel()
	crashes := []func(*crashfs.FS) *crashfs.FS{(*crashfs.FS).PowerCutLosingAll, (*crashfs.FS).PowerCut, (*crashfs.FS).Kill}
	for round := range 2 * *crashRounds {
		kip890, outcomes := round%2 == 1, map[bool]int{}
		for step, finished := int64(0), false; !finished; step++ {
			t.Run(fmt.Sprintf("round %d, KIP-890 %v, step %d", round/2, kip890, step), func(t *testing.T) {
				finished = true // If the test is skipped or fails.
				s := startTransactional(t, nil)
				s.disk.Reseed(uint64(round<<32 | step))
				var committed bool
				committed, finished = s.crashATransaction(kip890, step, crashes[(step+round/2)%3])
				outcomes[committed]++
			})
		}
		if len(outcomes) == 1 {
			t.Errorf("every crash had the same outcome: %v", outcomes)
		}
	}
}

func (s *server) crashATransaction(kip890 bool, step int64, crash func(*crashfs.FS) *crashfs.FS) (committed, finished bool) {
	t := s.t
	c := s.dial()
	durable, cached, p := c.newTopic(2), c.newTopic(1, "durability=page-cache"), c.newTransactor()
	p.expectOffset(durable, true, -1, nil)
	requests := []kmsg.Request{
		p.production(durable, 0, "value"), p.production(durable, 1, "value"), p.production(cached, 0, "value"), p.offsetCommit(durable, 7), p.ending(true),
	}
	if !kip890 {
		codes := slices.Concat(p.classic().add(durable, 0, 1), p.add(cached, 0), []int16{p.addGroup(p.name)})
		expect(t, "adding", codes, []int16{0, 0, 0, 0})
	}
	answers, finished := s.crashDuring(p.conn, requests, step, crash)
	acknowledged := len(answers) == len(requests) && answers[len(answers)-1].(*kmsg.EndTxnResponse).ErrorCode == 0

	p.reconnect(s.dial())
	eventually(t, "no transaction is half finished", func() bool { return !strings.HasPrefix(p.status().State, "Prepare") })
	committed = p.status().State == "CompleteCommit"
	if acknowledged && !committed || finished && !acknowledged {
		t.Errorf("acknowledged is %v, finished %v, and the state is %s", acknowledged, finished, p.status().State)
	}
	expectCode(t, "a successor", p.transactor(p.name).initialise(), nil)
	want, wantOffset := []string(nil), int64(-1)
	if committed {
		want, wantOffset = []string{"value"}, 7
	}
	for range 2 {
		for partition, of := range []topic{durable, durable, cached} {
			index := int32(partition % 2)
			expect(t, "values", p.committedValues(of, index, 0), want)
			expect(t, "stable offset", p.stableOffset(of, index), p.listOffset(of, index, latest).Offset)
		}
		p.expectOffset(durable, true, wantOffset, nil)
		p.reconnect(s.powerCut())
	}
	return committed, finished
}

func TestNothingFollowsFromAnOutcomeUntilItIsDurable(t *testing.T) {
	s := startTransactional(t, nil)
	p, to := s.apart()
	p.put(to, 1, "value")
	observer, describing := s.dial(), &kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{p.name}}
	state := s.logOf(transactionState)
	release, end := s.stallSyncsIn("/first"), state.Offsets().End
	request := p.ending(true)
	p.send(request)
	eventually(t, "the outcome is appended", func() bool { return state.Offsets().End > end })
	observer.send(describing)
	observer.expectSilence()
	p.expectSilence()
	expect(t, "the end of the partition on the other disk", s.dial().listOffset(to, 1, latest).Offset, 1)
	release()
	expectCode(t, "EndTxn", receive(p.conn, request).ErrorCode, nil)
	expect(t, "the state is no longer Ongoing", receive(observer, describing).TransactionStates[0].State != "Ongoing", true)
}

func TestATransactionIsNotCompleteUntilItsMarkerOnAPageCacheTopicIsDurable(t *testing.T) {
	t.Parallel()
	s := startTransactional(t, nil)
	p, to := s.apart("durability=page-cache")
	p.put(to, 1, "value")
	release := s.stallSyncsIn("/second")
	expectCode(t, "EndTxn", p.end(true), nil)
	expect(t, "state", p.status().State, "PrepareCommit")
	expect(t, "stable offset", p.stableOffset(to, 1), 0)

	after := s.disk.PowerCutLosingAll()
	release()
	s.disk = after
	p.reconnect(s.powerCut())
	p.awaitCompletion()
	expect(t, "values", s.powerCut().committedValues(to, 1, 0), []string{"value"})
}

func TestEndTxnThatIsReadAheadDoesNotOvertakeAProduce(t *testing.T) {
	s := startTransactional(t, nil)
	p, to := s.apart()
	p.put(to, 1, "first")
	release := s.stallSyncsIn("/second")
	produce, end := p.production(to, 1, "second"), p.ending(true)
	p.write(slices.Concat(p.frame(produce), p.frame(end)))
	eventually(t, "the batch is appended", func() bool { return s.metric("cordwood_produced_records_total") == 2 })
	p.expectSilence()
	expect(t, "state", s.dial().transactor(p.name).status().State, "Ongoing")
	release()
	receive(p.conn, produce)
	expectCode(t, "EndTxn", receive(p.conn, end).ErrorCode, nil)
	p.awaitCompletion()
	expect(t, "values", p.committedValues(to, 1, 0), []string{"first", "second"})
}

func TestAbortedRecordsStayHiddenThoughTheirIndexWasNeverSynced(t *testing.T) {
	s := startTransactional(t, nil)
	p, to := s.apart()
	for _, value := range []string{"aborted", "committed"} {
		p.put(to, 0, value)
		p.finish(value == "committed")
		p.reconnect(s.powerCut())
	}
	expect(t, "values", p.committedValues(to, 0, 0), []string{"committed"})
}

func TestAWriteThatAMarkerOvertakesDuringVerificationIsRefused(t *testing.T) {
	s := startTransactional(t, nil)
	p, to := s.apart()
	release := s.stallSyncsIn("/first")
	request := p.production(to, 1, "late")
	p.send(request)
	eventually(t, "the coordinator has been asked", func() bool { return s.metric("cordwood_open_transactions") == 1 })
	expectCode(t, "the marker", s.dial().writeMarker(to, 1, kmsg.WriteTxnMarkersRequestMarker{ProducerID: p.ID}), nil)
	release()
	expectCode(t, "the write", receive(p.conn, request).Topics[0].Partitions[0].ErrorCode, kerr.InvalidTxnState)
	expect(t, "stable offset", p.stableOffset(to, 1), 1)
}
