package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/internal/metadata"
)

// script is a world with one partition, whose first leader is its first replica.
type script struct{ *world }

func play(t *testing.T, roles []string, settings []string, test func(*script)) {
	t.Helper()
	simulate(t, 1, roles, func(w *world) {
		for pair := range slices.Chunk(settings, 2) {
			w.settings[pair[0]] = pair[1]
		}
		test(&script{world: w})
	})
}

var (
	three = []string{both, both, both}
	// apart has brokers 4 to 6, whose faults leave the quorum alone.
	apart = []string{"controller", "controller", "controller", "broker", "broker", "broker"}
	// forgiving keeps replicas in sync however long they are silent.
	forgiving = []string{"replica.lag.time.max.ms", "600000", "broker.session.timeout.ms", "600000"}
)

func (s *script) begin(replicas []int32, settings ...string) {
	s.heal()
	s.must(s.node(replicas[0]).up().createTopic("t", replicas, settings...))
	s.heal()
}

func (s *script) state() metadata.Partition {
	topic, _ := s.latest.Load().Topic("t")
	state, _ := s.latest.Load().Partition(topic.ID, 0)
	return state
}

func (s *script) leading(id int32) (r route) {
	s.t.Helper()
	s.until(fmt.Sprintf("node %d leads", id), func() bool {
		p, err := s.node(id).up(), error(nil)
		if p != nil {
			r, err = p.route("t", 0, true)
		}
		return p != nil && err == nil
	})
	return r
}

// send appends a batch at a leader, and returns the function that waits for the answer.
func (s *script) send(leader int32) (await func() error) {
	s.t.Helper()
	await, err := s.producer().send(s.leading(leader))
	s.must(err)
	return await
}

func (s *script) produce(leader int32, batches int) {
	s.t.Helper()
	s.produceAs(s.producer(), leader, batches)
}

func (s *script) produceAs(c *producer, leader int32, batches int) {
	s.t.Helper()
	for range batches {
		s.until("a batch is acknowledged", func() bool {
			await, err := c.send(s.leading(leader))
			return err == nil && await() == nil
		})
		c.advance()
	}
}

func (s *script) commit(at int32, edits ...metadata.Edit) {
	s.t.Helper()
	_, err := s.node(at).up().replicas.Commit(edits...)
	s.must(err)
	s.inspect()
}

func (s *script) reassign(at int32, target ...int32) {
	s.t.Helper()
	topic, _ := s.latest.Load().Topic("t")
	s.commit(at, metadata.Reassign{TopicID: topic.ID, Target: target})
}

func (s *script) isolate(id int32, replication bool) {
	s.network.block(func(m message) bool { return m.isReplication() == replication && (m.from.id == id || m.to.id == id) })
}

func (s *script) stopCopying(id int32)   { s.isolate(id, true) }
func (s *script) cutFromQuorum(id int32) { s.isolate(id, false) }

func (s *script) loseUnsynced(id int32) {
	m := s.node(id)
	m.kill()
	m.disk = m.disk.PowerCutLosingAll()
}

func (s *script) wipe(id int32) {
	cutPower(s.node(id))
	s.node(id).wipe()
}

func (s *script) wantError(got, want error) {
	s.t.Helper()
	if !errors.Is(got, want) {
		s.t.Fatalf("violation: got %v, want %v", got, want)
	}
}

func (s *script) finish() {
	s.t.Helper()
	s.heal()
	s.audit()
}

func TestAcksOneWaitsForTheFollowersToo(t *testing.T) {
	play(t, three, forgiving, func(s *script) {
		s.begin([]int32{1, 2, 3})
		s.stopCopying(3)
		for range 8 { // The producer asks for acks=1 half the time.
			s.wantError(s.send(1)(), context.DeadlineExceeded)
		}
		s.finish()
	})
}

func TestAFollowerCountsOnlyWhatIsOnItsDisk(t *testing.T) {
	play(t, three, nil, func(s *script) {
		s.begin([]int32{1, 2, 3})
		s.produce(1, 3)
		s.loseUnsynced(2)
		s.loseUnsynced(3)
		s.wipe(1)
		s.finish()
	})
}

func TestALeaderThatLostItsTailComesBackInANewEpoch(t *testing.T) {
	play(t, apart, forgiving, func(s *script) {
		s.begin([]int32{4, 5}, "min.insync.replicas", "1")
		s.produce(4, 1)
		s.send(4)
		s.pass(10 * time.Millisecond)
		if leader, follower := s.leading(4), s.node(5).up().log(s.leading(4).topic, 0); follower.Offsets().Durable <= leader.Log.Offsets().Durable {
			t.Fatal("the follower should have got ahead of the leader's disk")
		}
		before := s.state().LeaderEpoch
		s.loseUnsynced(4)
		s.node(4).start()
		s.until("it is back", func() bool { return s.node(4).up() != nil })
		if s.state().LeaderEpoch == before {
			t.Error("violation: the epoch has not changed")
		}
		s.produce(s.state().Leader, 3)
		s.finish()
	})
}

func TestARetryWaitsAsTheOriginalDoesAndFailsWithItsLeader(t *testing.T) {
	play(t, three, []string{"replica.lag.time.max.ms", "600000"}, func(s *script) {
		s.begin([]int32{1, 2, 3})
		s.stopCopying(1)
		c, r := s.producer(), s.leading(1)
		for range 2 {
			await, err := c.send(r)
			s.must(err)
			s.wantError(await(), context.DeadlineExceeded)
		}
		await, err := c.send(r)
		s.must(err)
		s.reassign(1, 2, 1, 3)
		s.commit(1, metadata.ElectLeaders{Partitions: metadata.PartitionSets{{TopicID: r.topic.ID, Indexes: []int32{0}}}})
		s.network.heal()
		s.produce(2, 5) // The old leader's high watermark passes the batch's offsets, which now name others.
		s.pass(time.Second)
		s.wantError(await(), kerr.NotLeaderForPartition)
		s.finish()
	})
}

func TestANewLeaderGivesNoOffsetUntilItsHighWatermarkReachesItsEpoch(t *testing.T) {
	play(t, three, nil, func(s *script) {
		s.begin([]int32{1, 2, 3})
		s.produce(1, 3)
		s.stopCopying(2)
		s.node(1).kill()
		r := s.leading(2)
		s.wantError(r.CheckHighWatermark(), kerr.OffsetNotAvailable)
		s.network.heal()
		s.until("it gives offsets", func() bool { return r.CheckHighWatermark() == nil })
		s.finish()
	})
}

func TestAFollowersTruncationOutlastsAPowerCutAtAnyStep(t *testing.T) {
	for step, cut := 1, true; cut && !t.Failed(); step += 2 {
		play(t, three, nil, func(s *script) {
			s.begin([]int32{1, 2, 3})
			s.produce(1, 2)
			s.stopCopying(1)
			s.wantError(s.send(1)(), context.DeadlineExceeded)
			s.cutFromQuorum(1)
			s.produce(s.leading(2).process.id, 2)
			p := s.node(1).up()
			p.arm(step, func() error {
				cutPower(p.machine)
				return nil
			})
			s.network.heal()
			s.until("it is in sync or off", func() bool { return p.isDead() || len(s.state().ISR) == 3 })
			cut = p.isDead()
			cutPower(p.machine)
			s.finish()
		})
	}
}

func TestTheHighWatermarkWaitsForAnEligibleReplica(t *testing.T) {
	play(t, apart, nil, func(s *script) {
		s.begin([]int32{4, 5})
		s.stopCopying(5)
		await := s.send(4)
		s.until("the follower is out of sync", func() bool { return len(s.state().ISR) == 1 })
		s.wantError(await(), context.DeadlineExceeded)
		s.wipe(4)
		s.finish()
	})
}

func TestTheHighWatermarkWaitsForAReplicaThatMayHaveJoined(t *testing.T) {
	play(t, apart, []string{"broker.session.timeout.ms", "600000"}, func(s *script) {
		s.begin([]int32{4, 5, 6})
		s.stopCopying(6)
		s.until("the follower is dropped", func() bool { return !s.state().IsComplete(6) })
		s.pass(time.Second)
		s.network.heal()
		s.network.block(func(m message) bool { return m.to.id == 4 && !m.isReplication() })
		s.until("it has joined, which the leader has not heard", func() bool { return s.state().IsComplete(6) })
		s.stopCopying(6)
		s.wantError(s.send(4)(), context.DeadlineExceeded)
		s.finish()
	})
}

func TestAWriteIsNotAcknowledgedWithFewerCopiesThanAskedFor(t *testing.T) {
	play(t, apart, forgiving, func(s *script) {
		s.begin([]int32{4, 5})
		s.stopCopying(5)
		await := s.send(4)
		s.wipe(5)
		s.node(5).start()
		s.until("the wiped replica is out", func() bool { return !s.state().IsComplete(5) })
		s.pass(time.Second)
		if await() == nil || s.leading(4).Log.Offsets().HighWatermark > 0 {
			t.Error("violation: a batch was committed with one copy")
		}
		s.finish()
	})
}

func TestAReplicaThatWasRemovedAndAddedAgainIsNotTakenForItsOldSelf(t *testing.T) {
	play(t, apart, forgiving, func(s *script) {
		s.begin([]int32{4, 5, 6})
		s.produce(4, 3)
		s.stopCopying(6)
		s.cutFromQuorum(4)
		s.reassign(6, 4, 5)
		s.reassign(6, 4, 5, 6)
		s.network.heal()
		s.stopCopying(6)
		s.pass(10 * time.Second)
		s.finish()
	})
}

func TestAReplicaJoinsOnlyOnceItHasDeletedWhatTheLeaderHas(t *testing.T) {
	play(t, apart, []string{"broker.session.timeout.ms", "600000"}, func(s *script) {
		s.begin([]int32{4, 5, 6})
		s.produce(4, 3)
		s.stopCopying(6)
		s.until("the follower is dropped", func() bool { return !s.state().IsComplete(6) })
		s.must(s.deleteRecords(s.leading(4), 1))
		s.network.heal()
		s.network.block(func(m message) bool { return m.to.id == 6 && m.isReplication() })
		s.pass(15 * time.Second)
		if s.state().IsComplete(6) {
			t.Error("violation: a replica that still has deleted records could be elected")
		}
		s.finish()
	})
}

func TestARebuiltReplicaOfAnIdlePartitionJoinsWhateverIsCutOff(t *testing.T) {
	for name, cut := range map[string]func(*script, route){
		"a start within a batch": func(s *script, r route) { s.must(s.deleteRecords(r, 1)) },
		"detached segments": func(s *script, r route) {
			s.must(r.Log.Roll())
			proposal, err := r.Log.ProposeDetach(r.Log.Offsets().End)
			s.must(err)
			s.must(r.Log.Apply(proposal.Approve(nil)))
		},
	} {
		t.Run(name, func(t *testing.T) {
			play(t, apart, nil, func(s *script) {
				s.begin([]int32{4, 5, 6})
				c := s.producer()
				c.pending = c.newRecords(3)
				await, err := c.send(s.leading(4))
				s.must(err)
				s.must(await())
				if cut(s, s.leading(4)); s.leading(4).Log.Offsets().Start == 0 {
					t.Fatal("nothing was cut off")
				}
				s.wipe(6)
				s.until("the follower is dropped", func() bool { return !slices.Contains(s.state().ISR, 6) })
				s.heal()
			})
		})
	}
}

// A replica that is built from a compacted log cannot tell where in a gap an epoch began.
func TestRecordsThatWereNeverCommittedDoNotHideInAGapOfACompactedLog(t *testing.T) {
	play(t, apart, nil, func(s *script) {
		s.begin([]int32{4, 5, 6}, "cleanup.policy", "compact", "min.insync.replicas", "1", "internal.segment.bytes", "4096")
		s.produce(4, 1)
		s.stopCopying(4)
		c, r := s.producer(), s.leading(4)
		c.pending = []record{{"stray", "never committed"}}
		await, err := c.send(r)
		s.must(err)
		s.wantError(await(), context.DeadlineExceeded)
		s.node(4).kill()
		s.network.heal()
		s.produce(5, 150)
		s.pass(3 * time.Second)
		s.wipe(6)
		s.node(6).start()
		s.until("it is rebuilt", func() bool { return s.node(6).up() != nil && slices.Contains(s.state().ISR, 6) })
		s.node(5).kill()
		s.produce(6, 1)
		s.finish()
	})
}

func TestAnEpochThatCompactionHasRemovedIsNotReportedAsLost(t *testing.T) {
	play(t, apart, nil, func(s *script) {
		s.begin([]int32{4, 5, 6}, "cleanup.policy", "compact", "min.insync.replicas", "1", "internal.segment.bytes", "4096")
		inSync := func(id int32) bool { return s.node(id).up() != nil && slices.Contains(s.state().ISR, id) }
		c := s.producer() // The cleaner keeps each producer's last batch.
		s.produceAs(c, 4, 1)
		s.stop(6)
		s.stop(4)
		s.produceAs(c, 5, 2)
		s.node(4).start()
		s.until("node 4 has the epoch", func() bool { return inSync(4) })
		s.stop(5)
		s.produceAs(c, 4, 150)
		s.pass(3 * time.Second)
		s.node(6).start()
		s.until("node 6 has the compacted log", func() bool { return inSync(6) })
		s.stop(4)
		s.produceAs(c, 6, 1)
		s.finish()
	})
}
