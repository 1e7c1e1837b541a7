package replica_test

import (
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/internal/replica"
	"github.com/cordwood/cordwood/internal/vfs/crashfs"
)

// TestCrashAtEveryStepOfATopicChangeLeavesItDoneOrNotDone also requires that no directory is left
// without a topic, and that the topic beside it is untouched.
func TestCrashAtEveryStepOfATopicChangeLeavesItDoneOrNotDone(t *testing.T) {
	recreate := func(n *node) error {
		if err := n.remove("old"); err != nil {
			return err
		}
		return n.create("old", 1)
	}
	removeAnd := func(then func(*node, metadata.TopicID) error) func(*node) error {
		return func(n *node) error {
			id := n.Topic("old").ID
			if err := n.remove("old"); err != nil {
				return err
			}
			return then(n, id)
		}
	}
	undelete := removeAnd(func(n *node, id metadata.TopicID) error {
		_, err := n.Undelete(id)
		return err
	})
	purge := removeAnd(func(n *node, id metadata.TopicID) error { return n.EndWindow(id, "the test") })
	crashes := map[string]func(*crashfs.FS) *crashfs.FS{"kill": (*crashfs.FS).Kill, "power cut": (*crashfs.FS).PowerCut}
	for name, c := range map[string]struct {
		topic  string
		change func(*node) error
		// states lists the record counts that the topic may have. The last is that of the finished change.
		states [][]int64
	}{
		"create":                  {"new", func(n *node) error { return n.create("new", 2) }, [][]int64{nil, {0, 0}}},
		"grow":                    {"old", func(n *node) error { return n.grow("old", 4) }, [][]int64{{1, 1}, {1, 1, 0, 0}}},
		"delete and create again": {"old", recreate, [][]int64{{1, 1}, nil, {0}}},
		"delete and undelete":     {"old", undelete, [][]int64{nil, {1, 1}}},
		"delete and purge":        {"old", purge, [][]int64{{1, 1}, nil}},
	} {
		for kind, crash := range crashes {
			t.Run(name+" and "+kind, func(t *testing.T) {
				for step, finished := int64(0), false; !finished; step++ {
					var n *node
					var err error
					n, finished, err = crashDuring(t, step, c.change, crash)
					states := c.states
					if err == nil {
						states = states[len(states)-1:]
					}
					// A directory that never got its topic id is set aside, since nothing says whose it is.
					got := n.records(c.topic)
					dirs := slices.DeleteFunc(n.dirs(c.topic), func(dir string) bool {
						_, err := n.disk.Stat(dir + "/partition.metadata")
						return err != nil && strings.HasSuffix(dir, "-stray")
					})
					if !slices.ContainsFunc(states, func(state []int64) bool { return slices.Equal(state, got) }) ||
						len(dirs) != len(got) || !slices.Equal(n.records("bystander"), []int64{1}) {
						t.Fatalf("step %d, after error %v: the topic has %v in %v, and the bystander %v",
							step, err, got, n.dirs(c.topic), n.records("bystander"))
					}
					if name == "delete and undelete" && got == nil && len(n.Undeletable()) != 1 {
						t.Fatalf("step %d: the topic is neither there nor undeletable", step)
					}
					for tombstone := range n.Image().Tombstones() {
						if tombstone.Window == nil || name == "delete and purge" && err == nil {
							t.Fatalf("step %d: a tombstone is left: %+v", step, tombstone)
						}
						if got != nil {
							must(t, n.remove(c.topic))
						}
						if _, err := n.Undelete(tombstone.ID); err != nil || !slices.Equal(n.records(c.topic), []int64{1, 1}) {
							t.Fatalf("step %d: undeleting gives %v and %v", step, n.records(c.topic), err)
						}
					}
					must(t, n.stop())
				}
			})
		}
	}
}

func TestAPageCacheTopicComesBackWholeWhereverItsDeletionLosesPower(t *testing.T) {
	createAndRemove := func(n *node) error {
		topic := replica.NewTopic{Name: "cached", Partitions: 1, ReplicationFactor: 1, Settings: map[string]string{"durability": "page-cache"}}
		if err := n.CreateTopics([]replica.NewTopic{topic}, false)[0].Err; err != nil {
			return err
		}
		if err := n.write("cached", 0); err != nil {
			return err
		}
		return n.remove("cached")
	}
	undeleted := 0
	for step, finished := int64(0), false; !finished; step++ {
		var n *node
		n, finished, _ = crashDuring(t, step, createAndRemove, (*crashfs.FS).PowerCutLosingAll)
		for _, tombstone := range n.Undeletable() {
			undeleted++
			if _, err := n.Undelete(tombstone.ID); err != nil || !slices.Equal(n.records("cached"), []int64{1}) {
				t.Fatalf("step %d: undeleting gives %v and %v", step, n.records("cached"), err)
			}
		}
		must(t, n.stop())
	}
	if undeleted < 2 {
		t.Errorf("only %d crashes left the topic deleted", undeleted)
	}
}

// crashDuring crashes before the change's given step, or after the change if it has fewer. It returns
// the node that starts next, and the change's error.
func crashDuring(t *testing.T, step int64, change func(*node) error, crash func(*crashfs.FS) *crashfs.FS) (_ *node, finished bool, err error) {
	n := boot(t, crashfs.New(uint64(step)))
	must(t, errors.Join(n.create("old", 2), n.create("bystander", 1), n.write("old", 0), n.write("old", 1), n.write("bystander", 0)))
	var steps atomic.Int64
	next := make(chan *crashfs.FS, 1)
	n.disk.SetHook(func(op crashfs.Op) error {
		if op.Kind.Mutates() && steps.Add(1) == step+1 {
			next <- crash(n.disk)
		}
		return nil
	})
	err = change(n)
	if finished = steps.Add(1<<40)-1<<40 <= step; finished {
		must(t, err)
		next <- crash(n.disk)
	}
	_ = n.stop()
	return boot(t, <-next), finished, err
}

func TestProducerIDsAreNeverGivenOutTwice(t *testing.T) {
	disk, last := crashfs.New(1), int64(-1)
	for _, count := range []int{1, 2500, 1} {
		n := boot(t, disk)
		for range count {
			id, err := n.NewProducerID()
			if err != nil || id <= last {
				t.Fatalf("got %d after %d, and %v", id, last, err)
			}
			last = id
		}
		disk = disk.PowerCutLosingAll()
	}
}
