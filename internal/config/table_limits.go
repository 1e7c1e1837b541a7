package config

import (
	"errors"
	"strconv"
	"strings"
)

// Connections holds the limits on clients' connections.
type Connections struct {
	Max, MaxPerIP int
	// Overrides replaces MaxPerIP for some addresses and host names.
	Overrides map[string]int
	// SendBufferBytes and ReceiveBufferBytes are -1 to let the kernel choose.
	SendBufferBytes, ReceiveBufferBytes int
	MaxUnauthenticatedBytes             int
}

var (
	socketBuffer = intFrom(-1).where("a positive whole number, or -1", func(v value) bool { return v.integer != 0 })
	hostCounts   = anyText.where("a list of HOST:COUNT", func(v value) bool { return parseHostCounts(v.text) != nil })
)

// limitTable holds the settings for docs/limits.md that concern no other part.
var limitTable = []setting{
	{
		name: "socket.request.max.bytes", kind: intFrom(1), fallback: "104857600",
		doc:      "The largest request. A larger one closes its connection.",
		toBroker: func(b *Broker, v value) { b.SocketRequestMaxBytes = int(v.integer) },
	},
	{
		name: "sasl.server.max.receive.size", kind: intFrom(1), fallback: "524288",
		doc:      "The largest request from a client that has yet to authenticate.",
		toBroker: func(b *Broker, v value) { b.Connections.MaxUnauthenticatedBytes = int(v.integer) },
	},
	{
		name: "queued.max.request.bytes", kind: longFrom(-1), fallback: "-1",
		doc:      "The memory for the requests and replies of all connections together; -1 or 0 for 256 MiB, or less under a memory limit.",
		toBroker: func(b *Broker, v value) { b.QueuedMaxRequestBytes = v.integer },
	},
	{
		name: "max.connections", kind: intFrom(1), fallback: "100000",
		doc:      "The most client connections at once. A low ulimit -n or memory limit lowers it.",
		toBroker: func(b *Broker, v value) { b.Connections.Max = int(v.integer) },
	},
	{
		name: "max.connections.per.ip", kind: intFrom(0), fallback: "2147483647",
		doc:      "The most connections at once from one address. With 0, only the addresses in the overrides may connect.",
		toBroker: func(b *Broker, v value) { b.Connections.MaxPerIP = int(v.integer) },
	},
	{
		name: "max.connections.per.ip.overrides", kind: hostCounts,
		doc:      "Replaces max.connections.per.ip for some addresses. Host names are resolved at the start.",
		toBroker: func(b *Broker, v value) { b.Connections.Overrides = parseHostCounts(v.text) },
	},
	{
		name: "connections.max.idle.ms", kind: longFrom(-1).orUnlimited(), fallback: "600000",
		doc:      "The time after which an idle connection is closed.",
		toBroker: func(b *Broker, v value) { b.ConnectionsMaxIdle = v.delay() },
	},
	{
		name: "socket.send.buffer.bytes", kind: socketBuffer, fallback: "-1",
		doc:      "The kernel's send buffer for each connection; -1 lets the kernel tune it, which is faster on long links.",
		toBroker: func(b *Broker, v value) { b.Connections.SendBufferBytes = int(v.integer) },
	},
	{
		name: "socket.receive.buffer.bytes", kind: socketBuffer, fallback: "-1",
		doc:      "The kernel's receive buffer for each connection; -1 lets the kernel tune it.",
		toBroker: func(b *Broker, v value) { b.Connections.ReceiveBufferBytes = int(v.integer) },
	},
}

// parseHostCounts returns nil if an item is not HOST:COUNT. An IPv6 address may have brackets.
func parseHostCounts(text string) map[string]int {
	counts := map[string]int{}
	for _, item := range splitList(text) {
		colon := strings.LastIndexByte(item, ':')
		count, err := strconv.ParseUint(strings.TrimSpace(item[colon+1:]), 10, 31)
		host := strings.Trim(item[:max(colon, 0)], "[] ")
		if err != nil || host == "" {
			return nil
		}
		counts[host] = int(count)
	}
	return counts
}

func (c Connections) check() error {
	if c.MaxPerIP == 0 && len(c.Overrides) == 0 {
		return errors.New("max.connections.per.ip is 0 and max.connections.per.ip.overrides is empty, so no client could connect")
	}
	return nil
}
