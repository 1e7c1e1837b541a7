package broker

import (
	"cmp"
	"log/slog"
	"maps"

	"github.com/cordwood/cordwood/internal/config"
	"github.com/cordwood/cordwood/internal/replica"
	"github.com/cordwood/cordwood/internal/vfs"
	"github.com/cordwood/cordwood/internal/wire"
)

// Options configures a Broker. The zero value serves ./data on 127.0.0.1:9092, without HTTP or
// logging. Where fields give the same setting, the earlier one wins.
type Options struct {
	// DataDir is short for the setting log.dirs.
	DataDir string
	// Listen is the HOST:PORT of the one listener. Port 0 picks a free one. A sole listener in the settings
	// keeps its protocol; if they have several and one is not PLAINTEXT, Listen must be empty.
	Listen string
	// Settings holds broker settings under Kafka's names.
	Settings map[string]string
	// Environment holds NAME=VALUE entries, as from os.Environ. Those that start with KAFKA_ are read
	// as Kafka's container image reads them.
	Environment []string
	// ConfigFile is the path of a server.properties.
	ConfigFile string

	// HTTP is the HOST:PORT of the web console, the metrics and the health checks, or empty for none.
	HTTP string
	// Logger gets the broker's log, which is otherwise discarded.
	Logger *slog.Logger

	// The rest are for this module only.

	// FS replaces the disk.
	FS vfs.FS
	// OnServing hands package brokertest the parts that it drives.
	OnServing func(*wire.Server, *replica.Manager)
}

func (o Options) settings() (*config.Broker, error) {
	if err := cmp.Or(config.CheckAddress(o.Listen), config.CheckAddress(o.HTTP)); err != nil {
		return nil, err
	}
	overrides := map[string]string{}
	maps.Copy(overrides, o.Settings)
	if o.DataDir != "" {
		overrides["log.dirs"] = o.DataDir
	}
	return config.Load(config.Sources{File: o.ConfigFile, Environment: o.Environment, Overrides: overrides, Listen: o.Listen})
}
