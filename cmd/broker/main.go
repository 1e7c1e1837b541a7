// Command broker is Cordwood, a Kafka-compatible log broker, and its tools. Run it with --help.
package main

import (
	"context"
	"os"

	"github.com/cordwood/cordwood/internal/cli"
)

func main() {
	os.Exit(cli.Run(context.Background(), os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}
