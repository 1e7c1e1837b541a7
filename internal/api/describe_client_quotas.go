// DescribeClientQuotas, versions 0 and 1.

package api

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/metadata"
)

func (c call) describeClientQuotas(request *kmsg.DescribeClientQuotasRequest) *kmsg.DescribeClientQuotasResponse {
	response := kmsg.NewPtrDescribeClientQuotasResponse()
	err := checkQuotaFilter(request.Components)
	if !c.mayOnCluster(opDescribeConfigs) {
		err = kerr.ClusterAuthorizationFailed
	}
	if response.ErrorCode, response.ErrorMessage = c.failure(err); err != nil {
		return response
	}
	response.Entries = []kmsg.DescribeClientQuotasResponseEntry{}
	var last metadata.QuotaEntity
	for quota := range c.replicas.Image().Quotas() {
		if !matchesQuotaFilter(quota.Entity, request) {
			continue
		}
		if quota.Entity != last {
			entry := kmsg.NewDescribeClientQuotasResponseEntry()
			for entityType, name := range quota.Entity.Parts() {
				entry.Entity = append(entry.Entity, kmsg.DescribeClientQuotasResponseEntryEntity{Type: entityType, Name: name})
			}
			last, response.Entries = quota.Entity, append(response.Entries, entry)
		}
		entry := &response.Entries[len(response.Entries)-1]
		entry.Values = append(entry.Values, kmsg.DescribeClientQuotasResponseEntryValue{Key: string(quota.Key), Value: quota.Value})
	}
	return response
}

// matchesQuotaFilter reports whether the entity has each part of the filter, and if that is strict, no other.
func matchesQuotaFilter(entity metadata.QuotaEntity, filter *kmsg.DescribeClientQuotasRequest) bool {
	parts, matched := 0, 0
	for entityType, name := range entity.Parts() {
		parts++
		for _, wanted := range filter.Components {
			isSame := name == nil && wanted.Match == nil || name != nil && wanted.Match != nil && *name == *wanted.Match
			if wanted.EntityType == entityType && (isSame || wanted.MatchType == kmsg.QuotasMatchTypeAny) {
				matched++
			}
		}
	}
	return matched == len(filter.Components) && (matched == parts || !filter.Strict)
}

func checkQuotaFilter(components []kmsg.DescribeClientQuotasRequestComponent) error {
	named := map[string]bool{}
	for _, component := range components {
		switch entity := component.EntityType; {
		case entity == "" || named[entity]:
			return fmt.Errorf("%w: each part of a filter needs an entity type of its own", kerr.InvalidRequest)
		case entity != metadata.EntityUser && entity != metadata.EntityClientID && entity != "ip":
			return fmt.Errorf("%w: quotas are for user, client-id or ip, not %.100q", kerr.UnsupportedVersion, entity)
		case component.MatchType < kmsg.QuotasMatchTypeExact || component.MatchType > kmsg.QuotasMatchTypeAny:
			return fmt.Errorf("%w: %d is no type of match", kerr.InvalidRequest, component.MatchType)
		case (component.MatchType == kmsg.QuotasMatchTypeExact) != (component.Match != nil):
			return fmt.Errorf("%w: an exact match needs a name, and no other may have one", kerr.InvalidRequest)
		}
		named[component.EntityType] = true
	}
	if named["ip"] && len(named) > 1 {
		return fmt.Errorf("%w: a filter on ip cannot be combined with another", kerr.InvalidRequest)
	}
	return nil
}
