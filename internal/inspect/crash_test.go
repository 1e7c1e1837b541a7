package inspect

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/cordwood/cordwood/cleaner"
	"github.com/cordwood/cordwood/internal/task"
	"github.com/cordwood/cordwood/internal/vfs/crashfs"
	"github.com/cordwood/cordwood/log"
)

var seeds = flag.Uint64("seeds", 20, "how many random cases each seeded test tries")

func eachSeed(t *testing.T, test func(t *testing.T, seed uint64, random *rand.Rand)) {
	for seed := range *seeds {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) { test(t, seed, rand.New(rand.NewPCG(seed, 0))) })
	}
}

// killAfter kills the process in place of a change to the disk, once so many others have been made.
func killAfter(disk *crashfs.FS, changes int) (killed func() bool) {
	disk.SetHook(func(op crashfs.Op) error {
		if op.Kind.Mutates() {
			if changes--; changes == -1 {
				disk.Kill()
			}
		}
		return nil
	})
	return func() bool { return changes < 0 }
}

// work does one of the things that change a running broker's files.
func (n *node) work(random *rand.Rand) error {
	id := orders
	if random.IntN(2) == 0 {
		id = prices
	}
	l, err := n.logs.Log(id)
	switch action := random.IntN(20); {
	case err != nil:
		return err
	case action > 1:
		return n.tryWrite(id)
	case id == prices:
		return cleaner.New(cleaner.Options{}).Clean(n.t.Context(), l)
	}
	offsets := l.Offsets()
	if _, err := l.DeleteRecords(offsets.Start + random.Int64N((offsets.End-offsets.Start)/2+1)); err != nil {
		return err
	}
	return l.Sweep()
}

func TestNoCrashLooksLikeDamage(t *testing.T) {
	eachSeed(t, func(t *testing.T, seed uint64, random *rand.Rand) {
		n := newNode(t, seed)
		for range 2 {
			config := configOf(prices)
			config.Durability, config.Preallocate = log.Durability(random.IntN(2)), random.IntN(2) == 0
			n.check(n.log(prices).SetConfig(config))
			killed := killAfter(n.disk, random.IntN(1500))
			for steps := random.IntN(400); !killed(); steps-- {
				if random.IntN(30) == 0 {
					n.tasks.Step("checkpoint")
				}
				if steps == 0 {
					_ = n.logs.Close() // It is killed in the middle of this, or just after.
					break
				} else if err := n.work(random); !killed() {
					n.check(err)
				}
			}
			n.disk = n.disk.Kill()
			n.expectHealthy()
			n.disk = n.disk.PowerCut()
			n.expectHealthy()
			n.start()
		}
	})
}

func TestARunningBrokerDoesNotLookDamaged(t *testing.T) {
	n := stopped(t)
	n.startWith(task.New())
	var working sync.WaitGroup
	defer working.Wait()
	done := make(chan struct{})
	working.Go(func() {
		defer close(done)
		random := rand.New(rand.NewPCG(1, 0))
		for range 20 * *seeds {
			if err := n.work(random); err != nil {
				t.Error(err)
				return
			}
		}
	})
	for {
		_, err := Verify(t.Context(), root, Options{FS: n.disk, Report: func(f Finding) {
			if f.IsProblem() {
				t.Error(f)
			}
		}})
		n.check(err)
		select {
		case <-done:
			return
		default:
		}
	}
}

// A repair that loses power can be run again, and has destroyed nothing.
func TestRepairSurvivesAPowerCut(t *testing.T) {
	eachDamage(t, func(t *testing.T, d damage, damaged func() *node) {
		// From 2,000 seeds on, the power fails at every change.
		stride := max(2000/int(*seeds), 1)
		for changes := len(d.name) * 3 % stride; ; changes += stride {
			n := damaged()
			before := originals(n)
			killed := killAfter(n.disk, changes)
			if _, err := Repair(t.Context(), root, Options{FS: n.disk}); !killed() {
				n.check(err)
				return
			}
			n.disk = n.disk.PowerCut()
			n.repair("")
			n.expectKept(before)
			if lost := n.lostOffsets(); lost != d.lost || t.Failed() {
				t.Fatalf("after a cut at change %d, offsets %q are lost, want %q", changes, lost, d.lost)
			}
		}
	})
}

// Whatever is done to the files of a partition, no loss goes unreported and no offset is used again.
func TestRandomDamage(t *testing.T) {
	eachSeed(t, func(t *testing.T, _ uint64, random *rand.Rand) {
		n := []func(*testing.T) *node{stopped, crashed}[random.IntN(2)](t)
		for range 1 + random.IntN(4) {
			files := n.files()
			names := slices.DeleteFunc(slices.Sorted(maps.Keys(files)), func(name string) bool {
				return len(files[name]) == 0 || !strings.Contains(name, "/") || !strings.HasSuffix(name, ".log") && random.IntN(2) == 0
			})
			name := names[random.IntN(len(names))]
			position := random.IntN(len(files[name]))
			action := random.IntN(6)
			t.Logf("action %d on %s at %d", action, name, position)
			switch action {
			case 0:
				n.remove(name)
			case 1:
				n.truncate(name, int64(position))
			case 2:
				n.overwrite(name, int64(position), make([]byte, min(random.IntN(300), len(files[name])-position))...)
			default:
				n.flip(name, int64(position))
			}
		}
		before := originals(n)
		t.Log(n.verify(""), n.repair(""))
		n.expectHealthy()
		n.expectKept(before)
		t.Log("lost:", n.lostOffsets())
	})
}
