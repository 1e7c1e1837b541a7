package broker

import (
	"net"
	"slices"

	"github.com/cordwood/cordwood/internal/config"
)

// warnOfExposure names the ports beyond loopback that let anyone in, or that carry passwords in the clear.
func (b *Broker) warnOfExposure(name string, addr net.Addr, security config.Security, encrypted bool) {
	sendsSecrets := func(m config.Mechanism) bool {
		return name == "HTTP" || m.Name == config.Plain || m.Name == config.OAuthBearer
	}
	switch {
	case addr.(*net.TCPAddr).IP.IsLoopback():
	case !security.RequiresSignIn():
		b.logger.Warn("anyone who can reach this port is let in without signing in; see docs/security.md", "listener", name, "address", addr)
	case !encrypted && security.SASL != nil && slices.ContainsFunc(security.SASL.Mechanisms, sendsSecrets):
		b.logger.Warn("passwords and tokens reach this port unencrypted; see docs/security.md", "listener", name, "address", addr)
	}
}

func (b *Broker) warnOfExposedPorts() {
	for i, listener := range b.settings.Listeners {
		b.warnOfExposure(listener.Name, b.listeners[i].Socket.Addr(), listener.Security, listener.TLS != nil)
		if listener.Name == b.settings.HTTP.Listener && b.console != nil {
			b.warnOfExposure("HTTP", b.console.Addr(), listener.Security, b.settings.HTTP.TLS != nil)
		}
	}
}
