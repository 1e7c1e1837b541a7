//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/cordwood/cordwood/internal/e2e/client"
	"github.com/cordwood/cordwood/internal/e2e/server"
	"github.com/cordwood/cordwood/interop/internal/kafka"
)

const (
	trioSize = 3
	// clusterTimeout bounds each wait for a cluster.
	clusterTimeout = 3 * time.Minute
)

// trio is a running cluster of three nodes, each a broker and a controller. A node's id is its index.
type trio struct {
	nodes []*server.Server
	// client retries quickly, so that what is timed is the cluster.
	client *kgo.Client
}

// withTrio gives both products the same settings, and otherwise their defaults.
func (b *bench) withTrio(c contender, use func(*trio) error) (err error) {
	home, err := os.MkdirTemp(b.work, "cluster-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(home)) }()
	addrs, voters := make([]string, 2*trioSize), make([]string, trioSize)
	for i := range addrs {
		if addrs[i], err = server.FreeAddr(); err != nil {
			return err
		}
		voters[i%trioSize] = fmt.Sprintf("%d@%s", i%trioSize, addrs[i])
	}
	t := &trio{}
	var starting errgroup.Group
	for id := range trioSize {
		node, err := b.trioNode(c, filepath.Join(home, fmt.Sprint(id)), addrs[id], slices.Concat(promptRemoval, []string{
			fmt.Sprintf("node.id=%d", id), "controller.listener.names=CONTROLLER", "controller.quorum.voters=" + strings.Join(voters, ","),
			fmt.Sprintf("listeners=PLAINTEXT://%s,CONTROLLER://%s", addrs[id], addrs[trioSize+id]), "min.insync.replicas=2",
		}))
		if err != nil {
			return err
		}
		defer node.Kill()
		t.nodes = append(t.nodes, node)
	}
	for _, node := range t.nodes {
		starting.Go(node.Start)
	}
	if err := starting.Wait(); err != nil {
		return err
	}
	const retry = 50 * time.Millisecond
	t.client, err = kgo.NewClient(kgo.SeedBrokers(addrs[:trioSize]...), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0),
		kgo.MetadataMinAge(retry), kgo.RetryBackoffFn(func(int) time.Duration { return retry }))
	if err != nil {
		return err
	}
	defer t.client.Close()
	return use(t)
}

func (b *bench) trioNode(c contender, home, addr string, settings []string) (*server.Server, error) {
	dir := filepath.Join(home, "data")
	if err := os.Mkdir(home, 0o755); err != nil {
		return nil, err
	}
	if c.product() == kafkaDefault {
		return b.apache.Broker(kafka.Options{Addr: addr, Dir: dir, WorkDir: home, Settings: settings})
	}
	command := []string{b.binary, "serve", "--data-dir", dir, "--http", "off"}
	for _, setting := range slices.Concat([]string{"log.undelete.window.ms=0"}, settings, b.settings) {
		command = append(command, "--set", setting)
	}
	return &server.Server{Addr: addr, Dir: dir, Command: command, LogPath: filepath.Join(home, "broker.log")}, nil
}

// until repeats a check that says what is still missing.
func until(ctx context.Context, check func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, clusterTimeout)
	defer cancel()
	for {
		err := check(ctx)
		if err == nil || ctx.Err() != nil {
			return err
		}
		time.Sleep(50 * time.Millisecond)
	}
}

// newReplicatedTopic has three replicas of each partition, and partition i led by node i modulo three.
func (b *bench) newReplicatedTopic(t *trio, c contender, partitions int32) (name string, _ error) {
	b.topics++
	created := kmsg.CreateTopicsRequestTopic{Topic: fmt.Sprintf("round%04d", b.topics), NumPartitions: -1, ReplicationFactor: -1}
	for i := range partitions {
		created.ReplicaAssignment = append(created.ReplicaAssignment, kmsg.CreateTopicsRequestTopicReplicaAssignment{
			Partition: i, Replicas: []int32{i % trioSize, (i + 1) % trioSize, (i + 2) % trioSize},
		})
	}
	for key, value := range topicSettings[c] {
		created.Configs = append(created.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: key, Value: &value})
	}
	request := &kmsg.CreateTopicsRequest{Topics: []kmsg.CreateTopicsRequestTopic{created}, TimeoutMillis: int32(clusterTimeout.Milliseconds())}
	err := until(b.ctx, func(ctx context.Context) error { // Not every broker may have registered yet.
		response, err := request.RequestWith(ctx, t.client)
		if err != nil || response.Topics[0].ErrorCode == kerr.TopicAlreadyExists.Code {
			return err
		}
		return kerr.ErrorForCode(response.Topics[0].ErrorCode)
	})
	if err == nil {
		err = t.awaitInSync(b.ctx, created.Topic)
	}
	return created.Topic, err
}

// awaitInSync waits until every node says that all replicas are.
func (t *trio) awaitInSync(ctx context.Context, topic string) error {
	request := &kmsg.MetadataRequest{Version: 4, Topics: []kmsg.MetadataRequestTopic{{Topic: &topic}}}
	return until(ctx, func(context.Context) error {
		for _, node := range t.nodes {
			var response *kmsg.MetadataResponse
			err := node.Await(func(conn *client.Conn) (err error) {
				response, err = call[*kmsg.MetadataResponse](conn, request)
				return err
			})
			if err != nil || response.Topics[0].ErrorCode != 0 {
				return errors.Join(err, fmt.Errorf("a node does not know %s", topic))
			}
			for _, p := range response.Topics[0].Partitions {
				if len(p.ISR) < trioSize || p.Leader < 0 {
					return fmt.Errorf("%s-%d has leader %d and only %v in sync", topic, p.Partition, p.Leader, p.ISR)
				}
			}
		}
		return nil
	})
}

// remove deletes a topic and waits until its files are gone.
func (t *trio) remove(name string) error {
	err := t.nodes[0].Await(func(conn *client.Conn) error { return conn.DeleteTopic(name) })
	for _, node := range t.nodes {
		err = errors.Join(err, topic{broker: node, name: name}.awaitRemoval())
	}
	return err
}

func (t *trio) cpu() (total, compiler time.Duration, err error) {
	for _, node := range t.nodes {
		used, usedErr := node.CPU()
		total, compiler, err = total+used, compiler+node.CompilerCPU(), errors.Join(err, usedErr)
	}
	return total, compiler, err
}

// measureCluster keeps one cluster of each product for all the loads, so that the JVMs stay warm.
func (b *bench) measureCluster() error {
	if !slices.ContainsFunc(clusterLoads, b.wants) {
		return nil
	}
	trios := map[contender]*trio{}
	measure := func(last contender) func(*trio) error {
		return func(t *trio) error {
			trios[last] = t
			b.attempt("replicated", func() error { return b.measureReplicated(trios) })
			b.attempt("rolling", func() error { return b.measureRolling(trios) })
			b.attempt("failover", func() error { return b.measureFailover(trios) })
			return nil
		}
	}
	if b.alone {
		return b.withTrio(cordwoodDefault, measure(cordwoodDefault))
	}
	return b.withTrio(cordwoodDefault, func(t *trio) error {
		trios[cordwoodDefault] = t
		return b.withTrio(kafkaDefault, measure(kafkaDefault))
	})
}
