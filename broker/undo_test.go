package broker

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/cordwood/cordwood/internal/extension"
	"github.com/cordwood/cordwood/internal/vfs"
	"github.com/cordwood/cordwood/internal/vfs/crashfs"
)

func (a archive) deleteTopic(name string) {
	a.t.Helper()
	_, err := a.admin.DeleteTopic(bounded(a.t), name)
	must(a.t, err)
}

func (a archive) deleted() []extension.DeletedTopic {
	a.t.Helper()
	return ask(a, extension.ListDeleted, struct{}{}).Topics
}

// committed reads a partition of "t" up to the record at an offset, as a read_committed consumer.
func (a archive) committed(partition int32, last int64) (offsets []int64) {
	a.t.Helper()
	client := a.newClient(kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{"t": {partition: kgo.NewOffset().AtStart()}}))
	defer client.Close()
	for len(offsets) == 0 || offsets[len(offsets)-1] < last {
		fetches := client.PollFetches(bounded(a.t))
		must(a.t, fetches.Err())
		fetches.EachRecord(func(r *kgo.Record) { offsets = append(offsets, r.Offset) })
	}
	return offsets
}

func (a archive) hasDirectory(prefix string) bool {
	entries, err := a.disk.List("/data")
	must(a.t, err)
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name, prefix) {
			return true
		}
	}
	return false
}

func TestUndeleteBringsBackOffsetsAndAbortsWhatWasOpen(t *testing.T) {
	t.Parallel()
	a := newArchive(t, 2, map[string]string{"durability": "page-cache"})
	a.commit("billing", 0, 1)
	producer := a.newClient(kgo.TransactionalID("open"), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	must(t, producer.BeginTransaction())
	must(t, producer.ProduceSync(bounded(t), &kgo.Record{Topic: "t"}).FirstErr())
	a.produce("t", 0, "after")
	a.deleteTopic("t")
	must(t, producer.EndTransaction(bounded(t), kgo.TryAbort))

	a = a.reopen(a.disk.PowerCutLosingAll())
	a.awaitMetric("cordwood_deleted_topics 1")
	if offsets, err := a.admin.FetchOffsets(bounded(t), "billing"); err != nil || len(offsets) != 0 {
		t.Errorf("a deleted topic shows the offsets %v, %v", offsets, err)
	}
	if aborted := ask(a, extension.Undelete, extension.DeletedTopicRequest{ID: a.deleted()[0].ID}).Aborted; aborted != 1 {
		t.Errorf("%d transactions were aborted", aborted)
	}
	a = a.reopen(a.disk.PowerCutLosingAll())
	offsets, err := a.admin.FetchOffsets(bounded(t), "billing")
	if got := fmt.Sprint(a.committed(0, 3), offsets["t"][0].At, err); got != "[0 1 3] 1 <nil>" {
		t.Errorf("the records and the group's offset are %s", got)
	}
}

func TestAnUndeleteWindowEnds(t *testing.T) {
	t.Parallel()
	a := newArchive(t, 1, map[string]string{"undelete.window.ms": "1"})
	a.deleteTopic("t")
	a.awaitLog(`gone for good" topic=t .*undelete.window.ms has passed`)
	eventually(t, "it is gone", func() bool { return len(a.deleted()) == 0 && !a.hasDirectory("t-") })
}

func TestDiskPressureEndsWindowsButNotHolds(t *testing.T) {
	t.Parallel()
	a := newArchive(t, 3, map[string]string{"retention.hold.groups": "billing"})
	a.commit("billing", 0, 3)
	ask(a, extension.Detach, extension.CutRequest{Topic: "t", BeforeOffset: 2, Force: true})
	a.createTopic("early", 1)
	a.createTopic("late", 1)
	a.deleteTopic("early")

	ballast, err := a.disk.Open("/ballast", vfs.Create)
	must(t, err)
	a.disk.SetCapacity(1 << 30)
	usage, err := a.disk.Usage("/")
	must(t, errors.Join(err, ballast.Allocate(0, usage.FreeBytes-usage.TotalBytes/20), ballast.Close()))
	a.awaitLog(`level=WARN msg="ended a topic's undelete window early" topic=early reason=".*short of room`)
	a.awaitLog(`level=WARN msg="purging detached records early, because their disk is short of room" partition=t-0`)
	a.awaitMetric(`cordwood_retention_pressure_purges_total{kind="deleted_topic"} 1`)
	a.awaitMetric(`cordwood_retention_pressure_purges_total{kind="detached"} 1`)
	if _, err := extension.Detach.Send(bounded(t), a.own, extension.CutRequest{Topic: "t", BeforeOffset: 3}); !errors.Is(err, kerr.PolicyViolation) {
		t.Errorf("a detach that could not be undone gave %v", err)
	}
	a.deleteTopic("late")
	a.awaitLog(`no undelete window.* topic=late reason=".*short of room`)
	if plan := a.plan(); plan[0].Kept != 2 || plan[1].Kept != 0 || len(a.deleted()) != 0 || a.hasDirectory("early-") {
		t.Errorf("the plan is %+v, and %v can be undeleted", plan, a.deleted())
	}
}

// TestAKillInTheMiddleOfAnOperationLosesOnlyWhatWasToGo kills the broker before some of the operation's file
// operations, and then has the next broker undo all that can be undone.
func TestAKillInTheMiddleOfAnOperationLosesOnlyWhatWasToGo(t *testing.T) {
	t.Parallel()
	detach := extension.CutRequest{Topic: "t", BeforeOffset: 2}
	detached := func(a archive) { ask(a, extension.Detach, detach) }
	cut := func(operation extension.Operation[extension.CutRequest, extension.CutResponse], request extension.CutRequest) func(archive) {
		return func(a archive) { _, _ = operation.Send(bounded(a.t), a.own, request) }
	}
	for name, c := range map[string]struct {
		prepare, operate func(archive)
		// mayLose says that the first two records may go.
		mayLose bool
	}{
		"detach": {nil, cut(extension.Detach, detach), false},
		"attach": {detached, cut(extension.Attach, extension.CutRequest{Topic: "t"}), false},
		"purge":  {detached, cut(extension.Purge, extension.CutRequest{Topic: "t"}), true},
		"retention": {nil, func(a archive) {
			_, _ = kadm.NewClient(a.own).AlterTopicConfigs(bounded(a.t), []kadm.AlterConfig{{Name: "retention.bytes", Value: new("600")}}, "t")
			eventually(a.t, "it is cut or killed", func() bool {
				plan, err := extension.PlanRetention.Send(bounded(a.t), a.own, extension.PlanRequest{Topic: "t"})
				return err != nil || !slices.ContainsFunc(plan.Partitions, func(c extension.PartitionCut) bool { return c.Proposed > c.From })
			})
		}, true},
		"delete": {nil, func(a archive) { _, _ = kadm.NewClient(a.own).DeleteTopic(bounded(a.t), "t") }, false},
		"undelete": {func(a archive) { a.deleteTopic("t") }, func(a archive) {
			_, _ = extension.Undelete.Send(bounded(a.t), a.own, extension.DeletedTopicRequest{ID: a.deleted()[0].ID})
		}, false},
	} {
		t.Run(name, func(t *testing.T) {
			for step, finished := int64(1), false; !finished; step += 1 + step/6 {
				a := newArchive(t, 3, nil)
				if c.prepare != nil {
					c.prepare(a)
				}
				var steps atomic.Int64
				kill := sync.OnceValue(a.disk.Kill)
				a.disk.SetHook(func(op crashfs.Op) error {
					if op.Kind.Mutates() && steps.Add(1) == step {
						kill()
					}
					return nil
				})
				c.operate(a)
				finished = steps.Load() < step
				a = a.reopen(kill())
				for _, topic := range a.deleted() {
					ask(a, extension.Undelete, extension.DeletedTopicRequest{ID: topic.ID})
				}
				ask(a, extension.Attach, extension.CutRequest{Topic: "t"})
				for partition := range int32(2) {
					got := fmt.Sprint(a.committed(partition, 2))
					if got == "[0 2]" && c.mayLose { // Retention goes on, and can overtake the reader once.
						got = fmt.Sprint(a.committed(partition, 2))
					}
					if got != "[0 1 2]" && (got != "[2]" || !c.mayLose) {
						t.Fatalf("after a kill at step %d, partition %d has %s", step, partition, got)
					}
				}
				must(t, a.Close())
			}
		})
	}
}
