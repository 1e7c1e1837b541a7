package broker

import (
	"cmp"
	"context"
	"net"
	"slices"
	"strconv"
	"sync"

	"github.com/cordwood/cordwood/internal/api"
	"github.com/cordwood/cordwood/internal/browse"
	"github.com/cordwood/cordwood/internal/config"
	"github.com/cordwood/cordwood/internal/console"
	"github.com/cordwood/cordwood/internal/vfs"
)

// hostNames returns the names that the broker has been told are its own.
func (b *Broker) hostNames(httpAddr string) []string {
	names := append([]string{httpAddr}, b.settings.HTTP.AllowedHosts...)
	for _, listener := range b.settings.Listeners {
		names = append(names, listener.Bind.Host, listener.Advertised.Host)
	}
	return names
}

// openConsole gives the console something to show. A node of a cluster keeps its history even without an HTTP port, for
// the consoles of the others. One that is only a controller has no way to reach the brokers.
func (b *Broker) openConsole(handler *api.Handler, fsys vfs.FS) {
	if alone := b.replicas.Cluster() == nil; alone && b.console == nil || !alone && !b.settings.Cluster.IsBroker {
		return
	}
	source := &console.Source{
		Replicas: b.replicas, Browser: handler.Browser(), Diagnose: handler.Diagnose, Listener: b.settings.HTTP.Listener, Rack: b.settings.Rack,
	}
	if i := slices.IndexFunc(b.settings.Listeners, func(l config.Listener) bool { return l.Name == source.Listener }); i >= 0 {
		source.Address = advertised(b.settings.Listeners[i].Advertised, b.listeners[i].Socket.Addr())
	}
	b.consoleSource.Store(source)

	ctx, cancel := context.WithCancel(context.Background())
	var sampling sync.WaitGroup
	sampling.Go(func() {
		source.Browser.Sample(ctx, func() browse.Reading { return b.read(handler, cmp.Or[vfs.FS](fsys, vfs.OS{})) })
	})
	b.closeConsole = func() {
		b.consoleSource.Store(nil)
		cancel()
		sampling.Wait()
	}
}

func advertised(endpoint config.Endpoint, bound net.Addr) string {
	host, port, _ := net.SplitHostPort(bound.String())
	if endpoint.Port != 0 {
		port = strconv.Itoa(int(endpoint.Port))
	}
	return net.JoinHostPort(cmp.Or(endpoint.Host, host), port)
}

func (b *Broker) read(handler *api.Handler, fsys vfs.FS) browse.Reading {
	reading, offline := handler.Traffic(), b.logs.Offline()
	for _, dir := range b.settings.Storage.Dirs {
		if offline[dir] != nil {
			continue
		}
		if usage, err := fsys.Usage(dir); err == nil {
			reading.NoteDisk(usage.TotalBytes-usage.FreeBytes, usage.TotalBytes)
		}
	}
	return reading
}
