// DescribeUserScramCredentials, version 0. Kafka's tool sends it to describe users' quotas too.

package api

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/config"
	"github.com/cordwood/cordwood/internal/metadata"
)

// scramMechanisms is indexed by the protocol's number for each, of which 0 is none.
var scramMechanisms = [...]string{1: config.ScramSHA256, 2: config.ScramSHA512}

func (c call) describeUserSCRAMCredentials(request *kmsg.DescribeUserSCRAMCredentialsRequest) *kmsg.DescribeUserSCRAMCredentialsResponse {
	response := kmsg.NewPtrDescribeUserSCRAMCredentialsResponse()
	users, repeated := distinct(request.Users, func(user kmsg.DescribeUserSCRAMCredentialsRequestUser) string { return user.Name })
	if err := c.needOnCluster(opDescribe); err != nil {
		response.ErrorCode, response.ErrorMessage = c.failure(err)
		for _, user := range users {
			response.Results = append(response.Results, kmsg.DescribeUserSCRAMCredentialsResponseResult{
				User: user.Name, ErrorCode: response.ErrorCode, ErrorMessage: response.ErrorMessage,
			})
		}
		return response
	}
	image := c.replicas.Image()
	if len(users) == 0 {
		for credential := range image.Credentials() {
			if len(users) == 0 || users[len(users)-1].Name != credential.User {
				users = append(users, kmsg.DescribeUserSCRAMCredentialsRequestUser{Name: credential.User})
			}
		}
	}
	for _, user := range users {
		result := kmsg.DescribeUserSCRAMCredentialsResponseResult{User: user.Name}
		if repeated[user.Name] {
			result.ErrorCode, result.ErrorMessage = c.failure(fmt.Errorf("%w: the user is named more than once", kerr.DuplicateResource))
		} else if result.CredentialInfos = credentialInfos(image, user.Name); result.CredentialInfos == nil {
			result.ErrorCode, result.ErrorMessage = c.failure(fmt.Errorf("%w: the user has no SCRAM credential", kerr.ResourceNotFound))
		}
		response.Results = append(response.Results, result)
	}
	return response
}

func credentialInfos(image *metadata.Image, user string) (infos []kmsg.DescribeUserSCRAMCredentialsResponseResultCredentialInfo) {
	for number, mechanism := range scramMechanisms {
		if credential, exists := image.Credential(user, mechanism); exists {
			infos = append(infos, kmsg.DescribeUserSCRAMCredentialsResponseResultCredentialInfo{Mechanism: int8(number), Iterations: credential.Iterations})
		}
	}
	return infos
}
