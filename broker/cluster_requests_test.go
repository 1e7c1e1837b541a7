package broker

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/clientconfig"
	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/internal/peer"
	"github.com/cordwood/cordwood/internal/vfs/crashfs"
)

func wantEqual[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

// askNode sends a request to one node, once, in the version that it is set to.
func askNode[Response kmsg.Response](c *testCluster, id int32, request kmsg.Request) Response {
	c.t.Helper()
	pool := peer.NewPool(peer.Options{Security: func() (clientconfig.Config, error) { return clientconfig.Config{}, nil }})
	defer pool.Close()
	response, err := peer.Ask[Response](bounded(c.t), pool, c.nodes[id].addr, request)
	if err != nil {
		c.t.Error(err)
	}
	return response
}

// createWith makes a topic of one partition with the given replicas, and settings as KEY, VALUE.
func (c *testCluster) createWith(name string, replicas []int32, settings ...string) metadata.TopicID {
	c.t.Helper()
	topic := kmsg.CreateTopicsRequestTopic{
		Topic: name, NumPartitions: -1, ReplicationFactor: -1, ReplicaAssignment: []kmsg.CreateTopicsRequestTopicReplicaAssignment{{Replicas: replicas}},
	}
	for pair := range slices.Chunk(settings, 2) {
		topic.Configs = append(topic.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: pair[0], Value: &pair[1]})
	}
	created := askNode[*kmsg.CreateTopicsResponse](c, replicas[0], &kmsg.CreateTopicsRequest{Version: 7, Topics: []kmsg.CreateTopicsRequestTopic{topic}}).Topics[0]
	must(c.t, kerr.ErrorForCode(created.ErrorCode))
	wantEqual(c.t, "the replication factor in the answer", int(created.ReplicationFactor), len(replicas))
	c.awaitPartition(name, "it is placed", func(p metadata.Partition) bool { return len(p.PlacedOn) == len(replicas) })
	return created.TopicID
}

func (c *testCluster) reassign(topic string, replicas ...int32) error {
	request := kadm.AlterPartitionAssignmentsReq{}
	request.Assign(topic, 0, replicas)
	answers, err := c.admin().AlterPartitionAssignments(bounded(c.t), request)
	return cmp.Or(err, answers.Error())
}

func (c *testCluster) elect(topic string, how kadm.ElectLeadersHow) error {
	results, err := c.admin().ElectLeaders(bounded(c.t), how, kadm.TopicsSet{topic: {0: {}}})
	return cmp.Or(err, results[topic][0].Err)
}

func fetchOf(topic metadata.TopicID, offset int64, rack string, waitMillis int32) *kmsg.FetchRequest {
	request, partition := kmsg.NewPtrFetchRequest(), kmsg.NewFetchRequestTopicPartition()
	request.Version, request.Rack, request.MaxWaitMillis, request.MinBytes = 16, rack, waitMillis, 1
	partition.FetchOffset, partition.PartitionMaxBytes = offset, 1<<20
	request.Topics = []kmsg.FetchRequestTopic{{TopicID: topic, Partitions: []kmsg.FetchRequestTopicPartition{partition}}}
	return request
}

func produceOf(topics ...string) *kmsg.ProduceRequest {
	request := &kmsg.ProduceRequest{Version: 10, Acks: -1, TimeoutMillis: 60_000}
	for _, topic := range topics {
		request.Topics = append(request.Topics, kmsg.ProduceRequestTopic{Topic: topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: oneRecord(time.Now())}}})
	}
	return request
}

func oneRecord(at time.Time) []byte {
	record := kmsg.Record{Length: 6}
	b := (&kmsg.RecordBatch{
		Length: 56, Magic: 2, ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1, NumRecords: 1, Records: record.AppendTo(nil),
		FirstTimestamp: at.UnixMilli(), MaxTimestamp: at.UnixMilli(),
	}).AppendTo(nil)
	binary.BigEndian.PutUint32(b[17:], crc32.Checksum(b[21:], crc32.MakeTable(crc32.Castagnoli)))
	return b
}

func (c *testCluster) latestOffset(id int32, topic string, replicaID int32) (int64, error) {
	answer := askNode[*kmsg.ListOffsetsResponse](c, id, &kmsg.ListOffsetsRequest{Version: 7, ReplicaID: replicaID, Topics: []kmsg.ListOffsetsRequestTopic{
		{Topic: topic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{{Timestamp: -1, CurrentLeaderEpoch: -1}}},
	}}).Topics[0].Partitions[0]
	return answer.Offset, kerr.ErrorForCode(answer.ErrorCode)
}

// stall keeps a node from storing a topic's records, while it goes on being heard.
func (c *testCluster) stall(id int32, topic string) (release func()) {
	released := make(chan struct{})
	c.nodes[id].disk.SetHook(func(op crashfs.Op) error {
		if op.Kind.Mutates() && strings.Contains(op.Path, "/"+topic+"-0/") && strings.HasSuffix(op.Path, ".log") {
			<-released
		}
		return nil
	})
	release = sync.OnceFunc(func() { close(released) })
	c.t.Cleanup(release)
	return release
}

func TestWaitingRequestsAreToldOfTheNewLeader(t *testing.T) {
	t.Parallel()
	c := startCluster(t, nil)
	id := c.createWith("t", []int32{1, 2, 3}, "segment.ms", "1")
	c.createWith("stays", []int32{1})
	c.createWith("elsewhere", []int32{3})
	c.produce("t", "a")
	opening := fetchOf(id, 1, "", 0)
	opening.SessionEpoch = 0
	inSession := fetchOf(id, 1, "", 120_000)
	inSession.SessionID, inSession.SessionEpoch, inSession.Topics = askNode[*kmsg.FetchResponse](c, 1, opening).SessionID, 1, nil

	release := c.stall(3, "t")
	var waiting sync.WaitGroup
	for _, request := range []*kmsg.FetchRequest{fetchOf(id, 1, "", 120_000), inSession} {
		waiting.Go(func() {
			response := askNode[*kmsg.FetchResponse](c, 1, request)
			p := response.Topics[0].Partitions[0]
			wantEqual(t, "the fetch", fmt.Sprint(kerr.ErrorForCode(p.ErrorCode), p.CurrentLeader.LeaderID, p.CurrentLeader.LeaderEpoch), fmt.Sprint(kerr.NotLeaderForPartition, 2, 1))
			wantEqual(t, "the endpoint", fmt.Sprint(response.Brokers[0].Host, ":", response.Brokers[0].Port), c.nodes[2].addr)
		})
	}
	waiting.Go(func() {
		request := produceOf("t", "stays", "elsewhere")
		request.Topics[0].Partitions[0].Records = oneRecord(time.Now().Add(time.Minute)) // It rolls the segment, which node 3 cannot.
		response := askNode[*kmsg.ProduceResponse](c, 1, request)
		var got []int32
		for _, topic := range response.Topics {
			got = append(got, int32(topic.Partitions[0].ErrorCode), topic.Partitions[0].CurrentLeader.LeaderID)
		}
		wantEqual(t, "errors and leaders", got, []int32{6, 2, 0, -1, 6, 3})
		wantEqual(t, "endpoints", len(response.Brokers), 2)
	})
	eventually(t, "node 2 has the batch", func() bool { return c.nodes[2].log("t").Offsets().End == 2 })
	must(t, c.reassign("t", 2, 1, 3))
	_, err := c.nodes[1].replicas.Commit(metadata.ElectLeaders{Partitions: metadata.PartitionSets{{TopicID: id, Indexes: []int32{0}}}})
	must(t, err)
	waiting.Wait()

	// The new leader cannot tell whether the second batch was committed.
	eventually(t, "node 2 leads", func() bool {
		_, err := c.latestOffset(2, "t", -1)
		return errors.Is(err, kerr.OffsetNotAvailable)
	})
	end, err := c.latestOffset(2, "t", 1)
	wantEqual(t, "the end for a replica", fmt.Sprint(end, err), "2 <nil>")
	epochEnd := askNode[*kmsg.OffsetForLeaderEpochResponse](c, 2, &kmsg.OffsetForLeaderEpochRequest{Version: 4, Topics: []kmsg.OffsetForLeaderEpochRequestTopic{
		{Topic: "t", Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{{CurrentLeaderEpoch: 1}}},
	}})
	wantEqual(t, "the end of the old epoch", epochEnd.Topics[0].Partitions[0].EndOffset, 2)
	_, err = c.latestOffset(1, "t", -1)
	wantEqual[error](t, "a consumer at a follower", err, kerr.NotLeaderForPartition)
	_, err = c.latestOffset(1, "t", -2)
	must(t, err)
	release()
	eventually(t, "the end is known", func() bool {
		end, _ := c.latestOffset(2, "t", -1)
		return end == 2
	})
}

func TestConsumersReadFromTheirRack(t *testing.T) {
	t.Parallel()
	c := planCluster(t, 3, map[string]string{"replica.selector.class": "org.apache.kafka.common.replica.RackAwareReplicaSelector"})
	for id, n := range c.nodes {
		n.settings["broker.rack"] = fmt.Sprint("rack", id)
	}
	c.start(1, 2, 3)
	id := c.createWith("t", []int32{1, 2, 3})
	c.produce("t", "a", "b")
	c.awaitValues("t", []string{"a", "b"}, 2, 3)
	fetch := func(node int32, offset int64, rack string) string {
		p := askNode[*kmsg.FetchResponse](c, node, fetchOf(id, offset, rack, 0)).Topics[0].Partitions[0]
		return fmt.Sprint(p.ErrorCode, p.PreferredReadReplica, len(p.RecordBatches) > 0)
	}
	wantEqual(t, "the leader's rack", fetch(1, 0, "rack1"), "0 -1 true")
	wantEqual(t, "an unknown rack", fetch(1, 0, "rack9"), "0 -1 true")
	wantEqual(t, "a follower's rack", fetch(1, 0, "rack3"), "0 3 false")
	wantEqual(t, "at that follower", fetch(3, 0, "rack3"), "0 -1 true")
	wantEqual(t, "beyond its end", fetch(3, 9, "rack3"), fmt.Sprint(kerr.OffsetNotAvailable.Code, -1, false))
	wantEqual(t, "with no rack", fetch(3, 0, ""), fmt.Sprint(kerr.NotLeaderForPartition.Code, -1, false))

	consumer := c.client(kgo.Rack("rack2"), kgo.ConsumeTopics("t"))
	wantEqual(t, "records", consumer.PollRecords(bounded(t), 2).NumRecords(), 2)
	wantPage(t, c.nodes[2].HTTPAddr(), "/metrics", 200, `cordwood_fetched_bytes_total{topic="t"}`)
	c.stop(3)
	c.awaitInSync("t", 2)
	wantEqual(t, "the rack of a stopped broker", fetch(1, 0, "rack3"), "0 -1 true")

	consumer.Close()
	deleted := askNode[*kmsg.DeleteTopicsResponse](c, 1, &kmsg.DeleteTopicsRequest{Version: 6, Topics: []kmsg.DeleteTopicsRequestTopic{{TopicID: id}}})
	must(t, kerr.ErrorForCode(deleted.Topics[0].ErrorCode))
	eventually(t, "the follower drops the deleted topic's metrics", func() bool {
		_, page := get(t, c.nodes[2].HTTPAddr(), "/metrics")
		return !strings.Contains(page, "cordwood_fetched_bytes_total{")
	})
}

func TestElections(t *testing.T) {
	t.Parallel()
	c := planCluster(t, 1, nil)
	c.add(2, "broker")
	c.add(3, "broker")
	c.start(1, 2, 3)
	c.createWith("t", []int32{2, 3})
	wantEqual[error](t, "at first", c.elect("t", kadm.ElectPreferredReplica), kerr.ElectionNotNeeded)
	c.stop(2)
	c.awaitInSync("t", 1)
	wantEqual[error](t, "while it is down", c.elect("t", kadm.ElectPreferredReplica), kerr.PreferredLeaderNotAvailable)
	c.start(2)
	c.awaitInSync("t", 2)
	must(t, c.elect("t", kadm.ElectPreferredReplica))
	c.awaitPartition("t", "node 2 leads", func(p metadata.Partition) bool { return p.Leader == 2 })

	c.stop(3)
	c.produce("t", "only on 2")
	c.stop(2)
	c.awaitInSync("t", 0)
	described := askNode[*kmsg.DescribeTopicPartitionsResponse](c, 1, &kmsg.DescribeTopicPartitionsRequest{ResponsePartitionLimit: 10})
	wantEqual(t, "the eligible replicas", described.Topics[0].Partitions[0].EligibleLeaderReplicas, []int32{2})
	wantEqual[error](t, "with none running", c.elect("t", kadm.ElectLiveReplica), kerr.EligibleLeadersNotAvailable)
	c.start(3)
	wantEqual(t, "outlooks", c.outlooks(1), []string{"t 2 offline complete", "t 3 lagging unknown"})
	must(t, c.elect("t", kadm.ElectLiveReplica))
	c.produce("t", "after")
	c.start(2)
	c.awaitValues("t", []string{"after"}, 2, 3)
}

func TestVotersAndNodesComeAndGo(t *testing.T) {
	t.Parallel()
	c := planCluster(t, 3, nil)
	c.add(4, "broker")
	c.start(1, 2, 3, 4)
	quorum := func() string {
		p := askNode[*kmsg.DescribeQuorumResponse](c, 4, &kmsg.DescribeQuorumRequest{Version: 2, Topics: []kmsg.DescribeQuorumRequestTopic{
			{Topic: "__cluster_metadata", Partitions: make([]kmsg.DescribeQuorumRequestTopicPartition, 1)},
		}}).Topics[0].Partitions[0]
		caughtUp := !slices.ContainsFunc(p.CurrentVoters, func(v kmsg.DescribeQuorumResponseTopicPartitionReplicaState) bool {
			return v.LogEndOffset != p.HighWatermark
		})
		return fmt.Sprint(p.ErrorCode, len(p.CurrentVoters), len(p.Observers), caughtUp)
	}
	awaitQuorum := func(want string) { eventually(t, "the quorum is "+want, func() bool { return quorum() == want }) }
	add := func(node int32) error {
		request := &kmsg.AddRaftVoterRequest{VoterID: node, TimeoutMillis: 30_000}
		return kerr.ErrorForCode(askNode[*kmsg.AddRaftVoterResponse](c, 4, request).ErrorCode)
	}
	remove := func(node int32) error {
		return kerr.ErrorForCode(askNode[*kmsg.RemoveRaftVoterResponse](c, 4, &kmsg.RemoveRaftVoterRequest{VoterID: node}).ErrorCode)
	}
	forget := func(node int32) error {
		return kerr.ErrorForCode(askNode[*kmsg.UnregisterBrokerResponse](c, 4, &kmsg.UnregisterBrokerRequest{BrokerID: node}).ErrorCode)
	}
	awaitQuorum("0 3 1 true")
	wantEqual(t, "refusals", []error{add(1), add(4), add(9), remove(4), forget(2), forget(9)}, []error{
		kerr.DuplicateVoter, kerr.InvalidRequest, kerr.VoterNotFound, kerr.VoterNotFound, kerr.InvalidRequest, kerr.BrokerIDNotRegistered,
	})
	leader := c.nodes[4].cluster.quorum.Status().Leader
	must(t, remove(leader))
	awaitQuorum("0 2 2 true")
	must(t, add(leader))
	awaitQuorum("0 3 1 true")

	c.createWith("t", []int32{leader, 4})
	c.stop(leader)
	eventually(t, "it is missed", func() bool {
		view := c.replication(4).Quorum
		return view.FromLeader && !view.Members[leader-1].Progress.Heard
	})
	wantEqual[error](t, "removing a voter that is needed", remove(others(leader)[0]), kerr.InvalidRequest)
	wantEqual[error](t, "forgetting a broker with replicas", forget(leader), kerr.InvalidRequest)
	must(t, c.reassign("t", 4))
	must(t, forget(leader))
	awaitQuorum("0 2 1 true")
}

func TestChangesThroughDifferentBrokersAreAllKept(t *testing.T) {
	t.Parallel()
	c := startCluster(t, map[string]string{"sasl.scram.initial.users": "SCRAM-SHA-256=[name=admin,password=" + adminPassword + "]"})
	created := 0
	for _, n := range c.nodes {
		created += strings.Count(n.said.String(), "created a credential")
	}
	wantEqual(t, "creations of the first user", created, 1)

	c.await("the user is known", func(image *metadata.Image) bool {
		_, known := image.Credential("admin", "SCRAM-SHA-256")
		return known
	})
	var changing sync.WaitGroup
	var deletions atomic.Int32
	for id, key := range map[int32]string{1: "log.retention.ms", 2: "log.retention.bytes", 3: "log.roll.ms"} {
		changing.Go(func() {
			altered := askNode[*kmsg.IncrementalAlterConfigsResponse](c, id, &kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
				ResourceType: kmsg.ConfigResourceTypeBroker, ResourceName: "2", Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: key, Value: new("5000")}},
			}}})
			wantEqual(t, "the error for "+strconv.Itoa(int(id)), altered.Resources[0].ErrorCode, 0)
			deleted := askNode[*kmsg.AlterUserSCRAMCredentialsResponse](c, id, &kmsg.AlterUserSCRAMCredentialsRequest{
				Deletions: []kmsg.AlterUserSCRAMCredentialsRequestDeletion{{Name: "admin", Mechanism: 1}},
			})
			deletions.Add(int32(oneIf(deleted.Results[0].ErrorCode == 0)))
		})
	}
	changing.Wait()
	wantEqual(t, "deletions that succeeded", deletions.Load(), 1)
	c.await("broker 2 has all three", func(image *metadata.Image) bool { return len(image.BrokerSettings(2)) == 3 })
	listed := askNode[*kmsg.ListConfigResourcesResponse](c, 1, &kmsg.ListConfigResourcesRequest{Version: 1, ResourceTypes: []int8{int8(kmsg.ConfigResourceTypeBroker)}})
	wantEqual(t, "brokers with settings", len(listed.ConfigResources), 3)
}
