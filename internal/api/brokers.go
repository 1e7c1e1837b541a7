// How the brokers of a cluster look to one client.

package api

import (
	"cmp"
	"slices"

	"github.com/cordwood/cordwood/internal/config"
	"github.com/cordwood/cordwood/internal/metadata"
)

// reachableBroker is a broker at its endpoint for the client's listener.
type reachableBroker struct {
	id int32
	config.Endpoint
	rack   *string
	fenced bool
}

// broker reports false for one that has not registered, or lacks the client's listener.
func (c call) broker(image *metadata.Image, node int32) (reachableBroker, bool) {
	registered, _ := image.Broker(node)
	endpoint, listens := registered.Endpoints[c.client.Listener]
	found := reachableBroker{id: node, Endpoint: config.Endpoint(endpoint), fenced: registered.State == metadata.Fenced}
	if node == c.replicas.NodeID() && len(image.Brokers()) <= 1 {
		found.Endpoint, registered.Rack, listens = c.endpoint(), c.settings.Rack, true
	}
	if registered.Rack != "" {
		found.rack = new(registered.Rack)
	}
	return found, listens
}

// brokers returns them in order of id.
func (c call) brokers(image *metadata.Image, withFenced bool) (brokers []reachableBroker) {
	registrations := image.Brokers()
	if len(registrations) == 0 {
		registrations = []metadata.Broker{{ID: c.replicas.NodeID()}}
	}
	for _, registered := range registrations {
		if found, listens := c.broker(image, registered.ID); listens && (withFenced || !found.fenced) {
			brokers = append(brokers, found)
		}
	}
	return brokers
}

// controllerID is the broker that clients send their changes to. Any would do, and the quorum's leader saves a hop.
func (c call) controllerID(brokers []reachableBroker) int32 {
	if cluster := c.replicas.Cluster(); cluster != nil {
		if leader := cluster.Quorum.Status().Leader; slices.ContainsFunc(brokers, func(b reachableBroker) bool { return b.id == leader && !b.fenced }) {
			return leader
		}
	}
	return c.replicas.NodeID()
}

// endpoint returns the address at which this client should reach a broker that is alone.
func (c call) endpoint() config.Endpoint {
	var advertised config.Endpoint
	for _, listener := range c.settings.Listeners {
		if listener.Name == c.client.Listener {
			advertised = listener.Advertised
		}
	}
	return config.Endpoint{
		Host: cmp.Or(advertised.Host, c.client.Local.Addr().String()),
		Port: cmp.Or(advertised.Port, int32(c.client.Local.Port())),
	}
}
