package cli

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/cordwood/cordwood/internal/backup"
)

type restoreOptions struct {
	backup.RestoreOptions
	store storeOptions
}

type restoreReport struct {
	Generation          int64     `json:"generation"`
	AsOf                time.Time `json:"as_of"`
	Topics              int       `json:"topics"`
	Partitions          int       `json:"partitions"`
	RestoredBytes       int64     `json:"restored_bytes"`
	AbortedTransactions int       `json:"aborted_transactions"`
}

func newRestoreCommand() *cobra.Command {
	var options restoreOptions
	cmd := &cobra.Command{
		Use:   "restore --from STORE --data-dir DIR",
		Short: "Build a new data directory from a backup",
		Long: "Builds a data directory with the backup's topics, offsets, settings and groups. It refuses a directory that holds\n" +
			"anything, and never writes to the store. Transactions that were open are aborted.\n\n" + storeForms + "\n" + timeForms,
		Example: "  broker restore --from /mnt/backups/kafka --data-dir data\n" +
			"  broker restore --from s3://backups/kafka --data-dir rescue --topic orders --until \"2026-03-01 14:30\"",
		Args: wantArgs(),
		RunE: func(cmd *cobra.Command, _ []string) error { return options.run(cmd) },
	}
	options.store.addFlags(cmd, "from", "the `STORE` to read")
	flags := cmd.Flags()
	flags.StringVar(&options.Dir, "data-dir", "", "the new or empty `DIR` to build")
	flags.StringSliceVar(&options.Topics, "topic", nil, "restore only this `TOPIC`, and the groups' offsets in it; may be repeated")
	flags.Var((*timeFlag)(&options.Until), "until", "leave out the records and commits from after this `TIME`")
	flags.Int64Var(&options.Generation, "generation", 0, "restore generation `N`, not the newest")
	addJSONFlag(cmd)
	_ = cmd.MarkFlagRequired("data-dir") // It fails only for a flag that does not exist.
	cmd.MarkFlagsMutuallyExclusive("until", "generation")
	return cmd
}

func (o *restoreOptions) parse(cmd *cobra.Command) (err error) {
	switch {
	case o.Dir == "":
		return usagef("--data-dir needs a directory")
	case cmd.Flags().Changed("topic") && len(o.Topics) == 0:
		return usagef("--topic needs a name")
	}
	if err := checkGeneration(cmd, o.Generation); err != nil {
		return err
	}
	o.Store, err = o.store.open()
	return err
}

func (o *restoreOptions) run(cmd *cobra.Command) error {
	if err := o.parse(cmd); err != nil {
		return err
	}
	ctx, stop := interruptible(cmd.Context())
	defer stop()
	began, bar := time.Now(), newProgressBar(cmd, "restored", describeBytes)
	o.Reporter = reportTo(bar)
	restored, err := backup.Restore(ctx, o.RestoreOptions)
	if bar.clear(); err != nil {
		return explainInterrupt(err, "no broker will start on the directory until a restore into it has finished")
	}
	last := restored.Generations[len(restored.Generations)-1]
	report := restoreReport{last.Number, last.Taken, restored.Topics, restored.Partitions, restored.Bytes, restored.Aborted}
	source := fmt.Sprintf("generation %d, as of %s", last.Number, describeTime(last.Taken))
	if !o.Until.IsZero() && o.Until.Before(last.Taken) {
		source, report.AsOf = "the state at "+describeTime(o.Until), o.Until.UTC()
	}
	if wantsJSON(cmd) {
		return printJSON(cmd, report)
	}
	aborted := ""
	if restored.Aborted > 0 {
		aborted = fmt.Sprintf(" Aborted %s.", plural(restored.Aborted, "open transaction"))
	}
	return printf(cmd, "Restored %s: %s, %s and %s.%s\nStart it with: broker serve --data-dir %s\n"+
		"Retention then removes the records that have grown too old. To hold it off for a day, add --set log.initial.task.delay.ms=1d\n",
		source, plural(restored.Topics, "topic"), plural(restored.Partitions, "partition"), describeSpeed(restored.Bytes, began), aborted, oneLine(o.Dir))
}
