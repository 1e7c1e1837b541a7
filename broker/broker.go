// Package broker runs a Cordwood broker inside a program. For tests there is package brokertest.
//
// Brokers share nothing but the process, so any number can run side by side, each with its own
// directories and ports.
package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/cordwood/cordwood/internal/acl"
	"github.com/cordwood/cordwood/internal/adopt"
	"github.com/cordwood/cordwood/internal/api"
	"github.com/cordwood/cordwood/internal/auth"
	"github.com/cordwood/cordwood/internal/config"
	"github.com/cordwood/cordwood/internal/console"
	"github.com/cordwood/cordwood/internal/examine"
	"github.com/cordwood/cordwood/internal/group"
	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/internal/replica"
	"github.com/cordwood/cordwood/internal/retention"
	"github.com/cordwood/cordwood/internal/txn"
	"github.com/cordwood/cordwood/internal/version"
	"github.com/cordwood/cordwood/internal/vfs"
	"github.com/cordwood/cordwood/internal/wire"
	"github.com/cordwood/cordwood/logmanager"
)

// Broker is a running broker. It is safe for concurrent use.
type Broker struct {
	settings *config.Broker
	logger   *slog.Logger
	metrics  *prometheus.Registry
	health   health

	// The parts, in the order in which they start. After a failed start the later ones are nil.
	auth         *auth.Manager
	listeners    []wire.Listener
	authorizer   *acl.Authorizer
	httpAddr     string
	console      *console.Server
	retention    *retention.Manager
	logs         *logmanager.Manager
	store        *metadata.Store
	cluster      cluster
	replicas     *replica.Manager
	groups       *group.Coordinator
	transactions *txn.Coordinator
	examiner     *examine.Examiner
	server       *wire.Server

	// consoleSource is set while clients are served, and closeConsole undoes that.
	consoleSource atomic.Pointer[console.Source]
	closeConsole  func()

	closeOnce sync.Once
	closeErr  error
	closed    chan struct{}
}

// Start recovers the log directories, creating them if need be, and returns once clients are being
// served. Ending ctx abandons the start, and has no effect afterwards. After an error nothing is left
// running or locked. A node of a cluster waits for a majority of the voters, and for all of them when the cluster
// is new, so start those side by side.
func Start(ctx context.Context, options Options) (*Broker, error) {
	began := time.Now()
	settings, err := options.settings()
	if err != nil {
		return nil, err
	}
	b := &Broker{
		settings: settings,
		logger:   cmp.Or(options.Logger, slog.New(slog.DiscardHandler)),
		metrics:  prometheus.NewRegistry(),
		closed:   make(chan struct{}),
	}
	b.metrics.MustRegister(&b.health)
	if err := b.start(ctx, options); err != nil {
		return nil, errors.Join(err, b.stop())
	}
	b.logServing(time.Since(began))
	if options.OnServing != nil {
		options.OnServing(b.server, b.replicas)
	}
	return b, nil
}

func (b *Broker) logServing(took time.Duration) {
	var bound []string
	for i, listener := range b.settings.Listeners {
		bound = append(bound, b.listeners[i].Socket.Addr().String())
		if listener.Advertised != (config.Endpoint{}) && listener.Advertised.String() != bound[i] {
			b.logger.Info("clients are sent to the address in advertised.listeners", "from", bound[i], "to", listener.Advertised.String())
		}
	}
	b.logger.Info("serving", "listen", strings.Join(bound, ","), "http", cmp.Or(b.httpAddr, "off"),
		"dirs", strings.Join(b.settings.Storage.Dirs, ","), "node", b.settings.NodeID, "cluster", b.logs.ClusterID(),
		"version", version.String(), "took", took.Round(10*time.Microsecond))
}

// start binds the ports first: a taken one is then found before any file is touched, and clients
// that come during recovery wait in the kernel's queue instead of backing off.
func (b *Broker) start(ctx context.Context, options Options) error {
	if err := b.openPorts(ctx, options.HTTP); err != nil {
		return err
	}
	limits, err := b.wireOptions(ctx)
	if err != nil {
		return err
	}
	replicas, err := b.openStorage(ctx, options.FS)
	if err != nil {
		return explainStorage(err)
	}
	b.authorizer.Warn(replicas.Image(), b.logger)
	if err := b.auth.CreateInitialUsers(replicas.Image(), replicas.Change); err != nil {
		return err
	}
	b.warnOfExposedPorts()
	b.groups = group.Start(group.Options{Replicas: replicas, Settings: b.settings.Groups, Logger: b.logger, Metrics: b.metrics})
	b.transactions = txn.Start(txn.Options{Replicas: replicas, Groups: b.groups, Settings: b.settings.Transactions, Logger: b.logger, Metrics: b.metrics})
	b.retention.Start(replicas, b.groups)
	b.examiner = examine.Start(examine.Options{
		Replicas: replicas, Logs: b.logs, Groups: b.groups, Transactions: b.transactions, Retention: b.retention, Auth: b.auth,
		Dirs: b.settings.Storage.Dirs, FS: options.FS,
	})
	handler := api.New(api.Options{
		Replicas: replicas, Groups: b.groups, Transactions: b.transactions, Retention: b.retention, Authorizer: b.authorizer,
		Examiner: b.examiner, Auth: b.auth, Settings: b.settings, Logger: b.logger, Metrics: b.metrics,
	})
	b.openConsole(handler, options.FS)
	b.health.storage.Store(&storage{logs: b.logs, store: b.store, replicas: replicas})
	forClients := b.listeners
	if i := b.controllerListener(); i >= 0 {
		forClients = forClients[:i]
	}
	b.server = wire.Serve(handler, forClients, limits)
	return nil
}

// openPorts binds the listeners, and serves HTTP on httpAddr unless that is empty.
func (b *Broker) openPorts(ctx context.Context, httpAddr string) (err error) {
	if b.auth, err = auth.Open(auth.Options{Settings: b.settings, Logger: b.logger, Metrics: b.metrics}); err != nil {
		return err
	}
	for _, listener := range b.settings.Listeners {
		socket, err := listen(ctx, listener.Bind.String(), "--listen or the listeners setting")
		if err != nil {
			return err
		}
		b.listeners = append(b.listeners, wire.Listener{
			Name: listener.Name, Socket: socket, TLS: b.auth.Gate(listener.Name).TLS(), HasPeers: listener.Name == b.settings.Cluster.Brokers.Listener,
		})
	}
	if b.authorizer, err = acl.Open(b.settings.ACL, b.logger, b.metrics); err != nil || httpAddr == "" {
		return err
	}
	socket, err := listen(ctx, httpAddr, "--http, which also takes off")
	if err != nil {
		return err
	}
	b.httpAddr = socket.Addr().String()
	b.console = console.Serve(socket, console.Options{
		Status: b.health.status, Metrics: b.metrics, TLS: b.auth.HTTP().TLS(), Logger: b.logger,
		Access: console.Access{Gate: b.auth.HTTP(), Authorizer: b.authorizer, Source: b.consoleSource.Load}, Hosts: b.hostNames(httpAddr),
	})
	return nil
}

func (b *Broker) openStorage(ctx context.Context, fsys vfs.FS) (_ *replica.Manager, err error) {
	for i, dir := range b.settings.Storage.Dirs {
		// The log manager knows directories by their absolute paths.
		if b.settings.Storage.Dirs[i], err = filepath.Abs(dir); err != nil {
			return nil, err
		}
	}
	options := b.settings.Storage
	b.retention = retention.New(b.logger, b.metrics)
	options.Logger, options.Metrics, options.FS, options.Retain = b.logger, b.metrics, fsys, b.retention.Retain
	if b.logs, err = logmanager.Open(options); err != nil {
		return nil, err
	}
	// Not earlier, so that a start that fails for an everyday reason prints that reason alone.
	b.settings.Warn(b.logger)
	b.settings.SetNodeID(b.logs.NodeID())

	err = b.openStore(metadata.Options{
		Dirs: options.Dirs, ReleaseReserve: b.logs.ReleaseReserve, Logger: b.logger, FS: fsys,
		Offline: func(dir string) error { return b.logs.Offline()[dir] },
	})
	if err != nil {
		return nil, err
	}
	offline := b.logs.Offline()
	online := slices.DeleteFunc(slices.Clone(options.Dirs), func(dir string) bool { return offline[dir] != nil })
	if err := adopt.Check(fsys, online, b.settings, b.store.Image()); err != nil {
		return nil, err
	}
	if err := replica.Claim(b.store, b.settings.NodeID); err != nil {
		return nil, err
	}
	joined, err := b.join()
	if err != nil {
		return nil, err
	}
	b.replicas, err = replica.Open(ctx, replica.Options{Logs: b.logs, Store: b.store, Settings: b.settings, Cluster: joined, Logger: b.logger})
	return b.replicas, err
}

// Addr returns the HOST:PORT of the first listener, for a client to bootstrap from.
func (b *Broker) Addr() string { return b.listeners[0].Socket.Addr().String() }

// HTTPAddr returns the HOST:PORT of the HTTP server, or "" if there is none.
func (b *Broker) HTTPAddr() string { return b.httpAddr }

// Wait returns nil when ctx ends or the broker is closed. It returns an error sooner if every log
// directory fails, or the node cannot stay in its cluster, since it can then serve nothing. Close is needed
// either way.
func (b *Broker) Wait(ctx context.Context) error {
	select {
	case <-b.logs.Failed():
		return fmt.Errorf("every log directory has failed: %s; repair the disk and start again",
			strings.Join(describeOffline(b.logs), "; "))
	case <-b.cluster.failed():
		return b.cluster.quorum.Err()
	case <-ctx.Done():
	case <-b.closed:
	}
	return nil
}

// Close lets the requests in progress finish, makes everything durable, and frees the ports and the
// directories. After an error the next start recovers as from a crash. Later calls return the same
// result.
func (b *Broker) Close() error {
	b.closeOnce.Do(func() {
		began := time.Now()
		if b.closeErr = b.stop(); b.closeErr == nil {
			b.logger.Info("stopped", "took", time.Since(began).Round(10*time.Microsecond))
		}
		close(b.closed)
	})
	return b.closeErr
}

// stop undoes as much of start as was done. The store goes before the logs, which hold the locks on
// its directories.
func (b *Broker) stop() error {
	b.health.stopping.Store(true)
	if b.closeConsole != nil {
		b.closeConsole()
	}
	if b.server != nil {
		b.replicas.Drain()
		b.server.Close()
	}
	if b.transactions != nil {
		b.examiner.Close()
		b.retention.Close()
		b.transactions.Close()
		b.groups.Close()
	}
	if b.replicas != nil {
		b.replicas.Close()
	}
	b.cluster.stop()
	var errs []error
	for _, listener := range b.listeners {
		if err := listener.Socket.Close(); !errors.Is(err, net.ErrClosed) {
			errs = append(errs, err)
		}
	}
	if b.store != nil {
		errs = append(errs, b.store.Close())
	}
	if b.logs != nil {
		errs = append(errs, b.logs.Close())
	}
	if b.console != nil {
		errs = append(errs, b.console.Close())
	}
	if b.auth != nil {
		b.auth.Close()
	}
	return errors.Join(append(errs, b.authorizer.Close())...)
}
