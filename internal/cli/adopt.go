package cli

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/cordwood/cordwood/internal/adopt"
	"github.com/cordwood/cordwood/internal/config"
)

type adoptOptions struct {
	configFile        string
	settings, without []string
	dryRun            bool
}

func newAdoptCommand() *cobra.Command {
	var options adoptOptions
	cmd := &cobra.Command{
		Use:   "adopt --config FILE",
		Short: "Take over the directories of a one-node Kafka, in place",
		Long: `Take over the log directories of a one-node KRaft Kafka, 3.9 to 4.4, that has stopped or crashed. Nothing is
copied, and after a clean stop of Cordwood, Kafka can start on them again. If it has, run adopt again.

It refuses if anything would not carry over, and lists what. On directories that are adopted already, it
lists what would not carry back. Settings are read as by serve.`,
		Example: `  broker adopt --config server.properties --dry-run
  broker adopt --config server.properties
  broker adopt --config server.properties --without quotas,settings`,
		Args: wantArgs(),
		RunE: func(cmd *cobra.Command, _ []string) error { return options.run(cmd) },
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&options.configFile, "config", "", "read settings from Kafka's server.properties `FILE`")
	addBrokerSettingsFlag(cmd, &options.settings)
	flags.StringSliceVar(&options.without, "without", nil, "go on without the `KINDS` that do not carry over: acls, users, quotas, settings, partitions")
	flags.BoolVar(&options.dryRun, "dry-run", false, "report and change nothing; the broker may be running")
	addJSONFlag(cmd)
	var kinds []string
	for _, kind := range adopt.Kinds {
		kinds = append(kinds, string(kind))
	}
	completeFlag(cmd, "without", cobra.FixedCompletions(kinds, cobra.ShellCompDirectiveNoFileComp))
	return cmd
}

func (o adoptOptions) run(cmd *cobra.Command) error {
	if o.configFile == "" {
		return usagef("--config is needed, to find Kafka's directories and its retention")
	}
	options := adopt.Options{DryRun: o.dryRun}
	for _, kind := range o.without {
		if !slices.Contains(adopt.Kinds, adopt.Kind(kind)) {
			return usagef("--without takes any of %v, not %q", adopt.Kinds, kind)
		}
		options.Without = append(options.Without, adopt.Kind(kind))
	}
	overrides, err := parseSettings(o.settings)
	if err != nil {
		return err
	}
	if options.Settings, err = config.Load(config.Sources{File: o.configFile, Environment: os.Environ(), Overrides: overrides}); err != nil {
		return err
	}
	report, err := adopt.Run(options)
	if wantsJSON(cmd) && (err == nil || len(report.Losses) > 0) {
		return cmp.Or(err, printJSON(cmd, newAdoptionReport(report, o.dryRun)))
	}
	var text strings.Builder
	for _, loss := range report.Losses {
		fmt.Fprintf(&text, "without %s: %s\n", loss.Kind, oneLine(loss.Text))
	}
	for _, note := range report.Notes {
		fmt.Fprintf(&text, "note: %s\n", oneLine(note))
	}
	if err == nil {
		text.WriteString(oneLine(o.summary(report)) + "\n")
	}
	return cmp.Or(err, printf(cmd, "%s", &text))
}

func (o adoptOptions) summary(report adopt.Report) string {
	what := fmt.Sprintf("node %d of cluster %s, with %s, %s, %s, %s and %s.",
		report.NodeID, report.ClusterID, plural(report.Topics, "topic"), plural(report.Partitions, "partition"),
		plural(report.ACLs, "ACL"), plural(report.Credentials, "SCRAM credential"), plural(report.Quotas, "quota"))
	switch {
	case report.Adopted:
		return fmt.Sprintf("Adopted already: %s %s would not carry back to Kafka.", what, plural(len(report.Notes), "change"))
	case o.dryRun:
		return "Would adopt " + what + " Nothing was changed."
	}
	return "Adopted " + what + " Start it with broker serve and the same settings."
}

type adoptionReport struct {
	DryRun         bool   `json:"dry_run"`
	ClusterID      string `json:"cluster_id"`
	NodeID         int32  `json:"node"`
	AdoptedAlready bool   `json:"adopted_already"`
	Topics         int    `json:"topics"`
	Partitions     int    `json:"partitions"`
	ACLs           int    `json:"acls"`
	Credentials    int    `json:"credentials"`
	Quotas         int    `json:"quotas"`
	// Without lists what does not carry over, by kind.
	Without map[adopt.Kind][]string `json:"without"`
	Notes   []string                `json:"notes"`
}

func newAdoptionReport(r adopt.Report, dryRun bool) adoptionReport {
	without := map[adopt.Kind][]string{}
	for _, loss := range r.Losses {
		without[loss.Kind] = append(without[loss.Kind], loss.Text)
	}
	return adoptionReport{dryRun, r.ClusterID, r.NodeID, r.Adopted, r.Topics, r.Partitions, r.ACLs, r.Credentials, r.Quotas, without, orEmpty(r.Notes)}
}
