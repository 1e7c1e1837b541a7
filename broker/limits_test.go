package broker

import (
	"runtime/debug"
	"testing"

	"github.com/cordwood/cordwood/internal/config"
)

func TestOverridesLetAnAddressIn(t *testing.T) {
	f := start(t, inMemory(Options{Settings: map[string]string{
		"max.connections.per.ip": "0", "max.connections.per.ip.overrides": "127.0.0.1:10, [::1]:0",
	}}))
	f.createTopic("t", 1)
}

func TestLimitsFollowTheMemoryLimit(t *testing.T) {
	settings, err := config.Load(config.Sources{})
	must(t, err)
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(384 << 20))
	options, err := (&Broker{settings: settings}).wireOptions(t.Context())
	must(t, err)
	if options.MemoryBytes != 96<<20 || options.MaxConnections > 6144 || options.UnsentBytes != 24<<20 {
		t.Errorf("got %+v", options)
	}
}
