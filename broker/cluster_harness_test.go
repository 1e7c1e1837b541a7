package broker

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/cordwood/cordwood/internal/e2e/server"
	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/internal/testkit"
	"github.com/cordwood/cordwood/internal/vfs/crashfs"
	"github.com/cordwood/cordwood/log"
	"github.com/cordwood/cordwood/logmanager"
)

// testCluster is nodes in this process, on loopback and simulated disks.
type testCluster struct {
	t *testing.T
	// settings are those of every node that is added from now on.
	settings map[string]string
	nodes    map[int32]*testNode
}

type testNode struct {
	// Broker is nil while the node is down.
	*Broker
	addr, controllerAddr string
	settings             map[string]string
	disk                 *crashfs.FS
	// said is its log.
	said testkit.Transcript
}

// planCluster has nodes 1 to voters as brokers and controllers, and starts none.
func planCluster(t *testing.T, voters int32, settings map[string]string) *testCluster {
	c := &testCluster{t: t, nodes: map[int32]*testNode{}, settings: map[string]string{
		"controller.listener.names": "CONTROLLER", "controller.quorum.election.timeout.ms": "200", "log.dirs": "/data",
		"log.journal.bytes": "1048576", "offsets.topic.num.partitions": "3", "transaction.state.log.num.partitions": "3",
	}}
	maps.Copy(c.settings, settings)
	var list []string
	for id := range voters {
		list = append(list, fmt.Sprintf("%d@%s", id+1, c.add(id+1, "broker,controller").controllerAddr))
	}
	c.settings["controller.quorum.voters"] = strings.Join(list, ",")
	for _, n := range c.nodes {
		n.settings["controller.quorum.voters"] = c.settings["controller.quorum.voters"]
	}
	t.Cleanup(func() {
		var closing sync.WaitGroup
		for _, n := range c.nodes {
			if n.Broker != nil {
				n.unplug()
				closing.Go(func() { _ = n.Close() }) // Tests leave disks failed.
			}
		}
		closing.Wait()
	})
	return c
}

func startCluster(t *testing.T, settings map[string]string) *testCluster {
	c := planCluster(t, 3, settings)
	c.start(1, 2, 3)
	return c
}

// add plans a node with the given process.roles.
func (c *testCluster) add(id int32, roles string) *testNode {
	n := &testNode{settings: maps.Clone(c.settings), disk: crashfs.New(uint64(id))}
	var listeners []string
	for _, role := range strings.Split(roles, ",") {
		addr, err := server.FreeAddr()
		must(c.t, err)
		if role == "broker" {
			n.addr, listeners = addr, append(listeners, "PLAINTEXT://"+addr)
		} else {
			n.controllerAddr, listeners = addr, append(listeners, "CONTROLLER://"+addr)
		}
	}
	n.settings["node.id"], n.settings["process.roles"], n.settings["listeners"] = strconv.Itoa(int(id)), roles, strings.Join(listeners, ",")
	c.nodes[id] = n
	return n
}

func (c *testCluster) tryStart(ctx context.Context, id int32) (err error) {
	n := c.nodes[id]
	logger := slog.New(slog.NewTextHandler(io.MultiWriter(c.t.Output(), &n.said), nil)).With("at", id)
	n.Broker, err = Start(ctx, Options{Settings: n.settings, FS: n.disk, HTTP: freePort, Logger: logger})
	return err
}

// start starts nodes side by side, and waits until every running node knows of them.
func (c *testCluster) start(ids ...int32) {
	c.t.Helper()
	ctx, errs := bounded(c.t), make(chan error, len(ids))
	for _, id := range ids {
		go func() { errs <- c.tryStart(ctx, id) }()
	}
	for range ids {
		if err := <-errs; err != nil {
			c.t.Error(err)
		}
	}
	if c.t.Failed() {
		c.t.FailNow()
	}
	c.await("the brokers are active", func(image *metadata.Image) bool {
		return !slices.ContainsFunc(ids, func(id int32) bool {
			broker, _ := image.Broker(id)
			own, _ := c.nodes[id].store.Image().Broker(id)
			return c.nodes[id].addr != "" && (broker.State != metadata.Active || broker.Epoch != own.Epoch)
		})
	})
}

func (c *testCluster) stop(id int32) {
	c.t.Helper()
	must(c.t, c.nodes[id].Close())
	c.nodes[id].Broker = nil
}

// unplug silences a node, so that it cannot say goodbye.
func (n *testNode) unplug() {
	n.cluster.quorum.Close()
	for _, pool := range n.cluster.pools {
		pool.Close()
	}
}

// cut cuts the power to nodes, all at once.
func (c *testCluster) cut(ids ...int32) {
	for _, id := range ids {
		c.nodes[id].unplug()
	}
	for _, id := range ids {
		n := c.nodes[id]
		n.disk = n.disk.PowerCut()
		_ = n.Close() // Its disk is gone.
		n.Broker = nil
	}
}

// await waits until a condition holds on every running node.
func (c *testCluster) await(what string, holds func(*metadata.Image) bool) {
	c.t.Helper()
	eventually(c.t, what, func() bool {
		for _, n := range c.nodes {
			if n.Broker != nil && !holds(n.replicas.Image()) {
				return false
			}
		}
		return true
	})
}

// awaitPartition is await for partition 0 of a topic, and returns it.
func (c *testCluster) awaitPartition(topic, what string, holds func(metadata.Partition) bool) (state metadata.Partition) {
	c.t.Helper()
	c.await(what, func(image *metadata.Image) bool {
		found, _ := image.Topic(topic)
		state, _ = image.Partition(found.ID, 0)
		return state.Replicas != nil && holds(state)
	})
	return state
}

func (c *testCluster) awaitInSync(topic string, count int) metadata.Partition {
	c.t.Helper()
	return c.awaitPartition(topic, fmt.Sprintf("%d replicas are in sync", count), func(p metadata.Partition) bool { return len(p.ISR) == count })
}

func (c *testCluster) client(options ...kgo.Opt) *kgo.Client {
	var seeds []string
	for _, n := range c.nodes {
		if n.addr != "" {
			seeds = append(seeds, n.addr)
		}
	}
	client, err := kgo.NewClient(append([]kgo.Opt{
		kgo.SeedBrokers(seeds...), kgo.MetadataMinAge(10 * time.Millisecond), kgo.RetryBackoffFn(func(int) time.Duration { return 10 * time.Millisecond }),
		kgo.RequestRetries(1000), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0), kgo.Dialer(new(net.Dialer).DialContext),
	}, options...)...)
	must(c.t, err)
	c.t.Cleanup(client.Close)
	return client
}

func (c *testCluster) admin() *kadm.Client { return kadm.NewClient(c.client()) }

// createTopic takes settings as KEY=VALUE.
func (c *testCluster) createTopic(name string, partitions int32, factor int16, settings ...string) {
	c.t.Helper()
	configs := map[string]*string{}
	for _, setting := range settings {
		key, value, _ := strings.Cut(setting, "=")
		configs[key] = &value
	}
	_, err := c.admin().CreateTopic(bounded(c.t), partitions, factor, configs, name)
	must(c.t, err)
}

// produce writes each value to partition 0, in a batch of its own.
func (c *testCluster) produce(topic string, values ...string) {
	c.t.Helper()
	client := c.client()
	defer client.Close()
	for _, value := range values {
		must(c.t, client.ProduceSync(bounded(c.t), &kgo.Record{Topic: topic, Key: []byte(value), Value: []byte(value)}).FirstErr())
	}
}

// log returns nil if the node lacks partition 0 of the topic.
func (n *testNode) log(topic string) *log.Log {
	l, _ := n.logs.Log(logmanager.Partition{Topic: topic})
	return l
}

// awaitValues waits until each of the nodes has committed just these values in partition 0.
func (c *testCluster) awaitValues(topic string, want []string, ids ...int32) {
	c.t.Helper()
	for _, id := range ids {
		eventually(c.t, fmt.Sprintf("node %d has %.20q", id, want), func() bool {
			l := c.nodes[id].log(topic)
			if l == nil {
				return false
			}
			var values []string
			for record, err := range l.Records(l.Offsets().Start) {
				if err != nil {
					return false
				}
				values = append(values, string(record.Value))
			}
			return slices.Equal(values, want)
		})
	}
}

func others(id int32) []int32 {
	return slices.DeleteFunc([]int32{1, 2, 3}, func(other int32) bool { return other == id })
}
