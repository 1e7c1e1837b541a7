package metadata

import (
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func topicID(n int) TopicID { return TopicID{14: byte(n >> 8), 15: byte(n)} }

func partitions(first, count int32) []Partition {
	var list []Partition
	for index := range count {
		list = append(list, NewPartition(first+index, 1))
	}
	return list
}

func createTopic(name string, id int, count int32) CreateTopic {
	return CreateTopic{Name: name, ID: topicID(id), Partitions: partitions(0, count)}
}

func apply(t testing.TB, image *Image, edits ...Edit) *Image {
	t.Helper()
	next, err := image.Apply(edits...)
	if err != nil {
		t.Fatal(err)
	}
	return next
}

// describe spells out an image, so that equal ones compare equal and others show the difference.
func describe(t testing.TB, image *Image) string {
	t.Helper()
	state, err := encodeImage(image)
	if err != nil {
		t.Fatal(err)
	}
	return fmt.Sprintf("%d %s", image.Sequence(), state)
}

// everyKindOfEdit leaves topic "a.b" with id 1 and three partitions, and a tombstone with id 2.
func everyKindOfEdit() []Edit {
	return []Edit{
		Seed{Adoption: Adoption{MetadataDir: "/kafka", QuorumEpoch: 3}}, Claim{Node: 1},
		createTopic("a.b", 1, 2), createTopic("deleted", 2, 1), createTopic("forgotten", 3, 1),
		AddPartitions{TopicID: topicID(1), Partitions: partitions(2, 1)},
		PlacePartitions{TopicID: topicID(1), Node: 1, Indexes: []int32{0, 2, 2}},
		SetTopicSettings{TopicID: topicID(1), Settings: map[string]string{"k": "<\x00\"é\n>"}},
		RecordBackup{Times: BackupTimes{TakenMs: 7}, Positions: []BackupPosition{{topicID(1), 1, 9}}}, SetLease{Name: "replay", Millis: 5},
		DeleteTopic{TopicID: topicID(1), DeletedMs: 1, UntilMs: 2}, UndeleteTopic{TopicID: topicID(1)},
		DeleteTopic{TopicID: topicID(2)}, DeleteTopic{TopicID: topicID(3), UntilMs: 2}, EndWindow{TopicID: topicID(3)},
		ForgetTopic{TopicID: topicID(3), Node: 1},
		SetBrokerSettings{Node: ClusterDefault, Settings: map[string]string{"scope": "all"}},
		SetBrokerSettings{Node: 1, Settings: map[string]string{"scope": "one"}},
		SetGroupSettings{Group: "kept", Settings: map[string]string{"scope": "group"}},
		SetGroupSettings{Group: "reset", Settings: map[string]string{"scope": "group"}}, SetGroupSettings{Group: "reset"},
		AllocateProducerIDs{Node: 1, First: 0, Count: 1000},
		CreateACL(readACL("kept")), CreateACL(readACL("deleted")), DeleteACL(readACL("deleted")),
		NewCredential("kept", "SCRAM-SHA-512", MinIterations, []byte("salt"), nil),
		NewCredential("deleted", "SCRAM-SHA-256", MinIterations, []byte("salt"), nil), DeleteCredential{User: "deleted", Mechanism: "SCRAM-SHA-256"},
		SetQuota{Entity: QuotaEntity{User: QuotaName{Name: "kept"}, ClientID: QuotaName{Default: true}}, Key: ProducerByteRate, Value: 1 << 62},
		DeleteQuota{Entity: QuotaEntity{User: QuotaName{Name: "kept"}}, Key: ProducerByteRate},
	}
}

func readACL(topic string) ACL {
	return ACL{kmsg.ACLResourceTypeTopic, topic, kmsg.ACLResourcePatternTypeLiteral, "User:alice", "*", kmsg.ACLOperationRead, kmsg.ACLPermissionTypeAllow}
}

func TestEditsTakeEffect(t *testing.T) {
	image := apply(t, NewImage(), everyKindOfEdit()...)

	topic, found := image.Topic("a.b")
	if byID, _ := image.TopicByID(topicID(1)); !found || topic.PartitionCount != 3 || byID.Settings["k"] != topic.Settings["k"] {
		t.Errorf("by name %+v, by id %+v", topic, byID)
	}
	var placed [][]int32
	for partition := range image.Partitions(topic.ID) {
		placed = append(placed, partition.PlacedOn)
	}
	if got := fmt.Sprint(placed); got != "[[1] [] [1]]" {
		t.Errorf("placed on %s", got)
	}
	if image.Sequence() != 1 || image.TopicCount() != 1 || image.PartitionCount() != 3 || image.NextProducerID() != 1000 {
		t.Errorf("wrong counts in %s", describe(t, image))
	}
	want := []Tombstone{{Name: "deleted", ID: topicID(2), PartitionCount: 1, Nodes: []int32{1}}}
	if got := slices.Collect(image.Tombstones()); !reflect.DeepEqual(got, want) {
		t.Errorf("tombstones %v, want %v", got, want)
	}
	if image.BrokerSettings(ClusterDefault)["scope"] != "all" || image.BrokerSettings(1)["scope"] != "one" {
		t.Errorf("wrong broker settings in %s", describe(t, image))
	}
	if image.GroupSettings("kept")["scope"] != "group" || !slices.Equal(slices.Collect(image.GroupsWithSettings()), []string{"kept"}) {
		t.Errorf("wrong group settings in %s", describe(t, image))
	}
}

func TestGroupsWithSettingsAreBounded(t *testing.T) {
	settings := map[string]string{"k": "v"}
	var edits []Edit
	for n := range MaxGroupsWithSettings {
		edits = append(edits, SetGroupSettings{Group: fmt.Sprint(n), Settings: settings})
	}
	full, another := apply(t, NewImage(), edits...), SetGroupSettings{Group: "another", Settings: settings}
	if _, err := full.Apply(another); !errors.Is(err, kerr.PolicyViolation) {
		t.Errorf("got %v", err)
	}
	apply(t, full, edits[0], SetGroupSettings{Group: "1"}, another)
}

func TestRefusedEditChangesNothing(t *testing.T) {
	assigned := func(partition Partition) Edit {
		return CreateTopic{Name: "new", ID: topicID(9), Partitions: []Partition{partition}}
	}
	one := []int32{1}
	tests := []struct {
		name string
		edit Edit
		want *kerr.Error
	}{
		{"name in use", createTopic("a.b", 9, 1), kerr.TopicAlreadyExists},
		{"name that collides", createTopic("a_b", 9, 1), kerr.InvalidTopicException},
		{"empty name", createTopic("", 9, 1), kerr.InvalidTopicException},
		{"parent directory as name", createTopic("..", 9, 1), kerr.InvalidTopicException},
		{"path as name", createTopic("a/b", 9, 1), kerr.InvalidTopicException},
		{"long name", createTopic(strings.Repeat("x", 250), 9, 1), kerr.InvalidTopicException},
		{"zero id", createTopic("new", 0, 1), kerr.InvalidRequest},
		{"id in use", createTopic("new", 1, 1), kerr.InvalidRequest},
		{"id of a tombstone", createTopic("new", 2, 1), kerr.InvalidRequest},
		{"no partitions", createTopic("new", 9, 0), kerr.InvalidPartitions},
		{"too many partitions", createTopic("new", 9, MaxPartitions), kerr.PolicyViolation},
		{"no replicas", assigned(NewPartition(0)), kerr.InvalidReplicaAssignment},
		{"negative replica", assigned(NewPartition(0, 1, -1)), kerr.InvalidReplicaAssignment},
		{"repeated replica", assigned(NewPartition(0, 1, 2, 1)), kerr.InvalidReplicaAssignment},
		{"stranger in sync", assigned(Partition{Replicas: one, ISR: []int32{1, 2}, Leader: 1}), kerr.InvalidReplicaAssignment},
		{"leader out of sync", assigned(Partition{Replicas: []int32{1, 2}, ISR: one, Leader: 2}), kerr.InvalidReplicaAssignment},
		{"negative epoch", assigned(Partition{Replicas: one, ISR: one, Leader: 1, LeaderEpoch: -1}), kerr.InvalidReplicaAssignment},
		{"gap in partitions", AddPartitions{TopicID: topicID(1), Partitions: partitions(4, 1)}, kerr.InvalidPartitions},
		{"growing a deleted topic", AddPartitions{TopicID: topicID(2), Partitions: partitions(1, 1)}, kerr.UnknownTopicID},
		{"placing a missing partition", PlacePartitions{TopicID: topicID(1), Node: 1, Indexes: []int32{1, 3}}, kerr.UnknownTopicOrPartition},
		{"placing on a stranger", PlacePartitions{TopicID: topicID(1), Node: 2, Indexes: one}, kerr.InvalidReplicaAssignment},
		{"deleting twice", DeleteTopic{TopicID: topicID(2)}, kerr.UnknownTopicID},
		{"forgetting a live topic", ForgetTopic{TopicID: topicID(1)}, kerr.UnknownTopicID},
		{"binary setting", SetTopicSettings{TopicID: topicID(1), Settings: map[string]string{"k": "\xff"}}, kerr.InvalidConfig},
		{"huge setting", SetBrokerSettings{Settings: map[string]string{"k": strings.Repeat("x", maxSettingsBytes)}}, kerr.InvalidConfig},
		{"settings of no node", SetBrokerSettings{Node: -2}, kerr.InvalidRequest},
		{"settings of no group", SetGroupSettings{}, kerr.InvalidRequest},
		{"binary group name", SetGroupSettings{Group: "\xff"}, kerr.InvalidRequest},
		{"long group name", SetGroupSettings{Group: strings.Repeat("x", maxGroupNameBytes+1)}, kerr.InvalidRequest},
		{"producer ids given twice", AllocateProducerIDs{First: 999, Count: 10}, kerr.InvalidRequest},
		{"producer ids that overflow", AllocateProducerIDs{First: 1000, Count: math.MaxInt64}, kerr.InvalidRequest},
	}
	image := apply(t, NewImage(), everyKindOfEdit()...)
	before := describe(t, image)
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			if _, err := image.Apply(createTopic("bystander", 8, 1), test.edit); !errors.Is(err, test.want) {
				t.Errorf("got %v, want %s", err, test.want.Message)
			}
			if after := describe(t, image); after != before {
				t.Errorf("the image changed from %s to %s", before, after)
			}
		})
	}
}

func TestDeletedNameIsFreeAtOnce(t *testing.T) {
	image := apply(t, NewImage(), createTopic("a.b", 1, 3), DeleteTopic{TopicID: topicID(1)}, createTopic("a_b", 2, 1))
	if _, found := image.Partition(topicID(1), 0); found || image.PartitionCount() != 1 {
		t.Errorf("the old partitions remain in %s", describe(t, image))
	}
	if _, found := image.Tombstone(topicID(1)); !found {
		t.Error("the old topic has no tombstone")
	}
}

func TestTopicsComeInOrderOfName(t *testing.T) {
	image := apply(t, NewImage(), createTopic("c", 1, 1), createTopic("a", 2, 1), createTopic("d", 3, 1))
	var names []string
	for topic := range image.TopicsFrom("b") {
		names = append(names, topic.Name)
	}
	if !slices.Equal(names, []string{"c", "d"}) {
		t.Errorf("topics from b: %v", names)
	}
}

func TestImagesThatShareNodesStayApart(t *testing.T) {
	const topics = 200
	base := NewImage()
	for id := 1; id <= topics; id++ {
		base = apply(t, base, createTopic(fmt.Sprint("t", id), id, 2))
	}
	before := describe(t, base)
	var forks sync.WaitGroup
	for id := 1; id <= topics; id++ {
		forks.Go(func() {
			next, err := base.Apply(DeleteTopic{TopicID: topicID(id)})
			if err != nil || len(slices.Collect(next.Topics())) != topics-1 {
				t.Errorf("deleting topic %d touched others, or failed: %v", id, err)
			}
		})
	}
	forks.Wait()
	if describe(t, base) != before {
		t.Error("the shared image changed")
	}
}
