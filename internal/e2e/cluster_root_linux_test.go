package e2e

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/cordwood/cordwood/internal/e2e/loopdisk"
	"github.com/cordwood/cordwood/internal/e2e/netns"
	"github.com/cordwood/cordwood/internal/e2e/server"
)

const apartVariable = "CORDWOOD_PRIVATE_NETWORK"

// Each node has a network namespace and a file system to itself.
func TestClusterHistoryUnderAllFaults(t *testing.T) {
	if !*root {
		t.Skip("needs root and the flag -root")
	}
	if os.Getenv(apartVariable) == "" {
		runApart(t)
		return
	}
	network, err := netns.New(clusterSize)
	check(t, err)
	t.Cleanup(func() { check(t, network.Close()) })
	var disks []*loopdisk.Disk
	var places []server.Place
	for i := range clusterSize {
		disk, host := newDisk(t, loopdisk.Kinds[i%len(loopdisk.Kinds)], roomyDiskBytes), network.Addr(i)
		disks = append(disks, disk)
		places = append(places, server.Place{Addr: host + ":9092", ControllerAddr: host + ":9093", Dir: filepath.Join(disk.Dir(), "data")})
	}
	t.Cleanup(func() {
		for i := 0; i < clusterSize && t.Failed(); i++ {
			check(t, os.CopyFS(filepath.Join(t.ArtifactDir(), fmt.Sprint("node-", i+1)), os.DirFS(places[i].Dir)))
		}
	})
	c := ownCluster(t, server.ClusterAt(*binary, t.ArtifactDir(), places, clusterHistorySettings()...))
	for i, node := range c.Nodes {
		node.Command = append(network.Enter(i), node.Command...)
	}
	s := newSaboteur(t, c)
	requireSoundCluster(t, s, append(s.processFaults(),
		s.fault("partition", func() error { return s.partition(network) }),
		s.fault("power cut", func() error { return s.cutPower(disks) })))
}

// runApart runs the test again, in a process that has no network but what it makes.
func runApart(t *testing.T) {
	command := exec.Command("/proc/self/exe", slices.Concat(os.Args[1:], []string{"-test.run=^" + t.Name() + "$", "-broker", *binary})...)
	command.Env, command.Stdout, command.Stderr = append(os.Environ(), apartVariable+"=1"), t.Output(), t.Output()
	netns.Apart(command)
	check(t, command.Run())
}

// partition cuts paths between nodes. Clients still reach them all, so a deposed leader goes on getting requests.
func (s *saboteur) partition(network *netns.Network) (err error) {
	hosts := s.random.Perm(clusterSize)
	a, b, c := hosts[0], hosts[1], hosts[2]
	alone := [][2]int{{a, b}, {b, a}, {a, c}, {c, a}}
	shapes := [][][2]int{
		alone, alone,
		{{a, b}, {b, a}}, // The third node reaches both.
		{{a, b}, {a, c}}, // One is not heard.
		{{b, a}, {c, a}}, // One does not hear.
		append(alone, [2]int{b, c}, [2]int{c, b}), // There is no majority.
	}
	paths := shapes[s.random.IntN(len(shapes))]
	for _, path := range paths {
		err = errors.Join(err, network.Cut(path[0], path[1]))
	}
	s.linger()
	for _, path := range paths {
		err = errors.Join(err, network.Mend(path[0], path[1]))
	}
	return err
}

// cutPower freezes every node before it cuts any disk, so that none can react to another's end.
func (s *saboteur) cutPower(disks []*loopdisk.Disk) (err error) {
	for _, node := range s.Nodes {
		err = errors.Join(err, node.Freeze())
	}
	for _, disk := range disks {
		if s.random.IntN(2) == 0 {
			err = errors.Join(err, disk.WriteBackSome())
		}
		err = errors.Join(err, disk.Cut())
	}
	s.Kill()
	for _, disk := range disks {
		err = errors.Join(err, disk.Remount())
	}
	return err
}
