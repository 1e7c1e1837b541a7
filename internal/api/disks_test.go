package api_test

import (
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/vfs"
	"github.com/cordwood/cordwood/internal/vfs/crashfs"
)

var twoDirs = settings{"log.dirs": "/first,/second"}

// dirsOf lists the directories that hold a partition, or a copy of it that is under way.
func (c *conn) dirsOf(of topic, partition int32) (dirs []string) {
	c.t.Helper()
	request := &kmsg.DescribeLogDirsRequest{Topics: []kmsg.DescribeLogDirsRequestTopic{{Topic: of.name, Partitions: []int32{partition}}}}
	for _, dir := range ask(c, request).Dirs {
		if len(dir.Topics) > 0 {
			dirs = append(dirs, dir.Dir)
		}
	}
	return dirs
}

func (c *conn) move(of topic, partition int32, dir string) int16 {
	c.t.Helper()
	return ask(c, &kmsg.AlterReplicaLogDirsRequest{Dirs: []kmsg.AlterReplicaLogDirsRequestDir{{
		Dir: dir, Topics: []kmsg.AlterReplicaLogDirsRequestDirTopic{{Topic: of.name, Partitions: []int32{partition}}},
	}}}).Topics[0].Partitions[0].ErrorCode
}

func TestDescribeLogDirs(t *testing.T) {
	c := connect(t)
	of := c.newTopic(2)
	records := c.append(of, 1, pair("value"))
	c.eachVersion(kmsg.DescribeLogDirs, func(t *testing.T, c *conn, version int16) {
		describe := func(topics []kmsg.DescribeLogDirsRequestTopic) kmsg.DescribeLogDirsResponseDir {
			return ask(c, &kmsg.DescribeLogDirsRequest{Topics: topics}).Dirs[0]
		}
		dir := describe([]kmsg.DescribeLogDirsRequestTopic{{Topic: of.name, Partitions: []int32{1, 9}}})
		expect(t, "topics", dir.Topics, []kmsg.DescribeLogDirsResponseDirTopic{{
			Topic: of.name, Partitions: []kmsg.DescribeLogDirsResponseDirTopicPartition{{Partition: 1, Size: int64(len(records))}},
		}})
		expect(t, "has sizes", dir.UsableBytes > 0 && dir.TotalBytes > dir.UsableBytes, version >= 4)
		expect(t, "null means all", len(describe(nil).Topics) > 0, true)
		expect(t, "empty means none", len(describe([]kmsg.DescribeLogDirsRequestTopic{}).Topics), 0)
	})
}

func TestAlterReplicaLogDirsRefusals(t *testing.T) {
	c := connect(t)
	of := c.newTopic(1)
	home := c.dirsOf(of, 0)[0]
	c.eachVersion(kmsg.AlterReplicaLogDirs, func(t *testing.T, c *conn, _ int16) {
		expectCode(t, "where it is", c.move(of, 0, home), nil)
		expectCode(t, "no such directory", c.move(of, 0, "/not/a/log/dir"), kerr.LogDirNotFound)
		expectCode(t, "no such partition", c.move(of, 1, home), kerr.UnknownTopicOrPartition)
		expect(t, "directories", c.dirsOf(of, 0), []string{home})
	})
}

func TestPartitionMovesWhileItIsWrittenTo(t *testing.T) {
	s := start(t, twoDirs)
	c := s.dial()
	of := c.newTopic(1)
	want := c.append(of, 0, sequenced(5, 0, 0))
	sequence := int32(2)
	appendNext := func() {
		records := sequenced(5, 0, sequence)
		// The moment of the switch may refuse a batch, with an error that makes a client send it again.
		if answer := c.produce(of, 0, records); answer.ErrorCode != kerr.NotLeaderForPartition.Code {
			expectCode(t, "producing", answer.ErrorCode, nil)
			want, sequence = append(want, stored(records, int64(sequence))...), sequence+2
		}
	}
	for _, target := range []string{"/second", "/first", "/second"} {
		expectCode(t, "moving", c.move(of, 0, target), nil)
		eventually(t, "the partition is in "+target, func() bool {
			appendNext()
			return slices.Equal(c.dirsOf(of, 0), []string{target})
		})
		appendNext()
	}
	c = s.powerCut()
	expect(t, "directories", c.dirsOf(of, 0), []string{"/second"})
	expect(t, "the records are the same", slices.Equal(c.fetch(of, 0, 0).RecordBatches, want), true)
}

func TestFailedDirectoryGoesOfflineAndTheOtherKeepsServing(t *testing.T) {
	t.Parallel()
	s := start(t, twoDirs)
	c, waiting := s.dial(), s.dial()
	of := c.newTopic(2)
	lost := int32(slices.IndexFunc([]int32{0, 1}, func(p int32) bool { return c.dirsOf(of, p)[0] == "/second" }))
	kept := 1 - lost
	records := c.append(of, lost, pair("before"))
	poll := fetching(of, 2)
	poll.Topics[0].Partitions[0].Partition, poll.MaxWaitMillis = lost, 2*timeoutMillis
	waiting.send(poll)

	s.fail("/second", crashfs.Sync, syscall.EIO)
	answers := ask(c, production(of, pair("during"), pair("during"))).Topics[0].Partitions
	expectCode(t, "the healthy partition", answers[kept].ErrorCode, nil)
	expectCode(t, "the failed commit", answers[lost].ErrorCode, kerr.KafkaStorageError)
	expect(t, "its offset", answers[lost].BaseOffset, -1)
	expectCode(t, "the waiting fetch", receive(waiting, poll).Topics[0].Partitions[0].ErrorCode, kerr.KafkaStorageError)

	s.disk.SetHook(nil)
	for name, code := range map[string]int16{
		"Produce": c.produce(of, lost, pair("after")).ErrorCode, "Fetch": c.fetch(of, lost, 0).ErrorCode,
		"ListOffsets": c.listOffset(of, lost, latest).ErrorCode, "DeleteRecords": c.deleteRecords(of, lost, 0).ErrorCode,
		"moving from it": c.move(of, lost, "/first"), "moving to it": c.move(of, kept, "/second"),
		"DescribeLogDirs": ask(c, kmsg.NewPtrDescribeLogDirsRequest()).Dirs[1].ErrorCode,
	} {
		expectCode(t, name, code, kerr.KafkaStorageError)
	}
	expectCode(t, "Produce v3", c.at(kmsg.Produce, 3).produce(of, lost, pair("after")).ErrorCode, kerr.NotLeaderForPartition)
	expectCode(t, "Fetch v5", c.at(kmsg.Fetch, 5).fetch(of, lost, 0).ErrorCode, kerr.NotLeaderForPartition)
	status := c.metadata(of.name).Partitions[lost]
	expectCode(t, "Metadata", status.ErrorCode, kerr.LeaderNotAvailable)
	expect(t, "leader and offline replicas", append([]int32{status.Leader}, status.OfflineReplicas...), []int32{-1, nodeID})

	c.append(of, kept, pair("after"))
	expectCode(t, "changing a setting", c.alter(of.resource(), set, "retention.bytes", "9999999"), nil)
	fresh := c.newTopic(2)
	expect(t, "a new topic", slices.Concat(c.dirsOf(fresh, 0), c.dirsOf(fresh, 1)), []string{"/first", "/first"})
	if got := s.powerCut().fetch(of, lost, 0).RecordBatches; !strings.HasPrefix(string(got), string(records)) {
		t.Errorf("after a restart the partition holds %x", got)
	}
}

func TestReadErrorFailsOnlyItsPartition(t *testing.T) {
	s := start(t, nil)
	c := s.dial()
	of := c.newTopic(2, "durability=page-cache")
	records := pair(strings.Repeat("x", 10<<10))
	ask(c, production(of, records, records))
	s.disk.SetHook(func(op crashfs.Op) error {
		// The lookup, which reads only headers, succeeds.
		if op.Kind == crashfs.Read && strings.Contains(op.Path, of.name+"-0") && op.Length == int64(len(records)) {
			return syscall.EIO
		}
		return nil
	})
	response := ask(c, fetching(of, 0, 0))
	expectCode(t, "the unreadable partition", response.Topics[0].Partitions[0].ErrorCode, kerr.KafkaStorageError)
	expect(t, "bytes", sizes(response), []int{0, len(records)})
}

func TestFullDiskRefusesOnlyProducersAndRecoversByItself(t *testing.T) {
	t.Parallel()
	for name, fillTheRest := range map[string]bool{"by producers": false, "by another program too": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := start(t, nil)
			c := s.dial()
			kept, hog, records := c.newTopic(1), c.newTopic(1, "file.delete.delay.ms=0"), pair(strings.Repeat("x", 256<<10))
			want := c.append(kept, 0, pair("value"))
			var refusal kmsg.ProduceResponseTopicPartition
			for refusal.ErrorCode == 0 {
				refusal = c.produce(hog, 0, records)
			}
			expectCode(t, "the refusal", refusal.ErrorCode, kerr.KafkaStorageError)
			expect(t, "its message says why", strings.Contains(*refusal.ErrorMessage, "is full"), true)
			if fillTheRest {
				usage, err := s.disk.Usage("/")
				must(t, err)
				stranger, err := s.disk.Open("/stranger", vfs.Create)
				must(t, err)
				must(t, stranger.Allocate(0, usage.FreeBytes))
			}

			expectCode(t, "Metadata", c.metadata(hog.name).Partitions[0].ErrorCode, nil)
			expectCode(t, "changing a setting", c.alter(kept.resource(), set, "retention.bytes", "9999999"), nil)
			expectCode(t, "DeleteRecords", c.deleteRecords(hog, 0, 1).ErrorCode, nil)
			c = s.powerCut()
			expect(t, "records", c.fetch(kept, 0, 0).RecordBatches, want)
			expectCode(t, "deleting a topic", c.deleteTopic(hog).ErrorCode, nil)
			eventually(t, "writes resume", func() bool { return c.produce(kept, 0, records).ErrorCode == 0 })
			want = append(want, stored(records, 2)...)
			expect(t, "the other topic is whole", slices.Equal(s.powerCut().fetch(kept, 0, 0).RecordBatches, want), true)
		})
	}
}

func TestProducerIDThatCannotBeRecordedGetsARetriableError(t *testing.T) {
	s := start(t, nil)
	c := s.dial()
	s.fail("/data/cordwood-metadata", crashfs.Write, syscall.ENOSPC)
	expectCode(t, "on a full disk", ask(c, kmsg.NewPtrInitProducerIDRequest()).ErrorCode, kerr.CoordinatorLoadInProgress)
	s.disk.SetHook(nil)
	expectCode(t, "with room", ask(c, kmsg.NewPtrInitProducerIDRequest()).ErrorCode, nil)
}

func TestOneRequestsCommitsToTwoDirectoriesOverlap(t *testing.T) {
	s := start(t, twoDirs)
	c := s.dial()
	request := production(c.newTopic(2), pair("a"), pair("b"))
	var syncing sync.Map
	release := make(chan struct{})
	s.disk.SetHook(func(op crashfs.Op) error {
		if op.Kind == crashfs.Sync {
			syncing.Store(strings.Split(op.Path, "/")[1], true)
			<-release
		}
		return nil
	})
	defer close(release)
	c.send(request)
	eventually(t, "both disks are syncing", func() bool {
		_, first := syncing.Load("first")
		_, second := syncing.Load("second")
		return first && second
	})
}
