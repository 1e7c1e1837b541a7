package interop

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/cordwood/cordwood/internal/e2e/history"
	"github.com/cordwood/cordwood/interop/internal/rig"
)

// The history checker must ask no more of Cordwood than Kafka gives. There are no kills: after one, Kafka 4.4 can
// leave a transaction that has timed out stuck in PREPARE_EPOCH_FENCE.
func TestHistoryOfKafka(t *testing.T) {
	if !*rig.Reference {
		t.Skip("needs the flag -reference")
	}
	broker := rig.StartBroker(t, history.Settings...)
	recorded, tally, err := history.Run(history.Options{
		Addrs: []string{broker.Addr}, Kafka: true, Seed: rand.Uint64(), Length: 20 * time.Second, Uptime: time.Second,
	})
	t.Logf("achieved:\n%v", tally)
	rig.Check(t, err)
	rig.Check(t, history.Check(recorded).Err())
}
