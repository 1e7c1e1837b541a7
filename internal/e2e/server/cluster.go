package server

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/e2e/client"
)

// Cluster is nodes that are each a broker and a voter, in processes of their own.
type Cluster struct {
	// Nodes are in the order of their ids, which begin at 1.
	Nodes []*Server
}

// Place is where a node listens and keeps its data.
type Place struct{ Addr, ControllerAddr, Dir string }

// NewCluster describes count nodes on loopback, with their data and output under dir, and starts none.
// Each setting is key=value.
func NewCluster(binary, dir string, count int, settings ...string) (*Cluster, error) {
	places := make([]Place, count)
	for i := range places {
		addr, err := FreeAddr()
		controllerAddr, controllerErr := FreeAddr()
		if err := errors.Join(err, controllerErr); err != nil {
			return nil, err
		}
		places[i] = Place{Addr: addr, ControllerAddr: controllerAddr, Dir: filepath.Join(dir, fmt.Sprintf("node-%d", i+1))}
	}
	return ClusterAt(binary, dir, places, settings...), nil
}

// ClusterAt describes a node at each place, with its output under logDir.
func ClusterAt(binary, logDir string, places []Place, settings ...string) *Cluster {
	var voters []string
	for i, place := range places {
		voters = append(voters, fmt.Sprintf("%d@%s", i+1, place.ControllerAddr))
	}
	c := &Cluster{}
	for i, place := range places {
		command := []string{binary, "serve", "--data-dir", place.Dir, "--http", "off"}
		for _, setting := range append([]string{
			fmt.Sprintf("node.id=%d", i+1), "controller.quorum.voters=" + strings.Join(voters, ","), "controller.listener.names=CONTROLLER",
			fmt.Sprintf("listeners=PLAINTEXT://%s,CONTROLLER://%s", place.Addr, place.ControllerAddr),
		}, settings...) {
			command = append(command, "--set", setting)
		}
		logPath := filepath.Join(logDir, fmt.Sprintf("node-%d.log", i+1))
		c.Nodes = append(c.Nodes, &Server{Addr: place.Addr, Dir: place.Dir, Command: command, LogPath: logPath})
	}
	return c
}

// Node returns the node with an id.
func (c *Cluster) Node(id int32) *Server { return c.Nodes[id-1] }

// Addrs returns the addresses for clients.
func (c *Cluster) Addrs() (addrs []string) {
	for _, node := range c.Nodes {
		addrs = append(addrs, node.Addr)
	}
	return addrs
}

// Start launches the nodes that are not running, side by side, and waits until each lists them all.
func (c *Cluster) Start() error {
	for _, node := range c.Nodes {
		if !node.Running() {
			if err := node.Launch(); err != nil {
				return err
			}
		}
	}
	return c.awaitMetadata(func(response *kmsg.MetadataResponse) error {
		if len(response.Brokers) != len(c.Nodes) {
			return fmt.Errorf("%d brokers are listed", len(response.Brokers))
		}
		return nil
	})
}

// Stop asks the running nodes for a clean stop, all at once.
func (c *Cluster) Stop() error {
	errs := make([]error, len(c.Nodes))
	var stopping sync.WaitGroup
	for i, node := range c.Nodes {
		if node.Running() {
			stopping.Go(func() {
				if err := node.Stop(); err != nil {
					errs[i] = fmt.Errorf("node %d: %w", i+1, err)
				}
			})
		}
	}
	stopping.Wait()
	return errors.Join(errs...)
}

// Kill ends every node with SIGKILL.
func (c *Cluster) Kill() {
	for _, node := range c.Nodes {
		node.Kill()
	}
}

// LogTails returns the last lines of each node's output.
func (c *Cluster) LogTails() string {
	var tails strings.Builder
	for i, node := range c.Nodes {
		fmt.Fprintf(&tails, "node %d:\n%s", i+1, node.LogTail())
	}
	return tails.String()
}

// CreateTopic creates a topic with a replica on every node, or on three, and waits as AwaitInSync does.
func (c *Cluster) CreateTopic(name string, partitions int32, settings map[string]string) error {
	at := slices.IndexFunc(c.Nodes, (*Server).Running)
	if at < 0 {
		return errors.New("no node is running")
	}
	attempts := 0
	err := c.Nodes[at].Await(func(conn *client.Conn) error {
		attempts++
		return conn.CreateReplicatedTopic(name, partitions, int16(min(3, len(c.Nodes))), settings)
	})
	if err != nil && (attempts == 1 || !errors.Is(err, kerr.TopicAlreadyExists)) {
		return err
	}
	return c.AwaitInSync(name)
}

// AwaitInSync waits until each running node knows the named topics, and says that every partition
// of every topic has a leader and all its replicas in sync.
func (c *Cluster) AwaitInSync(topics ...string) error {
	return c.awaitMetadata(func(response *kmsg.MetadataResponse) error {
		for _, name := range topics {
			if !slices.ContainsFunc(response.Topics, func(topic kmsg.MetadataResponseTopic) bool { return *topic.Topic == name }) {
				return fmt.Errorf("topic %s is unknown", name)
			}
		}
		for _, topic := range response.Topics {
			for _, p := range topic.Partitions {
				if p.Leader < 0 || len(p.ISR) < len(p.Replicas) {
					return fmt.Errorf("%s-%d has leader %d and %v of %v in sync", *topic.Topic, p.Partition, p.Leader, p.ISR, p.Replicas)
				}
			}
		}
		return nil
	})
}

// Leader returns the id of a partition's leader, once it has one that is running.
func (c *Cluster) Leader(topic string, partition int32) (id int32, err error) {
	err = c.awaitMetadata(func(response *kmsg.MetadataResponse) error {
		for _, t := range response.Topics {
			for _, p := range t.Partitions {
				if *t.Topic == topic && p.Partition == partition && p.Leader > 0 && c.Node(p.Leader).Running() {
					id = p.Leader
					return nil
				}
			}
		}
		return fmt.Errorf("%s-%d has no leader", topic, partition)
	})
	return id, err
}

// awaitMetadata asks the nodes that are running now, none of which may be frozen, until check
// accepts all their answers in one pass.
func (c *Cluster) awaitMetadata(check func(*kmsg.MetadataResponse) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	running := slices.DeleteFunc(slices.Clone(c.Nodes), func(node *Server) bool { return !node.Running() })
	for {
		var err error
		for _, node := range running {
			if !node.Running() {
				return fmt.Errorf("the node at %s ended (%v):\n%s", node.Addr, node.exitErr, node.LogTail()) //nolint:errorlint // It may be nil.
			}
			if err == nil {
				if err = node.checkMetadata(ctx, check); err != nil {
					err = fmt.Errorf("after %v, at %s: %w", patience, node.Addr, err)
				}
			}
		}
		if err == nil || ctx.Err() != nil {
			return err
		}
		time.Sleep(10 * time.Millisecond)
	}
}

func (s *Server) checkMetadata(ctx context.Context, check func(*kmsg.MetadataResponse) error) error {
	conn, err := client.Dial(s.Addr)
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, conn.Close)()
	var response kmsg.MetadataResponse
	if err := conn.Call(&kmsg.MetadataRequest{}, &response); err != nil {
		return err
	}
	return check(&response)
}

// Wipe kills the process and removes its directory, as a new disk would.
func (s *Server) Wipe() error {
	s.Kill()
	return os.RemoveAll(s.Dir)
}
