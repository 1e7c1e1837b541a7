package config

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

const plaintext = "PLAINTEXT"

// Endpoint is a host and a port.
type Endpoint struct {
	Host string
	Port int32
}

// String returns the endpoint as package net takes it.
func (e Endpoint) String() string { return net.JoinHostPort(e.Host, strconv.Itoa(int(e.Port))) }

// Listener is a port to open.
type Listener struct {
	Name string
	// Controller says that it is for the quorum's traffic, and not for clients. It then comes last.
	Controller bool
	// Bind has an empty host for every interface, and port 0 for any free one.
	Bind Endpoint
	// Advertised is what clients are told. Its empty host and port 0 stand for those that each client
	// connected to.
	Advertised Endpoint
	Security
}

// resolveListeners fills in Listeners and HTTP, and accepts the inputs that belong to single listeners.
func (b *Broker) resolveListeners(listen string, inputs map[string]input) (err error) {
	controller, err := b.resolveRoles(listen != "")
	if err != nil {
		return err
	}
	if listen != "" {
		if err := b.moveListeners(listen); err != nil {
			return err
		}
	}
	if b.Listeners, err = b.addresses(); err != nil {
		return err
	}
	if controller != nil {
		b.Listeners = append(b.Listeners, *controller)
	}
	for _, name := range slices.Sorted(maps.Keys(inputs)) {
		if !strings.HasPrefix(name, listenerPrefix) {
			continue
		}
		if err := b.acceptForListener(name, inputs[name]); err != nil {
			return fmt.Errorf("%s: %w", inputs[name].origin, err)
		}
	}
	for i := range b.Listeners {
		if b.Listeners[i].Security, err = b.security(b.Listeners[i].Name); err != nil {
			return err
		}
	}
	if b.HTTP, err = b.resolveHTTP(); err != nil {
		return err
	}
	return b.resolvePeers()
}

// moveListeners replaces the listeners with one at address. A sole listener keeps its name, and so its settings.
func (b *Broker) moveListeners(address string) error {
	listeners, err := b.clientEndpoints("listeners")
	if err != nil {
		return err
	}
	name := plaintext
	for _, listener := range listeners {
		protocol, err := b.protocol(listener.Name)
		switch {
		case err != nil:
			return err
		case len(listeners) == 1:
			name = listener.Name
		case protocol != plaintext:
			return fmt.Errorf("--listen would replace several listeners, of which %s uses %s: "+
				"leave it out, and give the addresses in the listeners setting", listener.Name, protocol)
		}
	}
	b.given["listeners"] = name + "://" + address
	return nil
}

// addresses returns the listeners for clients, without their security.
func (b *Broker) addresses() ([]Listener, error) {
	listeners, err := b.clientEndpoints("listeners")
	if err != nil {
		return nil, err
	}
	if !b.Cluster.IsBroker && len(listeners) > 0 {
		return nil, fmt.Errorf("process.roles is only controller, so take %s out of listeners", listeners[0].Name)
	}
	if len(listeners) == 0 && b.Cluster.IsBroker {
		return nil, errors.New("listeners has only controller listeners: add one for clients, such as PLAINTEXT://:9092")
	}
	advertised, err := b.clientEndpoints("advertised.listeners")
	if err != nil {
		return nil, err
	}
	for _, entry := range advertised {
		i := slices.IndexFunc(listeners, func(l Listener) bool { return l.Name == entry.Name })
		if i < 0 {
			return nil, fmt.Errorf("advertised.listeners names %s, which is not in listeners: add it there, or remove it", entry.Name)
		}
		if address, err := netip.ParseAddr(entry.Bind.Host); err == nil && address.IsUnspecified() {
			return nil, fmt.Errorf("advertised.listeners cannot name %s: give an address that clients can reach, or remove it", address)
		}
		listeners[i].Advertised = entry.Bind
	}
	return listeners, nil
}

// clientEndpoints parses a list of listeners, leaving the controller's out.
func (b *Broker) clientEndpoints(key string) ([]Listener, error) {
	entries, _ := b.value(key)
	controllers, _ := b.value("controller.listener.names")
	var listeners []Listener
	for _, entry := range entries.list {
		listener, ok := parseListener(entry)
		if !ok {
			return nil, fmt.Errorf("%s cannot hold %s: write NAME://HOST:PORT, such as PLAINTEXT://localhost:9092", key, quote(entry))
		}
		if slices.ContainsFunc(listeners, func(l Listener) bool { return l.Name == listener.Name }) {
			return nil, fmt.Errorf("%s names %s twice: give each listener its own name", key, listener.Name)
		}
		if !slices.ContainsFunc(controllers.list, func(name string) bool { return strings.EqualFold(name, listener.Name) }) {
			listeners = append(listeners, listener)
		}
	}
	return listeners, nil
}

func parseListener(text string) (Listener, bool) {
	name, address, _ := strings.Cut(text, "://")
	host, portText, splitErr := net.SplitHostPort(address)
	port, portErr := strconv.ParseUint(portText, 10, 16)
	listener := Listener{Name: strings.ToUpper(name), Bind: Endpoint{Host: host, Port: int32(port)}}
	return listener, splitErr == nil && portErr == nil && name != "" && isPlainWord(name) && isPlainWord(host)
}

// CheckAddress checks the form of an address to listen on, if one is given.
func CheckAddress(address string) error {
	if _, ok := parseListener(plaintext + "://" + address); !ok && address != "" {
		return fmt.Errorf("cannot listen on %s: write HOST:PORT, or :PORT for every interface", quote(address))
	}
	return nil
}

// isPlainWord reports whether text could be a listener's name, a host name or an IP address.
func isPlainWord(text string) bool {
	const maxBytes = 255
	return len(text) <= maxBytes && strings.Trim(strings.ToLower(text), "abcdefghijklmnopqrstuvwxyz0123456789-._:%") == ""
}

// protocol returns one of Kafka's four. A listener that is named for one needs no entry in the map.
func (b *Broker) protocol(listener string) (string, error) {
	known := []string{plaintext, "SSL", "SASL_PLAINTEXT", "SASL_SSL"}
	protocols, _ := b.value("listener.security.protocol.map")
	var mapped []string
	for _, entry := range protocols.list {
		name, protocol, _ := strings.Cut(strings.ToUpper(entry), ":")
		if strings.TrimSpace(name) == listener {
			mapped = append(mapped, strings.TrimSpace(protocol))
		}
	}
	switch mapped = slices.Compact(mapped); {
	case len(mapped) == 0 && slices.Contains(known, listener):
		return listener, nil
	case len(mapped) == 0 && listener == b.Cluster.Controllers.Listener && b.given["listener.security.protocol.map"] == "":
		return plaintext, nil
	case len(mapped) == 0:
		return "", fmt.Errorf("listener %s has no protocol: add %[1]s:PLAINTEXT to listener.security.protocol.map, "+
			"with SSL, SASL_PLAINTEXT or SASL_SSL in place of PLAINTEXT to protect it, or name it in controller.listener.names", listener)
	case len(mapped) > 1 || !slices.Contains(known, mapped[0]):
		return "", fmt.Errorf("listener.security.protocol.map gives %s the protocol %s: give it one of %s",
			listener, quote(strings.Join(mapped, " and ")), strings.Join(known, ", "))
	}
	return mapped[0], nil
}

// warnOfListeners logs the protection that the settings speak of and that no listener has.
func (b *Broker) warnOfListeners(logger *slog.Logger) {
	if len(b.withoutKerberos) > 0 {
		logger.Warn("GSSAPI (Kerberos) is not supported, so only the other mechanisms are offered", "listeners", strings.Join(b.withoutKerberos, ", "))
	}
	used := map[string]bool{"ssl": b.HTTP.TLS != nil}
	for _, listener := range b.Listeners {
		used["ssl"], used["sasl"] = used["ssl"] || listener.TLS != nil, used["sasl"] || listener.SASL != nil
	}
	var unused []string
	for _, name := range slices.Sorted(maps.Keys(b.given)) {
		key := name
		if _, s := splitListenerKey(name, listenerTable); s != nil {
			key = s.name
		}
		if family, _, _ := strings.Cut(key, "."); (family == "ssl" || family == "sasl") && !used[family] && name != "sasl.scram.initial.users" {
			unused = append(unused, name)
		}
	}
	if len(unused) > 0 {
		logger.Warn("these settings protect nothing, since no listener has a protocol that uses them", "settings", strings.Join(unused, ", "))
	}
}
