package api_test

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/extension"
)

var (
	readTopic, writeTopic       = right{kmsg.ACLOperationRead, onTopic}, right{kmsg.ACLOperationWrite, onTopic}
	createTopic, deleteTopic    = right{kmsg.ACLOperationCreate, onTopic}, right{kmsg.ACLOperationDelete, onTopic}
	describeTopic, alterTopic   = right{kmsg.ACLOperationDescribe, onTopic}, right{kmsg.ACLOperationAlter, onTopic}
	readGroup, describeGroup    = right{kmsg.ACLOperationRead, onGroup}, right{kmsg.ACLOperationDescribe, onGroup}
	deleteGroup                 = right{kmsg.ACLOperationDelete, onGroup}
	writeID, describeID         = right{kmsg.ACLOperationWrite, onID}, right{kmsg.ACLOperationDescribe, onID}
	describeCluster             = right{kmsg.ACLOperationDescribe, onCluster}
	alterCluster, clusterAction = right{kmsg.ACLOperationAlter, onCluster}, right{kmsg.ACLOperationClusterAction, onCluster}
	createAny, deleteAny        = right{kmsg.ACLOperationCreate, onCluster}, right{kmsg.ACLOperationDelete, onCluster}
	describeClusterConfigs      = right{kmsg.ACLOperationDescribeConfigs, onCluster}
	alterClusterConfigs         = right{kmsg.ACLOperationAlterConfigs, onCluster}
)

func all(rights ...right) [][]right { return slices.Collect(slices.Chunk(rights, 1)) }

func either(rights ...right) [][]right { return [][]right{rights} }

var guards = slices.Concat(recordGuards, topicGuards, settingGuards(), groupGuards, transactionGuards, clusterGuards, ownGuards)

func ordersName(s *stage) string { return s.orders.name }

var recordGuards = []guard{
	{request: "Produce", needs: all(writeTopic), versions: [2]int16{3}, kafka: func(s *stage) kmsg.Request { return production(s.orders, pair("new")) }},
	{request: "Produce", use: "in a transaction", needs: all(writeID, writeTopic), versions: [2]int16{3}, kafka: func(s *stage) kmsg.Request {
		return s.producer.production(s.orders, 1, "new")
	}},
	{request: "Fetch", needs: all(readTopic), kafka: func(s *stage) kmsg.Request { return fetching(s.orders, 0) }},
	{
		request: "Fetch", use: "with a replica id", needs: all(clusterAction), refusal: kerr.TopicAuthorizationFailed, outcome: kerr.NotLeaderForPartition,
		kafka: func(s *stage) kmsg.Request {
			request := fetching(s.orders, 0)
			request.ReplicaID, request.ReplicaState.ID = 2, 2
			return request
		},
	},
	{request: "ListOffsets", needs: all(describeTopic), kafka: func(s *stage) kmsg.Request { return listing(s.orders, 0, latest) }},
	{request: "DeleteRecords", needs: all(deleteTopic), kafka: func(s *stage) kmsg.Request {
		return &kmsg.DeleteRecordsRequest{Topics: []kmsg.DeleteRecordsRequestTopic{
			{Topic: s.orders.name, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Offset: 2}}},
		}}
	}},
	{request: "OffsetForLeaderEpoch", needs: either(clusterAction, describeTopic), kafka: func(s *stage) kmsg.Request {
		return &kmsg.OffsetForLeaderEpochRequest{Topics: []kmsg.OffsetForLeaderEpochRequestTopic{
			{Topic: s.orders.name, Partitions: make([]kmsg.OffsetForLeaderEpochRequestTopicPartition, 1)},
		}}
	}},
	{request: "DescribeProducers", needs: all(readTopic), kafka: func(s *stage) kmsg.Request {
		return &kmsg.DescribeProducersRequest{Topics: []kmsg.DescribeProducersRequestTopic{{Topic: s.orders.name, Partitions: []int32{0}}}}
	}},
}

var topicGuards = []guard{
	{request: "Metadata", needs: all(describeTopic), kafka: func(s *stage) kmsg.Request {
		return &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: &s.orders.name}}, IncludeTopicAuthorizedOperations: true}
	}},
	{request: "Metadata", use: "by id", needs: all(describeTopic), versions: [2]int16{12}, kafka: func(s *stage) kmsg.Request {
		return &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{TopicID: s.orders.id}}}
	}},
	{request: "Metadata", use: "for all topics", needs: all(describeTopic), listed: ordersName, kafka: func(*stage) kmsg.Request { return &kmsg.MetadataRequest{} }},
	{
		request: "Metadata", use: "that creates a topic", needs: [][]right{{describeTopic}, {createAny, createTopic}}, outcome: kerr.UnknownTopicOrPartition,
		kafka: func(*stage) kmsg.Request {
			return &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: new("topic-new")}}, AllowAutoTopicCreation: true}
		},
	},
	{request: "DescribeTopicPartitions", needs: all(describeTopic), kafka: func(s *stage) kmsg.Request {
		return &kmsg.DescribeTopicPartitionsRequest{Topics: []kmsg.DescribeTopicPartitionsRequestTopic{{Topic: s.orders.name}}}
	}},
	{request: "DescribeTopicPartitions", use: "for all topics", needs: all(describeTopic), listed: ordersName, kafka: func(*stage) kmsg.Request {
		return kmsg.NewPtrDescribeTopicPartitionsRequest()
	}},
	{request: "CreateTopics", needs: either(createAny, createTopic), kafka: func(*stage) kmsg.Request {
		return &kmsg.CreateTopicsRequest{Topics: []kmsg.CreateTopicsRequestTopic{creation("topic-new", 1)}}
	}},
	{request: "DeleteTopics", needs: either(deleteAny, deleteTopic), kafka: func(s *stage) kmsg.Request {
		return &kmsg.DeleteTopicsRequest{TopicNames: []string{s.orders.name}, Topics: []kmsg.DeleteTopicsRequestTopic{{Topic: &s.orders.name}}}
	}},
	{request: "DeleteTopics", use: "by id", needs: either(deleteAny, deleteTopic), versions: [2]int16{6}, kafka: func(s *stage) kmsg.Request {
		return &kmsg.DeleteTopicsRequest{Topics: []kmsg.DeleteTopicsRequestTopic{{TopicID: s.orders.id}}}
	}},
	{request: "CreatePartitions", needs: all(alterTopic), kafka: func(s *stage) kmsg.Request {
		return &kmsg.CreatePartitionsRequest{Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: s.orders.name, Count: 3}}}
	}},
}

func settingGuards() (guards []guard) {
	for _, of := range []struct {
		use, setting string
		guarded      kmsg.ACLResourceType
		kind         kmsg.ConfigResourceType
		name         func(*stage) string
	}{
		{"of a topic", "retention.ms", onTopic, kmsg.ConfigResourceTypeTopic, ordersName},
		{"of a group", "consumer.session.timeout.ms", onGroup, kmsg.ConfigResourceTypeGroupConfig, func(s *stage) string { return s.idle.group }},
		{"of a broker", "log.retention.ms", onCluster, kmsg.ConfigResourceTypeBroker, func(*stage) string { return "1" }},
	} {
		describe, alter := all(right{kmsg.ACLOperationDescribeConfigs, of.guarded}), all(right{kmsg.ACLOperationAlterConfigs, of.guarded})
		guards = append(guards, guard{request: "DescribeConfigs", use: of.use, needs: describe, kafka: func(s *stage) kmsg.Request {
			return &kmsg.DescribeConfigsRequest{Resources: []kmsg.DescribeConfigsRequestResource{{ResourceType: of.kind, ResourceName: of.name(s)}}}
		}}, guard{request: "AlterConfigs", use: of.use, needs: alter, kafka: func(s *stage) kmsg.Request {
			return &kmsg.AlterConfigsRequest{Resources: []kmsg.AlterConfigsRequestResource{{
				ResourceType: of.kind, ResourceName: of.name(s), Configs: []kmsg.AlterConfigsRequestResourceConfig{{Name: of.setting, Value: new("50000")}},
			}}}
		}}, guard{request: "IncrementalAlterConfigs", use: of.use, needs: alter, kafka: func(s *stage) kmsg.Request {
			return &kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
				ResourceType: of.kind, ResourceName: of.name(s), Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: of.setting, Value: new("50000")}},
			}}}
		}})
	}
	return guards
}

func finding(keyType int8, key string) kmsg.Request {
	return &kmsg.FindCoordinatorRequest{CoordinatorType: keyType, CoordinatorKey: key, CoordinatorKeys: []string{key}}
}

var groupGuards = []guard{
	{request: "FindCoordinator", use: "of a group", needs: all(describeGroup), kafka: func(s *stage) kmsg.Request { return finding(0, s.idle.group) }},
	{request: "JoinGroup", needs: all(readGroup), outcome: kerr.MemberIDRequired, kafka: func(s *stage) kmsg.Request { return s.idle.joining() }},
	{request: "SyncGroup", needs: all(readGroup), kafka: func(s *stage) kmsg.Request { return s.classic.syncing() }},
	{request: "Heartbeat", needs: all(readGroup), kafka: func(s *stage) kmsg.Request {
		return &kmsg.HeartbeatRequest{Group: s.classic.group, MemberID: s.classic.id, Generation: s.classic.generation}
	}},
	{request: "LeaveGroup", needs: all(readGroup), kafka: func(s *stage) kmsg.Request {
		return &kmsg.LeaveGroupRequest{Group: s.classic.group, MemberID: s.classic.id, Members: []kmsg.LeaveGroupRequestMember{{MemberID: s.classic.id}}}
	}},
	{request: "ConsumerGroupHeartbeat", needs: all(readGroup, describeTopic), kafka: func(s *stage) kmsg.Request {
		newcomer := member{group: s.consumer.group, generation: -1, of: s.orders}
		return newcomer.beating()
	}},
	{request: "DescribeGroups", needs: all(describeGroup), kafka: func(s *stage) kmsg.Request {
		return &kmsg.DescribeGroupsRequest{Groups: []string{s.classic.group}, IncludeAuthorizedOperations: true}
	}},
	{request: "ConsumerGroupDescribe", needs: all(describeGroup, describeTopic), kafka: func(s *stage) kmsg.Request {
		return &kmsg.ConsumerGroupDescribeRequest{Groups: []string{s.consumer.group}}
	}},
	{
		request: "ListGroups", needs: either(describeCluster, describeGroup), listed: func(s *stage) string { return s.idle.group },
		kafka: func(*stage) kmsg.Request { return &kmsg.ListGroupsRequest{} },
	},
	{request: "DeleteGroups", needs: all(deleteGroup), kafka: func(s *stage) kmsg.Request { return &kmsg.DeleteGroupsRequest{Groups: []string{s.idle.group}} }},
	{request: "OffsetCommit", needs: all(readGroup, readTopic), kafka: func(s *stage) kmsg.Request { return s.idle.committing(2, 0) }},
	{request: "OffsetFetch", needs: all(describeGroup, describeTopic), kafka: func(s *stage) kmsg.Request { return s.idle.fetchingOffsets(0) }},
	{request: "OffsetDelete", needs: all(deleteGroup, readTopic), kafka: func(s *stage) kmsg.Request {
		return &kmsg.OffsetDeleteRequest{Group: s.idle.group, Topics: []kmsg.OffsetDeleteRequestTopic{
			{Topic: s.orders.name, Partitions: make([]kmsg.OffsetDeleteRequestTopicPartition, 1)},
		}}
	}},
}

func addingPartition(s *stage) kmsg.Request {
	p := s.producer
	return &kmsg.AddPartitionsToTxnRequest{
		TransactionalID: p.name, ProducerID: p.ID, ProducerEpoch: p.Epoch,
		Topics: []kmsg.AddPartitionsToTxnRequestTopic{{Topic: s.orders.name, Partitions: []int32{1}}},
		Transactions: []kmsg.AddPartitionsToTxnRequestTransaction{{
			TransactionalID: p.name, ProducerID: p.ID, ProducerEpoch: p.Epoch,
			Topics: []kmsg.AddPartitionsToTxnRequestTransactionTopic{{Topic: s.orders.name, Partitions: []int32{1}}},
		}},
	}
}

var transactionGuards = []guard{
	{request: "FindCoordinator", use: "of a transaction", needs: all(describeID), versions: [2]int16{1}, kafka: func(s *stage) kmsg.Request {
		return finding(1, s.producer.name)
	}},
	{request: "InitProducerId", needs: either(writeTopic, right{kmsg.ACLOperationIdempotentWrite, onCluster}), kafka: func(*stage) kmsg.Request {
		return kmsg.NewPtrInitProducerIDRequest()
	}},
	{request: "InitProducerId", use: "with a transactional id", needs: all(writeID), kafka: func(s *stage) kmsg.Request {
		return &kmsg.InitProducerIDRequest{TransactionalID: &s.producer.name, TransactionTimeoutMillis: timeoutMillis, ProducerID: -1, ProducerEpoch: -1}
	}},
	{request: "AddPartitionsToTxn", needs: all(writeID, writeTopic), versions: [2]int16{0, 3}, kafka: addingPartition},
	{request: "AddPartitionsToTxn", use: "from version 4", needs: all(clusterAction), versions: [2]int16{4}, kafka: addingPartition},
	{request: "AddOffsetsToTxn", needs: all(writeID, readGroup), kafka: func(s *stage) kmsg.Request {
		return &kmsg.AddOffsetsToTxnRequest{TransactionalID: s.producer.name, ProducerID: s.producer.ID, ProducerEpoch: s.producer.Epoch, Group: s.idle.group}
	}},
	{request: "TxnOffsetCommit", needs: all(writeID, readGroup, readTopic), kafka: func(s *stage) kmsg.Request {
		request := s.producer.offsetCommit(s.orders, 2)
		request.Group = s.idle.group
		return request
	}},
	{request: "EndTxn", needs: all(writeID), kafka: func(s *stage) kmsg.Request { return s.producer.ending(true) }},
	{request: "WriteTxnMarkers", needs: either(alterCluster, clusterAction), kafka: func(s *stage) kmsg.Request {
		return &kmsg.WriteTxnMarkersRequest{Markers: []kmsg.WriteTxnMarkersRequestMarker{{
			ProducerID: s.producer.ID, ProducerEpoch: s.producer.Epoch,
			Topics: []kmsg.WriteTxnMarkersRequestMarkerTopic{{Topic: s.orders.name, Partitions: []int32{0}}},
		}}}
	}},
	{request: "DescribeTransactions", needs: all(describeID), kafka: func(s *stage) kmsg.Request {
		return &kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{s.producer.name}}
	}},
	{
		request: "ListTransactions", needs: all(describeID), listed: func(s *stage) string { return s.producer.name },
		kafka: func(*stage) kmsg.Request { return kmsg.NewPtrListTransactionsRequest() },
	},
}

var clusterGuards = []guard{
	{request: "DescribeAcls", needs: all(describeCluster), kafka: func(*stage) kmsg.Request { return describing(anyACL()) }},
	{request: "CreateAcls", needs: all(alterCluster), kafka: func(*stage) kmsg.Request {
		return &kmsg.CreateACLsRequest{Creations: []kmsg.CreateACLsRequestCreation{readTopic.on("*", allow)}}
	}},
	{request: "DeleteAcls", needs: all(alterCluster), kafka: func(*stage) kmsg.Request { return deleting(anyACL()) }},
	{request: "AlterReplicaLogDirs", needs: all(alterCluster), kafka: func(s *stage) kmsg.Request {
		return &kmsg.AlterReplicaLogDirsRequest{Dirs: []kmsg.AlterReplicaLogDirsRequestDir{
			{Dir: "/more", Topics: []kmsg.AlterReplicaLogDirsRequestDirTopic{{Topic: s.orders.name, Partitions: []int32{0, 1}}}},
		}}
	}},
	// Before version 3 there is no room for an error, and the list is empty.
	{request: "DescribeLogDirs", needs: all(describeCluster), versions: [2]int16{3}, kafka: func(*stage) kmsg.Request { return &kmsg.DescribeLogDirsRequest{} }},
	{request: "ElectLeaders", needs: all(alterCluster), outcome: kerr.ElectionNotNeeded, kafka: func(s *stage) kmsg.Request {
		return &kmsg.ElectLeadersRequest{Topics: []kmsg.ElectLeadersRequestTopic{{Topic: s.orders.name, Partitions: []int32{0}}}}
	}},
	{request: "AlterPartitionReassignments", needs: all(alterCluster), kafka: func(s *stage) kmsg.Request {
		return &kmsg.AlterPartitionAssignmentsRequest{Topics: []kmsg.AlterPartitionAssignmentsRequestTopic{
			{Topic: s.orders.name, Partitions: []kmsg.AlterPartitionAssignmentsRequestTopicPartition{{Replicas: []int32{nodeID}}}},
		}}
	}},
	{request: "ListPartitionReassignments", needs: all(describeCluster), kafka: func(*stage) kmsg.Request { return &kmsg.ListPartitionReassignmentsRequest{} }},
	{request: "DescribeClientQuotas", needs: all(describeClusterConfigs), kafka: func(*stage) kmsg.Request { return &kmsg.DescribeClientQuotasRequest{} }},
	{request: "AlterClientQuotas", needs: all(alterClusterConfigs), kafka: func(*stage) kmsg.Request {
		return &kmsg.AlterClientQuotasRequest{Entries: []kmsg.AlterClientQuotasRequestEntry{{
			Entity: []kmsg.AlterClientQuotasRequestEntryEntity{{Type: "user", Name: new("carol")}},
			Ops:    []kmsg.AlterClientQuotasRequestEntryOp{{Key: "producer_byte_rate", Value: 1 << 20}},
		}}}
	}},
	{request: "DescribeUserScramCredentials", needs: all(describeCluster), kafka: func(*stage) kmsg.Request { return &kmsg.DescribeUserSCRAMCredentialsRequest{} }},
	{request: "AlterUserScramCredentials", needs: all(alterCluster), kafka: func(*stage) kmsg.Request {
		return &kmsg.AlterUserSCRAMCredentialsRequest{Upsertions: []kmsg.AlterUserSCRAMCredentialsRequestUpsertion{
			{Name: "carol", Mechanism: 1, Iterations: 4096, Salt: []byte("sixteen bytes..."), SaltedPassword: make([]byte, 32)},
		}}
	}},
	{request: "DescribeQuorum", needs: all(describeCluster), kafka: func(*stage) kmsg.Request { return describingQuorum() }},
	{request: "AddRaftVoter", needs: all(alterCluster), outcome: kerr.InvalidRequest, kafka: func(*stage) kmsg.Request { return &kmsg.AddRaftVoterRequest{} }},
	{request: "RemoveRaftVoter", needs: all(alterCluster), outcome: kerr.InvalidRequest, kafka: func(*stage) kmsg.Request { return &kmsg.RemoveRaftVoterRequest{} }},
	{request: "UnregisterBroker", needs: all(alterCluster), outcome: kerr.BrokerIDNotRegistered, kafka: func(*stage) kmsg.Request { return &kmsg.UnregisterBrokerRequest{} }},
	{request: "UpdateFeatures", needs: all(alterCluster), kafka: func(*stage) kmsg.Request {
		return &kmsg.UpdateFeaturesRequest{FeatureUpdates: []kmsg.UpdateFeaturesRequestFeatureUpdate{{Feature: "group.version", MaxVersionLevel: 1, UpgradeType: 1}}}
	}},
	{request: "ListConfigResources", needs: all(describeClusterConfigs), kafka: func(*stage) kmsg.Request { return &kmsg.ListConfigResourcesRequest{} }},
}

func ownGuard[Request, Response any](operation extension.Operation[Request, Response], needs [][]right, request func(*stage) Request) guard {
	return guard{request: operation.Name, needs: needs, own: func(s *stage, c *conn) answer { return answerOf(askOwn(c, operation, request(s))) }}
}

func (g guard) listing(use string, name func(*stage) string) guard {
	g.use, g.listed = use, name
	return g
}

func (g guard) ending(outcome *kerr.Error) guard {
	g.outcome = outcome
	return g
}

func nothing(*stage) struct{} { return struct{}{} }

func wholeTopic(s *stage) extension.CutRequest { return extension.CutRequest{Topic: s.orders.name} }

func deletedTopic(s *stage) extension.DeletedTopicRequest {
	return extension.DeletedTopicRequest{ID: s.deleted.id}
}

var ownGuards = []guard{
	ownGuard(extension.Lease, either(clusterAction, readTopic), func(s *stage) extension.LeaseRequest {
		return extension.LeaseRequest{Name: "reader", Millis: 60_000, From: []extension.Position{{TopicID: s.orders.id}}}
	}),
	ownGuard(extension.RecordBackup, all(clusterAction), func(s *stage) extension.RecordBackupRequest {
		return extension.RecordBackupRequest{Taken: time.Now(), Reaches: []extension.Position{{TopicID: s.orders.id, Offset: 2}}}
	}),
	ownGuard(extension.PlanRetention, all(describeTopic), func(s *stage) extension.PlanRequest { return extension.PlanRequest{Topic: s.orders.name} }),
	ownGuard(extension.PlanRetention, all(describeTopic), func(*stage) extension.PlanRequest { return extension.PlanRequest{} }).listing("for all topics", ordersName),
	ownGuard(extension.Detach, all(deleteTopic), func(s *stage) extension.CutRequest {
		return extension.CutRequest{Topic: s.orders.name, BeforeOffset: 2, Force: true}
	}),
	ownGuard(extension.Attach, all(alterTopic), wholeTopic),
	ownGuard(extension.Purge, all(deleteTopic), wholeTopic),
	ownGuard(extension.ListDeleted, all(describeTopic), nothing).listing("", func(s *stage) string { return s.deleted.name }),
	ownGuard(extension.Undelete, either(createAny, createTopic), deletedTopic),
	ownGuard(extension.PurgeDeleted, all(deleteTopic), deletedTopic),
	ownGuard(extension.BackupCut, all(clusterAction), nothing),
	ownGuard(extension.BackupRead, all(clusterAction), func(s *stage) (request extension.BackupReadRequest) {
		for _, topic := range askOwn(s.admin, extension.BackupCut, struct{}{}).Response.Topics {
			if topic.ID == s.orders.id {
				segment := topic.Partitions[0].Segments[0]
				request = extension.BackupReadRequest{TopicID: topic.ID, Stamp: segment.Stamp, Length: segment.Bytes}
			}
		}
		return request
	}),
	ownGuard(extension.PauseCompaction, all(clusterAction), func(*stage) extension.PauseCompactionRequest {
		return extension.PauseCompactionRequest{Millis: 1000}
	}),
	ownGuard(extension.MirrorAppend, all(clusterAction, writeTopic), func(s *stage) extension.MirrorAppendRequest {
		return extension.MirrorAppendRequest{Partitions: []extension.MirrorBatches{{TopicID: s.mirror.id, Batches: stored(pair("copied"), 0)}}}
	}),
	ownGuard(extension.MirrorPromote, all(alterTopic), func(s *stage) extension.MirrorPromoteRequest {
		return extension.MirrorPromoteRequest{Topics: []extension.TopicID{s.mirror.id}}
	}),
	ownGuard(extension.Restore, all(clusterAction), func(*stage) (none extension.RestoreRequest) { return none }).ending(kerr.InconsistentClusterID),
	ownGuard(extension.Cleaned, all(clusterAction), func(*stage) (none extension.CleanedRequest) { return none }).ending(kerr.InconsistentClusterID),
	ownGuard(extension.Replicate, all(clusterAction), func(*stage) extension.ReplicateRequest {
		return extension.ReplicateRequest{Node: 2}
	}).ending(kerr.InconsistentClusterID),
	ownGuard(extension.DescribeReplication, either(clusterAction, describeCluster), func(*stage) extension.ReplicationRequest {
		return extension.ReplicationRequest{}
	}),
	ownGuard(extension.Diagnose, all(describeTopic), func(*stage) extension.DiagnoseRequest {
		time.Sleep(2 * time.Millisecond) // The stage's open transaction must be older than this.
		return extension.DiagnoseRequest{TransactionAgeMs: 1}
	}).listing("", ordersName),
	ownGuard(extension.Observe, all(clusterAction), func(*stage) (none extension.ObserveRequest) { return none }),
	ownGuard(extension.FindOwners, all(clusterAction), func(*stage) (none extension.FindOwnersRequest) { return none }),
	ownGuard(extension.Introduce, all(clusterAction), nothing),
	ownGuard(extension.GroupPositions, all(clusterAction), func(s *stage) extension.GroupPositionsRequest {
		return extension.GroupPositionsRequest{Topics: []extension.PartitionList{{TopicID: s.orders.id, Indexes: []int32{0}}}}
	}),
	ownGuard(extension.ShareLease, all(clusterAction), func(s *stage) extension.LeaseRequest {
		return extension.LeaseRequest{Name: "reader", Millis: 60_000, From: []extension.Position{{TopicID: s.orders.id}}}
	}),
	ownGuard(extension.LeaderCut, all(clusterAction), func(s *stage) extension.LeaderCutRequest {
		return extension.LeaderCutRequest{Action: extension.ActionPurge, Partitions: []extension.PartitionList{{TopicID: s.orders.id, Indexes: []int32{0}}}}
	}),
	ownGuard(extension.AwaitUndelete, all(clusterAction), deletedTopic),
	ownGuard(extension.EndMirrored, all(clusterAction), func(s *stage) extension.EndMirroredRequest {
		return extension.EndMirroredRequest{Partitions: []extension.PartitionList{{TopicID: s.mirror.id, Indexes: []int32{0}}}}
	}),
	ownGuard(extension.ShareCut, all(clusterAction), func(*stage) extension.ShareCutRequest {
		return extension.ShareCutRequest{Step: extension.CutRelease}
	}).ending(kerr.ConcurrentTransactions),
	ownGuard(extension.BackupLocate, all(clusterAction), func(s *stage) extension.BackupLocateRequest {
		return extension.BackupLocateRequest{TopicID: s.orders.id}
	}).ending(kerr.OffsetNotAvailable),
	ownGuard(extension.MeasurePartitions, all(clusterAction), func(s *stage) extension.MeasureRequest {
		return extension.MeasureRequest{Partitions: []extension.PartitionList{{TopicID: s.orders.id, Indexes: []int32{0}}}}
	}),
	ownGuard(extension.DescribeSegments, all(clusterAction), func(s *stage) extension.SegmentsRequest {
		return extension.SegmentsRequest{TopicID: s.orders.id}
	}),
	ownGuard(extension.BrowseRecords, all(clusterAction), func(s *stage) extension.BrowseRequest {
		return extension.BrowseRequest{TopicID: s.orders.id, Spans: []extension.Span{{Until: 1}}}
	}),
	ownGuard(extension.SummarizeGroups, all(clusterAction), func(*stage) extension.SummaryRequest { return extension.SummaryRequest{} }),
	ownGuard(extension.RecentActivity, all(clusterAction), nothing),
}
