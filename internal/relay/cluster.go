package relay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/extension"
	"github.com/cordwood/cordwood/internal/task"
)

// keepingSettings decide which records a topic takes and keeps. A copy gets their values even if they
// are the source's defaults, since the target's defaults could delete what the source still has.
var keepingSettings = []string{
	"cleanup.policy", "retention.ms", "retention.bytes", "delete.retention.ms", "min.compaction.lag.ms", "max.message.bytes",
}

// cluster is one side of a job.
type cluster struct {
	client *kgo.Client
	admin  *kadm.Client
}

func newCluster(client *kgo.Client) cluster { return cluster{client, kadm.NewClient(client)} }

// topics describes the named topics, or all. A topic that does not exist is left out.
func (c cluster) topics(ctx context.Context, names ...string) (kadm.TopicDetails, error) {
	topics, err := c.admin.ListTopicsWithInternal(ctx, names...)
	maps.DeleteFunc(topics, func(_ string, topic kadm.TopicDetail) bool { return errors.Is(topic.Err, kerr.UnknownTopicOrPartition) })
	for _, topic := range topics {
		if topic.Err != nil {
			return nil, fmt.Errorf("topic %q: %w", topic.Topic, topic.Err)
		}
	}
	return topics, err
}

type setting struct {
	value string
	// own says that the value is the topic's, and not a default.
	own bool
}

// settings returns, for each topic, the settings with the given keys, or with nil all of them.
func (c cluster) settings(ctx context.Context, keys []string, topics ...string) (map[string]map[string]setting, error) {
	request := kmsg.NewPtrDescribeConfigsRequest()
	for _, topic := range topics {
		request.Resources = append(request.Resources,
			kmsg.DescribeConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: topic, ConfigNames: keys})
	}
	found := map[string]map[string]setting{}
	if len(topics) == 0 {
		return found, nil
	}
	response, err := request.RequestWith(ctx, c.client)
	if err != nil {
		return nil, fmt.Errorf("the topics' settings: %w", err)
	}
	for _, topic := range response.Resources {
		if err := kerr.ErrorForCode(topic.ErrorCode); err != nil {
			return nil, fmt.Errorf("the settings of topic %q: %w", topic.ResourceName, err)
		}
		found[topic.ResourceName] = map[string]setting{}
		for _, entry := range topic.Configs {
			if entry.Value != nil {
				found[topic.ResourceName][entry.Name] = setting{*entry.Value, entry.Source == kmsg.ConfigSourceDynamicTopicConfig}
			}
		}
	}
	return found, nil
}

// create leaves the number of replicas to the broker.
func (c cluster) create(ctx context.Context, name string, partitions int, settings map[string]*string) error {
	if created, err := c.admin.CreateTopic(ctx, int32(partitions), -1, settings, name); err != nil {
		return fmt.Errorf("cannot create topic %q: %w", name, explained(err, created.ErrMessage))
	}
	return nil
}

// awaitTopic describes a topic once a change has reached the metadata. ctx must have a deadline.
func (c cluster) awaitTopic(ctx context.Context, name string, partitions int) (kadm.TopicDetail, error) {
	for {
		// A request of our own renews the cache that kadm answers from.
		request := kmsg.NewPtrMetadataRequest()
		request.Topics = []kmsg.MetadataRequestTopic{{Topic: &name}}
		_, err := request.RequestWith(ctx, c.client)
		var topics kadm.TopicDetails
		if err == nil {
			topics, err = c.topics(ctx, name)
		}
		if err == nil && len(topics[name].Partitions) >= partitions {
			return topics[name], nil
		}
		if task.Sleep(ctx, retryPause/10) != nil {
			return kadm.TopicDetail{}, fmt.Errorf("topic %q has not appeared: %w", name, cmp.Or(err, ctx.Err()))
		}
	}
}

// explained words an error with the broker's own message, which says more than the text of its code.
func explained(err error, message string) error {
	if code, isKafkas := errors.AsType[*kerr.Error](err); isKafkas && message != "" {
		return &extension.Error{Code: code.Code, Message: message}
	}
	return err
}

// offsetList is the answer to a ListOffsets, of which any part may have failed.
type offsetList struct {
	offsets kadm.ListedOffsets
	err     error
}

func listed(offsets kadm.ListedOffsets, err error) offsetList { return offsetList{offsets, err} }

func (l offsetList) of(topic string, partition int32) (int64, error) {
	entry, found := l.offsets.Lookup(topic, partition)
	if !found {
		entry.Err = cmp.Or(l.err, error(kerr.LeaderNotAvailable))
	}
	if entry.Err != nil {
		return 0, fmt.Errorf("cannot look up an offset of %s-%d: %w", topic, partition, entry.Err)
	}
	return entry.Offset, nil
}
