package workload

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
)

const testSalt = 7

func served(offset int64, id identity) *kgo.Record {
	record := id.record(testSalt)
	return &kgo.Record{
		Offset: offset, Key: record.Key, Value: record.Value,
		Headers: []kgo.RecordHeader{{Key: record.Headers[0].Key, Value: record.Headers[0].Value}},
	}
}

// sameKey returns records of one producer that share a key and are not tombstones.
func sameKey(count int) (ids []identity) {
	for id := (identity{producer: 1, valueBytes: 16}); len(ids) < count; id.sequence++ {
		if !id.tombstone() && id.key() == 3 {
			ids = append(ids, id)
		}
	}
	return ids
}

// The crash tests are only as good as the audit, so it is shown each way of breaking a promise.
func TestAuditFindsEachFault(t *testing.T) {
	ids := sameKey(3)
	a, b, c := served(0, ids[0]), served(1, ids[1]), served(2, ids[2])
	flipped := served(1, ids[1])
	flipped.Value[0] ^= 1
	cases := []struct {
		name      string
		policy    policy
		trimmedTo int64
		found     survey
		records   []*kgo.Record
		want      Fault
	}{
		{name: "all there", found: survey{end: 3}, records: []*kgo.Record{a, b, c}},
		{name: "read tail gone", found: survey{end: 2}, records: []*kgo.Record{a, b}, want: LostRead},
		{name: "acknowledged tail gone", found: survey{end: 1}, records: []*kgo.Record{a}, want: LostAcknowledged},
		{name: "head gone", found: survey{start: 1, end: 3}, records: []*kgo.Record{b, c}, want: LostAcknowledged},
		{name: "hole", found: survey{end: 3}, records: []*kgo.Record{a, c}, want: Damaged},
		{name: "flipped bit", found: survey{end: 3}, records: []*kgo.Record{a, flipped, c}, want: Damaged},
		{name: "offset reused", found: survey{end: 2}, records: []*kgo.Record{a, served(1, ids[2])}, want: Moved},
		{name: "retry stored", found: survey{end: 4}, records: []*kgo.Record{a, b, c, served(3, ids[2])}, want: Doubled},
		{name: "compacted", policy: compacted, found: survey{end: 3}, records: []*kgo.Record{c}},
		{name: "newest of a key gone", policy: compacted, found: survey{end: 3}, records: []*kgo.Record{b}, want: LostRead},
		{name: "expired", policy: expiring, found: survey{start: 2, end: 3, sizeBytes: retentionBytes}, records: []*kgo.Record{c}},
		{name: "expired too soon", policy: expiring, found: survey{start: 2, end: 3}, records: []*kgo.Record{c}, want: LostAcknowledged},
		{name: "trimmed", policy: trimmed, trimmedTo: 1, found: survey{start: 1, end: 3}, records: []*kgo.Record{b, c}},
		{name: "trimmed too far", policy: trimmed, trimmedTo: 1, found: survey{start: 2, end: 3}, records: []*kgo.Record{c}, want: LostAcknowledged},
		{name: "trim undone", policy: trimmed, trimmedTo: 1, found: survey{end: 3}, records: []*kgo.Record{a, b, c}, want: Revived},
	}
	for _, test := range cases {
		t.Run(test.name, func(t *testing.T) {
			var report Report
			l := newLedger(&topic{name: "topic", policy: test.policy}, 0, testSalt, &report)
			l.acknowledge(0, ids[:2])
			l.read(2, []*kgo.Record{c})
			l.trimAsked, l.trimConfirmed = test.trimmedTo, test.trimmedTo

			l.read(test.found.start, test.records)
			test.found.present = map[int64]bool{}
			for _, record := range test.records {
				test.found.present[record.Offset] = true
			}
			l.settle(test.found)
			if err := report.Err(); test.want == "" && err != nil || test.want != "" && report.Count(test.want) == 0 {
				t.Errorf("want %q, got: %v", test.want, err)
			}
		})
	}
}
