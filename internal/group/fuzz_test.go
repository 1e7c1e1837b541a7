package group

import (
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/fuzzing"
	"github.com/cordwood/cordwood/internal/metadata"
)

// FuzzConsumerProtocol covers the bytes that classic members embed in JoinGroup and SyncGroup.
func FuzzConsumerProtocol(f *testing.F) {
	f.Add((&kmsg.ConsumerMemberMetadata{
		Version: 3, Topics: []string{"a", "b"}, OwnedPartitions: []kmsg.ConsumerMemberMetadataOwnedPartition{{Topic: "a", Partitions: []int32{1}}},
	}).AppendTo(nil))
	f.Add((&kmsg.ConsumerMemberAssignment{Topics: []kmsg.ConsumerMemberAssignmentTopic{{Topic: "a", Partitions: []int32{1}}}}).AppendTo(nil))
	f.Fuzz(func(t *testing.T, data []byte) {
		fuzzing.Bound(t, fuzzing.SmallBytes, data)
		topics, hasTopics := topicsOfSubscription(data)
		if subscription, ok := decodeSubscription(data); ok && (!hasTopics || !slices.Equal(topics, subscription.Topics)) {
			t.Errorf("the topics are read as %q and as %q", topics, subscription.Topics)
		}
		if assigned, _ := decodeAssignment(data, metadata.NewImage()); len(assigned) > 0 {
			t.Errorf("%+v names topics that do not exist", assigned)
		}
	})
}
