// The checks that requests make of their caller's rights. docs/acls.md lists what each needs.

package api

import (
	"errors"
	"fmt"
	"math"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/acl"
	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/internal/replica"
)

const (
	opRead            = kmsg.ACLOperationRead
	opWrite           = kmsg.ACLOperationWrite
	opCreate          = kmsg.ACLOperationCreate
	opDelete          = kmsg.ACLOperationDelete
	opAlter           = kmsg.ACLOperationAlter
	opDescribe        = kmsg.ACLOperationDescribe
	opClusterAction   = kmsg.ACLOperationClusterAction
	opDescribeConfigs = kmsg.ACLOperationDescribeConfigs
	opAlterConfigs    = kmsg.ACLOperationAlterConfigs
	opIdempotentWrite = kmsg.ACLOperationIdempotentWrite

	onTopic           = kmsg.ACLResourceTypeTopic
	onGroup           = kmsg.ACLResourceTypeGroup
	onCluster         = kmsg.ACLResourceTypeCluster
	onTransactionalID = kmsg.ACLResourceTypeTransactionalId

	// noOperations stands for authorized operations that were not asked for.
	noOperations = math.MinInt32
)

func (c call) who() acl.Caller {
	return acl.Caller{Principal: c.client.Principal, Addr: c.client.Remote.Addr()}
}

// may checks a right that the request needs, and audits a refusal.
func (c call) may(op kmsg.ACLOperation, kind kmsg.ACLResourceType, name string) bool {
	return c.authorizer == nil || c.authorizer.Check(c.image(), c.who(), c.route.name, acl.Action{Operation: op, Type: kind, Name: name})
}

func (c call) mayOnCluster(op kmsg.ACLOperation) bool { return c.may(op, onCluster, acl.Cluster) }

// holds is may without the audit, for a right that only filters an answer or that another can stand in for.
func (c call) holds(op kmsg.ACLOperation, kind kmsg.ACLResourceType, name string) bool {
	return c.authorizer == nil || c.authorizer.Allows(c.image(), c.who(), acl.Action{Operation: op, Type: kind, Name: name})
}

func (c call) holdsOnCluster(op kmsg.ACLOperation) bool { return c.holds(op, onCluster, acl.Cluster) }

// need is may with Kafka's error for a refusal, which names nothing.
func (c call) need(op kmsg.ACLOperation, kind kmsg.ACLResourceType, name string) error {
	switch {
	case c.may(op, kind, name):
		return nil
	case kind == onTopic:
		return kerr.TopicAuthorizationFailed
	case kind == onGroup:
		return kerr.GroupAuthorizationFailed
	case kind == onTransactionalID:
		return kerr.TransactionalIDAuthorizationFailed
	}
	return kerr.ClusterAuthorizationFailed
}

func (c call) needOnCluster(op kmsg.ACLOperation) error { return c.need(op, onCluster, acl.Cluster) }

// needToCreate takes the right on the cluster or on the topic.
func (c call) needToCreate(topic string) error {
	if c.holdsOnCluster(opCreate) {
		return nil
	}
	return c.need(opCreate, onTopic, topic)
}

// topicFor looks a topic up for an operation. A caller without the right does not learn whether it exists.
func (c call) topicFor(op kmsg.ACLOperation, name string) replica.Topic {
	if err := c.need(op, onTopic, name); err != nil {
		return replica.NoTopic(err)
	}
	return c.replicas.Topic(name)
}

// needOnTopicID fails for an id that no topic has, since one could have it by the time that it is used.
func (c call) needOnTopicID(op kmsg.ACLOperation, id metadata.TopicID) error {
	if c.authorizer == nil {
		return nil
	}
	topic, exists := c.image().TopicByID(id)
	if !exists {
		return kerr.UnknownTopicID
	}
	return c.need(op, onTopic, topic.Name)
}

// needOnTopic is for a request that names topics by id from some version on.
func (c call) needOnTopic(op kmsg.ACLOperation, byID bool, name string, id metadata.TopicID) error {
	if byID {
		return c.needOnTopicID(op, id)
	}
	return c.need(op, onTopic, name)
}

// needOnSettings passes an unknown type of resource, which has no settings.
func (c call) needOnSettings(op kmsg.ACLOperation, kind kmsg.ConfigResourceType, name string) error {
	switch kind {
	case kmsg.ConfigResourceTypeTopic:
		return c.need(op, onTopic, name)
	case kmsg.ConfigResourceTypeGroupConfig:
		return c.need(op, onGroup, name)
	case kmsg.ConfigResourceTypeBroker, kmsg.ConfigResourceTypeBrokerLogger, kmsg.ConfigResourceTypeClientMetrics:
		return c.needOnCluster(op)
	}
	return nil
}

// discreet keeps the refusal of a new topic's name from naming a topic that the caller may not describe.
func (c call) discreet(err error) error {
	if collision, found := errors.AsType[*metadata.CollisionError](err); found && !c.holds(opDescribe, onTopic, collision.Existing) {
		return fmt.Errorf("%w: %q collides with another topic, because '.' and '_' count as the same", kerr.InvalidTopicException, collision.Name)
	}
	return err
}

// operations returns the bit field of all that the caller may do to a resource.
func (c call) operations(kind kmsg.ACLResourceType, name string) int32 {
	return c.authorizer.Operations(c.image(), c.who(), kind, name)
}

// clusterOperations shows none to a caller that may not describe the cluster.
func (c call) clusterOperations() int32 {
	if !c.holdsOnCluster(opDescribe) {
		return 0
	}
	return c.operations(onCluster, acl.Cluster)
}
