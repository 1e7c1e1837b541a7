package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/cordwood/cordwood/internal/backup"
)

const (
	minBackupInterval = 100 * time.Millisecond
	// followKeepFor keeps a mistake on the broker from reaching every generation within minutes.
	followKeepFor = day
)

type backupOptions struct {
	clientOptions
	store    storeOptions
	follow   bool
	interval time.Duration
	throttle byteRate
	keep     int
	keepFor  time.Duration
}

func newBackupCommand() *cobra.Command {
	var options backupOptions
	cmd := &cobra.Command{
		Use:   "backup --to STORE",
		Short: "Back a running broker up to a directory or to S3",
		Long: "Copies records, topics, settings, group offsets and producer state as they were at one moment, with each\n" +
			"transaction whole or not at all. It copies only what the store lacks, and so also goes on where it was stopped.\n\n" + storeForms,
		Example: "  broker backup --to /mnt/backups/kafka\n  broker backup --to s3://backups/kafka --follow --keep-for 7d --throttle 50MiB",
		Args:    wantArgs(),
		RunE:    func(cmd *cobra.Command, _ []string) error { return options.run(cmd) },
	}
	options.addFlags(cmd)
	options.store.addFlags(cmd, "to", "the `STORE` to write to")
	flags := cmd.Flags()
	flags.BoolVarP(&options.follow, "follow", "f", false, "keep making generations until interrupted")
	addDurationFlag(cmd, &options.interval, "interval", time.Minute, "with --follow, the time from one generation to the next")
	flags.Var(&options.throttle, "throttle", "read at most this many bytes a second, as in 50MiB")
	flags.IntVar(&options.keep, "keep", backup.MinKeep, "keep the newest `N` generations")
	addDurationFlag(cmd, &options.keepFor, "keep-for", 0, "also keep one generation an hour for this long, as in 7d (default "+exactDuration(followKeepFor)+" with --follow)")
	addJSONFlag(cmd)
	cmd.AddCommand(newBackupListCommand(), newBackupVerifyCommand(&options.clientOptions))
	return cmd
}

func (o *backupOptions) policy(cmd *cobra.Command) (keep backup.Keep, err error) {
	switch {
	case o.keep < backup.MinKeep:
		return keep, usagef("--keep must be at least %d", backup.MinKeep)
	case cmd.Flags().Changed("interval") && !o.follow:
		return keep, usagef("--interval needs --follow")
	case o.interval < minBackupInterval:
		return keep, usagef("--interval must be at least %v", minBackupInterval)
	case o.follow && !cmd.Flags().Changed("keep-for"):
		o.keepFor = followKeepFor
	}
	return backup.Keep{Last: o.keep, For: o.keepFor}, nil
}

func (o *backupOptions) run(cmd *cobra.Command) (err error) {
	keep, err := o.policy(cmd)
	if err != nil {
		return err
	}
	store, err := o.store.open()
	if err != nil {
		return err
	}
	ctx, stop := interruptible(cmd.Context())
	defer stop()
	client, err := o.connect(ctx, backup.ClientOptions()...)
	if err != nil {
		return err
	}
	defer client.Close()
	bar := newProgressBar(cmd, "copied", describeBytes)
	writer, err := backup.NewWriter(ctx, backup.Options{
		Broker: backup.Broker{Client: client, Timeout: o.timeout}, Store: store, Keep: keep, BytesPerSecond: int64(o.throttle.byteSize), Reporter: reportTo(bar),
	})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, writer.Close()) }()
	if !o.follow {
		return explainInterrupt(backUp(ctx, cmd, writer, bar), "run it again to go on from here")
	}
	for ticker := time.NewTicker(o.interval); ctx.Err() == nil; {
		if err := backUp(ctx, cmd, writer, bar); backup.IsLasting(err) {
			return err
		} else if err != nil && ctx.Err() == nil {
			bar.println("the backup failed, and will be tried again: " + oneLine(err.Error()))
		}
		select {
		case <-ticker.C:
		case <-ctx.Done():
		}
	}
	return nil
}

type backupReport struct {
	listedGeneration
	CopiedBytes        int64 `json:"copied_bytes"`
	FreedBytes         int64 `json:"freed_bytes"`
	ExpiredGenerations int   `json:"expired_generations"`
}

func backUp(ctx context.Context, cmd *cobra.Command, writer *backup.Writer, bar *progressBar) error {
	began := time.Now()
	result, err := writer.Backup(ctx)
	if bar.clear(); err != nil {
		return err
	}
	if wantsJSON(cmd) { // With --follow there are many, so each has one line.
		return writeJSON(cmd.OutOrStdout(), backupReport{listGeneration(result.Generation), result.CopiedBytes, result.FreedBytes, result.Expired}, "")
	}
	freed := ""
	if result.Expired > 0 || result.FreedBytes > 0 {
		freed = fmt.Sprintf(" Removed %s and freed %s.", plural(result.Expired, "expired generation"), describeBytes(result.FreedBytes))
	}
	return printf(cmd, "Generation %d is complete, as of %s: %s and %s. Copied %s.%s\n", result.Number, describeTime(result.Taken),
		plural(result.Topics, "topic"), describeBytes(result.Bytes), describeSpeed(result.CopiedBytes, began), freed)
}

func describeSpeed(bytes int64, began time.Time) string {
	took := max(time.Since(began), time.Millisecond)
	return fmt.Sprintf("%s in %v (%s/s)", describeBytes(bytes), took.Round(time.Millisecond), describeBytes(int64(float64(bytes)/took.Seconds())))
}
