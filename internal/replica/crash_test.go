package replica_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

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
					if left := fmt.Sprint(slices.Collect(n.Image().Tombstones())); left != "[]" {
						t.Fatalf("step %d: tombstones are left: %s", step, left)
					}
					must(t, n.stop())
				}
			})
		}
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
