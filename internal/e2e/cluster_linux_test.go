package e2e

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cordwood/cordwood/internal/e2e/history"
	"github.com/cordwood/cordwood/internal/e2e/server"
)

var (
	rounds  = flag.Int("rounds", 0, "the least number of faults in each history of a cluster")
	stretch = flag.Int("stretch", 1, "how many times longer the pauses and timeouts are in each history of a cluster")
)

const (
	clusterSize = 3
	// sessionTimeout is how long a node may be silent, before -stretch.
	sessionTimeout = 400 * time.Millisecond
)

func TestClusterHistory(t *testing.T) {
	t.Parallel()
	c := newCluster(t, *binary, clusterHistorySettings()...)
	s := newSaboteur(t, c)
	requireSoundCluster(t, s, s.processFaults())
}

func clusterHistorySettings() []string {
	millis := func(key string, duration time.Duration) string {
		return fmt.Sprintf("%s=%d", key, duration.Milliseconds()*int64(*stretch))
	}
	return append(slices.Clone(historySettings), "replica.lag.time.max.ms=1000", "leader.imbalance.check.interval.seconds=2",
		millis("controller.quorum.election.timeout.ms", sessionTimeout/3), millis("broker.session.timeout.ms", sessionTimeout),
		millis("group.consumer.session.timeout.ms", 300*time.Millisecond), millis("group.consumer.heartbeat.interval.ms", 50*time.Millisecond))
}

// newCluster describes three nodes that are killed when the test ends. -artifacts keeps their data and output.
func newCluster(t *testing.T, binary string, settings ...string) *server.Cluster {
	t.Helper()
	c, err := server.NewCluster(binary, t.ArtifactDir(), clusterSize, settings...)
	check(t, err)
	return ownCluster(t, c)
}

func ownCluster(t *testing.T, c *server.Cluster) *server.Cluster {
	t.Cleanup(func() {
		if c.Kill(); t.Failed() {
			t.Logf("the last output of %s", c.LogTails())
		}
	})
	return c
}

func requireSoundCluster(t *testing.T, s *saboteur, faults []history.Crash) {
	t.Helper()
	s.options.Crashes = faults
	requireSoundHistory(t, s.options)
	check(t, s.Stop())
	for _, node := range s.Nodes {
		requireVerified(t, node.Dir)
		for line := range strings.Lines(node.Log()) {
			// The history writes to that topic what a power cut may take.
			if strings.Contains(line, "level=ERROR") && !strings.Contains(line, "partition=littered-") {
				t.Errorf("the node at %s logged an error: %s", node.Addr, line)
			}
		}
	}
}

// saboteur harms a running cluster, in ways that must lose nothing.
type saboteur struct {
	*server.Cluster
	options history.Options
	random  *rand.Rand
}

func newSaboteur(t *testing.T, c *server.Cluster) *saboteur {
	t.Helper()
	check(t, c.Start())
	options := historyOptions(t)
	options.Addrs, options.Rounds, options.Stretch, options.Patience = c.Addrs(), *rounds, *stretch, 4*time.Minute
	return &saboteur{Cluster: c, options: options, random: rand.New(rand.NewPCG(options.Seed, 1))}
}

// fault does not wait for replicas to catch up afterwards, so the next one may find them behind.
func (s *saboteur) fault(name string, harm func() error) history.Crash {
	return history.Crash{Name: name, AndRestart: func() error {
		for _, node := range s.Nodes {
			if !node.Running() {
				return errors.Join(fmt.Errorf("the node at %s had ended by itself", node.Addr), node.Wait())
			}
		}
		if err := harm(); err != nil {
			return err
		}
		return s.Start()
	}}
}

func (s *saboteur) processFaults() []history.Crash {
	return []history.Crash{s.fault("kill", s.kill), s.fault("pause", s.pause), s.fault("wiped disk", s.wipe)}
}

// victims are mostly one node, and otherwise a majority or all.
func (s *saboteur) victims() (nodes []*server.Server) {
	count := []int{1, 1, 1, 1, 2, 3}[s.random.IntN(6)]
	for _, i := range s.random.Perm(clusterSize)[:count] {
		nodes = append(nodes, s.Nodes[i])
	}
	return nodes
}

// linger lets a fault last. Some end before a node is fenced, some just then, and most once others have taken over.
func (s *saboteur) linger() {
	time.Sleep(time.Duration(s.random.Int64N(int64(3*sessionTimeout) * int64(*stretch))))
}

func (s *saboteur) kill() error {
	for _, node := range s.victims() {
		node.Kill()
		time.Sleep(time.Duration(s.random.Int64N(int64(sessionTimeout)))) // The next may have just been elected.
	}
	return nil
}

func (s *saboteur) pause() (err error) {
	victims := s.victims()
	for _, node := range victims {
		err = errors.Join(err, node.Freeze())
	}
	s.linger()
	for _, node := range victims {
		err = errors.Join(err, node.Thaw())
	}
	return err
}

// wipe waits until there are other copies, which no design could do without.
func (s *saboteur) wipe() error {
	if err := s.AwaitInSync(); err != nil {
		return err
	}
	return s.Nodes[s.random.IntN(clusterSize)].Wipe()
}
