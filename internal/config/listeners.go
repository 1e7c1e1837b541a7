package config

import (
	"errors"
	"fmt"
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

// Listener is a port for clients.
type Listener struct {
	Name string
	// Bind has an empty host for every interface, and port 0 for any free one.
	Bind Endpoint
	// Advertised is what clients are told. Its empty host and port 0 stand for those that each client
	// connected to.
	Advertised Endpoint
}

// resolveListeners returns the listeners to open, which are all but the controller's.
func (b *Broker) resolveListeners() ([]Listener, error) {
	listeners, err := b.clientEndpoints("listeners")
	if err != nil {
		return nil, err
	}
	if len(listeners) == 0 {
		return nil, errors.New("listeners has only controller listeners: add one for clients, such as PLAINTEXT://:9092")
	}
	for _, listener := range listeners {
		if err := b.checkProtocol(listener.Name); err != nil {
			return nil, err
		}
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

// checkProtocol refuses to serve in the clear a listener that was meant to be protected.
func (b *Broker) checkProtocol(listener string) error {
	protocols, _ := b.value("listener.security.protocol.map")
	protocol := ""
	for _, entry := range protocols.list {
		name, mapped, _ := strings.Cut(strings.ToUpper(entry), ":")
		if strings.TrimSpace(name) == listener {
			protocol = strings.TrimSpace(mapped)
		}
	}
	switch {
	case protocol == plaintext, protocol == "" && listener == plaintext:
		return nil
	case protocol == "":
		return fmt.Errorf("listener %s has no protocol: add %[1]s:PLAINTEXT to listener.security.protocol.map, "+
			"or name it in controller.listener.names", listener)
	}
	return fmt.Errorf("listener %s asks for %s, but only PLAINTEXT is supported: remove it, or run without that protection by making it PLAINTEXT",
		listener, quote(protocol))
}
