package cli

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/cordwood/cordwood/internal/backup"
)

func newBackupVerifyCommand(client *clientOptions) *cobra.Command {
	var options storeOptions
	var generation int64
	cmd := &cobra.Command{
		Use:   "verify --from STORE",
		Short: "Read a store back and check every byte",
		Long: "Checks the manifests, and the checksum of everything that they list. It exits with status 1 if there is a problem.\n" +
			"It needs no broker. The broker's metric learns of a success from the next backup, or at once with -b.\n\n" + storeForms,
		Example: "  broker backup verify --from /mnt/backups/kafka",
		Args:    wantArgs(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := checkGeneration(cmd, generation); err != nil {
				return err
			}
			store, err := options.open()
			if err != nil {
				return err
			}
			ctx, stop := interruptible(cmd.Context())
			defer stop()
			v, err := verifyStore(ctx, cmd, store, generation)
			if err != nil || !v.Current || !cmd.Flags().Changed("bootstrap-server") {
				return explainInterrupt(err, "the check is not complete")
			}
			if err := recordVerified(ctx, client, v); err != nil {
				return fmt.Errorf("the backup is whole, but the broker could not be told: %w", err)
			}
			return nil
		},
	}
	options.addFlags(cmd, "from", "the `STORE` to read")
	cmd.Flags().Int64Var(&generation, "generation", 0, "check only generation `N`")
	addJSONFlag(cmd)
	return cmd
}

type storeVerification struct {
	Whole        []int64  `json:"whole_generations"`
	Broken       []int64  `json:"broken_generations"`
	CheckedBytes int64    `json:"checked_bytes"`
	Problems     []string `json:"problems"`
}

func verifyStore(ctx context.Context, cmd *cobra.Command, store backup.Store, generation int64) (backup.Verification, error) {
	began, bar := time.Now(), newProgressBar(cmd, "checked", describeBytes)
	v, err := backup.Verify(ctx, store, generation, reportTo(bar))
	if bar.clear(); err != nil {
		return v, err
	}
	err = printReport(cmd, storeVerification{orEmpty(v.Whole), orEmpty(v.Broken), v.Bytes, orEmpty(v.Problems)}, func() error {
		return cmp.Or(printEach(cmd, v.Problems, func(problem string) string { return "problem: " + problem }),
			printLine(cmd, "Checked %s and %s: %s.", plural(len(v.Whole)+len(v.Broken), "generation"), describeSpeed(v.Bytes, began), plural(len(v.Problems), "problem")))
	})
	if err != nil || len(v.Problems) == 0 {
		return v, err
	}
	return v, fmt.Errorf("broken generations: %v; whole ones: %v; remove the damaged objects, and the next backup copies again what the broker still has",
		v.Broken, v.Whole)
}

func recordVerified(ctx context.Context, options *clientOptions, v backup.Verification) error {
	client, err := options.connect(ctx)
	if err != nil {
		return err
	}
	defer client.Close()
	return backup.Broker{Client: client, Timeout: options.timeout}.RecordVerified(ctx, v)
}
