// AlterUserScramCredentials, version 0. One user's changes are made all or none, and are durable
// before the answer leaves. Connections that have signed in stay open.
//
// A request may change both of a user's mechanisms, which Kafka refuses.

package api

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/metadata"
)

// userChanges is what one request does to one user.
type userChanges struct {
	user       string
	mechanisms []string
	editGroup
}

func (c call) alterUserSCRAMCredentials(request *kmsg.AlterUserSCRAMCredentialsRequest) *kmsg.AlterUserSCRAMCredentialsResponse {
	users := changesByUser(request)
	refusal := c.needOnCluster(opAlter)
	groups := make([]*editGroup, len(users))
	for i, changes := range users {
		groups[i], changes.err = &changes.editGroup, cmp.Or(refusal, changes.err)
	}
	if refusal == nil {
		c.commitGroups(groups, false)
	}
	response := kmsg.NewPtrAlterUserSCRAMCredentialsResponse()
	for _, changes := range users {
		if changes.err == nil {
			c.logger.Info("changed a user's SCRAM credentials", "user", changes.user, "mechanisms", changes.mechanisms, "by", c.client.Principal)
		}
		result := kmsg.AlterUserSCRAMCredentialsResponseResult{User: changes.user}
		result.ErrorCode, result.ErrorMessage = c.failure(changes.err)
		response.Results = append(response.Results, result)
	}
	return response
}

func changesByUser(request *kmsg.AlterUserSCRAMCredentialsRequest) (users []*userChanges) {
	byName := map[string]*userChanges{}
	add := func(user, mechanism string, edit metadata.Edit) {
		changes := byName[user]
		if changes == nil {
			changes = &userChanges{user: user}
			byName[user], users = changes, append(users, changes)
		}
		if slices.Contains(changes.mechanisms, mechanism) {
			changes.err = fmt.Errorf("%w: a credential cannot be changed twice in one request", kerr.DuplicateResource)
			// As in Kafka, what is wrong with the change itself comes first.
			if _, err := metadata.NewImage().Apply(edit); err != nil && !errors.Is(err, kerr.ResourceNotFound) {
				changes.err = err
			}
			return
		}
		changes.mechanisms, changes.edits = append(changes.mechanisms, mechanism), append(changes.edits, edit)
	}
	for _, deletion := range request.Deletions {
		mechanism := scramMechanism(deletion.Mechanism)
		add(deletion.Name, mechanism, metadata.DeleteCredential{User: deletion.Name, Mechanism: mechanism})
	}
	for _, upsertion := range request.Upsertions {
		mechanism := scramMechanism(upsertion.Mechanism)
		add(upsertion.Name, mechanism, metadata.NewCredential(upsertion.Name, mechanism, upsertion.Iterations, upsertion.Salt, upsertion.SaltedPassword))
	}
	return users
}

// scramMechanism returns "" for a number that stands for none.
func scramMechanism(number int8) string {
	if number < 0 || int(number) >= len(scramMechanisms) {
		return ""
	}
	return scramMechanisms[number]
}
