package broker

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"net"
	"net/netip"
	"runtime/debug"
	"slices"

	"github.com/cordwood/cordwood/internal/volume"
	"github.com/cordwood/cordwood/internal/wire"
)

// The memory that a connection takes outside the budget: its goroutines and its smallest buffer, and with
// TLS the state of a handshake or the largest record that it has received.
const (
	plainConnectionBytes = 16 << 10
	tlsConnectionBytes   = 64 << 10
)

// wireOptions works out the limits on connections. If the process has a memory limit (GOMEMLIMIT), they
// and their budget get a quarter of it each.
func (b *Broker) wireOptions(ctx context.Context) (wire.Options, error) {
	limits, share := b.settings.Connections, debug.SetMemoryLimit(-1)/4
	connectionBytes := int64(plainConnectionBytes)
	if slices.ContainsFunc(b.listeners, func(l wire.Listener) bool { return l.TLS != nil }) {
		connectionBytes = tlsConnectionBytes
	}
	var unsentBytes int64
	if share < math.MaxInt64/4 {
		unsentBytes = share / 4
	}
	_, spareDescriptors := volume.SplitDescriptors()
	if !b.settings.Cluster.IsLone() {
		spareDescriptors -= spareDescriptors / 8 // For the other nodes.
	}
	overrides, err := resolveOverrides(ctx, limits.Overrides)
	return wire.Options{
		MaxRequestBytes:         b.settings.SocketRequestMaxBytes,
		MaxUnauthenticatedBytes: limits.MaxUnauthenticatedBytes,
		MemoryBytes:             cmp.Or(max(b.settings.QueuedMaxRequestBytes, 0), min(wire.DefaultMemoryBytes, share)),
		MaxConnections:          min(limits.Max, spareDescriptors, int(max(share/connectionBytes, 1))),
		MaxConnectionsPerIP:     cmp.Or(limits.MaxPerIP, -1),
		ConnectionOverrides:     overrides,
		SendBufferBytes:         limits.SendBufferBytes,
		ReceiveBufferBytes:      limits.ReceiveBufferBytes,
		UnsentBytes:             unsentBytes,
		IdleTimeout:             b.settings.ConnectionsMaxIdle,
		Logger:                  b.logger,
		Metrics:                 b.metrics,
	}, err
}

// resolveOverrides gives an address that is named twice the lower count.
func resolveOverrides(ctx context.Context, byHost map[string]int) (map[netip.Addr]int, error) {
	counts := map[netip.Addr]int{}
	for _, host := range slices.Sorted(maps.Keys(byHost)) {
		addresses, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
		if err != nil {
			return nil, fmt.Errorf("max.connections.per.ip.overrides names %q, which has no address: %w", host, err)
		}
		for _, address := range addresses {
			address = address.Unmap().WithZone("")
			if count, named := counts[address]; !named || byHost[host] < count {
				counts[address] = byHost[host]
			}
		}
	}
	return counts, nil
}
