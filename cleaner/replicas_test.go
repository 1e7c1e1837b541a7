package cleaner

import (
	"math"
	"testing"
	"time"

	"github.com/cordwood/cordwood/log"
)

func (f *fixture) replicate() {
	f.configure(func(c *log.Config) { c.Replicated = true })
	f.SetReplicated(math.MaxInt64)
}

func TestTombstonesAndMarkersStayUntilEveryReplicaIsCleaned(t *testing.T) {
	withLog(t, func(f *fixture) {
		f.replicate()
		f.transact(1, "a=1")
		f.end(1, commit)
		f.seal("b", "a=2")
		f.forgetProducers()
		f.clean()
		f.clean()
		time.Sleep(deleteRetention)
		f.cleanTo("[1:commit]* [2:b]* [3:a=2] |")
		// That replica still has a=1, which needs its marker.
		f.SetCleanedElsewhere(3)
		f.cleanTo("[1:commit]* [3:a=2] |")
		f.SetCleanedElsewhere(4)
		f.cleanTo("[3:a=2] |")
	})
}

func TestAHeldTombstoneCostsNoRoundUntilItIsReleased(t *testing.T) {
	withLog(t, func(f *fixture) {
		f.replicate()
		f.seal("a", "b=1")
		s := run(f.t, f.cleaner, f)
		s.expectRounds(f.t, 10*deleteRetention, "topic-0", "topic-0")
		f.SetCleanedElsewhere(2)
		s.expectRounds(f.t, deleteRetention, "topic-0")
		f.expect("[1:b=1] |")
	})
}
