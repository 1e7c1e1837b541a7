package cli

import (
	"fmt"
	"runtime"

	"github.com/spf13/cobra"

	"github.com/cordwood/cordwood/internal/version"
)

func newVersionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print the version",
		Args:  wantArgs(),
		RunE:  func(cmd *cobra.Command, _ []string) error { return printf(cmd, "broker version %s\n", describeBuild()) },
	}
}

func describeBuild() string {
	return fmt.Sprintf("%s (Cordwood, %s, %s/%s)", version.String(), runtime.Version(), runtime.GOOS, runtime.GOARCH)
}
