package coordinator_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/internal/config"
	"github.com/cordwood/cordwood/internal/coordinator"
	"github.com/cordwood/cordwood/internal/replica"
	"github.com/cordwood/cordwood/internal/vfs"
	"github.com/cordwood/cordwood/internal/vfs/crashfs"
	"github.com/cordwood/cordwood/log"
)

func TestKeysArePlacedAsKafkaPlacesThem(t *testing.T) {
	// The hashes are Java's: the third is the least int32, and the last key is a surrogate pair.
	for key, want := range map[string]int32{"": 0, "hello": 99162322 % 50, "polygenelubricants": 0, "my-group": 1906497762 % 50, "😀": 1772899 % 50} {
		if got := coordinator.PartitionOf(key, 50); got != want {
			t.Errorf("%q is in partition %d, want %d", key, got, want)
		}
	}
}

func TestWhatWasAnsweredSurvivesAPowerCut(t *testing.T) {
	n := newNode(t) // Its default durability is page-cache.
	var writers sync.WaitGroup
	for range 8 {
		writers.Go(func() {
			for range 25 {
				if _, err := n.add("a"); err != nil {
					t.Error(err)
				}
			}
		})
	}
	writers.Wait()
	must(t, <-n.park(t.Context(), time.Millisecond))
	n = n.powerCut()
	n.want("a", 200)
	n.want("timer", 1)
}

func TestAReadWaitsForTheWriteThatItSaw(t *testing.T) {
	n := newNode(t)
	n.mustAdd("a")
	release, ran := make(chan struct{}), make(chan struct{})
	n.disk.SetHook(func(op crashfs.Op) error {
		if op.Kind == crashfs.Sync {
			<-release
			return syscall.EIO
		}
		return nil
	})
	results := make(chan error)
	for _, writes := range []bool{true, false} {
		go func() {
			results <- n.Do(t.Context(), "a", func(c *counters, step *coordinator.Step) error {
				if step.Then(func() { t.Error("work followed a step that is not durable") }); writes {
					c.add(step, "a")
				}
				ran <- struct{}{}
				return nil
			})
		}()
		<-ran
	}
	peeked := 0
	if n.Peek(func(c *counters) { peeked = c.counts["a"] }); peeked != 2 {
		t.Errorf("a peek during the sync saw %d", peeked)
	}
	glanced := 0
	if err := n.Glance(t.Context(), func(c *counters) error { glanced += c.counts["a"]; return nil }); err != nil || glanced != 2 {
		t.Errorf("a glance during the sync saw %d: %v", glanced, err)
	}
	close(release)
	wantError(t, <-results, kerr.NotCoordinator)
	wantError(t, <-results, kerr.NotCoordinator)
	_, err := n.Partition("a")
	wantError(t, err, kerr.CoordinatorNotAvailable)
	if n.Glance(t.Context(), func(*counters) error { return nil }) == nil {
		t.Error("a glance has not said that it missed the failed partition")
	}
}

func TestAMachineThatIsAheadOfItsLogIsLoadedAgain(t *testing.T) {
	n := newNode(t)
	n.mustAdd("a")
	parked := n.park(t.Context(), time.Hour)
	wantError(t, n.Do(t.Context(), "a", func(c *counters, step *coordinator.Step) error {
		c.add(step, "a")
		step.Write([]byte("b"), make([]byte, coordinator.MaxStepBytes))
		return nil
	}), kerr.NotCoordinator)
	wantError(t, <-parked, kerr.NotCoordinator)
	n.want("a", 1)
}

func TestAnOperationThatFailsStillStoresItsRecords(t *testing.T) {
	n := newNode(t)
	wantError(t, n.Do(t.Context(), "a", func(c *counters, step *coordinator.Step) error {
		c.add(step, "a")
		return kerr.IllegalGeneration
	}), kerr.IllegalGeneration)
	n.powerCut().want("a", 1)
}

func TestWaitersAreLetGo(t *testing.T) {
	n := newNode(t)
	impatient, cancel := context.WithCancel(t.Context())
	gone, patient := n.park(impatient, time.Hour), n.park(t.Context(), time.Hour)
	must(t, <-n.park(t.Context(), time.Millisecond)) // An earlier deadline moves the timer.
	cancel()
	wantError(t, <-gone, kerr.NotCoordinator)
	n.Close()
	wantError(t, <-patient, kerr.NotCoordinator)
	_, err := n.read("a")
	wantError(t, err, kerr.NotCoordinator)
}

func TestARecordThatCannotBeReadKeepsItsPartitionFromServing(t *testing.T) {
	n := newNode(t)
	must(t, n.Do(t.Context(), "a", func(_ *counters, step *coordinator.Step) error {
		step.Write([]byte("a"), []byte("not a number"))
		return nil
	}))
	_, err := n.powerCut().read("a")
	if wantError(t, err, kerr.CoordinatorNotAvailable); !strings.Contains(err.Error(), "offset 0") {
		t.Errorf("%q does not name the record", err)
	}
}

func TestTransactionalRecordsWaitForTheirMarker(t *testing.T) {
	n := newNode(t)
	n.mustAdd("committed")
	set := func(key string, verified log.Verified) error {
		return n.DoInTransaction(t.Context(), key, verified, func(c *counters, step *coordinator.Step) error {
			step.Write([]byte(key), []byte("7"))
			return c.Replay(coordinator.Record{Key: []byte(key), Value: []byte("7"), ProducerID: verified.ProducerID})
		})
	}
	var late log.Verified
	for id, key := range []string{"open", "aborted", "committed"} {
		late, _ = n.log().BeginVerification(int64(id), 1)
		must(t, set(key, late))
	}
	must(t, n.WriteMarker(t.Context(), 0, log.Marker{ProducerID: 1, ProducerEpoch: 1}))
	must(t, n.WriteMarker(t.Context(), 0, log.Marker{ProducerID: 2, ProducerEpoch: 1, Commit: true}))
	wantError(t, set("late", late), kerr.InvalidTxnState)
	wantError(t, n.WriteMarker(t.Context(), 0, log.Marker{ProducerID: 0, Commit: true}), kerr.InvalidProducerEpoch)
	wantError(t, n.WriteMarker(t.Context(), 1, log.Marker{}), kerr.UnknownTopicOrPartition)
	for range 2 {
		n.want("open", 0)
		n.want("aborted", 0)
		n.want("committed", 7)
		n = n.powerCut()
	}
	must(t, n.WriteMarker(t.Context(), 0, log.Marker{ProducerID: 0, ProducerEpoch: 1, Commit: true}))
	n.want("open", 7)
}

func TestStepsGoOnWhenAnotherProgramHasFilledTheDisk(t *testing.T) {
	n := newNode(t)
	must(t, n.Replicas.CreateTopics([]replica.NewTopic{{Name: "orders", Partitions: 1, ReplicationFactor: 1}}, false)[0].Err)
	hog, err := n.disk.Open("/hog", vfs.Create)
	must(t, err)
	for size := int64(4096); hog.Allocate(0, size) == nil; size += 4096 {
		continue
	}
	const steps = 1000 // Enough to outgrow the space that a segment has set aside.
	for range steps {
		n.mustAdd("a")
	}
	topic := n.Replicas.Topic("orders")
	orders, err := topic.Partition(0, replica.NoEpoch)
	must(t, err)
	if _, err := orders.Log.AppendRecords(t.Context(), log.Record{Value: []byte("x")}); !errors.Is(err, syscall.ENOSPC) {
		t.Errorf("a producer got %v", err)
	}
	_, err = orders.Log.AppendMarker(log.Marker{ProducerID: 1})
	must(t, err)

	// They stop while there is still room to checkpoint and to recover.
	stored := 0
	for ; err == nil; stored++ {
		err = n.Do(t.Context(), "b", func(_ *counters, step *coordinator.Step) error {
			step.Write([]byte("b"), []byte(strings.Repeat("0", 64<<10)))
			return nil
		})
	}
	wantError(t, err, kerr.NotCoordinator)
	n.want("a", steps)
	n.powerCut().want("a", steps)
	if stored < 10 {
		t.Errorf("only %d large steps were stored", stored)
	}
}

func TestNothingIsLostOrDoubledWhileThePartitionMoves(t *testing.T) {
	n := boot(t, crashfs.New(1), "/a,/b")
	n.mustAdd("a")
	before := n.log()
	var moved atomic.Bool
	done := make(chan int)
	go func() {
		last := 1
		for !moved.Load() {
			if count, err := n.add("a"); err == nil && count > last {
				last = count
			} else if !kerr.IsRetriable(err) {
				t.Errorf("%d followed %d: %v", count, last, err)
			}
		}
		done <- last
	}()
	topic := n.Replicas.Topic(replica.OffsetsTopic)
	must(t, topic.Move(0, "/b"))
	for deadline := time.Now().Add(time.Minute); !moved.Load(); time.Sleep(time.Millisecond) {
		partition, err := topic.Partition(0, replica.NoEpoch)
		moved.Store(err == nil && partition.Log != before || time.Now().After(deadline))
	}
	last := <-done
	if n.log() == before {
		t.Fatal("the partition did not move")
	}
	n = n.powerCut()
	count, err := n.read("a")
	if err != nil || count < last || int64(count) != n.log().Offsets().End {
		t.Errorf("the count is %d after %d was answered and %d records: %v", count, last, n.log().Offsets().End, err)
	}
}

func TestTheTopicCannotBeChangedSoThatStateIsLost(t *testing.T) {
	n := newNode(t)
	n.mustAdd("a")
	wantError(t, n.Replicas.DeleteTopics([]replica.TopicRef{{Name: replica.OffsetsTopic}})[0].Err, kerr.PolicyViolation)
	wantError(t, n.Replicas.CreatePartitions([]replica.Growth{{Topic: replica.OffsetsTopic, Total: 2}}, false)[0].Err, kerr.PolicyViolation)
	for name, value := range map[string]string{"cleanup.policy": "compact,delete", "durability": "page-cache"} {
		alteration := replica.Alteration{Scope: replica.Scope{Topic: replica.OffsetsTopic}, Changes: []config.Change{{Name: name, Value: &value}}}
		wantError(t, n.Replicas.AlterSettings([]replica.Alteration{alteration}, false)[0].Err, kerr.InvalidConfig)
	}
	must(t, n.Replicas.AlterSettings([]replica.Alteration{{Scope: replica.Scope{Topic: replica.OffsetsTopic}, Replace: true}}, false)[0].Err)
	if c := n.log().Config(); c.Delete || !c.Compact || c.Durability != log.DurabilityDisk {
		t.Errorf("without its overrides the topic has %+v", c)
	}
}

func TestTimersComeDueInOrder(t *testing.T) {
	var timers coordinator.Timers[string]
	at := func(second int64) time.Time { return time.Unix(second, 0) }
	timers.Stop("unknown")
	for _, key := range []string{"postponed", "second", "stopped", "third"} {
		timers.Set(key, at(2))
	}
	timers.Set("first", at(1))
	timers.Set("postponed", at(3))
	timers.Stop("stopped")
	if due := slices.Collect(timers.Due(at(2))); !slices.Equal(due, []string{"first", "second", "third"}) || !timers.Next().Equal(at(3)) {
		t.Errorf("%v came due, and the next is at %v", due, timers.Next())
	}
	if timers.Stop("postponed"); !timers.Next().IsZero() {
		t.Errorf("the next is at %v", timers.Next())
	}
}
