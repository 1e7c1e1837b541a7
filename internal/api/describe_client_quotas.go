// DescribeClientQuotas, versions 0 and 1.
//
// No client has a quota, and AlterClientQuotas is not served, so a valid filter matches nothing.

package api

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func (c call) describeClientQuotas(request *kmsg.DescribeClientQuotasRequest) *kmsg.DescribeClientQuotasResponse {
	response := kmsg.NewPtrDescribeClientQuotasResponse()
	if response.ErrorCode, response.ErrorMessage = c.failure(checkQuotaFilter(request.Components)); response.ErrorCode == 0 {
		response.Entries = []kmsg.DescribeClientQuotasResponseEntry{}
	}
	return response
}

func checkQuotaFilter(components []kmsg.DescribeClientQuotasRequestComponent) error {
	named := map[string]bool{}
	for _, component := range components {
		switch entity := component.EntityType; {
		case entity == "" || named[entity]:
			return fmt.Errorf("%w: each part of a filter needs an entity type of its own", kerr.InvalidRequest)
		case entity != "user" && entity != "client-id" && entity != "ip":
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
