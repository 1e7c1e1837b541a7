// UpdateFeatures, versions 0 to 2. Version 2 no longer answers for each feature.
//
// Each feature has one level, so the only update that succeeds is one that changes nothing.

package api

import (
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// The ways to change a feature's level run from an upgrade to an unsafe downgrade.
const (
	firstUpgradeType = 1
	lastUpgradeType  = 3
)

func (c call) updateFeatures(request *kmsg.UpdateFeaturesRequest) *kmsg.UpdateFeaturesResponse {
	response := kmsg.NewPtrUpdateFeaturesResponse()
	if err := c.needOnCluster(opAlter); err != nil {
		response.ErrorCode, response.ErrorMessage = c.failure(err)
		return response
	}
	for _, update := range request.FeatureUpdates {
		if err := c.checkFeatureUpdate(update); err != nil {
			response.ErrorCode, response.ErrorMessage = c.failure(err)
			return response
		}
	}
	updates, _ := distinct(request.FeatureUpdates, func(u kmsg.UpdateFeaturesRequestFeatureUpdate) string { return u.Feature })
	for _, update := range updates {
		response.Results = append(response.Results, kmsg.UpdateFeaturesResponseResult{Feature: update.Feature})
	}
	return response
}

func (c call) checkFeatureUpdate(update kmsg.UpdateFeaturesRequestFeatureUpdate) error {
	switch i := slices.IndexFunc(features, func(f feature) bool { return f.name == update.Feature }); {
	case i < 0:
		return fmt.Errorf("%w: this broker has no feature %.100q", kerr.InvalidUpdateVersion, update.Feature)
	case c.version >= 1 && (update.UpgradeType < firstUpgradeType || update.UpgradeType > lastUpgradeType):
		return fmt.Errorf("%w: %d is no type of upgrade", kerr.InvalidUpdateVersion, update.UpgradeType)
	case update.MaxVersionLevel != features[i].level:
		return fmt.Errorf("%w: this broker supports %s only at level %d", kerr.InvalidUpdateVersion, update.Feature, features[i].level)
	}
	return nil
}
