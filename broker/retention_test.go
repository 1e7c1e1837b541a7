package broker

import (
	"bytes"
	"errors"
	"log/slog"
	"maps"
	"regexp"
	"runtime/debug"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/cordwood/cordwood/internal/extension"
	"github.com/cordwood/cordwood/internal/testkit"
	"github.com/cordwood/cordwood/internal/vfs/crashfs"
)

// archive is a broker that checks retention all the time. Its topic "t" has a segment for each record.
type archive struct {
	fixture
	disk *crashfs.FS
	own  *kgo.Client
	said *testkit.Transcript
}

var wholeSegment = strings.Repeat("twenty-two characters ", 28)

func openArchive(t *testing.T, disk *crashfs.FS) archive {
	a := archive{disk: disk, said: new(testkit.Transcript)}
	a.fixture = start(t, inMemory(Options{FS: disk, Logger: slog.New(slog.NewTextHandler(a.said, nil)), Settings: map[string]string{
		"log.initial.task.delay.ms": "0", "log.retention.check.interval.ms": "10", "log.journal.bytes": "1048576",
		"offsets.topic.num.partitions": "2", "transaction.state.log.num.partitions": "1",
	}}))
	a.own = a.newClient(append(extension.ClientOptions(), kgo.RequestRetries(0))...)
	return a
}

func newArchive(t *testing.T, records int, settings map[string]string) archive {
	a := openArchive(t, crashfs.New(1))
	all := map[string]string{"internal.segment.bytes": "1024", "compression.type": "uncompressed"}
	maps.Copy(all, settings)
	configs := map[string]*string{}
	for name, value := range all {
		configs[name] = &value
	}
	_, err := a.admin.CreateTopic(bounded(t), 2, -1, configs, "t")
	must(t, err)
	for range records {
		a.produce("t", 0, wholeSegment)
		a.produce("t", 1, wholeSegment)
	}
	return a
}

func (a archive) reopen(disk *crashfs.FS) archive {
	_ = a.Close() // Its disk is dead.
	return openArchive(a.t, disk)
}

func (a archive) set(name, value string) {
	a.t.Helper()
	altered, err := a.admin.AlterTopicConfigs(bounded(a.t), []kadm.AlterConfig{{Name: name, Value: &value}}, "t")
	must(a.t, err)
	must(a.t, altered[0].Err)
}

func (a archive) commit(group string, partition int32, offset int64) {
	a.t.Helper()
	var offsets kadm.Offsets
	offsets.AddOffset("t", partition, offset, -1)
	must(a.t, a.admin.CommitAllOffsets(bounded(a.t), group, offsets))
}

// at returns a position in the first partition.
func (a archive) at(offset int64) []extension.Position {
	a.t.Helper()
	topics, err := a.admin.ListTopics(bounded(a.t), "t")
	must(a.t, err)
	return []extension.Position{{TopicID: extension.TopicID(topics["t"].ID), Offset: offset}}
}

func ask[Request, Response any](a archive, operation extension.Operation[Request, Response], request Request) Response {
	a.t.Helper()
	response, err := operation.Send(bounded(a.t), a.own, request)
	must(a.t, err)
	return response
}

func (a archive) plan() []extension.PartitionCut {
	a.t.Helper()
	return ask(a, extension.PlanRetention, extension.PlanRequest{Topic: "t"}).Partitions
}

// settlesAt waits until retention has done all that it may in a partition, and checks where and why it stopped.
func (a archive) settlesAt(partition int32, start int64, blocker string) {
	a.t.Helper()
	var cut extension.PartitionCut
	eventually(a.t, "retention settles", func() bool {
		cut = a.plan()[partition]
		return cut.Approved == cut.From && (len(cut.Blockers) == 0 || !cut.Blockers[0].Unknown)
	})
	if first := append(cut.Blockers, extension.Holder{})[0]; cut.Start != start || first.Name != blocker {
		a.t.Fatalf("got %+v, want the start %d and the blocker %q", cut, start, blocker)
	}
}

func (a archive) awaitLog(pattern string) {
	a.t.Helper()
	eventually(a.t, "the log says "+pattern, func() bool { return regexp.MustCompile(pattern).MatchString(a.said.String()) })
}

func (a archive) awaitMetric(pattern string) {
	a.t.Helper()
	eventually(a.t, "the metrics have "+pattern, func() bool {
		_, page := get(a.t, a.HTTPAddr(), "/metrics")
		return regexp.MustCompile("(?m)^" + pattern + "$").MatchString(page)
	})
}

func TestGroupsHoldRecordsOnlyIfTheTopicSaysSo(t *testing.T) {
	t.Parallel()
	a := newArchive(t, 6, map[string]string{"retention.hold.groups": "billing"})
	a.commit("billing", 0, 3)
	a.commit("other", 0, 1)
	a.set("retention.bytes", "0")
	a.settlesAt(0, 3, "group billing")
	a.settlesAt(1, 0, "group billing")
	a.awaitLog(`passed a group's committed offset" group=other partition=t-0 records=2 `)
	a.awaitMetric(`cordwood_retention_passed_records_total{group="other",topic="t"} 2`)
	a.awaitMetric(`cordwood_retention_held_bytes{topic="t"} [1-9]\d+`)

	a.set("retention.hold.groups", "*")
	a.commit("other", 0, 4)
	a.commit("billing", 0, 6)
	a.settlesAt(0, 4, "group other")
	a.settlesAt(1, 0, "group billing")

	a.set("retention.hold.groups", "")
	a.settlesAt(0, 6, "")
	a.awaitMetric(`cordwood_retention_passed_records_total{group="other",topic="t"} 4`)
}

func TestAHoldYieldsLoudlyPastItsLimit(t *testing.T) {
	t.Parallel()
	a := newArchive(t, 6, map[string]string{"retention.hold.groups": "billing", "retention.hold.max.bytes": "1500"})
	a.commit("billing", 0, 1)
	a.set("retention.bytes", "0")
	a.settlesAt(0, 4, "group billing")
	a.awaitLog(`level=WARN msg="a hold has yielded.* partition=t-0 holder="group billing" records=3 `)
	a.awaitMetric(`cordwood_retention_hold_yields_total{topic="t"} 2`)
	a.awaitMetric(`cordwood_retention_passed_records_total{group="billing",topic="t"} 3`)
}

func TestTheBackupsPositionAndAgeSurviveAPowerCut(t *testing.T) {
	t.Parallel()
	a := newArchive(t, 4, map[string]string{"retention.hold.backup": "true"})
	a.awaitMetric(`cordwood_backup_timestamp_seconds 0`)
	if _, err := extension.RecordBackup.Send(bounded(t), a.own, extension.RecordBackupRequest{Reaches: a.at(5)}); !errors.Is(err, kerr.OffsetOutOfRange) {
		t.Errorf("a backup of records that do not exist gave %v", err)
	}
	ask(a, extension.RecordBackup, extension.RecordBackupRequest{Taken: time.Unix(10_000, 0), Reaches: a.at(3)})
	ask(a, extension.RecordBackup, extension.RecordBackupRequest{Verified: time.Unix(19_000, 0)})
	a = a.reopen(a.disk.PowerCutLosingAll())
	a.set("retention.bytes", "0")
	a.settlesAt(0, 3, "the backup")
	a.settlesAt(1, 0, "the backup")
	a.awaitMetric(`cordwood_backup_timestamp_seconds 10000`)
	a.awaitMetric(`cordwood_backup_verification_timestamp_seconds 19000`)
}

func TestALeaseHoldsItsRangeAcrossAKillUntilItIsDroppedOrExpires(t *testing.T) {
	t.Parallel()
	a := newArchive(t, 4, nil)
	ask(a, extension.Lease, extension.LeaseRequest{Name: "replay", Millis: 600_000, From: a.at(2)})
	a = a.reopen(a.disk.Kill())
	a.set("retention.bytes", "0")
	for _, cut := range a.plan() {
		if cut.Proposed != 4 || cut.Approved != 0 || !cut.Blockers[0].Unknown {
			t.Fatalf("before the lease is renewed the plan is %+v", cut)
		}
	}
	ask(a, extension.Lease, extension.LeaseRequest{Name: "replay", Millis: 600_000, From: a.at(2)})
	a.settlesAt(0, 2, "lease replay")
	a.settlesAt(1, 4, "")
	if gone := ask(a, extension.Lease, extension.LeaseRequest{Name: "late", Millis: 1, From: a.at(1)}).Gone; len(gone) != 1 || gone[0].Offset != 2 {
		t.Errorf("a lease that came too late was told %+v", gone)
	}
	ask(a, extension.Lease, extension.LeaseRequest{Name: "replay"})
	a.awaitLog(`not renewed its lease.* lease=late`)
	a.settlesAt(0, 4, "")
	for _, bad := range []extension.LeaseRequest{{}, {Name: "long", Millis: 600_001, From: a.at(0)}} {
		if _, err := extension.Lease.Send(bounded(t), a.own, bad); !errors.Is(err, kerr.InvalidRequest) {
			t.Errorf("%+v gave %v", bad, err)
		}
	}
}

func TestNothingHeldIsCutAndNoPassedGroupIsMissedWhileGroupsLoad(t *testing.T) {
	t.Parallel()
	a := newArchive(t, 4, map[string]string{"retention.hold.groups": "*", "retention.hold.max.bytes": "0"})
	a.commit("billing", 0, 1)
	must(t, a.Close())
	loaded := make(chan struct{})
	release := sync.OnceFunc(func() { close(loaded) })
	defer release()
	a.disk.SetHook(func(op crashfs.Op) error {
		if op.Kind == crashfs.Read && strings.Contains(op.Path, "__consumer_offsets") && isLoadingGroups() {
			<-loaded
		}
		return nil
	})
	a = openArchive(t, a.disk)
	a.set("retention.bytes", "0")
	if cut := a.plan()[0]; cut.Proposed != 4 || cut.Approved != 0 || !cut.Blockers[0].Unknown {
		t.Fatalf("the plan is %+v", cut)
	}
	a.awaitLog(`retention is held back" partition=t-0 by="groups that are not loaded"`)
	if !ask(a, extension.Detach, extension.CutRequest{Topic: "t", BeforeOffset: 1}).Refused {
		t.Error("a detach did not wait for the groups")
	}
	var offsets kadm.Offsets
	offsets.AddOffset("t", 0, 3, -1)
	deleted, err := a.admin.DeleteRecords(bounded(t), offsets)
	must(t, errors.Join(err, deleted.Error()))
	release()
	a.settlesAt(0, 4, "")
	a.awaitLog(`group=billing partition=t-0 records=2 .*cause=DeleteRecords`)
	a.awaitMetric(`cordwood_retention_passed_records_total{group="billing",topic="t"} 3`)
}

func isLoadingGroups() bool { return bytes.Contains(debug.Stack(), []byte("internal/coordinator")) }

func TestDetachRefusesToPassAnyGroupUnlessForced(t *testing.T) {
	t.Parallel()
	a := newArchive(t, 4, nil)
	a.commit("reader", 0, 4)
	a.commit("reader", 1, 1)
	request := extension.CutRequest{Topic: "t", BeforeOffset: 3}
	if response := ask(a, extension.Detach, request); !response.Refused || a.plan()[0].Start != 0 {
		t.Fatalf("got %+v", response)
	}
	request.Force = true
	ask(a, extension.Detach, request)
	a.awaitLog(`group=reader partition=t-1 records=2 .*cause=detach`)
	if offset := a.first("t", 1).Offset; offset != 3 {
		t.Errorf("a consumer starts at %d", offset)
	}
}
