// DescribeAcls, CreateAcls and DeleteAcls, versions 1 to 3.
//
// A change is durable, and in effect on this broker, before the answer leaves. An ACL or a filter with an
// unknown value gets an error of its own, where Kafka fails the whole request.

package api

import (
	"cmp"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/acl"
	"github.com/cordwood/cordwood/internal/metadata"
)

// maxACLDeletions bounds, as in Kafka, the ACLs that one request deletes. It bounds its filters too.
const maxACLDeletions = 10_000

var (
	errNoAuthorizer     = fmt.Errorf("%w: this broker has no authorizer; set authorizer.class.name", kerr.SecurityDisabled)
	errClusterName      = fmt.Errorf("%w: the cluster's name in an ACL is %s", kerr.InvalidRequest, acl.Cluster)
	errTooManyDeletions = fmt.Errorf("%w: one request may delete %d ACLs, with as many filters", kerr.InvalidRequest, maxACLDeletions)
)

func (c call) needOnACLs(op kmsg.ACLOperation) error {
	if c.authorizer == nil {
		return errNoAuthorizer
	}
	return c.needOnCluster(op)
}

func (c call) describeACLs(request *kmsg.DescribeACLsRequest) *kmsg.DescribeACLsResponse {
	var found []metadata.ACL
	err := c.needOnACLs(opDescribe)
	if err == nil {
		found, err = acl.Filter{
			ResourceType: request.ResourceType, Name: request.ResourceName, PatternType: request.ResourcePatternType,
			Principal: request.Principal, Host: request.Host, Operation: request.Operation, Permission: request.PermissionType,
		}.Find(c.replicas.Image())
	}
	response := kmsg.NewPtrDescribeACLsResponse()
	response.ErrorCode, response.ErrorMessage = c.failure(err)
	for i, a := range found {
		if i == 0 || !a.SamePattern(found[i-1]) {
			response.Resources = append(response.Resources,
				kmsg.DescribeACLsResponseResource{ResourceType: a.ResourceType, ResourceName: a.Name, ResourcePatternType: a.PatternType})
		}
		resource := &response.Resources[len(response.Resources)-1]
		resource.ACLs = append(resource.ACLs,
			kmsg.DescribeACLsResponseResourceACL{Principal: a.Principal, Host: a.Host, Operation: a.Operation, PermissionType: a.Permission})
	}
	return response
}

func (c call) createACLs(request *kmsg.CreateACLsRequest) *kmsg.CreateACLsResponse {
	refusal, errs := c.needOnACLs(opAlter), make([]error, len(request.Creations))
	var edits []metadata.Edit
	for i, asked := range request.Creations {
		a := metadata.ACL{
			ResourceType: asked.ResourceType, Name: asked.ResourceName, PatternType: asked.ResourcePatternType,
			Principal: asked.Principal, Host: asked.Host, Operation: asked.Operation, Permission: asked.PermissionType,
		}
		switch errs[i] = cmp.Or(refusal, a.Check()); {
		case errs[i] != nil:
		case a.ResourceType == onCluster && a.Name != acl.Cluster:
			errs[i] = errClusterName
		default:
			edits = append(edits, metadata.CreateACL(a))
		}
	}
	var commitErr error
	if len(edits) > 0 {
		_, commitErr = c.replicas.Commit(edits...)
	}
	c.logACLs(edits, commitErr)
	response := kmsg.NewPtrCreateACLsResponse()
	for _, err := range errs {
		code, message := c.failure(cmp.Or(err, commitErr))
		response.Results = append(response.Results, kmsg.CreateACLsResponseResult{ErrorCode: code, ErrorMessage: message})
	}
	return response
}

func (c call) deleteACLs(request *kmsg.DeleteACLsRequest) *kmsg.DeleteACLsResponse {
	refusal := c.needOnACLs(opAlter)
	if refusal == nil && len(request.Filters) > maxACLDeletions {
		refusal = errTooManyDeletions
	}
	found, errs := make([][]metadata.ACL, len(request.Filters)), make([]error, len(request.Filters))
	var edits []metadata.Edit
	if refusal == nil {
		refusal = c.replicas.Change(func(image *metadata.Image) ([]metadata.Edit, error) {
			edits = planDeletions(image, request.Filters, found, errs)
			return edits, nil
		})
	}
	c.logACLs(edits, refusal)
	response := kmsg.NewPtrDeleteACLsResponse()
	for i, err := range errs {
		var result kmsg.DeleteACLsResponseResult
		if result.ErrorCode, result.ErrorMessage = c.failure(cmp.Or(err, refusal)); result.ErrorCode == 0 {
			for _, a := range found[i] {
				result.MatchingACLs = append(result.MatchingACLs, kmsg.DeleteACLsResponseResultMatchingACL{
					ResourceType: a.ResourceType, ResourceName: a.Name, ResourcePatternType: a.PatternType,
					Principal: a.Principal, Host: a.Host, Operation: a.Operation, PermissionType: a.Permission,
				})
			}
		}
		response.Results = append(response.Results, result)
	}
	return response
}

// planDeletions fills in what each filter finds, or its error.
func planDeletions(image *metadata.Image, filters []kmsg.DeleteACLsRequestFilter, found [][]metadata.ACL, errs []error) (edits []metadata.Edit) {
	full := false
	for i, asked := range filters {
		if !full {
			found[i], errs[i] = acl.Filter{
				ResourceType: asked.ResourceType, Name: asked.ResourceName, PatternType: asked.ResourcePatternType,
				Principal: asked.Principal, Host: asked.Host, Operation: asked.Operation, Permission: asked.PermissionType,
			}.Find(image)
		}
		if full = full || len(edits)+len(found[i]) > maxACLDeletions; full {
			found[i], errs[i] = nil, errTooManyDeletions
		}
		for _, a := range found[i] {
			edits = append(edits, metadata.DeleteACL(a))
		}
	}
	return edits
}

// logACLs names the first ACLs of a change, and counts the rest.
func (c call) logACLs(edits []metadata.Edit, err error) {
	const maxListed = 100
	if err != nil {
		return
	}
	logger := c.logger.With("by", c.client.Principal, "client", c.client.Remote)
	for _, edit := range edits[:min(len(edits), maxListed)] {
		var a metadata.ACL
		outcome := "created an ACL"
		switch edit := edit.(type) {
		case metadata.CreateACL:
			a = metadata.ACL(edit)
		case metadata.DeleteACL:
			a, outcome = metadata.ACL(edit), "deleted an ACL"
		}
		logger.Info(outcome, "permission", a.Permission.String(), "principal", a.Principal, "host", a.Host, "operation", a.Operation.String(),
			"resource_type", a.ResourceType.String(), "pattern", a.PatternType.String(), "resource", a.Name)
	}
	if len(edits) > maxListed {
		logger.Info("changed more ACLs than are listed", "count", len(edits)-maxListed)
	}
}
