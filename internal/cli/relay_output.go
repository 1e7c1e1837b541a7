package cli

import (
	"strconv"

	"github.com/spf13/cobra"

	"github.com/cordwood/cordwood/internal/relay"
)

// relayOutput is the relay.Observer of replay and mirror. It is silent while they keep up with the source.
type relayOutput struct {
	*progressBar
	cmd *cobra.Command
}

func newRelayOutput(cmd *cobra.Command, verb string) relayOutput {
	return relayOutput{newProgressBar(cmd, verb, func(records int64) string { return strconv.FormatInt(records, 10) }), cmd}
}

func (o relayOutput) Notice(text string) {
	o.clear()
	o.cmd.PrintErrln("broker:", oneLine(text))
}

// Progress counts every offset that is left as a record, so the total falls where there are gaps.
func (o relayOutput) Progress(done relay.Totals, offsetsLeft int64) {
	if offsetsLeft == 0 {
		o.clear()
	} else {
		o.update(done.Records, done.Records+offsetsLeft)
	}
}

// relayReport is relay.Totals in JSON.
type relayReport struct {
	Records int64 `json:"records"`
	Bytes   int64 `json:"copied_bytes"`
}

func describeTotals(totals relay.Totals) string {
	return plural(totals.Records, "record") + " (" + describeBytes(totals.Bytes) + ")"
}
