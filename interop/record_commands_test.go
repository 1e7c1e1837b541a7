package interop

import (
	"context"
	"os/exec"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/internal/e2e/client"
	"github.com/cordwood/cordwood/internal/e2e/server"
	"github.com/cordwood/cordwood/interop/internal/rig"
)

// checkRecordCommands runs topic, produce and consume against Kafka.
func checkRecordCommands(t *testing.T, binary string, broker *server.Server) {
	try := func(input, line string) (string, error) {
		ctx, cancel := context.WithTimeout(t.Context(), clientTimeout)
		defer cancel()
		command := exec.CommandContext(ctx, binary, append(strings.Fields(line), "-b", broker.Addr)...)
		command.Stdin = strings.NewReader(input)
		output, err := command.CombinedOutput()
		return string(output), err
	}
	run := func(input, line string) string {
		t.Helper()
		output, err := try(input, line)
		if err != nil {
			t.Fatalf("%s: %v\n%s", line, err, output)
		}
		return output
	}
	run("", "topic create commands --set retention.ms=36500d --set retention.bytes=10GiB")
	rig.Check(t, broker.Await(func(*client.Conn) error {
		if output, _ := try("", "topic describe commands --json"); !strings.Contains(output, `"end_offset": 0`) || !strings.Contains(output, `"10737418240"`) {
			return kerr.LeaderNotAvailable // Kafka serves a topic a moment after it has answered.
		}
		return nil
	}))
	const (
		first  = `{"topic":"commands","partition":0,"offset":0,"timestamp":"2020-01-01T00:00:00.000Z","key":"","value":null,"headers":[]}` + "\n"
		second = `{"topic":"commands","partition":0,"offset":1,"timestamp":"2020-01-03T00:00:00.000Z","key":null,"value_base64":"/w==","headers":[{"key":"h","value":null}]}` + "\n"
	)
	run(first+second, "produce commands --json")
	for line, want := range map[string]string{"": first + second, "--last 1": second, "--from 2020-01-02T00:00Z": second} {
		if got := run("", "consume commands --json --until end "+line); got != want {
			t.Errorf("consume %s printed\n%snot\n%s", line, got, want)
		}
	}
	requireContains(t, run("", "topic trim commands --before 2020-01-02T00:00Z --yes"), "trimmed 1 offset")
	requireContains(t, run("", "topic list"), "commands")
	requireContains(t, run("", "topic delete commands --yes"), "deleted commands")
}
