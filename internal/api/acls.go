// DescribeAcls, CreateAcls and DeleteAcls, versions 1 to 3.
//
// There is no access control. They are served so that tools hear it as they would from a Kafka
// without an authorizer.

package api

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

var errNoAuthorizer = fmt.Errorf("%w: this broker has no authorizer", kerr.SecurityDisabled)

func (c call) describeACLs(*kmsg.DescribeACLsRequest) *kmsg.DescribeACLsResponse {
	response := kmsg.NewPtrDescribeACLsResponse()
	response.ErrorCode, response.ErrorMessage = c.failure(errNoAuthorizer)
	return response
}

func (c call) createACLs(request *kmsg.CreateACLsRequest) *kmsg.CreateACLsResponse {
	response := kmsg.NewPtrCreateACLsResponse()
	code, message := c.failure(errNoAuthorizer)
	for range request.Creations {
		response.Results = append(response.Results, kmsg.CreateACLsResponseResult{ErrorCode: code, ErrorMessage: message})
	}
	return response
}

func (c call) deleteACLs(request *kmsg.DeleteACLsRequest) *kmsg.DeleteACLsResponse {
	response := kmsg.NewPtrDeleteACLsResponse()
	code, message := c.failure(errNoAuthorizer)
	for range request.Filters {
		response.Results = append(response.Results, kmsg.DeleteACLsResponseResult{ErrorCode: code, ErrorMessage: message})
	}
	return response
}
