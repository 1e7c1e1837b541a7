package replica_test

import (
	"errors"
	"maps"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/cordwood/cordwood/internal/batch"
	"github.com/cordwood/cordwood/internal/config"
	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/internal/replica"
	"github.com/cordwood/cordwood/internal/vfs/crashfs"
	"github.com/cordwood/cordwood/logmanager"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// node is a Manager with the parts that it joins, on a simulated disk.
type node struct {
	*replica.Manager
	t     *testing.T
	disk  *crashfs.FS
	logs  *logmanager.Manager
	store *metadata.Store
}

func tryBoot(t *testing.T, disk *crashfs.FS, settings map[string]string) (*node, error) {
	t.Helper()
	overrides := map[string]string{"node.id": "1", "log.dirs": "/first,/second", "log.journal.bytes": "1048576"}
	maps.Copy(overrides, settings)
	static, err := config.Load(config.Sources{Overrides: overrides})
	must(t, err)
	n := &node{t: t, disk: disk}
	t.Cleanup(func() { _ = n.stop() }) // Tests leave disks failed and switched off.
	options := static.Storage
	options.FS = disk
	if n.logs, err = logmanager.Open(options); err != nil {
		return n, err
	}
	if n.store, err = metadata.Open(metadata.Options{Dirs: options.Dirs, ReleaseReserve: n.logs.ReleaseReserve, FS: disk}); err != nil {
		return n, err
	}
	if err := replica.Claim(n.store, n.logs.NodeID()); err != nil {
		return n, err
	}
	n.Manager, err = replica.Open(t.Context(), replica.Options{Logs: n.logs, Store: n.store, Settings: static})
	return n, err
}

func boot(t *testing.T, disk *crashfs.FS) *node {
	t.Helper()
	n, err := tryBoot(t, disk, nil)
	must(t, err)
	return n
}

func (n *node) stop() (err error) {
	if n.store != nil {
		err = n.store.Close()
	}
	if n.logs != nil {
		err = errors.Join(err, n.logs.Close())
	}
	n.store, n.logs = nil, nil
	return err
}

func (n *node) create(name string, partitions int32) error {
	return n.CreateTopics([]replica.NewTopic{{Name: name, Partitions: partitions, ReplicationFactor: 1}}, false)[0].Err
}

func (n *node) remove(name string) error {
	return n.DeleteTopics([]replica.TopicRef{{Name: name}})[0].Err
}

func (n *node) grow(name string, total int32) error {
	return n.CreatePartitions([]replica.Growth{{Topic: name, Total: total}}, false)[0].Err
}

func (n *node) partition(name string, index int32) (replica.Partition, error) {
	topic := n.Topic(name)
	return topic.Partition(index, replica.NoEpoch)
}

// write commits one record.
func (n *node) write(name string, index int32) error {
	partition, err := n.partition(name, index)
	if err != nil {
		return err
	}
	builder := batch.NewBuilder(batch.Plain())
	builder.Add(-1, nil, []byte(strings.Repeat("x", 10<<10)))
	records, err := builder.Build()
	must(n.t, err)
	write, err := partition.Append(records)
	if err != nil {
		return err
	}
	return write.Commit(n.t.Context())
}

// records counts the records of each partition of a topic, with -1 for one that is offline.
func (n *node) records(name string) (counts []int64) {
	for index := range n.Topic(name).PartitionCount {
		counts = append(counts, -1)
		if partition, err := n.partition(name, index); err == nil {
			counts[index] = partition.Log.Offsets().HighWatermark
		}
	}
	return counts
}

// dirs lists the directories of a topic's partitions, leaving out those that are about to be deleted.
func (n *node) dirs(name string) (paths []string) {
	for _, root := range []string{"/first", "/second"} {
		entries, err := n.disk.List(root)
		must(n.t, err)
		for _, entry := range entries {
			if entry.IsDir && strings.HasPrefix(entry.Name, name+"-") && !strings.HasSuffix(entry.Name, "-delete") {
				paths = append(paths, root+"/"+entry.Name)
			}
		}
	}
	return paths
}

func (n *node) fail(prefix string, kind crashfs.Kind, cause error) {
	n.disk.SetHook(func(op crashfs.Op) error {
		if op.Kind == kind && strings.HasPrefix(op.Path, prefix) {
			return cause
		}
		return nil
	})
}
