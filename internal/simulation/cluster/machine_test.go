package cluster

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/cordwood/cordwood/internal/config"
	"github.com/cordwood/cordwood/internal/controller"
	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/internal/quorum"
	"github.com/cordwood/cordwood/internal/replica"
	"github.com/cordwood/cordwood/internal/vfs/crashfs"
	"github.com/cordwood/cordwood/log"
	"github.com/cordwood/cordwood/logmanager"
)

const (
	dataDir    = "/data"
	roomyBytes = 64 << 20
)

// machine is a host with a disk, which runs one process at a time.
type machine struct {
	world                  *world
	id                     int32
	host                   string
	isBroker, isController bool
	// isOff says that nothing answers, not even with a refusal.
	isOff   atomic.Bool
	process atomic.Pointer[process]

	// mu guards disk, and orders the ends of processes.
	mu   sync.Mutex
	disk *crashfs.FS
}

// process is one run of a node. It is put together as package broker does it, without the listeners and the
// coordinators.
type process struct {
	*machine
	fs *crashfs.FS
	// ctx ends with the process. Its goroutines then run down, cut off from the disk and the network.
	ctx    context.Context
	cancel context.CancelFunc
	// joined is closed once quorum is set, serving once replicas is, and ended when all has run down.
	joined, serving, ended chan struct{}
	stopping               chan struct{}
	stopOnce               sync.Once
	// fuse counts the changes to the disk until blow is called in place of one. failing says that it has
	// given an I/O error.
	fuse    atomic.Int64
	blow    atomic.Pointer[func() error]
	failing atomic.Bool

	logs       *logmanager.Manager
	store      *metadata.Store
	quorum     *quorum.Node
	controller *controller.Controller
	replicas   *replica.Manager
}

func (m *machine) String() string { return m.host }

func (m *machine) wipe() {
	disk := crashfs.New(m.world.noise.uint64())
	disk.SetCapacity(roomyBytes)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.disk = disk
}

// start does nothing while a process is running, and does not wait for the new one.
func (m *machine) start() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if old := m.process.Load(); old != nil && !old.isDead() {
		return
	}
	m.world.note("%s starts", m)
	p := &process{
		machine: m, fs: m.disk,
		joined: make(chan struct{}), serving: make(chan struct{}), ended: make(chan struct{}), stopping: make(chan struct{}),
	}
	p.ctx, p.cancel = context.WithCancel(context.Background())
	p.fs.SetHook(p.hook)
	m.process.Store(p)
	m.isOff.Store(false)
	m.world.running.Go(p.run)
}

// up returns the process if it is serving, or else nil.
func (m *machine) up() *process {
	if p := m.process.Load(); p != nil && !p.isDead() && isClosed(p.serving) {
		return p
	}
	return nil
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func (p *process) isDead() bool { return p.ctx.Err() != nil }

func (m *machine) kill() { m.process.Load().kill() }

func (p *process) kill() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.isDead() {
		p.cancel()
		p.disk = p.fs.Kill()
	}
}

// cutPower silences all the machines before it touches a disk.
func cutPower(machines ...*machine) {
	for _, m := range machines {
		m.mu.Lock()
		m.isOff.Store(true)
		m.process.Load().cancel()
		m.mu.Unlock()
	}
	for _, m := range machines {
		m.mu.Lock()
		if m.process.Load().isDead() {
			m.disk = m.disk.PowerCut()
		}
		m.mu.Unlock()
	}
}

// stop begins a clean stop.
func (m *machine) stop() (ended <-chan struct{}) {
	p := m.process.Load()
	p.stopOnce.Do(func() { close(p.stopping) })
	return p.ended
}

// arm has blow called in place of a later change to the disk, which fails with its result.
func (p *process) arm(changes int, blow func() error) {
	p.blow.Store(&blow)
	p.fuse.Store(int64(changes))
}

func (p *process) hook(op crashfs.Op) error {
	if !op.Kind.Mutates() || p.fuse.Add(-1) != 0 {
		return nil
	}
	p.world.note("%s: the fault comes at %s %s", p.machine, op.Kind, op.Path)
	return (*p.blow.Load())()
}

func (p *process) failDisk() error {
	p.failing.Store(true)
	return syscall.EIO
}

func (p *process) run() {
	defer close(p.ended)
	err := p.open()
	if err == nil {
		close(p.serving)
		select {
		case <-p.ctx.Done():
		case <-p.stopping:
			p.replicas.Drain()
		case <-p.logs.Failed():
			err = errors.New("its log directory has failed")
		case <-p.quorum.Done():
			err = p.quorum.Err()
		}
	}
	if err = errors.Join(err, p.close()); err != nil && !p.isDead() && !p.failing.Load() {
		p.world.fail("%s has failed by itself: %v", p.machine, err)
	}
	p.kill()
}

func (m *machine) settings() (*config.Broker, error) {
	settings := maps.Clone(m.world.settings)
	var roles, listeners []string
	if m.isBroker {
		roles, listeners = append(roles, "broker"), append(listeners, "PLAINTEXT://"+m.host+":9092")
	}
	if m.isController {
		roles, listeners = append(roles, "controller"), append(listeners, "CONTROLLER://"+m.host+":9093")
	}
	settings["node.id"], settings["process.roles"], settings["listeners"] = strconv.Itoa(int(m.id)), strings.Join(roles, ","), strings.Join(listeners, ",")
	return config.Load(config.Sources{Overrides: settings})
}

func (p *process) open() error {
	settings, err := p.settings()
	if err != nil {
		return err
	}
	logger, storage := slog.New(watchdog{p}), settings.Storage
	storage.FS, storage.Logger, storage.JournalBytes, storage.CheckpointBytes = p.fs, logger, 128<<10, 32<<10
	storage.InitialTaskDelay, storage.DeleteDelay, storage.RetentionCheckInterval = -1, time.Second, 2*time.Second
	if p.logs, err = logmanager.Open(storage); err != nil {
		return err
	}
	options := metadata.Options{Dirs: storage.Dirs, SnapshotAfterBytes: 32 << 10, ReleaseReserve: p.logs.ReleaseReserve, FS: p.fs, Logger: logger}
	if p.store, err = metadata.Open(options); err != nil {
		if p.store, err = metadata.SetAside(options, err, quorum.NewIdentity(p.id, true)); err != nil {
			return err
		}
	}
	member := quorum.Options{
		Store: p.store, Network: p, NodeID: p.id, IsBroker: p.isBroker, Seeds: settings.Cluster.Seeds, Logger: logger,
		ClusterID: p.logs.ClusterID(), SetClusterID: p.logs.SetClusterID, ElectionTimeout: settings.Cluster.ElectionTimeout,
	}
	if p.isController {
		member.Address = p.host + ":9093"
	}
	if p.quorum, err = quorum.Start(member); err != nil {
		return err
	}
	close(p.joined)
	p.controller = controller.Start(p.quorum, settings, logger)
	cluster := &replica.Cluster{Quorum: p.quorum, Network: p, Listener: "PLAINTEXT"}
	if p.isBroker {
		cluster.Endpoints = map[string]metadata.Endpoint{"PLAINTEXT": {Host: p.host, Port: 9092}}
	}
	p.replicas, err = replica.Open(p.ctx, replica.Options{Logs: p.logs, Store: p.store, Settings: settings, Cluster: cluster, Logger: logger})
	return err
}

func (p *process) close() (err error) {
	if p.replicas != nil {
		p.replicas.Close()
	}
	if p.quorum != nil {
		p.controller.Close()
		p.quorum.Resign()
		p.quorum.Close()
	}
	if p.store != nil {
		err = p.store.Close()
	}
	if p.logs != nil {
		err = errors.Join(err, p.logs.Close())
	}
	return err
}

// log returns nil if the process has no such log.
func (p *process) log(topic metadata.Topic, index int32) *log.Log {
	l, err := p.logs.Log(logmanager.Partition{Topic: topic.Name, Index: index})
	if err != nil || l.TopicID() != topic.ID {
		return nil
	}
	return l
}

// alarms are what a node says only of harm that no fault of the simulation's does, unless a test expects it.
var alarms = []string{"lacks records that were committed", "older than it has been", "is damaged", "damage in the journal", "are lost", "setting aside"}

// watchdog puts a node's log in the trace.
type watchdog struct{ *process }

func (d watchdog) Enabled(_ context.Context, level slog.Level) bool {
	return level >= slog.LevelInfo && !d.isDead()
}
func (d watchdog) WithAttrs([]slog.Attr) slog.Handler { return d }
func (d watchdog) WithGroup(string) slog.Handler      { return d }

func (d watchdog) Handle(_ context.Context, r slog.Record) error {
	text := r.Message
	r.Attrs(func(a slog.Attr) bool {
		text += " " + a.String()
		return true
	})
	d.world.note("  %s: %s", d.machine, text)
	for _, alarm := range alarms {
		if strings.Contains(r.Message, alarm) && alarm != d.world.expectedAlarm && !d.failing.Load() && !d.isDead() {
			d.world.fail("%s reported: %s", d.machine, text)
		}
	}
	return nil
}

func describe(topic metadata.Topic, state metadata.Partition) string {
	return fmt.Sprintf("%s-%d: leader %d in epoch %d, replicas %v, in sync %v, eligible %v, placed on %v, offline %v, target %v",
		topic.Name, state.Index, state.Leader, state.LeaderEpoch, state.Replicas, state.ISR, state.Eligible, state.PlacedOn, state.Offline, state.Target)
}
