package cluster

import (
	"context"
	"flag"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/internal/replica"
)

// A seed runs several storms. Each is rounds of faults that pile up, under load, and then a healing and an audit.
const stormsPerSeed, roundsPerStorm = 4, 6

var (
	roundsFlag = flag.Int("rounds", 120, "the number of rounds of faults")
	firstFlag  = flag.Uint64("first", 1, "the first seed")
)

const both = "broker,controller"

var shapes = [][]string{
	{both, both, both},
	{both, both, both, "broker"},
	{both, both, both, both},
	{both, both, both, both, "broker"},
	{"controller", "controller", both, "broker", "broker"},
}

// topics have one partition each. Records are deleted from the second, and the last is deleted and made again.
var topics = []struct{ name, cleanup string }{{"kept", "delete"}, {"trimmed", "delete"}, {"compacted", "compact"}, {"passing", "delete"}}

func TestNothingAcknowledgedOrReadIsLostMovedOrDoubled(t *testing.T) {
	const roundsPerSeed = stormsPerSeed * roundsPerStorm
	seeds := (*roundsFlag + roundsPerSeed - 1) / roundsPerSeed
	if testing.Short() {
		seeds = min(seeds, 2)
	}
	var acknowledged, simulated atomic.Int64
	t.Cleanup(func() {
		t.Logf("%d rounds, %d records acknowledged, %v simulated", seeds*roundsPerSeed, acknowledged.Load(), time.Duration(simulated.Load()).Round(time.Second))
	})
	all := t
	for i := range uint64(seeds) {
		seed := *firstFlag + i
		t.Run(fmt.Sprintf("seed=%d", seed), func(t *testing.T) {
			if t.Parallel(); all.Failed() {
				t.Skip("another seed has failed")
			}
			simulate(t, seed, shapes[seed%uint64(len(shapes))], func(w *world) {
				newRun(w).storms()
				acknowledged.Add(int64(w.model.acknowledged))
				simulated.Add(int64(time.Since(w.began)))
			})
		})
	}
}

// run is a world under random faults.
type run struct {
	*world
	brokers []*machine
	// busy counts the clients and the operator's requests.
	busy sync.WaitGroup
	// A storm that may wipe a disk does so once, and keeps two replicas of everything and three voters.
	keepsTwo, mayWipe, mayDemote bool
	// quiet pauses the producers, since each write would also wake a replica that is stuck.
	quiet atomic.Bool
}

func newRun(w *world) *run {
	r := &run{world: w}
	r.brokers = slices.DeleteFunc(slices.Clone(w.machines), func(m *machine) bool { return !m.isBroker })
	w.settings["min.insync.replicas"] = pick(w.plan, "1", "2", "2")
	w.settings["replica.lag.time.max.ms"] = pick(w.plan, "1000", "2000", "10000")
	w.settings["broker.session.timeout.ms"] = pick(w.plan, "1000", "3000")
	w.settings["auto.leader.rebalance.enable"], w.settings["leader.imbalance.check.interval.seconds"] = pick(w.plan, "true", "false"), "2"
	return r
}

func (r *run) storms() {
	if r.plan.oneIn(2) { // The cluster has to form under faults too.
		for _, m := range r.machines {
			m.start()
		}
		r.crashInTheDisk()
		r.badWeather()
		r.pass(r.plan.duration(3 * time.Second))
	}
	r.heal()
	for storm := range stormsPerSeed {
		r.prepare()
		ctx, stopClients := context.WithCancel(r.ctx)
		r.startClients(ctx)
		for round := range roundsPerStorm {
			r.quiet.Store(storm%2 == 1 && round >= roundsPerStorm/2)
			r.round()
		}
		r.heal()
		r.quiet.Store(false)
		r.awaitWrites()
		stopClients()
		done := make(chan struct{})
		r.running.Go(func() {
			r.busy.Wait()
			close(done)
		})
		r.until("all requests have been answered", func() bool { return isClosed(done) })
		for _, m := range r.machines { // A change that timed out cannot come about after this.
			_, err := m.up().replicas.Commit()
			r.must(err)
		}
		r.audit()
	}
}

func (r *run) prepare() {
	p := r.brokers[0].up()
	voters := 0
	for _, m := range r.machines {
		if m.isController {
			voters++
			_, err := p.replicas.Commit(metadata.SetVoter{Node: m.id, Votes: true})
			r.must(err)
		}
	}
	r.keepsTwo, r.mayDemote = r.plan.oneIn(2) && r.settings["min.insync.replicas"] == "2", voters > 3
	r.mayWipe = r.keepsTwo
	for _, each := range topics {
		topic, exists := p.replicas.Image().Topic(each.name)
		replicas := r.someBrokers(pick(r.plan, 2, 3, 3))
		if !exists {
			r.must(p.createTopic(each.name, replicas, "cleanup.policy", each.cleanup))
		} else if state, _ := p.replicas.Image().Partition(topic.ID, 0); !state.IsReplicated() {
			_, err := p.replicas.Commit(metadata.Reassign{TopicID: topic.ID, Target: replicas})
			r.must(err)
		}
	}
	r.await(r.unhealed)
}

// createTopic takes settings as keys and values in turn.
func (p *process) createTopic(name string, replicas []int32, settings ...string) error {
	topic := replica.NewTopic{Name: name, Assignment: [][]int32{replicas}, Settings: map[string]string{
		"internal.segment.bytes": strconv.Itoa(pick(p.world.noise, 1024, 4096)), "undelete.window.ms": "0",
		"file.delete.delay.ms": "0", "min.cleanable.dirty.ratio": "0.1",
	}}
	for pair := range slices.Chunk(settings, 2) {
		topic.Settings[pair[0]] = pair[1]
	}
	return p.replicas.CreateTopics([]replica.NewTopic{topic}, false)[0].Err
}

func (r *run) someBrokers(count int) (ids []int32) {
	for _, m := range shuffled(r.plan, r.brokers)[:count] {
		ids = append(ids, m.id)
	}
	return ids
}

func (r *run) startClients(ctx context.Context) {
	repeat := func(pause time.Duration, step func()) {
		r.busy.Add(1)
		r.running.Go(func() {
			defer r.busy.Done()
			for ; ctx.Err() == nil; time.Sleep(r.noise.duration(pause)) {
				step()
			}
		})
	}
	for _, topic := range topics {
		pause := pick(r.plan, 100*time.Millisecond, 400*time.Millisecond, 400*time.Millisecond, 3*time.Second)
		for range 2 {
			byID := map[metadata.TopicID]*producer{} // Nodes may disagree on which topic has the name.
			repeat(pause, func() {
				if route, found := r.find(topic.name, 0, true); found && !r.quiet.Load() {
					if byID[route.topic.ID] == nil {
						byID[route.topic.ID] = r.producer()
					}
					byID[route.topic.ID].step(route)
				}
			})
		}
		repeat(300*time.Millisecond, func() { r.read(topic.name, 0) })
		repeat(100*time.Millisecond, func() { r.listOffsets(topic.name, 0) })
	}
}

// awaitWrites waits until each topic has taken one more.
func (r *run) awaitWrites() {
	committed := func(topic metadata.Topic) (offset int64) {
		r.model.with(topic, 0, func(h *history) { offset = h.committed })
		return offset
	}
	before := map[metadata.TopicID]int64{}
	for topic := range r.latest.Load().Topics() {
		before[topic.ID] = committed(topic)
	}
	r.await(func() string {
		for topic := range r.latest.Load().Topics() {
			if state, _ := r.latest.Load().Partition(topic.ID, 0); committed(topic) == before[topic.ID] {
				return "nothing can be written to " + describe(topic, state)
			}
		}
		return ""
	})
}

func (r *run) round() {
	if r.plan.oneIn(2) {
		pick(r.plan, r.reassign, r.reassign, r.elect, r.trim, r.trim, r.replaceTopic, r.changeVoters)()
		r.pass(r.plan.duration(pick(r.plan, 10*time.Millisecond, 200*time.Millisecond)))
	}
	pick(r.plan, r.crash, r.crash, r.crashInTheDisk, r.crashInTheDisk, r.bounce, r.bounce, r.blackout, r.restart, r.wipeDisk, r.wipeDisk,
		r.badWeather, r.badWeather, r.split, r.split, r.cutLink, r.cutLink)()
	r.pass(r.plan.duration(pick(r.plan, 300*time.Millisecond, 2*time.Second, 6*time.Second)))
	if r.plan.oneIn(2) {
		r.note("the network heals")
		r.network.heal()
	}
	for _, m := range r.machines {
		if !r.plan.oneIn(4) {
			m.start()
		}
	}
	r.pass(r.plan.duration(pick(r.plan, 100*time.Millisecond, 2*time.Second)))
}

// victim is as likely to be some partition's leader as to be any node.
func (r *run) victim() *machine {
	anyone, name, wantsLeader := pick(r.plan, r.machines...), pick(r.plan, topics...).name, r.plan.oneIn(2)
	topic, _ := r.latest.Load().Topic(name)
	if state, exists := r.latest.Load().Partition(topic.ID, 0); wantsLeader && exists && state.Leader != metadata.NoLeader {
		return r.node(state.Leader)
	}
	return anyone
}

func (r *run) crash() {
	if m := r.victim(); r.plan.oneIn(2) {
		r.note("KILL %s", m)
		m.kill()
	} else {
		r.note("POWER CUT at %s", m)
		cutPower(m)
	}
}

// bounce has a node back before the others miss it.
func (r *run) bounce() {
	m := r.victim()
	r.note("POWER CUT at %s, for a moment", m)
	cutPower(m)
	m.start()
}

func (r *run) blackout() {
	r.note("POWER CUT everywhere")
	cutPower(r.machines...)
}

func (r *run) crashInTheDisk() {
	m, kind := r.victim(), pick(r.plan, "KILL", "POWER CUT", "POWER CUT", "POWER CUT everywhere", "I/O ERROR")
	r.note("%s is coming to %s", kind, m)
	m.start()
	p := m.process.Load()
	p.arm(1+r.plan.below(pick(r.plan, 10, 100)), func() error {
		switch kind {
		case "KILL":
			p.kill()
		case "POWER CUT":
			cutPower(m)
		case "I/O ERROR":
			return p.failDisk()
		default:
			cutPower(r.machines...)
		}
		return nil
	})
}

func (r *run) restart() {
	m := r.victim()
	r.note("STOP %s", m)
	m.stop()
}

func (r *run) wipeDisk() {
	if m := r.victim(); r.mayWipe {
		r.mayWipe = false
		r.note("WIPE %s", m)
		cutPower(m)
		m.wipe()
	} else {
		r.note("KILL %s, for a moment", m)
		m.kill()
		m.start()
	}
}

func (r *run) badWeather() {
	w := weather{
		lost: pick(r.plan, 0, 2, 20), repeated: pick(r.plan, 0, 5, 30), late: pick(r.plan, 0, 5, 50),
		maxDelay: pick(r.plan, 50*time.Millisecond, 500*time.Millisecond, 8*time.Second),
	}
	r.note("WEATHER %+v", w)
	r.network.setWeather(w)
}

// plane picks the traffic that a fault of the network applies to.
func (r *run) plane() (name string, applies func(message) bool) {
	name = pick(r.plan, "all traffic", "all traffic", "the quorum's traffic", "replication")
	return name, func(m message) bool { return name == "all traffic" || m.isReplication() == (name == "replication") }
}

func (r *run) split() {
	side := []*machine{r.victim(), pick(r.plan, r.machines...)}[:pick(r.plan, 1, 1, 2)]
	plane, applies := r.plane()
	way := pick(r.plan, "both ways", "both ways", "inwards", "outwards", "calls inwards", "calls outwards")
	r.note("SPLIT %v from the rest: %s, %s", side, plane, way)
	r.network.block(func(m message) bool {
		from, to := slices.Contains(side, m.from), slices.Contains(side, m.to)
		switch way {
		case "inwards", "calls inwards":
			from = false
		case "outwards", "calls outwards":
			to = false
		}
		isCall := way == "calls inwards" || way == "calls outwards"
		return (from || to) && slices.Contains(side, m.from) != slices.Contains(side, m.to) && applies(m) && (!isCall || !m.isAnswer)
	})
}

func (r *run) cutLink() {
	from, to := r.victim(), pick(r.plan, r.machines...)
	plane, applies := r.plane()
	r.note("CUT the link from %s to %s: %s", from, to, plane)
	r.network.block(func(m message) bool { return m.from == from && m.to == to && applies(m) })
}

// operate sends an operator's request to some broker, and does not wait for it.
func (r *run) operate(what string, request func(*process) error) {
	p := pick(r.plan, r.brokers...).up()
	if p == nil {
		return
	}
	r.note("%s, at %s", what, p.machine)
	r.busy.Add(1)
	r.running.Go(func() {
		defer r.busy.Done()
		if err := request(p); err != nil {
			r.note("%s: %v", what, err)
		}
	})
}

func (r *run) reassign() {
	name, target := pick(r.plan, topics...).name, r.someBrokers(pick(r.plan, 0, 1, 2, 2, 3, 3, 3))
	r.operate(fmt.Sprintf("reassign %s to %v", name, target), func(p *process) error {
		return p.replicas.Change(func(image *metadata.Image) ([]metadata.Edit, error) {
			topic, _ := image.Topic(name)
			// Calling a move off may leave one replica with all the records, as in Kafka.
			if state, _ := image.Partition(topic.ID, 0); r.keepsTwo && (len(target) < 2 || state.Target != nil) {
				return nil, nil
			}
			return []metadata.Edit{metadata.Reassign{TopicID: topic.ID, Target: target}}, nil
		})
	})
}

func (r *run) elect() {
	var edit metadata.ElectLeaders
	for topic := range r.latest.Load().Topics() {
		edit.Partitions.Add(topic.ID, 0)
	}
	r.operate("elect the preferred leaders", func(p *process) error {
		_, err := p.replicas.Commit(edit)
		return err
	})
}

func (r *run) trim() {
	leave := pick[int64](r.plan, 0, 1, 5, 50)
	r.operate("delete records", func(*process) error {
		if route, found := r.find("trimmed", 0, true); found {
			return r.deleteRecords(route, leave)
		}
		return nil
	})
}

func (r *run) replaceTopic() {
	replicas := r.someBrokers(pick(r.plan, 2, 3))
	r.operate("delete a topic and make it again", func(p *process) error {
		if err := p.replicas.DeleteTopics([]replica.TopicRef{{Name: "passing"}})[0].Err; err != nil {
			return err
		}
		return p.createTopic("passing", replicas)
	})
}

func (r *run) changeVoters() {
	edit := metadata.SetVoter{Node: pick(r.plan, r.machines...).id, Votes: !r.mayDemote}
	r.mayDemote = false
	r.operate(fmt.Sprintf("set voter %+v", edit), func(p *process) error {
		_, err := p.replicas.Commit(edit)
		return err
	})
}
