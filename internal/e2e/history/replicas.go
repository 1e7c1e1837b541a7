package history

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/cordwood/cordwood/internal/e2e/client"
)

var errReplicasDiffer = errors.New("the replicas differ")

// readReplicas reads every partition from every node, the coordinators' too. It gives followers until
// settleTimeout to agree, and then leaves the verdict to Check.
func (r *run) readReplicas() error {
	partitions := partitionsOf(topics...)
	for _, name := range internalTopics {
		partitions = append(partitions, partitionsOf(topic{name: name, partitions: internalPartitions})...)
	}
	r.history.Replicas = map[Partition][][]string{}
	err := eventually(func(context.Context) (differ error) {
		for _, partition := range partitions {
			replicas := r.history.Replicas[partition]
			if replicas != nil && difference(replicas) == "" {
				continue
			}
			replicas = make([][]string, len(r.Addrs))
			for i, addr := range r.Addrs {
				err := withConn(addr, func(conn *client.Conn) (err error) {
					replicas[i], err = readReplica(conn, partition)
					return err
				})
				if err != nil {
					return fmt.Errorf("read the replica at %s: %w", addr, err)
				}
			}
			if r.history.Replicas[partition] = replicas; difference(replicas) != "" {
				differ = errReplicasDiffer
			}
		}
		return differ
	})
	if errors.Is(err, errReplicasDiffer) {
		return nil
	}
	return err
}

// readReplica describes every record, aborted ones too. Each node's cleaner goes at its own pace, so of a
// compacted partition it describes what no cleaner may change: the last committed value of each key.
func readReplica(conn *client.Conn, partition Partition) (lines []string, err error) {
	conn.Rack = "any"
	describe := func(r *kgo.Record) string {
		return fmt.Sprintf("offset %09d, epoch %d, producer %d, key %q, value's checksum %08x",
			r.Offset, r.LeaderEpoch, r.ProducerID, r.Key, crc32.ChecksumIEEE(r.Value))
	}
	if partition.Topic != compactedTopic.name && !slices.Contains(internalTopics, partition.Topic) {
		err = conn.ReadAll(partition.Topic, partition.Index, 0, func(r *kgo.Record) { lines = append(lines, describe(r)) })
		return lines, err
	}
	latest := map[string]string{}
	err = conn.ReadCommitted(partition.Topic, partition.Index, func(r *kgo.Record) {
		if latest[string(r.Key)] = describe(r); r.Value == nil {
			delete(latest, string(r.Key))
		}
	})
	return slices.Sorted(maps.Values(latest)), err
}

// difference describes where a replica first differs from the first, or returns "".
func difference(replicas [][]string) string {
	at := func(lines []string, i int) string {
		if i < len(lines) {
			return lines[i]
		}
		return "nothing more"
	}
	for n, other := range replicas {
		for i := range max(len(replicas[0]), len(other)) {
			if at(replicas[0], i) != at(other, i) {
				return fmt.Sprintf("node 1 has %s; node %d has %s", at(replicas[0], i), n+1, at(other, i))
			}
		}
	}
	return ""
}

func (c *checker) checkReplicas() {
	for partition, replicas := range c.Replicas {
		if found := difference(replicas); found != "" {
			c.found.add(DivergedReplicas, "of %v, %s", partition, found)
		}
	}
}
