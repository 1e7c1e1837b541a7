package replica_test

import (
	"errors"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/internal/config"
	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/internal/replica"
	"github.com/cordwood/cordwood/internal/vfs"
	"github.com/cordwood/cordwood/internal/vfs/crashfs"
)

func (n *node) expectRecords(want ...int64) {
	n.t.Helper()
	if got := n.records("topic"); !slices.Equal(got, want) {
		n.t.Fatalf("the topic's partitions have %v records, want %v", got, want)
	}
}

func (n *node) leaders(name string) (leaders []int32) {
	for status := range n.Statuses(n.Image(), n.Topic(name).Topic, 0) {
		leaders = append(leaders, status.Leader)
	}
	return leaders
}

func TestPartitionWhoseDirectoryIsGoneStaysOfflineUntilItsTopicIsDeleted(t *testing.T) {
	n := boot(t, crashfs.New(1))
	must(t, errors.Join(n.create("topic", 2), n.write("topic", 0), n.write("topic", 1), n.stop()))
	gone := slices.DeleteFunc(n.dirs("topic"), func(dir string) bool { return !strings.HasSuffix(dir, "-1") })[0]
	must(t, vfs.RemoveAll(n.disk, gone))

	n = boot(t, n.disk)
	err := n.write("topic", 1)
	if _, coded := errors.AsType[*kerr.Error](err); err == nil || coded || !strings.Contains(err.Error(), "directory is missing") {
		t.Errorf("got %v, want a storage error that says what is wrong", err)
	}
	if leaders := n.leaders("topic"); !slices.Equal(leaders, []int32{1, metadata.NoLeader}) {
		t.Errorf("the leaders are %v", leaders)
	}
	must(t, n.grow("topic", 3))
	n.expectRecords(1, -1, 0)
	must(t, errors.Join(n.remove("topic"), n.create("topic", 2)))
	n.expectRecords(0, 0)
}

func TestPartitionsWithoutMetadataStopTheStartAndAreLeftAlone(t *testing.T) {
	n := boot(t, crashfs.New(1))
	must(t, errors.Join(n.create("topic", 2), n.write("topic", 0), n.stop()))
	before := n.dirs("topic")
	for _, dir := range []string{"/first/", "/second/"} {
		entries, err := n.disk.List(dir)
		must(t, err)
		for _, entry := range entries {
			if strings.HasPrefix(entry.Name, "cordwood-metadata") {
				must(t, n.disk.Remove(dir+entry.Name))
			}
		}
	}
	if _, err := tryBoot(t, n.disk, nil); err == nil || !strings.Contains(err.Error(), "cordwood-metadata") || !slices.Equal(n.dirs("topic"), before) {
		t.Fatalf("got %v, and the directories are %v", err, n.dirs("topic"))
	}
}

func TestDirectoryWithoutARecordOfItsDeletionIsSetAsideNotRemoved(t *testing.T) {
	n := boot(t, crashfs.New(1))
	must(t, errors.Join(n.create("topic", 1), n.write("topic", 0)))
	id := n.Topic("topic").ID
	_, err := n.store.Commit(metadata.DeleteTopic{TopicID: id}, metadata.ForgetTopic{TopicID: id, Node: 1})
	must(t, errors.Join(err, n.stop()))

	n = boot(t, n.disk)
	if dirs := n.dirs("topic"); len(dirs) != 1 || !strings.HasSuffix(dirs[0], "-stray") {
		t.Fatalf("the directories are %v", dirs)
	}
	must(t, n.create("topic", 1))
	n.expectRecords(0)
}

func TestTopicDeletedWhileADirectoryIsOfflineStaysDeletedWhenItReturns(t *testing.T) {
	n := boot(t, crashfs.New(1))
	must(t, n.create("topic", 2))
	n.fail("/second", crashfs.Sync, syscall.EIO)
	if errors.Join(n.write("topic", 0), n.write("topic", 1)) == nil {
		t.Fatal("no partition is in the failed directory")
	}
	must(t, errors.Join(n.remove("topic"), n.create("topic", 2), n.write("topic", 0), n.write("topic", 1), n.write("topic", 1)))

	n = boot(t, n.disk.PowerCut())
	n.expectRecords(1, 2)
	if dirs := n.dirs("topic"); !slices.Equal(dirs, []string{"/first/topic-0", "/first/topic-1"}) {
		t.Errorf("the directories are %v", dirs)
	}
}

func TestTopicWhoseDirectoriesCannotBeMadeIsTakenBack(t *testing.T) {
	n := boot(t, crashfs.New(1))
	n.disk.SetHook(func(op crashfs.Op) error {
		if op.Kind == crashfs.Mkdir && strings.HasSuffix(op.Path, "topic-2") {
			return syscall.ENOSPC
		}
		return nil
	})
	if err := n.create("topic", 4); !vfs.IsFull(err) || len(n.dirs("topic")) > 0 {
		t.Fatalf("got %v, and the directories are %v", err, n.dirs("topic"))
	}
	n.expectRecords()
	n.disk.SetHook(nil)
	must(t, n.create("topic", 4))
	n.expectRecords(0, 0, 0, 0)
}

func TestAddedPartitionsThatCannotBeMadeComeOnlineOnceThereIsRoom(t *testing.T) {
	n := boot(t, crashfs.New(1))
	must(t, errors.Join(n.create("topic", 1), n.write("topic", 0)))
	n.fail("/", crashfs.Mkdir, syscall.ENOSPC)
	if err := n.grow("topic", 3); !vfs.IsFull(err) {
		t.Fatalf("got %v", err)
	}
	n.leaders("topic")
	n.expectRecords(1, -1, -1)
	n.disk.SetHook(nil)
	n.leaders("topic")
	n.expectRecords(1, 0, 0)
}

func TestDefaultsThatContradictATopicsOwnSettingsAreRefused(t *testing.T) {
	n := boot(t, crashfs.New(1))
	alter := func(scope replica.Scope, name, value string) error {
		return n.AlterSettings([]replica.Alteration{{Scope: scope, Changes: []config.Change{{Name: name, Value: &value}}}}, false)[0].Err
	}
	must(t, errors.Join(n.create("topic", 1), alter(replica.Scope{Topic: "topic"}, "max.compaction.lag.ms", "1000")))
	err := alter(replica.Scope{Node: metadata.ClusterDefault}, "log.cleaner.min.compaction.lag.ms", "2000")
	if !errors.Is(err, kerr.InvalidConfig) || !strings.Contains(err.Error(), `"topic"`) {
		t.Errorf("at run time: got %v", err)
	}
	must(t, n.stop())
	if _, err := tryBoot(t, n.disk, map[string]string{"log.cleaner.min.compaction.lag.ms": "2000"}); err == nil || !strings.Contains(err.Error(), `"topic"`) {
		t.Errorf("at the start: got %v", err)
	}
}

func TestWritersNeverSeeAStorageErrorWhileTheirTopicComesAndGoes(t *testing.T) {
	n := boot(t, crashfs.New(1))
	done := make(chan struct{})
	var writers sync.WaitGroup
	defer writers.Wait()
	defer close(done)
	for index := range int32(2) {
		writers.Go(func() {
			for {
				select {
				case <-done:
					return
				default:
				}
				if err := n.write("topic", index); err != nil && !errors.Is(err, kerr.UnknownTopicOrPartition) && !errors.Is(err, kerr.NotLeaderForPartition) {
					t.Error(err)
					return
				}
			}
		})
	}
	for range 20 {
		must(t, errors.Join(n.create("topic", 2), n.write("topic", 0), n.remove("topic")))
	}
}
