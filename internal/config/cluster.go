package config

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"
)

const noReplicas = "a lone broker keeps one copy of each partition; see docs/cluster.md"

const rackAwareSelector = "org.apache.kafka.common.replica.RackAwareReplicaSelector"

// Cluster says how a node finds and reaches the others. Only the times are set for a lone broker.
type Cluster struct {
	// Seeds are the addresses of the first voters' controller listeners.
	Seeds []string
	// Address is this node's among the seeds, if controller.quorum.voters names it.
	Address string
	// IsBroker is false for a node that is only a controller.
	IsBroker bool
	// Controllers and Brokers are how it reaches those.
	Controllers, Brokers Peer

	ElectionTimeout, SessionTimeout, ReplicaLagTime time.Duration
	BalanceLeaders                                  bool
	BalanceInterval                                 time.Duration
	// ReadsByRack sends consumers to a replica in their rack.
	ReadsByRack bool
}

// IsLone reports whether the broker runs without a quorum.
func (c *Cluster) IsLone() bool { return len(c.Seeds) == 0 }

// Peer is the client's side of one listener of the other nodes.
type Peer struct {
	Listener string
	// Properties are as in a client.properties. They hold secrets.
	Properties map[string]string
}

var clusterTable = []setting{
	{
		name: "process.roles", kind: listOf("broker", "controller"),
		doc: "Whether the node keeps partitions, votes, or both. By default it is a broker, and a controller if it has that listener.",
	},
	{
		name: "controller.quorum.voters", kind: anyList,
		doc: "The voters that form the cluster, each ID@HOST:PORT of its controller listener. Without any, the broker runs alone.",
	},
	{name: "controller.quorum.bootstrap.servers", kind: anyList, doc: "The same, each as HOST:PORT."},
	{name: "controller.listener.names", kind: anyList, doc: "The listener for the quorum's traffic. Only the first is used."},
	{name: "sasl.mechanism.controller.protocol", kind: anyText, fallback: kerberos, doc: "The mechanism by which a node signs in to controllers."},
	{name: "inter.broker.listener.name", kind: anyText, doc: "The listener at which brokers reach each other. By default, the first."},
	{
		name: "security.inter.broker.protocol", kind: oneOf(plaintext, "SSL", "SASL_PLAINTEXT", "SASL_SSL"),
		doc: "Names that listener by its protocol.",
	},
	{name: "sasl.mechanism.inter.broker.protocol", kind: anyText, fallback: kerberos, doc: "The mechanism by which a broker signs in to the others."},
	{
		name: "controller.quorum.election.timeout.ms", kind: intBetween(50, 600_000), fallback: "500",
		doc:      "A voter that hears no leader for between this and twice as long stands for election.",
		toBroker: func(b *Broker, v value) { b.Cluster.ElectionTimeout = v.duration() },
	},
	{
		name: "broker.session.timeout.ms", kind: intFrom(100), fallback: "3000",
		doc:      "How long a broker may be silent before it is fenced. One whose port refuses connections is fenced sooner.",
		toBroker: func(b *Broker, v value) { b.Cluster.SessionTimeout = v.duration() },
	},
	{
		name: "replica.lag.time.max.ms", kind: longFrom(1000), fallback: "30000",
		doc:      "How long a follower may be behind before it leaves the in-sync set.",
		toBroker: func(b *Broker, v value) { b.Cluster.ReplicaLagTime = v.duration() },
	},
	{
		name: "replica.selector.class", kind: anyText.where(rackAwareSelector, func(v value) bool { return v.text == "" || v.text == rackAwareSelector }).
			because("Java plug-ins cannot be loaded"),
		doc:      "If it is set, a consumer with a client.rack reads from a replica in that rack, if one is in sync.",
		toBroker: func(b *Broker, v value) { b.Cluster.ReadsByRack = v.text != "" },
	},
	{
		name: "auto.leader.rebalance.enable", kind: boolean, fallback: "true",
		doc:      "Whether partitions go back to their first replicas by themselves.",
		toBroker: func(b *Broker, v value) { b.Cluster.BalanceLeaders = v.boolean },
	},
	{
		name: "leader.imbalance.check.interval.seconds", kind: intFrom(1), fallback: "300",
		doc:      "How often that is done.",
		toBroker: func(b *Broker, v value) { b.Cluster.BalanceInterval = v.times(1000).duration() },
	},
}

// resolveRoles fills in Seeds and the roles, and returns the controller listener if one is to be opened.
// listen says that the listeners are about to be replaced by one.
func (b *Broker) resolveRoles(listen bool) (controller *Listener, err error) {
	if b.Cluster.Seeds, b.Cluster.Address, err = b.seeds(); err != nil {
		return nil, err
	}
	names, _ := b.value("controller.listener.names")
	roles, _ := b.value("process.roles")
	if len(names.list) > 0 {
		b.Cluster.Controllers.Listener = strings.ToUpper(names.list[0])
		if controller, err = b.controllerListener(); err != nil {
			return nil, err
		}
	}
	b.Cluster.IsBroker = len(roles.list) == 0 || slices.Contains(roles.list, "broker")
	votes := slices.Contains(roles.list, "controller") || len(roles.list) == 0 && (controller != nil || b.Cluster.Address != "")
	switch alone := len(b.Cluster.Seeds) == 0 || len(b.Cluster.Seeds) == 1 && votes && (controller == nil || listen); {
	case alone && len(roles.list) == 1:
		return nil, fmt.Errorf("process.roles is only %s, so set controller.quorum.voters and the controller listener", roles.text)
	case alone:
		b.Cluster.Seeds, b.Cluster.Address = nil, ""
		return nil, nil
	case b.NodeID < 0:
		return nil, errors.New("a node of a cluster needs a node.id of its own")
	case len(names.list) == 0:
		return nil, errors.New("controller.quorum.voters needs controller.listener.names, such as CONTROLLER")
	case votes && controller == nil:
		return nil, fmt.Errorf("a controller needs its listener: add %s://HOST:9093 to listeners", b.Cluster.Controllers.Listener)
	case !votes && b.Cluster.Address != "":
		return nil, fmt.Errorf("controller.quorum.voters names node %d, so process.roles must include controller", b.NodeID)
	case !votes:
		return nil, nil
	}
	return controller, nil
}

func (b *Broker) seeds() (seeds []string, own string, _ error) {
	isAddress := func(text string) bool {
		host, port, _ := net.SplitHostPort(text)
		return text != "" && host != "" && port != "0" && CheckAddress(text) == nil
	}
	voters, _ := b.value("controller.quorum.voters")
	var ids []int64
	for _, entry := range voters.list {
		idText, address, _ := strings.Cut(entry, "@")
		id, err := strconv.ParseInt(idText, 10, 32)
		if err != nil || id < 0 || !isAddress(address) {
			return nil, "", fmt.Errorf("controller.quorum.voters cannot hold %s: write ID@HOST:PORT, such as 1@10.0.0.1:9093", quote(entry))
		}
		if slices.Contains(ids, id) || slices.Contains(seeds, address) {
			return nil, "", fmt.Errorf("controller.quorum.voters has the id or the address of %s twice", quote(entry))
		}
		if ids, seeds = append(ids, id), append(seeds, address); id == int64(b.NodeID) {
			own = address
		}
	}
	if len(seeds) > 0 {
		return seeds, own, nil
	}
	servers, _ := b.value("controller.quorum.bootstrap.servers")
	for _, address := range servers.list {
		if !isAddress(address) {
			return nil, "", fmt.Errorf("controller.quorum.bootstrap.servers cannot hold %s: write HOST:PORT, such as 10.0.0.1:9093", quote(address))
		}
	}
	return servers.list, "", nil
}

func (b *Broker) controllerListener() (controller *Listener, _ error) {
	for _, key := range []string{"listeners", "advertised.listeners"} {
		entries, _ := b.value(key)
		for _, entry := range entries.list {
			switch listener, ok := parseListener(entry); {
			case !ok || listener.Name != b.Cluster.Controllers.Listener: // A malformed one is reported with the others.
			case key == "listeners" && controller != nil:
				return nil, fmt.Errorf("listeners names %s twice: give each listener its own name", listener.Name)
			case key == "listeners":
				listener.Controller, controller = true, &listener
			case controller != nil:
				controller.Advertised = listener.Bind
			}
		}
	}
	return controller, nil
}

// resolvePeers follows resolveListeners.
func (b *Broker) resolvePeers() (err error) {
	c := &b.Cluster
	for _, throttle := range throttleTable {
		if _, given := b.given[throttle.name]; given {
			return fmt.Errorf("%s can be set only at run time, as Kafka's tools do, since other brokers must know it", throttle.name)
		}
	}
	if c.IsLone() {
		for _, key := range []string{
			"default.replication.factor", "offsets.topic.replication.factor", "transaction.state.log.replication.factor", "transaction.state.log.min.isr",
		} {
			if v, _ := b.value(key); v.integer > 1 {
				return fmt.Errorf("%s cannot be %d, because %s", key, v.integer, noReplicas)
			}
		}
		return nil
	}
	if c.Controllers.Properties, err = b.peerProperties(c.Controllers.Listener, "sasl.mechanism.controller.protocol"); err != nil {
		return err
	}
	if p := c.Controllers.Properties; strings.HasPrefix(p["security.protocol"], "SASL") && strings.HasPrefix(p["sasl.mechanism"], "SCRAM") {
		return errors.New("sasl.mechanism.controller.protocol cannot be SCRAM, whose users a node gets only from the quorum; " +
			"use PLAIN, OAUTHBEARER or client certificates for the controller listener")
	}
	if !c.IsBroker {
		return nil
	}
	name, _ := b.value("inter.broker.listener.name")
	protocol, _ := b.value("security.inter.broker.protocol")
	c.Brokers.Listener = strings.ToUpper(cmp.Or(name.text, protocol.text, b.Listeners[0].Name))
	if !slices.ContainsFunc(b.Listeners, func(l Listener) bool { return l.Name == c.Brokers.Listener && !l.Controller }) {
		return fmt.Errorf("brokers are to reach each other at %s, which is not a listener for clients; correct inter.broker.listener.name", quote(c.Brokers.Listener))
	}
	c.Brokers.Properties, err = b.peerProperties(c.Brokers.Listener, "sasl.mechanism.inter.broker.protocol")
	return err
}

// peerProperties are a listener's own settings, as in Kafka: its key store is the client's certificate, and the
// username and password in its JAAS line are the client's.
func (b *Broker) peerProperties(listener, mechanismKey string) (map[string]string, error) {
	protocol, err := b.protocol(listener)
	mechanism, _ := b.value(mechanismKey)
	properties := map[string]string{"security.protocol": protocol, "sasl.mechanism": strings.ToUpper(mechanism.text)}
	view := listenerView{broker: b, listener: listener, mechanism: properties["sasl.mechanism"]}
	for _, s := range listenerTable {
		family, _, _ := strings.Cut(strings.ToUpper(s.name), ".")
		if key, given := view.find(s.name); given && strings.Contains(protocol, family) {
			properties[s.name] = b.given[key]
		}
	}
	return properties, err
}
