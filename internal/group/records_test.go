package group

import (
	"bytes"
	"encoding/hex"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/internal/coordinator"
	"github.com/cordwood/cordwood/internal/fuzzing"
	"github.com/cordwood/cordwood/internal/metadata"
)

var kafkaReleases = []string{"3.9.2", "4.4.0"}

// kafkasLog reads what a real Kafka wrote to __consumer_offsets, in hexadecimal: the id of the topic
// "orders", and then a key and a value on each line. Each group is named after where it was left.
func kafkasLog(t tester, release string) (orders metadata.TopicID, log []entry) {
	text, err := os.ReadFile("testdata/kafka-" + release + ".txt")
	must(t, err)
	for line := range strings.Lines(string(text)) {
		fields := make([][]byte, 2)
		for i, field := range strings.Fields(line) {
			fields[i], err = hex.DecodeString(field)
			must(t, err)
		}
		log = append(log, entry{Record: coordinator.Record{Key: fields[0], Value: fields[1], ProducerID: coordinator.NoProducer}})
	}
	return metadata.TopicID(log[0].Key), log[1:]
}

func rigWithKafkasLog(t tester, release string) *rig {
	r := newRig(t)
	r.deleteTopic("orders")
	orders, log := kafkasLog(t, release)
	r.createTopic("orders", orders, 4)
	r.log = log
	r.restart()
	return r
}

func TestLogThatKafkaWroteLoads(t *testing.T) {
	for _, release := range kafkaReleases {
		t.Run(release, func(t *testing.T) {
			r := rigWithKafkasLog(t, release)
			groups, offsets := map[string]string{}, map[string][]int64{}
			for id, g := range r.shard.groups {
				listed := g.listing()
				groups[id] = listed.GroupType + " " + listed.GroupState + strings.Repeat(" member", g.memberCount())
				for _, partition := range sortedPartitions(g.committed) {
					offsets[id] = append(offsets[id], g.committed[partition].offset)
				}
			}
			want := map[string]string{
				"simple": "classic Empty", "classic": "classic Stable member", "downgraded": "classic Stable member",
				"mixed": "consumer Reconciling member member", "revoking": "consumer Reconciling member member",
			}
			if release != "3.9.2" {
				want["regex"] = "consumer Stable member"
			}
			expect(t, "groups", groups, want)
			expect(t, "offsets", offsets, map[string][]int64{"simple": {10, 11}, "classic": {20}, "revoking": {30}})
			expect(t, "owned partitions", len(r.shard.groups["revoking"].consumer.owners), 4)

			r.wait(2 * week)
			expect(t, "groups once all has expired", len(r.shard.groups), 0)
			live := map[string]bool{}
			for _, e := range r.log {
				_, known, _ := decodeKey(e.Key)
				live[string(e.Key)] = known && e.Value != nil
			}
			for key, isLive := range live {
				expect(t, hex.EncodeToString([]byte(key))+" lacks a tombstone", isLive, false)
			}
		})
	}
}

// reencoded returns the record that would be written for what was read from one, or nil for none.
func reencoded(s *shard, record coordinator.Record) (key, value []byte) {
	k, known, _ := decodeKey(record.Key)
	if !known || record.Value == nil {
		return nil, nil
	}
	g := s.lookUp(k.groupID)
	switch c := g.consumer; k.kind {
	case legacyOffsetRecord, offsetRecord:
		partition := topicPartition{k.name, k.partition}
		return offsetKey(g.id, partition), g.committed[partition].encode()
	case classicGroupRecord:
		return groupKey(k.kind, g.id), g.classic.encode()
	case epochRecord:
		return groupKey(k.kind, g.id), encodeEpoch(c.epoch, c.topicsHash)
	case targetEpochRecord:
		return groupKey(k.kind, g.id), encodeEpoch(c.targetEpoch, c.targetAtMs)
	case regexRecord:
		value = encodeRegex(c.regexes[k.name])
	case profileRecord:
		value = encodeProfile(c.members[k.name])
	case targetRecord:
		value = encodeTarget(c.members[k.name])
	case progressRecord:
		value = encodeProgress(c.members[k.name])
	default:
		return nil, nil
	}
	return namedKey(k.kind, g.id, k.name), value
}

func TestRecordsAreKafkasByteForByte(t *testing.T) {
	_, log := kafkasLog(t, "4.4.0")
	r, kinds := newRig(t), map[byte]bool{}
	for _, e := range log {
		if key, value := reencoded(r.replayed([]entry{e}), e.Record); key != nil {
			expect(t, "the record", hex.EncodeToString(key)+" "+hex.EncodeToString(value), hex.EncodeToString(e.Key)+" "+hex.EncodeToString(e.Value))
			kinds[key[1]] = true
		}
	}
	expect(t, "the types compared", sortedKeys(kinds), []byte{1, 2, 3, 5, 6, 7, 8, 16})
}

func TestMemberThatKafkaKnewCarriesOn(t *testing.T) {
	for _, release := range kafkaReleases {
		r := rigWithKafkasLog(t, release)
		for _, m := range r.shard.groups["revoking"].consumer.members {
			for partition := range m.revoking {
				commit := Commit{Group: "revoking", MemberID: m.id, Generation: m.epoch, KnowsEpochs: true}
				must(t, r.commitAs(commit, coordinator.NoProducer, partition.index, 31))
				commit.Generation--
				expectError(t, "a commit from before the assignment", r.commitAs(commit, coordinator.NoProducer, partition.index, 1), kerr.StaleMemberEpoch)
			}
		}
		expect(t, "offsets", len(r.shard.groups["revoking"].committed) >= 2, true)
	}
}

func TestValueOfANewerVersionStopsTheLoad(t *testing.T) {
	_, log := kafkasLog(t, "4.4.0")
	s := newRig(t).shard
	for _, e := range log {
		if _, known, _ := decodeKey(e.Key); known && e.Value != nil {
			e.Value = slices.Concat([]byte{0, 5}, e.Value[2:])
			if err := s.Replay(e.Record); err == nil || !strings.Contains(err.Error(), "its version is 5") {
				t.Fatalf("for key %x got %v", e.Key, err)
			}
		}
	}
}

// FuzzReplay requires that whatever loads can be written and read again, and then runs its course.
func FuzzReplay(f *testing.F) {
	for _, release := range kafkaReleases {
		_, log := kafkasLog(f, release)
		for _, e := range log {
			if e.Value != nil {
				f.Add(e.Key, e.Value)
				f.Add(e.Key, e.Value[:len(e.Value)/2])
			}
		}
	}
	f.Fuzz(func(t *testing.T, key, value []byte) {
		fuzzing.Bound(t, fuzzing.SmallBytes, key, value)
		r, record := newRig(t), coordinator.Record{Key: key, Value: value, ProducerID: coordinator.NoProducer}
		if r.shard.Replay(record) != nil {
			return
		}
		if key, value := reencoded(r.shard, record); key != nil {
			again := coordinator.Record{Key: key, Value: value, ProducerID: coordinator.NoProducer}
			if _, second := reencoded(r.replayed([]entry{{Record: again}}), again); !bytes.Equal(second, value) {
				t.Fatalf("%x was read and written as %x", value, second)
			}
		}
		r.log = []entry{{Record: record}}
		r.restart()
		r.wait(rebalanceTimeout)
	})
}
