package cli

import (
	"fmt"
	"runtime"

	"github.com/spf13/cobra"

	"github.com/cordwood/cordwood/internal/version"
)

const platform = runtime.GOOS + "/" + runtime.GOARCH

type buildReport struct {
	Version   string  `json:"version"`
	Commit    *string `json:"commit"`
	GoVersion string  `json:"go_version"`
	Platform  string  `json:"platform"`
}

func newVersionCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "version",
		Short: "Print the version",
		Long: `Print this program's version, commit, Go version and platform.

The version is a tag, a Go pseudo-version for a commit without one, or (devel) for a build outside git. It ends in
+dirty if the checkout had changes. "go install" of a tag records no commit.`,
		Example: `  broker version
  broker version --json`,
		Args: wantArgs(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			report := buildReport{Version: version.String(), GoVersion: runtime.Version(), Platform: platform}
			if commit := version.Commit(); commit != "" {
				report.Commit = &commit
			}
			return printResult(cmd, report, "broker version %s", describeBuild())
		},
	}
	addJSONFlag(cmd)
	return cmd
}

func describeBuild() string {
	commit := version.Commit()
	if commit != "" {
		commit = fmt.Sprintf("commit %.12s, ", commit)
	}
	return fmt.Sprintf("%s (Cordwood, %s%s, %s)", version.String(), commit, runtime.Version(), platform)
}
