package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/internal/metadata"
)

func (s *script) member(id int32) metadata.Member {
	member, _ := s.latest.Load().Member(id)
	return member
}

func (s *script) quorumLeader(at int32) (leader int32) {
	s.until("the quorum has a leader", func() bool {
		leader = s.node(at).up().quorum.Status().Leader
		return leader != metadata.NoLeader
	})
	return leader
}

func (s *script) wantLogged(text string) {
	s.t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	if !slices.ContainsFunc(s.trace, func(line string) bool { return strings.Contains(line, text) }) {
		s.t.Errorf("no node has logged %q", text)
	}
}

func (s *script) forgetTrace() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.trace = nil
}

func (s *script) stop(id int32) {
	ended := s.node(id).stop()
	s.until("it has stopped", func() bool { return isClosed(ended) })
}

func TestNodesThatAreFarBehindGetASnapshot(t *testing.T) {
	play(t, []string{both, both, both, "broker"}, nil, func(s *script) {
		s.begin([]int32{1, 2})
		s.node(3).kill()
		s.node(4).kill()
		s.must(s.node(1).up().createTopic("missed", []int32{1, 3, 4}))
		for range 2100 { // More than twice what a node keeps.
			_, err := s.node(1).up().quorum.Commit(s.ctx)
			s.must(err)
		}
		voter, learner := s.member(3), s.member(4)
		s.forgetTrace() // They got their first metadata that way too.
		s.finish()
		s.wantLogged("n3: caught up from a snapshot")
		s.wantLogged("n4: caught up from a snapshot")
		if s.member(3).ID != voter.ID || s.member(4).ID != learner.ID {
			t.Error("they should have stayed the members that they were")
		}
	})
}

func TestDamagedMetadataIsSetAsideAndFetchedAgain(t *testing.T) {
	play(t, three, nil, func(s *script) {
		s.expectedAlarm = "is damaged"
		s.begin([]int32{1, 2, 3})
		s.produce(1, 3)
		old := s.member(1)
		s.stop(1)
		disk := s.node(1).disk
		entries, err := disk.List(dataDir)
		s.must(err)
		var damaged []string
		for _, entry := range entries {
			if metadata.IsFile(entry.Name) {
				damaged = append(damaged, dataDir+"/"+entry.Name)
				s.must(disk.Corrupt(dataDir+"/"+entry.Name, 520, []byte("damage")))
			}
		}
		s.finish()
		for _, path := range damaged {
			_, err := disk.Stat(path + ".damaged")
			s.must(err)
		}
		if now := s.member(1); len(damaged) == 0 || now.ID == old.ID || !now.Votes {
			t.Errorf("after damage to %v, %+v became %+v", damaged, old, now)
		}
	})
}

func TestAnOldImageOfADiskRejoinsAsANewMember(t *testing.T) {
	play(t, three, nil, func(s *script) {
		s.expectedAlarm = "older than it has been"
		s.heal()
		leader := s.quorumLeader(1)
		m := s.node(leader%3 + 1)
		s.begin([]int32{leader, m.id})
		s.produce(leader, 2)
		m.kill()
		image := m.disk
		m.disk = image.PowerCut()
		s.heal()
		s.produce(leader, 2)
		old := s.member(m.id)
		m.kill()
		m.disk = image.PowerCut()
		s.finish()
		if now := s.member(m.id); now.ID == old.ID || !now.Votes {
			t.Errorf("%+v became %+v", old, now)
		}
	})
}

func TestASecondProcessWithANodesIDWaitsUntilTheFirstIsGone(t *testing.T) {
	for id, roles := range map[int32]string{4: both, 5: "broker"} {
		play(t, []string{both, both, both, both, "broker"}, nil, func(s *script) {
			s.begin([]int32{id, 1, 2})
			old, second := s.member(id), s.add(id, roles)
			second.start()
			s.pass(15 * time.Second)
			s.produce(id, 1)
			if second.up() != nil || s.member(id).ID != old.ID {
				t.Fatalf("the second process has put node %d out", id)
			}
			s.wantLogged("no other process has its node.id")

			// The first comes back after the second has taken its place, and must not take it back.
			first := s.node(id)
			s.network.block(func(m message) bool { return m.from == first || m.to == first })
			s.mu.Lock()
			s.machines[id-1], s.machines[5] = second, first
			s.mu.Unlock()
			s.until("the second is in sync", func() bool { return second.up() != nil && len(s.state().ISR) == 3 })
			s.network.heal()
			taken := s.member(id)
			s.pass(15 * time.Second)
			s.produce(s.state().Leader, 1)
			if s.member(id).ID != taken.ID || len(s.state().ISR) != 3 {
				t.Fatalf("the first process has disturbed node %d", id)
			}
		})
	}
}

func TestANodeWithAFullDiskSitsOutAndComesBackByItself(t *testing.T) {
	play(t, three, nil, func(s *script) {
		s.begin([]int32{1, 2, 3})
		full := s.node(s.quorumLeader(1))
		other, p := full.id%3+1, full.up()
		full.disk.SetCapacity(0)
		for i := range 5 {
			s.until("the others make a change", func() bool {
				err := s.node(other).up().createTopic(fmt.Sprint("more", i), []int32{other})
				return err == nil || errors.Is(err, kerr.TopicAlreadyExists)
			})
		}
		s.until("the others go on", func() bool { return !s.state().IsComplete(full.id) })
		s.produce(s.state().Leader, 3)
		s.wantLogged("until its disk has room")
		full.disk.SetCapacity(roomyBytes)
		s.finish()
		if full.up() != p {
			t.Error("it should not have needed a restart")
		}
	})
}

func TestANodeStopsAsSoonAsItCannotStoreMetadata(t *testing.T) {
	for step := 1; step <= 6; step++ {
		play(t, apart, nil, func(s *script) {
			s.begin([]int32{4})
			p := s.node(6).up()
			p.arm(step, p.failDisk)
			for !p.failing.Load() {
				s.commit(4, metadata.SetVoter{Node: 1, Votes: true})
				s.pass(time.Second)
			}
			s.until("the node has stopped", p.isDead)
			s.finish()
		})
	}
}

func TestABrokerThatIsBackIsNotFencedForItsAbsence(t *testing.T) {
	play(t, apart, []string{"broker.session.timeout.ms", "1000"}, func(s *script) {
		s.begin([]int32{6})
		for range 20 {
			s.stop(6)
			s.pass(1100 * time.Millisecond)
			s.node(6).start()
			s.leading(6)
			s.pass(300 * time.Millisecond)
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		if slices.ContainsFunc(s.trace, func(line string) bool { return strings.Contains(line, "fenced a broker") }) {
			t.Error("violation: a broker that only stopped cleanly was fenced by the controller")
		}
	})
}

func TestAChangeIsAppliedOnceHoweverOftenItIsSent(t *testing.T) {
	play(t, []string{both, both, both, "broker"}, forgiving, func(s *script) {
		s.heal()
		s.network.setWeather(weather{lost: 10, repeated: 50, late: 20, maxDelay: 600 * time.Millisecond})
		p := s.node(4).up()
		for range 50 {
			ctx, cancel := context.WithTimeout(s.ctx, patience)
			_, err := p.quorum.Commit(ctx, metadata.RegisterBroker{Broker: metadata.Broker{ID: 9}})
			cancel()
			s.must(err)
		}
		s.heal()
		s.pass(5 * time.Second)
		if broker, _ := s.latest.Load().Broker(9); broker.Epoch != 4+50 {
			t.Errorf("50 registrations after those of 4 brokers led to epoch %d", broker.Epoch)
		}
	})
}

func TestAVoterThatCanCallButCannotBeCalledIsFenced(t *testing.T) {
	play(t, three, nil, func(s *script) {
		s.heal()
		id := s.quorumLeader(1)%3 + 1
		s.begin([]int32{id, id%3 + 1, (id+1)%3 + 1})
		s.network.block(func(m message) bool { return m.to.id == id && !m.isAnswer })
		s.produce(id%3+1, 1)
		s.finish()
	})
}

func TestABrokerSoonHearsAQuorumThatHadSwallowedItsRequests(t *testing.T) {
	for _, away := range []time.Duration{3 * time.Second, 5 * time.Second} {
		play(t, []string{both, both, both, "broker"}, nil, func(s *script) {
			s.begin([]int32{4, 1, 2})
			s.cutFromQuorum(4)
			s.pass(away)
			healed := time.Now()
			s.finish()
			if took := time.Since(healed); took > 5*time.Second {
				t.Errorf("it took %v of simulated time", took)
			}
		})
	}
}

func TestABrokerThatCannotTellTheQuorumOfItsStopGoesOnCopying(t *testing.T) {
	play(t, apart, forgiving, func(s *script) {
		s.begin([]int32{4, 5})
		s.cutFromQuorum(5)
		s.node(5).up().replicas.Drain()
		s.wantLogged("cannot tell the quorum")
		s.stopCopying(5) // So that it needs a new session.
		s.pass(10 * time.Second)
		s.network.heal()
		s.cutFromQuorum(5)
		s.produce(4, 1)
		s.stop(5)
		s.finish()
	})
}

func TestCatchingUpWritesNothingUnlessAChangeHasTimedOut(t *testing.T) {
	play(t, apart, forgiving, func(s *script) {
		s.heal()
		p := s.node(4).up()
		proposals := func() uint64 {
			before, _ := p.quorum.Image().Member(4)
			image, err := p.replicas.CatchUp()
			s.must(err)
			after, _ := image.Member(4)
			return after.Proposals - before.Proposals
		}
		s.must(s.node(5).up().createTopic("t", []int32{5}))
		if count := proposals(); count != 0 || p.replicas.Image().TopicCount() != 1 {
			t.Errorf("it made %d proposals, and has %d topics", count, p.replicas.Image().TopicCount())
		}
		s.cutFromQuorum(4)
		_, err := p.replicas.Commit(metadata.SetLease{Name: "late", Millis: 1})
		s.wantError(err, kerr.RequestTimedOut)
		s.heal()
		if first, second := proposals(), proposals(); first == 0 || second != 0 {
			t.Errorf("after a timeout it made %d proposals, and then %d", first, second)
		}
	})
}
