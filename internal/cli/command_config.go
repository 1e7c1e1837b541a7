package cli

import (
	"fmt"
	"sync"

	"github.com/spf13/cobra"

	"github.com/cordwood/cordwood/internal/clientconfig"
	"github.com/cordwood/cordwood/internal/config"
)

// commandConfig is a flag that names a client.properties.
type commandConfig struct {
	flag, path string
	// load reads the file only once, since it may be a pipe.
	load func() (clientconfig.Config, error)
}

func addCommandConfigFlag(cmd *cobra.Command, flag, cluster string) *commandConfig {
	c := &commandConfig{flag: flag}
	c.load = sync.OnceValues(c.read)
	cmd.PersistentFlags().StringVar(&c.path, flag, "", "connect to "+cluster+" with the TLS and SASL settings in this client.properties `FILE`")
	return c
}

func (c *commandConfig) read() (clientconfig.Config, error) {
	if c.path == "" {
		return clientconfig.Config{}, nil
	}
	settings, err := config.ReadProperties(c.path)
	if err != nil {
		return clientconfig.Config{}, fmt.Errorf("cannot read --%s: %w", c.flag, err)
	}
	loaded, err := clientconfig.FromProperties(settings)
	if err != nil {
		return loaded, fmt.Errorf("%s: %w", c.path, err)
	}
	return loaded, nil
}

// String says where the settings are that an error speaks of.
func (c *commandConfig) String() string {
	if c.path == "" {
		return "give such settings with --" + c.flag
	}
	return "settings from " + c.path
}
