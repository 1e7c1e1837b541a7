package cli

import (
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kerr"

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

// explainMissingRight adds where to look if err is a refusal by the ACLs, since the broker's answer names no right.
func explainMissingRight(err error) error {
	code, isKafkas := errors.AsType[*kerr.Error](err)
	if !isKafkas || !strings.HasSuffix(code.Message, "_AUTHORIZATION_FAILED") {
		return err
	}
	if !strings.Contains(err.Error(), code.Message) {
		err = fmt.Errorf("%w (%s)", err, code.Message)
	}
	return fmt.Errorf("%s; the broker's ACLs do not allow this user that, and its audit log names the missing right",
		strings.TrimSuffix(err.Error(), "."))
}
