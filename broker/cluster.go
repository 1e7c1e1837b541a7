package broker

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strconv"

	"github.com/cordwood/cordwood/internal/api"
	"github.com/cordwood/cordwood/internal/clientconfig"
	"github.com/cordwood/cordwood/internal/config"
	"github.com/cordwood/cordwood/internal/controller"
	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/internal/peer"
	"github.com/cordwood/cordwood/internal/quorum"
	"github.com/cordwood/cordwood/internal/replica"
	"github.com/cordwood/cordwood/internal/wire"
)

// maxControllerConnections leaves most descriptors to clients. A node takes a few.
const maxControllerConnections = 1024

// controllerMemoryBytes is the budget of the controller listener. A snapshot that is larger overdraws it.
const controllerMemoryBytes = 64 << 20

// cluster holds the parts that a lone broker lacks. They start before the logs are loaded, since the
// quorum may need this node's vote meanwhile.
type cluster struct {
	pools      []*peer.Pool
	quorum     *quorum.Node
	server     *wire.Server
	controller *controller.Controller
}

// openStore gives a node whose metadata is damaged a new store, if there are others to fill it.
func (b *Broker) openStore(options metadata.Options) (err error) {
	c := &b.settings.Cluster
	if b.store, err = metadata.Open(options); err != nil && (len(c.Seeds) > 1 || !c.IsLone() && b.controllerListener() < 0) {
		b.store, err = metadata.SetAside(options, err, quorum.NewIdentity(b.settings.NodeID, true))
	}
	return err
}

func (b *Broker) controllerListener() int {
	for i, listener := range b.settings.Listeners {
		if listener.Controller {
			return i
		}
	}
	return -1
}

// join returns nil for a lone broker.
func (b *Broker) join() (_ *replica.Cluster, err error) {
	c, image := &b.settings.Cluster, b.store.Image()
	if c.IsLone() {
		if image.Consensus().MemberID != 0 {
			if _, err = b.store.Commit(metadata.Disband{}); err != nil && b.store.Err() == nil {
				err = errors.New("the log directories are those of a node in a cluster; start it with that cluster's controller.quorum.voters and listeners")
			}
		}
		return nil, err
	}
	if partition, found := b.logs.AnyPartition(); found && image.Sequence() == 0 {
		return nil, replica.NoMetadataError(partition)
	}
	joined := &replica.Cluster{Listener: c.Brokers.Listener, Endpoints: map[string]metadata.Endpoint{}}
	options := quorum.Options{
		Store: b.store, NodeID: b.settings.NodeID, IsBroker: c.IsBroker, Seeds: c.Seeds,
		ClusterID: b.logs.ClusterID(), SetClusterID: b.logs.SetClusterID, ElectionTimeout: c.ElectionTimeout, Logger: b.logger,
	}
	for i, listener := range b.settings.Listeners {
		endpoint, err := reachable(listener, b.listeners[i].Socket.Addr())
		switch {
		case err != nil:
			return nil, err
		case listener.Controller:
			options.Address = cmp.Or(c.Address, endpoint.String())
		default:
			joined.Endpoints[listener.Name] = metadata.Endpoint(endpoint)
		}
	}
	if options.Network, err = b.newPool(c.Controllers, false); err != nil {
		return nil, err
	}
	if joined.Network, err = b.newPool(c.Brokers, true); err != nil {
		return nil, err
	}
	if joined.Quorum, err = quorum.Start(options); err != nil {
		return nil, err
	}
	b.cluster.quorum, b.cluster.controller = joined.Quorum, controller.Start(joined.Quorum, b.settings, b.logger)
	b.health.quorum.Store(joined.Quorum)
	if i := b.controllerListener(); i >= 0 {
		handler := api.NewController(joined.Quorum, api.Options{Auth: b.auth, Authorizer: b.authorizer, Settings: b.settings, Logger: b.logger})
		b.cluster.server = wire.Serve(handler, b.listeners[i:i+1], wire.Options{
			MaxConnections: maxControllerConnections, MemoryBytes: controllerMemoryBytes,
			MaxUnauthenticatedBytes: b.settings.Connections.MaxUnauthenticatedBytes, Logger: b.logger,
		})
	}
	return joined, nil
}

// reachable returns what other nodes are told of a listener.
func reachable(listener config.Listener, bound net.Addr) (endpoint config.Endpoint, err error) {
	endpoint = config.Endpoint{Host: cmp.Or(listener.Advertised.Host, listener.Bind.Host), Port: cmp.Or(listener.Advertised.Port, int32(bound.(*net.TCPAddr).Port))}
	if address, _ := netip.ParseAddr(endpoint.Host); endpoint.Host == "" || address.IsUnspecified() {
		if endpoint.Host, err = os.Hostname(); err != nil {
			return endpoint, fmt.Errorf("this host has no name for listener %s; set advertised.listeners: %w", listener.Name, err)
		}
	}
	return endpoint, nil
}

// newPool refuses settings with which it could not sign in, unless the node may never have another to talk to.
func (b *Broker) newPool(to config.Peer, introduce bool) (*peer.Pool, error) {
	security := func() (clientconfig.Config, error) {
		c, err := clientconfig.FromProperties(to.Properties)
		if err != nil {
			err = fmt.Errorf("to reach other nodes at listener %s, with its settings and the sasl.mechanism.* for it: %w", to.Listener, err)
		}
		return c, err
	}
	if _, err := security(); err != nil && (len(b.settings.Cluster.Seeds) > 1 || b.controllerListener() < 0) {
		return nil, err
	}
	pool := peer.NewPool(peer.Options{ClientID: "cordwood-node-" + strconv.Itoa(int(b.settings.NodeID)), Introduce: introduce, Security: security})
	b.cluster.pools = append(b.cluster.pools, pool)
	return pool, nil
}

// failed returns a channel that is closed if the node drops out of the quorum for good.
func (c *cluster) failed() <-chan struct{} {
	if c.quorum == nil {
		return nil
	}
	return c.quorum.Done()
}

func (c *cluster) stop() {
	if c.quorum != nil {
		c.controller.Close()
		c.quorum.Resign()
		c.quorum.Close()
	}
	if c.server != nil {
		c.server.Close()
	}
	for _, pool := range c.pools {
		pool.Close()
	}
}
