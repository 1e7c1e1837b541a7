// AlterConfigs, versions 0 to 2. It replaces all the overrides of a topic, a broker or a group.
//
// A change is durable, and in effect on this broker, before the answer leaves. Of a broker's settings, only the
// defaults for topics and the replication throttles can be changed. Any broker takes those for any other, unlike
// in Kafka. Setting a listener's key store to what it is reloads it, on the broker that is asked.

package api

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/config"
	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/internal/replica"
)

// resourceKey names something whose settings a request would change.
type resourceKey struct {
	kind kmsg.ConfigResourceType
	name string
}

type resourceChanges struct {
	resourceKey
	changes []config.Change
}

func (c call) alterConfigs(request *kmsg.AlterConfigsRequest) *kmsg.AlterConfigsResponse {
	resources := make([]resourceChanges, len(request.Resources))
	for i, resource := range request.Resources {
		resources[i].resourceKey = resourceKey{resource.ResourceType, resource.ResourceName}
		for _, setting := range resource.Configs {
			change := config.Change{Name: setting.Name, Op: kmsg.IncrementalAlterConfigOpSet, Value: setting.Value}
			resources[i].changes = append(resources[i].changes, change)
		}
	}
	response := kmsg.NewPtrAlterConfigsResponse()
	for i, err := range c.alterSettings(resources, replica.Alteration{Replace: true}, request.ValidateOnly) {
		answer := kmsg.AlterConfigsResponseResource{ResourceType: resources[i].kind, ResourceName: resources[i].name}
		answer.ErrorCode, answer.ErrorMessage = c.failure(err)
		response.Resources = append(response.Resources, answer)
	}
	return response
}

// alterSettings makes one alteration of the given kind to each resource, and returns their errors.
func (c call) alterSettings(resources []resourceChanges, alteration replica.Alteration, validateOnly bool) []error {
	_, repeated := distinct(resources, func(r resourceChanges) resourceKey { return r.resourceKey })
	errs := make([]error, len(resources))
	var alterations []replica.Alteration
	var positions []int
	for i, resource := range resources {
		alteration.Changes = resource.changes
		if alteration.Scope, errs[i] = c.scope(resource.kind, resource.name); repeated[resource.resourceKey] {
			errs[i] = errRepeated
		} else if refusal := c.needOnSettings(opAlterConfigs, resource.kind, resource.name); refusal != nil {
			errs[i] = refusal
		} else if resource.resourceKey == (resourceKey{kind: kmsg.ConfigResourceTypeTopic}) {
			errs[i] = errNoDefaults
		}
		isOwn := alteration.Scope.Node == c.replicas.NodeID() || alteration.Scope.Node == metadata.ClusterDefault
		if errs[i] == nil && resource.kind == kmsg.ConfigResourceTypeBroker && isOwn && len(resource.changes) > 0 {
			if alteration.Changes, errs[i] = c.reloadKeys(resource.changes, validateOnly); len(alteration.Changes) == 0 && !alteration.Replace {
				continue
			}
		}
		if errs[i] == nil {
			alterations, positions = append(alterations, alteration), append(positions, i)
		}
	}
	for i, outcome := range c.replicas.AlterSettings(alterations, validateOnly) {
		errs[positions[i]] = outcome.Err
	}
	return errs
}
