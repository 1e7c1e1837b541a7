package interop

import (
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/cordwood/cordwood/internal/e2e/server"
	"github.com/cordwood/cordwood/interop/internal/rig"
)

// checkDoctor has the doctor find two problems on Kafka, and runs the commands that it prints.
func checkDoctor(t *testing.T, program string, kafka *server.Server) {
	await := func(pattern string) (match []string) {
		t.Helper()
		for deadline := time.Now().Add(clientTimeout); ; time.Sleep(50 * time.Millisecond) {
			output, _ := exec.CommandContext(t.Context(), program, "doctor", "--transaction-age", "1ms", "-b", kafka.Addr).CombinedOutput()
			if match = regexp.MustCompile(pattern).FindStringSubmatch(string(output)); match != nil {
				return match
			} else if time.Now().After(deadline) {
				t.Fatalf("the doctor does not print %s:\n%s", pattern, output)
			}
		}
	}
	rig.Check(t, kafka.CreateTopic("ailing", 1, nil))
	plain := newClient(t, kafka, kgo.DefaultProduceTopic("ailing"))
	rig.Check(t, plain.ProduceSync(t.Context(), kgo.StringRecord("one"), kgo.StringRecord("two"), kgo.StringRecord("three")).FirstErr())
	var committed, start kadm.Offsets
	committed.AddOffset("ailing", 0, 0, -1)
	start.AddOffset("ailing", 0, 2, -1)
	rig.Check(t, kadm.NewClient(plain).CommitAllOffsets(t.Context(), "sleepers", committed))
	_, err := kadm.NewClient(plain).DeleteRecords(t.Context(), start)
	rig.Check(t, err)
	producer := newClient(t, kafka, kgo.TransactionalID("dawdler"), kgo.TransactionTimeout(10*time.Minute), kgo.DefaultProduceTopic("ailing"))
	rig.Check(t, producer.BeginTransaction())
	rig.Check(t, producer.ProduceSync(t.Context(), kgo.StringRecord("open")).FirstErr())

	for _, pattern := range []string{
		`(?s)Group sleepers has lost 2 offsets of ailing.*? broker (group reset [^\n]*)`,
		`(?s)Transaction dawdler .* in ailing-0.*? broker (transaction abort [^\n]*)`,
	} {
		if output, err := exec.CommandContext(t.Context(), program, append(strings.Fields(await(pattern)[1]), "--yes")...).CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, output)
		}
	}
	await(`^No problems found.\nChecked: replicas, transactions, unread, addresses.\n.*about to lose.\n.*compaction: the broker is not Cordwood.\n$`)
}
