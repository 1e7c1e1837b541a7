package adopt

import (
	"archive/zip"
	"io/fs"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/batch"
	"github.com/cordwood/cordwood/internal/config"
	"github.com/cordwood/cordwood/internal/fuzzing"
	"github.com/cordwood/cordwood/internal/metadata"
)

var someID = metadata.TopicID{1}

// record encodes a record of version 0 that has no tagged fields.
func record(number byte, fields ...[]byte) []byte {
	return slices.Concat([]byte{frameVersion, number, 0}, slices.Concat(fields...), []byte{0})
}

func text(s string) []byte { return kbin.AppendCompactString(nil, s) }
func i32(n int32) []byte   { return kbin.AppendInt32(nil, n) }

func nodes(ids ...int32) []byte {
	list := kbin.AppendCompactArrayLen(nil, len(ids))
	for _, id := range ids {
		list = kbin.AppendInt32(list, id)
	}
	return list
}

func topicRecord() []byte { return record(2, text("t"), someID[:]) }

func partitionRecord(index int32, replicas ...int32) []byte {
	return record(3, i32(index), someID[:], nodes(replicas...), nodes(replicas...), nodes(), nodes(), i32(1), i32(4), i32(0))
}

func settingRecord(kind kmsg.ConfigResourceType, owner, name, value string) []byte {
	return record(4, []byte{byte(kind)}, text(owner), text(name), text(value))
}

// describePlan returns the error of planning with some records, or else the topics, the groups and the report.
func describePlan(t *testing.T, records ...[]byte) string {
	settings, err := config.Load(config.Sources{})
	if err != nil {
		t.Fatal(err)
	}
	p := &plan{static: settings, node: 1, log: &metadataLog{cluster: newCluster()}, previous: metadata.NewImage()}
	for _, value := range records {
		if err := p.log.cluster.replay(value); err != nil {
			return "refused: " + err.Error()
		}
	}
	if err := p.build(); err != nil {
		return "refused: " + err.Error()
	}
	lines := p.report.Notes
	for _, loss := range p.report.Losses {
		lines = append(lines, string(loss.Kind)+": "+loss.Text)
	}
	for _, planned := range p.seed.Topics {
		lines = append(lines, "planned topic "+planned.Name)
	}
	for _, planned := range p.seed.Groups {
		for name := range planned.Settings {
			lines = append(lines, "planned "+name+" of group "+planned.Group)
		}
	}
	return strings.Join(lines, "\n")
}

func TestRecordsThatTheFixturesLack(t *testing.T) {
	const topicKind, brokerKind, groupKind = kmsg.ConfigResourceTypeTopic, kmsg.ConfigResourceTypeBroker, kmsg.ConfigResourceTypeGroupConfig
	topic, partition := topicRecord(), partitionRecord(0, 1)
	begin, end, abort := record(beginTransaction), record(endTransaction), record(abortTransaction)
	delegation := record(10, text("User:a"), text("User:a"), []byte{2}, text("User:b"), make([]byte, 24), text("id"))
	quota := func(entityType, key string) []byte {
		return record(14, []byte{2}, text(entityType), []byte{0, 0}, text(key), kbin.AppendFloat64(nil, 5), []byte{0})
	}
	for name, test := range map[string]struct {
		records     [][]byte
		with, never string
	}{
		"a transaction that ends":      {records: [][]byte{begin, topic, partition, end}, with: "planned topic t"},
		"one that is aborted":          {records: [][]byte{begin, topic, abort, topic, partition}, with: "planned topic t"},
		"one that a crash cut short":   {records: [][]byte{begin, topic}, with: "not created __consumer_offsets", never: "topic t"},
		"partitions in any order":      {records: [][]byte{topic, partitionRecord(1, 1), partition}, with: "t-1 has no directory"},
		"a partition without a record": {records: [][]byte{topic, partitionRecord(1, 1)}, with: "refused: partition t-0"},
		"too many partitions":          {records: [][]byte{topic, partitionRecord(metadata.MaxPartitions, 1)}, with: "the limit is"},
		"a second node":                {records: [][]byte{topic, partitionRecord(0, 1, 2)}, with: "on nodes [1 2], and only a Kafka of one node"},
		"a name that is a path":        {records: [][]byte{record(2, text("../t"), someID[:])}, with: "may hold only"},
		"a type from the future":       {records: [][]byte{record(99)}, with: "use a newer Cordwood"},
		"a version from the future":    {records: [][]byte{{frameVersion, 2, 1}}, with: "use a newer Cordwood"},
		"a record that is cut short":   {records: [][]byte{topic[:9]}, with: "malformed TopicRecord"},
		"a token":                      {records: [][]byte{delegation}, with: `users: delegation token "id"`},
		"a token that is removed":      {records: [][]byte{delegation, record(26, text("id"))}, with: "not created", never: "token"},
		"a quota that is not enforced": {records: [][]byte{quota("user", "request_percentage")}, with: "quotas: quota request_percentage of the default user: "},
		"a quota by address":           {records: [][]byte{quota("ip", "connection_creation_rate")}, with: `of the default ip: Cordwood has quotas by user`},
		"an ACL that cannot be held": {
			records: [][]byte{record(18, someID[:], []byte{2}, text("t"), []byte{3}, text("alice"), text("*"), []byte{3, 2})}, with: "acls: ACL DENY READ",
		},
		"a credential that cannot be held": {
			records: [][]byte{record(11, text("a"), []byte{1}, text("hush"), text("hush"), text("hush"), i32(1))}, with: "users: SCRAM-SHA-256", never: "hush",
		},
		"producer ids too high":    {records: [][]byte{record(15, i32(1), make([]byte, 8), kbin.AppendInt64(nil, 1<<48))}, with: "no safe range"},
		"a secret":                 {records: [][]byte{settingRecord(brokerKind, "1", "ssl.key.password", "hush")}, with: "ssl.key.password", never: "hush"},
		"another broker's setting": {records: [][]byte{settingRecord(brokerKind, "2", "log.retention.ms", "1")}, with: "settings: broker 2"},
		"a group's setting": {
			records: [][]byte{settingRecord(groupKind, "g", "consumer.session.timeout.ms", "50000")}, with: "planned consumer.session.timeout.ms of group g",
		},
		"a topic setting of 3.9's": {
			records: [][]byte{topic, partition, settingRecord(topicKind, "t", "segment.bytes", "100")}, with: "settings: topic t: segment.bytes cannot be",
		},
		"a retention that cannot carry over": {
			records: [][]byte{topic, partition, settingRecord(topicKind, "t", "retention.bytes", "-5")}, with: "refused: topic t: retention.bytes",
		},
	} {
		got := describePlan(t, test.records...)
		if !strings.Contains(got, test.with) || test.never != "" && strings.Contains(got, test.never) {
			t.Errorf("%s: want %q and not %q in:\n%s", name, test.with, test.never, got)
		}
	}
}

// FuzzRecords replays a real metadata log with one record added, and plans what comes of it.
func FuzzRecords(f *testing.F) {
	archive, err := zip.OpenReader("testdata/kafka-4.4.0-returned.zip")
	if err != nil {
		f.Fatal(err)
	}
	defer archive.Close() //nolint:errcheck // It is only read.
	segment, err := fs.ReadFile(archive, "one/__cluster_metadata-0/00000000000000000000.log")
	if err != nil {
		f.Fatal(err)
	}
	var values [][]byte
	for b := range batch.Whole(segment) {
		for r, err := range b.Records() {
			if err == nil && !b.IsControl() {
				values = append(values, slices.Clone(r.Value))
				f.Add(slices.Clone(r.Value))
			}
		}
	}
	f.Fuzz(func(t *testing.T, value []byte) {
		fuzzing.Bound(t, fuzzing.SmallBytes, value)
		got := describePlan(t, append(slices.Clip(values), value)...)
		if _, _, err := decodeRecord(value); err != nil && got != "refused: "+err.Error() {
			t.Errorf("a record that gives %v led to:\n%s", err, got)
		}
	})
}
