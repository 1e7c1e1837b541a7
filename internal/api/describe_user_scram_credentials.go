// DescribeUserScramCredentials, version 0. Kafka's tool sends it to describe users' quotas too.
//
// No user has a credential, and AlterUserScramCredentials is not served.

package api

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func (c call) describeUserSCRAMCredentials(request *kmsg.DescribeUserSCRAMCredentialsRequest) *kmsg.DescribeUserSCRAMCredentialsResponse {
	response := kmsg.NewPtrDescribeUserSCRAMCredentialsResponse()
	users, repeated := distinct(request.Users, func(user kmsg.DescribeUserSCRAMCredentialsRequestUser) string { return user.Name })
	for _, user := range users {
		err := kerr.ResourceNotFound
		if repeated[user.Name] {
			err = kerr.DuplicateResource
		}
		response.Results = append(response.Results, kmsg.DescribeUserSCRAMCredentialsResponseResult{User: user.Name, ErrorCode: c.code(err)})
	}
	return response
}
