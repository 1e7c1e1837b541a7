package cli

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/cordwood/cordwood/broker"
	"github.com/cordwood/cordwood/internal/config"
)

type serveOptions struct {
	broker              broker.Options
	settings            []string
	logLevel, logFormat string
}

func newServeCommand() *cobra.Command {
	var options serveOptions
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the broker",
		Long: `Run the broker until SIGTERM or SIGINT. There is no format step.

Settings have Kafka's names. Flags win over KAFKA_* environment variables, which win over the file.`,
		Example: `  broker serve
  broker serve --data-dir /var/lib/cordwood --listen :9092 --set num.partitions=6
  broker serve --config server.properties`,
		Args: wantArgs(),
		RunE: func(cmd *cobra.Command, _ []string) error { return options.run(cmd) },
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&options.broker.ConfigFile, "config", "", "read settings from a Kafka server.properties `FILE`")
	flags.StringVar(&options.broker.DataDir, "data-dir", "", "keep the data in `DIR`, or several separated by commas (default ./data)")
	flags.StringVar(&options.broker.Listen, "listen", "", "serve clients on `HOST:PORT` (default 127.0.0.1:9092)")
	flags.StringVar(&options.broker.HTTP, "http", "127.0.0.1:9644", "serve the web console, metrics and probes on `HOST:PORT`, or off")
	addBrokerSettingsFlag(cmd, &options.settings)
	flags.StringVar(&options.logLevel, "log-level", "info", "log from `LEVEL` up: debug, info, warn or error")
	completeFlag(cmd, "log-level", cobra.FixedCompletions([]string{"debug", "info", "warn", "error"}, cobra.ShellCompDirectiveNoFileComp))
	flags.StringVar(&options.logFormat, "log-format", "text", "log in `FORMAT` text or json")
	completeFlag(cmd, "log-format", cobra.FixedCompletions([]string{"text", "json"}, cobra.ShellCompDirectiveNoFileComp))
	return cmd
}

func (o serveOptions) run(cmd *cobra.Command) (err error) {
	// An unset shell variable must not send the data to the default directory.
	for _, name := range []string{"config", "data-dir", "listen", "http"} {
		if flag := cmd.Flag(name); flag.Changed && flag.Value.String() == "" {
			return usagef("--%s is empty", name)
		}
	}
	if o.broker.HTTP == "off" {
		o.broker.HTTP = ""
	}
	for _, address := range []string{o.broker.Listen, o.broker.HTTP} {
		if err := config.CheckAddress(address); err != nil {
			return usageError{err}
		}
	}
	if o.broker.Settings, err = parseSettings(o.settings); err != nil {
		return err
	}
	if o.broker.Logger, err = o.newLogger(cmd.ErrOrStderr()); err != nil {
		return err
	}
	o.broker.Environment = os.Environ()
	tuneMemory(o.broker.Logger)

	// Ctrl-C ends the program that reads the log too, and the next line must not kill the broker.
	signal.Ignore(syscall.SIGPIPE)
	ctx, stop := interruptible(cmd.Context())
	defer stop()
	running, err := broker.Start(ctx, o.broker)
	if ctx.Err() != nil && (errors.Is(err, context.Canceled) || errors.Is(err, context.Cause(ctx))) {
		o.broker.Logger.Info("stopped during recovery, which the next start will finish")
		return nil
	} else if err != nil {
		return err
	}
	if err := running.Wait(ctx); err != nil {
		_ = running.Close() // It could only repeat that the disks have failed.
		return err
	}
	o.broker.Logger.Info("stopping", "reason", context.Cause(ctx))
	return running.Close()
}

func (o serveOptions) newLogger(w io.Writer) (*slog.Logger, error) {
	var level slog.Level
	if level.UnmarshalText([]byte(o.logLevel)) != nil {
		return nil, usagef("--log-level takes debug, info, warn or error, not %q", o.logLevel)
	}
	options := &slog.HandlerOptions{Level: level}
	switch o.logFormat {
	case "text":
		return slog.New(slog.NewTextHandler(w, options)), nil
	case "json":
		return slog.New(slog.NewJSONHandler(w, options)), nil
	}
	return nil, usagef("--log-format takes text or json, not %q", o.logFormat)
}
