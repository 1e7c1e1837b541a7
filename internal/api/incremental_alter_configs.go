// IncrementalAlterConfigs, versions 0 and 1. It sets, deletes, appends to or subtracts from single
// settings, and differs from Kafka as AlterConfigs does.

package api

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/config"
	"github.com/cordwood/cordwood/internal/replica"
)

func (c call) incrementalAlterConfigs(request *kmsg.IncrementalAlterConfigsRequest) *kmsg.IncrementalAlterConfigsResponse {
	resources := make([]resourceChanges, len(request.Resources))
	for i, resource := range request.Resources {
		resources[i].resourceKey = resourceKey{resource.ResourceType, resource.ResourceName}
		for _, setting := range resource.Configs {
			change := config.Change{Name: setting.Name, Op: setting.Op, Value: setting.Value}
			resources[i].changes = append(resources[i].changes, change)
		}
	}
	response := kmsg.NewPtrIncrementalAlterConfigsResponse()
	for i, err := range c.alterSettings(resources, replica.Alteration{Replace: false}, request.ValidateOnly) {
		answer := kmsg.IncrementalAlterConfigsResponseResource{ResourceType: resources[i].kind, ResourceName: resources[i].name}
		answer.ErrorCode, answer.ErrorMessage = c.failure(err)
		response.Resources = append(response.Resources, answer)
	}
	return response
}
