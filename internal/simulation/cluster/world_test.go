package cluster

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cordwood/cordwood/internal/metadata"
)

const (
	// inspectInterval is how often the world stands still to be checked.
	inspectInterval = 25 * time.Millisecond
	// patience is how long a cluster without faults may take to get somewhere.
	patience = 2 * time.Minute
)

var linesFlag = flag.Int("lines", 150, "how many lines of its trace a failure prints")

// dice is a source of chance that is safe for concurrent use.
type dice struct {
	mu   sync.Mutex
	rand *rand.Rand
}

func newDice(seed, stream uint64) *dice { return &dice{rand: rand.New(rand.NewPCG(seed, stream))} }

func (d *dice) uint64() uint64 {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.rand.Uint64()
}

func (d *dice) below(n int) int                            { return int(d.uint64() % uint64(n)) }
func (d *dice) oneIn(n int) bool                           { return d.below(n) == 0 }
func (d *dice) percent(share int) bool                     { return share > 0 && d.below(100) < share }
func (d *dice) duration(limit time.Duration) time.Duration { return time.Duration(d.below(int(limit))) }

func pick[T any](d *dice, choices ...T) T { return choices[d.below(len(choices))] }

func shuffled[T any](d *dice, items []T) []T {
	items = slices.Clone(items)
	rand.New(rand.NewPCG(d.uint64(), 0)).Shuffle(len(items), func(i, j int) { items[i], items[j] = items[j], items[i] })
	return items
}

// world is a cluster, its network, and a model of what it must hold. Only the test's goroutine may call the
// methods that let time pass.
type world struct {
	t *testing.T
	// plan is drawn from by the test's goroutine alone, and noise by all others.
	plan, noise *dice
	settings    map[string]string
	network     *network
	model       *model
	// expectedAlarm is set before the nodes start.
	expectedAlarm string
	running       sync.WaitGroup
	// ctx ends with the world.
	ctx       context.Context
	began     time.Time
	producers atomic.Int64

	// latest is the newest metadata that any node has had, and agreed has what each entry of the log led to.
	latest    atomic.Pointer[metadata.Image]
	agreed    map[uint64]string
	inspected map[*process]*metadata.Image

	// mu guards what follows.
	mu       sync.Mutex
	machines []*machine
	trace    []string
	failure  string
}

// simulate runs a test in a world whose first three nodes are the first voters. Each of roles adds a node.
func simulate(t *testing.T, seed uint64, roles []string, test func(*world)) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(context.Background())
		w := &world{
			t: t, plan: newDice(seed, 1), noise: newDice(seed, 2), network: &network{dice: newDice(seed, 3)}, ctx: ctx, began: time.Now(),
			agreed: map[uint64]string{}, inspected: map[*process]*metadata.Image{},
			settings: map[string]string{
				"log.dirs": dataDir, "controller.listener.names": "CONTROLLER", "controller.quorum.voters": "1@n1:9093,2@n2:9093,3@n3:9093",
				"replica.lag.time.max.ms": "2000", "min.insync.replicas": "2", "auto.leader.rebalance.enable": "false",
				"log.cleaner.backoff.ms": "1000", "log.cleaner.dedupe.buffer.size": "4096", "log.scrub.enable": "false",
			},
		}
		w.model = &model{world: w, partitions: map[partitionID]*history{}}
		w.latest.Store(metadata.NewImage())
		for i, role := range roles {
			w.add(int32(i+1), role)
		}
		defer w.end(cancel)
		test(w)
		w.inspect()
	})
}

func (w *world) add(id int32, roles string) *machine {
	m := &machine{world: w, id: id, isBroker: strings.Contains(roles, "broker"), isController: strings.Contains(roles, "controller")}
	m.wipe()
	w.mu.Lock()
	defer w.mu.Unlock()
	m.host = fmt.Sprintf("n%d", len(w.machines)+1)
	w.machines = append(w.machines, m)
	return m
}

func (w *world) end(cancel context.CancelFunc) {
	cancel()
	for _, m := range w.machines {
		if m.process.Load() != nil {
			m.kill()
		}
	}
	w.running.Wait()
	if w.t.Failed() {
		w.t.Log("the trace ends in:\n" + strings.Join(w.trace[max(0, len(w.trace)-*linesFlag):], "\n"))
	}
}

func (w *world) node(id int32) *machine {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.machines[id-1]
}

func (w *world) machineAt(address string) *machine {
	w.mu.Lock()
	defer w.mu.Unlock()
	host, _, _ := strings.Cut(address, ":")
	if i := slices.IndexFunc(w.machines, func(m *machine) bool { return m.host == host }); i >= 0 {
		return w.machines[i]
	}
	return nil
}

func (w *world) note(format string, args ...any) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.failure == "" {
		w.trace = append(w.trace, fmt.Sprintf("%8.3f ", time.Since(w.began).Seconds())+fmt.Sprintf(format, args...))
	}
}

// fail may be called by any goroutine. The test ends at the next inspection.
func (w *world) fail(format string, args ...any) {
	w.note("FAILURE: "+format, args...)
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.failure == "" {
		w.failure = fmt.Sprintf(format, args...)
	}
}

func (w *world) must(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

func (w *world) pass(duration time.Duration) {
	for until := time.Now().Add(duration); time.Now().Before(until); w.inspect() {
		time.Sleep(min(inspectInterval, time.Until(until)))
	}
}

// await lets time pass until obstacle returns "".
func (w *world) await(obstacle func() string) {
	w.t.Helper()
	w.inspect()
	for began := time.Now(); ; w.pass(inspectInterval) {
		if left := obstacle(); left == "" {
			return
		} else if time.Since(began) > patience {
			w.t.Fatalf("violation: after %v, %s", patience, left)
		}
	}
}

func (w *world) until(what string, holds func() bool) {
	w.t.Helper()
	w.await(func() string {
		if holds() {
			return ""
		}
		return "it is still not so that " + what
	})
}

// inspect checks what must hold at every moment, while all other goroutines are waiting.
func (w *world) inspect() {
	synctest.Wait()
	for _, m := range w.machines {
		if p := m.process.Load(); p != nil && isClosed(p.joined) && w.inspected[p] != p.store.Image() {
			w.inspected[p] = p.store.Image()
			w.compareMetadata(p, p.store.Image())
		}
	}
	w.model.checkCompleteReplicas(w.latest.Load())
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.failure != "" {
		w.t.Fatal("violation: " + w.failure)
	}
}

func (w *world) compareMetadata(p *process, image *metadata.Image) {
	applied := image.Consensus().Applied
	if applied == 0 {
		return
	}
	shared, err := image.Shared()
	w.must(err)
	if earlier, known := w.agreed[applied]; known && earlier != string(shared) {
		w.fail("the metadata of %s differs from another node's at entry %d:\n%s\n%s", p.machine, applied, shared, earlier)
	}
	w.agreed[applied] = string(shared)
	last := w.latest.Load()
	if applied <= last.Consensus().Applied {
		return
	}
	w.latest.Store(image)
	for topic := range image.Topics() {
		for state := range image.Partitions(topic.ID) {
			if old, known := last.Partition(topic.ID, state.Index); !known || old.Epoch != state.Epoch {
				w.note("    %s", describe(topic, state))
			}
		}
	}
}

// heal ends all faults, and waits until the cluster is whole.
func (w *world) heal() {
	w.t.Helper()
	w.note("HEAL")
	w.network.heal()
	w.await(func() string {
		for _, m := range w.machines {
			m.start()
			m.process.Load().fuse.Store(0)
		}
		return w.unhealed()
	})
}

// unhealed returns the first thing that a whole cluster would not have, or "".
func (w *world) unhealed() string {
	image := w.latest.Load()
	for _, m := range w.machines {
		p := m.up()
		member, _ := image.Member(m.id)
		switch broker, _ := image.Broker(m.id); {
		case p == nil || isClosed(p.stopping) || p.failing.Load():
			return fmt.Sprintf("%s is not serving", m)
		case p.store.Image().Consensus().Applied != image.Consensus().Applied || w.isBehind(p):
			return fmt.Sprintf("the metadata of %s is behind", m)
		case member.ID != p.store.Image().Consensus().MemberID || member.Votes != member.WantsVote:
			return fmt.Sprintf("%s is in the quorum as %+v", m, member)
		case m.isBroker && broker.State != metadata.Active:
			return fmt.Sprintf("broker %s is %s", m, broker.State)
		}
	}
	for topic := range image.Topics() {
		for state := range image.Partitions(topic.ID) {
			if len(state.ISR) < len(state.Replicas) || len(state.PlacedOn) < len(state.Replicas) || state.Target != nil {
				return "not all are in sync in " + describe(topic, state)
			}
		}
	}
	for tombstone := range image.Tombstones() {
		return fmt.Sprintf("the deleted topic %s is still on %v", tombstone.Name, tombstone.Nodes)
	}
	return ""
}

// isBehind reports whether clients of a process see other partitions than the latest metadata has.
func (w *world) isBehind(p *process) bool {
	image := w.latest.Load()
	for topic := range image.Topics() {
		for state := range image.Partitions(topic.ID) {
			if served, known := p.replicas.Image().Partition(topic.ID, state.Index); !known || served.Epoch != state.Epoch {
				return true
			}
		}
	}
	return false
}
