package api_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"net"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// The bit sets with which Kafka answers when there is no authorizer.
const (
	allTopicOperations   = 3576
	allClusterOperations = 8096
)

func greeting() *kmsg.ApiVersionsRequest {
	request := kmsg.NewPtrApiVersionsRequest()
	request.ClientSoftwareName, request.ClientSoftwareVersion = "a-client", "1.0"
	return request
}

func address(host string, port int32) string { return net.JoinHostPort(host, fmt.Sprint(port)) }

func TestApiVersions(t *testing.T) {
	c := connect(t)
	clusterID := ask(c, kmsg.NewPtrDescribeClusterRequest()).ClusterID
	c.eachVersion(kmsg.ApiVersions, func(t *testing.T, c *conn, version int16) {
		expect(t, "requests", len(ask(c, greeting()).ApiKeys), len(c.served))
		for name, variant := range map[string]struct {
			change       func(*kmsg.ApiVersionsRequest)
			firstVersion int16
			want         *kerr.Error
		}{
			"name with a space":  {func(r *kmsg.ApiVersionsRequest) { r.ClientSoftwareName = "a client" }, 3, kerr.InvalidRequest},
			"no version":         {func(r *kmsg.ApiVersionsRequest) { r.ClientSoftwareVersion = "" }, 3, kerr.InvalidRequest},
			"this broker":        {func(r *kmsg.ApiVersionsRequest) { r.ClusterID, r.NodeID = &clusterID, nodeID }, 5, nil},
			"another broker":     {func(r *kmsg.ApiVersionsRequest) { r.ClusterID, r.NodeID = &clusterID, 9 }, 5, kerr.RebootstrapRequired},
			"another cluster":    {func(r *kmsg.ApiVersionsRequest) { r.ClusterID, r.NodeID = new("other"), nodeID }, 5, kerr.RebootstrapRequired},
			"a node, no cluster": {func(r *kmsg.ApiVersionsRequest) { r.NodeID = nodeID }, 5, kerr.InvalidRequest},
		} {
			request := greeting()
			variant.change(request)
			expectCode(t, name, ask(c.again().at(kmsg.ApiVersions, version), request).ErrorCode, since(version, variant.firstVersion, variant.want, nil))
		}
	})
}

func TestApiVersionsFromTheFutureIsAnsweredInVersionZero(t *testing.T) {
	c := connect(t)
	request := greeting()
	frame := c.frame(request)
	binary.BigEndian.PutUint16(frame[6:], 99)
	c.write(frame)
	request.SetVersion(0)
	response := receive(c, request)
	expectCode(t, "error", response.ErrorCode, kerr.UnsupportedVersion)
	expect(t, "versions", response.ApiKeys, []kmsg.ApiVersionsResponseApiKey{c.served[kmsg.ApiVersions]})
	expectCode(t, "the second try", ask(c, greeting()).ErrorCode, nil)
}

func TestProduceIsAdvertisedFromVersionZeroAndServedFromThree(t *testing.T) {
	c := connect(t)
	expect(t, "least version", c.served[kmsg.Produce].MinVersion, 0)
	c.at(kmsg.Produce, 2).send(production(c.newTopic(1), pair("value")))
	c.expectClosed()
}

func TestMetadata(t *testing.T) {
	c := connect(t)
	known := c.newTopic(2)
	c.eachVersion(kmsg.Metadata, func(t *testing.T, c *conn, version int16) {
		response := ask(c, &kmsg.MetadataRequest{
			Topics:                             []kmsg.MetadataRequestTopic{{Topic: &known.name}, {Topic: &known.name}},
			IncludeClusterAuthorizedOperations: true, IncludeTopicAuthorizedOperations: true,
		})
		expect(t, "broker", address(response.Brokers[0].Host, response.Brokers[0].Port), c.addr)
		expect(t, "controller", response.ControllerID, since[int32](version, 1, nodeID, -1))
		expect(t, "has a cluster id", response.ClusterID != nil, version >= 2)
		if version >= 8 && version <= 10 {
			expect(t, "cluster operations", response.AuthorizedOperations, allClusterOperations)
		}
		want := kmsg.MetadataResponseTopic{
			Topic: &known.name, TopicID: since(version, 10, known.id, [16]byte{}),
			AuthorizedOperations: since[int32](version, 8, allTopicOperations, math.MinInt32),
		}
		for partition := range int32(2) {
			want.Partitions = append(want.Partitions, kmsg.MetadataResponseTopicPartition{
				Partition: partition, Leader: nodeID, LeaderEpoch: since[int32](version, 7, 0, -1), Replicas: []int32{nodeID}, ISR: []int32{nodeID},
			})
		}
		slices.SortFunc(response.Topics[0].Partitions, func(a, b kmsg.MetadataResponseTopicPartition) int { return int(a.Partition - b.Partition) })
		expect(t, "topics", response.Topics, []kmsg.MetadataResponseTopic{want})

		lists := func(asked []kmsg.MetadataRequestTopic) bool {
			return slices.ContainsFunc(ask(c, &kmsg.MetadataRequest{Topics: asked}).Topics,
				func(found kmsg.MetadataResponseTopic) bool { return *found.Topic == known.name })
		}
		expect(t, "null means all", lists(nil), true)
		expect(t, "empty means all", lists([]kmsg.MetadataRequestTopic{}), version == 0)
		expectCode(t, "bad name", c.metadata("../name").ErrorCode, kerr.InvalidTopicException)
	})
}

func TestMetadataByID(t *testing.T) {
	c := connect(t)
	byID := func(of topic) kmsg.MetadataResponseTopic {
		return ask(c, &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{TopicID: of.id}}, AllowAutoTopicCreation: true}).Topics[0]
	}
	known, unknown := c.newTopic(1), absent()
	expect(t, "name", byID(known).Topic, &known.name)
	expect(t, "unknown id", byID(unknown), kmsg.MetadataResponseTopic{
		ErrorCode: kerr.UnknownTopicID.Code, TopicID: unknown.id, AuthorizedOperations: math.MinInt32,
	})
	c = c.at(kmsg.Metadata, 11)
	expectCode(t, "before version 12", byID(known).ErrorCode, kerr.InvalidRequest)
}

func TestMetadataCreatesTopicsIfTheClientAllows(t *testing.T) {
	connect(t).eachVersion(kmsg.Metadata, func(t *testing.T, c *conn, version int16) {
		name := absent().name
		if version >= 4 {
			expectCode(t, "not allowed", c.metadata(name).ErrorCode, kerr.UnknownTopicOrPartition)
		}
		creating := ask(c, &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: &name}}, AllowAutoTopicCreation: true}).Topics[0]
		expectCode(t, "the answer that creates it", creating.ErrorCode, kerr.UnknownTopicOrPartition)
		settled(t, "the topic was created", func() bool {
			found := c.metadata(name)
			return found.ErrorCode == 0 && len(found.Partitions) == 1
		})
	})
}

func TestAutomaticCreationFollowsTheBrokersSettings(t *testing.T) {
	for name, variant := range map[string]struct {
		settings   settings
		topic      string
		partitions int
		want       *kerr.Error
	}{
		"three partitions": {settings{"num.partitions": "3"}, "new", 3, nil},
		"switched off":     {settings{"auto.create.topics.enable": "false"}, "new", 0, kerr.UnknownTopicOrPartition},
		"reserved name":    {nil, "__cluster_metadata", 0, kerr.InvalidRequest},
		"internal topic":   {nil, "__consumer_offsets", 50, nil},
		"for share groups": {nil, "__share_group_state", 0, kerr.UnknownTopicOrPartition},
	} {
		c := start(t, variant.settings).dial().at(kmsg.Metadata, 3)
		c.metadata(variant.topic)
		answer := c.metadata(variant.topic)
		expectCode(t, name, answer.ErrorCode, variant.want)
		expect(t, name, len(answer.Partitions), variant.partitions)
	}
}

func TestAdvertisedListenerAndRackAreReported(t *testing.T) {
	c := start(t, settings{"advertised.listeners": "PLAINTEXT://kafka.example:1234", "broker.rack": "left"}).dial()
	expect(t, "brokers", ask(c, kmsg.NewPtrMetadataRequest()).Brokers,
		[]kmsg.MetadataResponseBroker{{NodeID: nodeID, Host: "kafka.example", Port: 1234, Rack: new("left")}})
}

func TestDescribeCluster(t *testing.T) {
	connect(t).eachVersion(kmsg.DescribeCluster, func(t *testing.T, c *conn, version int16) {
		response := ask(c, &kmsg.DescribeClusterRequest{EndpointType: 1, IncludeClusterAuthorizedOperations: true})
		expect(t, "broker", address(response.Brokers[0].Host, response.Brokers[0].Port), c.addr)
		expect(t, "cluster id", &response.ClusterID, ask(c, &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{}}).ClusterID)
		expect(t, "controller and operations", []int32{response.ControllerID, response.ClusterAuthorizedOperations}, []int32{nodeID, allClusterOperations})
		expectCode(t, "controllers", ask(c, &kmsg.DescribeClusterRequest{EndpointType: 2}).ErrorCode, since(version, 1, kerr.MismatchedEndpointType, nil))
		expectCode(t, "unknown type", ask(c, &kmsg.DescribeClusterRequest{EndpointType: 9}).ErrorCode, since(version, 1, kerr.UnsupportedEndpointType, nil))
	})
}

func TestFindCoordinatorNamesThisBrokerForGroupsAndTransactions(t *testing.T) {
	c := start(t, nil).dial()
	c.eachVersion(kmsg.FindCoordinator, func(t *testing.T, c *conn, version int16) {
		find := func(kind int8) (string, int16) {
			response := ask(c, &kmsg.FindCoordinatorRequest{CoordinatorKey: "a", CoordinatorKeys: []string{"a", "b"}, CoordinatorType: kind})
			if version < 4 {
				return address(response.Host, response.Port), response.ErrorCode
			}
			second := response.Coordinators[1]
			expect(t, "key", second.Key, "b")
			return address(second.Host, second.Port), second.ErrorCode
		}
		found, _ := find(0)
		expect(t, "a group's coordinator", found, c.addr)
		found, _ = find(1)
		expect(t, "a transaction's", found, c.addr)
		_, code := find(2)
		expectCode(t, "a share group's", code, since(version, 1, kerr.UnsupportedVersion, nil))
	})
}

func TestDescribeTopicPartitionsGoesInPages(t *testing.T) {
	c := connect(t)
	topics := []topic{c.newTopic(3), c.newTopic(3), c.newTopic(3)}
	slices.SortFunc(topics, func(a, b topic) int { return bytes.Compare([]byte(a.name), []byte(b.name)) })
	request := &kmsg.DescribeTopicPartitionsRequest{ResponsePartitionLimit: 2}
	for _, asked := range slices.Backward(topics) {
		request.Topics = append(request.Topics, kmsg.DescribeTopicPartitionsRequestTopic{Topic: asked.name})
	}
	var pages []string
	for more := true; more; {
		response, page := ask(c, request), ""
		for _, found := range response.Topics {
			for _, p := range found.Partitions {
				page += fmt.Sprintf("%c%d", 'a'+slices.Index(topics, topic{*found.Topic, found.TopicID}), p.Partition)
				expect(t, "leader and replicas", slices.Concat([]int32{p.LeaderID}, p.Replicas, p.ISR), []int32{nodeID, nodeID, nodeID})
			}
		}
		if pages, more = append(pages, page), response.NextCursor != nil; more {
			request.Cursor = &kmsg.DescribeTopicPartitionsRequestCursor{Topic: response.NextCursor.Topic, Partition: response.NextCursor.Partition}
		}
	}
	expect(t, "pages", pages, []string{"a0a1", "a2b0", "b1b2", "c0c1", "c2"})

	request.Cursor.Topic = "not in the request"
	expectCode(t, "stray cursor", ask(c, request).Topics[0].ErrorCode, kerr.InvalidRequest)
	request.Cursor, request.Topics = nil, nil
	expect(t, "all topics are paged too", ask(c, request).NextCursor != nil, true)
	for name, want := range map[string]*kerr.Error{absent().name: kerr.UnknownTopicOrPartition, "bad name": kerr.InvalidTopicException} {
		request.Topics = []kmsg.DescribeTopicPartitionsRequestTopic{{Topic: name}}
		expectCode(t, name, ask(c, request).Topics[0].ErrorCode, want)
	}
}

func TestReassignmentOnOneBroker(t *testing.T) {
	c := connect(t)
	of := c.newTopic(3)
	c.eachVersion(kmsg.AlterPartitionAssignments, func(t *testing.T, c *conn, _ int16) {
		request := kmsg.NewPtrAlterPartitionAssignmentsRequest()
		request.Topics = []kmsg.AlterPartitionAssignmentsRequestTopic{{Topic: of.name, Partitions: []kmsg.AlterPartitionAssignmentsRequestTopicPartition{
			{Partition: 0, Replicas: []int32{nodeID}}, {Partition: 1, Replicas: []int32{9}}, {Partition: 2}, {Partition: 3, Replicas: []int32{nodeID}},
		}}}
		answers := ask(c, request).Topics[0].Partitions
		for partition, want := range []*kerr.Error{nil, kerr.InvalidReplicaAssignment, kerr.NoReassignmentInProgress, kerr.UnknownTopicOrPartition} {
			expectCode(t, fmt.Sprint("partition ", partition), answers[partition].ErrorCode, want)
		}
	})
	response := ask(c, kmsg.NewPtrListPartitionReassignmentsRequest())
	expectCode(t, "listing", response.ErrorCode, nil)
	expect(t, "reassignments", len(response.Topics), 0)
}
