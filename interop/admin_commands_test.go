package interop

import (
	"context"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/cordwood/cordwood/internal/e2e/server"
	"github.com/cordwood/cordwood/interop/internal/rig"
)

// checkAdminCommands runs Cordwood's commands for administration against Kafka.
func checkAdminCommands(t *testing.T, program string, kafka *server.Server) {
	// await repeats a command until it prints the pattern, since Kafka answers some changes before it shows them.
	await := func(pattern, line string) {
		t.Helper()
		ctx, cancel := context.WithTimeout(t.Context(), clientTimeout)
		defer cancel()
		for last := ""; ; time.Sleep(50 * time.Millisecond) {
			command := exec.CommandContext(ctx, program, append(strings.Fields(line), "-b", kafka.Addr)...)
			command.Stdin = strings.NewReader("secret\n")
			output, err := command.CombinedOutput()
			if err == nil && regexp.MustCompile("(?m)"+pattern).Match(output) {
				return
			} else if ctx.Err() != nil {
				t.Fatalf("broker %s does not print %s:\n%s%s", line, pattern, last, output)
			}
			last = string(output)
		}
	}
	rig.Check(t, kafka.CreateTopic("administered", 1, nil))
	producer := newClient(t, kafka, kgo.TransactionalID("stuck"), kgo.TransactionTimeout(10*time.Minute), kgo.DefaultProduceTopic("administered"))
	rig.Check(t, producer.BeginTransaction())
	rig.Check(t, producer.ProduceSync(t.Context(), kgo.StringRecord("open")).FirstErr())
	await(`^administered +0 +0 +ongoing .* stuck$`, "transaction list administered")
	await(`^aborted`, "transaction abort administered -p 0 --yes")

	await(`^reset 1 offset`, "group reset auditors --topic administered --to -1h --yes")
	await(`^auditors +classic +Empty +0 +2$`, "group list")
	await(`^deleted group`, "group delete auditors --yes")

	await(`^1 +leader +\d+ +now +active`, "cluster status")
	await(`^changed`, "cluster alter --set log.cleaner.io.buffer.load.factor=0.8")
	await(` 1 +cluster +0.8$`, "cluster settings log.cleaner.io.buffer.load.factor")
	await(`^created`, "user create auditor")
	await(`^auditor +SCRAM-SHA-512 +4096$`, "user list")
	await(`^set 1 quota`, "quota set --user auditor --consume 1MiB")
	await(`^user "auditor" +- +1MiB/s$`, "quota list")
}
