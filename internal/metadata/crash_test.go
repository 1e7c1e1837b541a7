package metadata

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/cordwood/cordwood/internal/vfs"
	"github.com/cordwood/cordwood/internal/vfs/crashfs"
)

var crashSeeds = flag.Uint64("crash-seeds", 50, "the number of seeds for TestCrashes, each good for 25 crashes")

// TestCrashes runs random commits over one to three disks that fail and crash at any operation, during
// recovery too, and that are lost outright. Every start must find the image that was last served, or a
// commit after it that was in doubt. The name of a subtest is its seed.
func TestCrashes(t *testing.T) {
	for seed := range *crashSeeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			m := &model{t: t, random: rand.New(rand.NewPCG(seed, 1)), dirs: threeDirs[:max(1, seed%4)]}
			m.disk, m.possible = newDisk(t, seed), []string{describe(t, NewImage())}
			for range 25 {
				m.runProcess()
				m.crash()
			}
		})
	}
}

type model struct {
	t      *testing.T
	random *rand.Rand
	disk   *crashfs.FS
	dirs   []string
	// possible describes the images that the next start may find.
	possible []string
	// fault is what has been done to the running process, if anything. ErrCrashed has ended it, so
	// whatever it says afterwards reaches nobody.
	fault error
	// redundant says that every copy is sure to hold one of the possible images.
	redundant bool
	lastID    int
}

func (m *model) killed() bool { return errors.Is(m.fault, crashfs.ErrCrashed) }

func (m *model) runProcess() {
	if _, problems := Verify(m.disk, testDir); len(problems) > 0 && len(m.dirs) == 1 {
		m.t.Fatalf("a crash left damage: %v", problems)
	}
	m.planFault()
	m.redundant = false
	store, err := Open(optionsFor(m.disk, m.dirs...))
	if err != nil && (m.fault == nil || isCorrupt(err)) {
		m.t.Fatalf("Open: %v", err)
	} else if err != nil || m.killed() {
		return
	}
	found := describe(m.t, store.Image())
	if !slices.Contains(m.possible, found) {
		m.t.Fatalf("found %s\nwant one of\n%s", found, strings.Join(m.possible, "\n"))
	}
	m.possible = []string{found}

	for range m.random.IntN(3) * m.random.IntN(6) {
		edit := m.randomEdit(store.Image())
		next := describe(m.t, apply(m.t, store.Image(), edit))
		switch _, err := store.Commit(edit); {
		case err == nil && !m.killed():
			m.possible = []string{next}
		case m.killed(), m.fault != nil && len(m.dirs) == 1 && (errors.Is(err, ErrFenced) || vfs.IsFull(err)):
			m.possible = append(m.possible, next)
		default:
			m.t.Fatalf("Commit: %v", err)
		}
	}
	m.redundant = len(m.dirs) > 1 && (m.killed() || len(store.Behind()) == 0)
}

// planFault makes one of the coming operations fail or end the process.
func (m *model) planFault() {
	countdown := m.random.IntN(1 + m.random.IntN(40*len(m.dirs)))
	fault := []error{crashfs.ErrCrashed, crashfs.ErrCrashed, syscall.EIO, syscall.ENOSPC}[m.random.IntN(4)]
	m.fault = nil
	m.disk.SetHook(func(op crashfs.Op) error {
		if !op.Kind.Mutates() {
			return nil
		}
		if countdown--; countdown != -1 {
			return nil
		}
		if m.fault = fault; m.killed() {
			m.disk = m.disk.Kill()
		}
		return fault
	})
}

func (m *model) crash() {
	m.disk = m.disk.Kill()
	switch m.random.IntN(5) {
	case 0:
		m.disk = m.disk.PowerCutLosingAll()
	case 1:
		m.disk = m.disk.PowerCut()
	case 2:
		m.disk.DropCaches()
	}
	if m.redundant && m.random.IntN(3) == 0 {
		replaceDisk(m.t, m.disk, m.dirs[m.random.IntN(len(m.dirs))])
	}
}

// randomEdit returns an edit that image accepts. Some take several sectors, so that they can tear.
func (m *model) randomEdit(image *Image) Edit {
	topics, tombstones := slices.Collect(image.Topics()), slices.Collect(image.Tombstones())
	settings := map[string]string{"k": strings.Repeat("v", m.random.IntN(3*sectorBytes))}
	if len(topics) < 1+m.random.IntN(3) {
		m.lastID++
		return createTopic(fmt.Sprint("t", m.lastID), m.lastID, 1+m.random.Int32N(3))
	}
	topic := topics[m.random.IntN(len(topics))]
	edits := []Edit{
		AddPartitions{TopicID: topic.ID, Partitions: partitions(topic.PartitionCount, 1)},
		PlacePartitions{TopicID: topic.ID, Node: 1, Indexes: []int32{m.random.Int32N(topic.PartitionCount)}},
		SetTopicSettings{TopicID: topic.ID, Settings: settings},
		DeleteTopic{TopicID: topic.ID},
		SetBrokerSettings{Node: ClusterDefault, Settings: settings},
		AllocateProducerIDs{Node: 1, First: image.NextProducerID(), Count: 1000},
	}
	for _, tombstone := range tombstones {
		edits = append(edits, ForgetTopic{TopicID: tombstone.ID, Node: 1})
	}
	return edits[m.random.IntN(len(edits))]
}
