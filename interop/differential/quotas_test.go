package differential

import (
	"cmp"
	"reflect"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

type (
	quotaPart = kmsg.AlterClientQuotasRequestEntryEntity
	quotaOp   = kmsg.AlterClientQuotasRequestEntryOp
)

// alterQuotas sets quotas that are too high to throttle any later scene.
func (p clusterPlay) alterQuotas() {
	var entry kmsg.AlterClientQuotasRequestEntry
	for _, entityType := range mostly(p.scene, some(p.scene, 1, 2, "user", "client-id"), nil, []string{"planet"}) {
		entry.Entity = append(entry.Entity, quotaPart{Type: entityType, Name: mostly(p.scene, pick(p.scene, new("name"), nil), new(""), new("other"))})
	}
	keys := some(p.scene, 1, 2, "producer_byte_rate", "consumer_byte_rate")
	for _, key := range mostly(p.scene, keys, nil, []string{"colour"}, []string{keys[0], keys[0]}) {
		entry.Ops = append(entry.Ops, quotaOp{Key: key, Value: 1e12, Remove: p.oneIn(4)})
	}
	if len(entry.Ops) == 1 {
		entry.Ops[0].Value = pick(p.scene, 2e12, 0, -1, 1.5, 1e19)
	}
	ask(p.scene, &kmsg.AlterClientQuotasRequest{Entries: []kmsg.AlterClientQuotasRequestEntry{entry}, ValidateOnly: p.oneIn(4)})
	p.quotas()
}

func askForRequestQuota(s *scene) {
	ask(s, &kmsg.AlterClientQuotasRequest{ValidateOnly: true, Entries: []kmsg.AlterClientQuotasRequestEntry{
		{Entity: []quotaPart{{Type: "user"}}, Ops: []quotaOp{{Key: "request_percentage", Value: 50}}},
	}})
}

// sortQuotas orders entries that have no field to be told apart by.
func sortQuotas(response *kmsg.DescribeClientQuotasResponse) {
	slices.SortFunc(response.Entries, func(a, b kmsg.DescribeClientQuotasResponseEntry) int {
		return cmp.Compare(newTree(reflect.ValueOf(a), "").String(), newTree(reflect.ValueOf(b), "").String())
	})
}
