package api_test

import (
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/batch"
)

func TestListOffsets(t *testing.T) {
	c := connect(t)
	of := c.newTopic(2)
	gzipped := batch.Plain()
	gzipped.Codec = batch.Gzip
	c.append(of, 0, build(batch.Plain(), "value", epoch+10, epoch+20))
	c.append(of, 0, build(gzipped, "value", epoch+30, epoch+90, epoch+40))
	c.deleteRecords(of, 0, 1)
	c.eachVersion(kmsg.ListOffsets, func(t *testing.T, c *conn, version int16) {
		for _, query := range []struct {
			partition         int32
			asked             int64
			firstVersion      int16
			offset, timestamp int64
			leaderEpoch       int32
		}{
			{0, latest, 1, 5, -1, 0},
			{0, earliest, 1, 1, -1, 0},
			{0, 0, 1, 1, epoch + 20, 0},
			{0, epoch + 31, 1, 3, epoch + 90, 0},
			{0, epoch + 91, 1, -1, -1, -1},
			{0, -3, 7, 3, epoch + 90, 0},
			{0, -4, 8, 1, -1, 0},
			{0, -5, 9, -1, -1, -1},
			{0, -6, 11, -1, -1, -1},
			{0, -7, 99, 0, 0, 0},
			{1, latest, 1, 0, -1, 0},
			{1, earliest, 1, 0, -1, 0},
			{1, 0, 1, -1, -1, -1},
			{1, -3, 7, -1, -1, -1},
		} {
			want := kmsg.ListOffsetsResponseTopicPartition{
				Partition: query.partition, Offset: query.offset, Timestamp: query.timestamp, LeaderEpoch: since(version, 4, query.leaderEpoch, -1),
			}
			if version < query.firstVersion {
				want.ErrorCode, want.Offset, want.Timestamp, want.LeaderEpoch = kerr.UnsupportedVersion.Code, -1, -1, -1
			}
			request := listing(of, query.partition, query.asked)
			for request.IsolationLevel = range int8(2) {
				expect(t, fmt.Sprint("timestamp ", query.asked), ask(c, request).Topics[0].Partitions[0], want)
			}
		}
		expectCode(t, "no such topic", c.listOffset(absent(), 0, latest).ErrorCode, kerr.UnknownTopicOrPartition)

		request := listing(of, 0, latest)
		asked := &request.Topics[0].Partitions
		(*asked)[0].CurrentLeaderEpoch = 1
		expectCode(t, "a later leader", ask(c, request).Topics[0].Partitions[0].ErrorCode, since(version, 4, kerr.UnknownLeaderEpoch, nil))
		*asked = append(*asked, (*asked)[0])
		expectCode(t, "asked twice", ask(c, request).Topics[0].Partitions[0].ErrorCode, kerr.InvalidRequest)
	})
}

func epochQuery(of topic, partition, currentEpoch, epoch int32) *kmsg.OffsetForLeaderEpochRequest {
	return &kmsg.OffsetForLeaderEpochRequest{ReplicaID: -1, Topics: []kmsg.OffsetForLeaderEpochRequestTopic{{
		Topic:      of.name,
		Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{{Partition: partition, CurrentLeaderEpoch: currentEpoch, LeaderEpoch: epoch}},
	}}}
}

func TestOffsetForLeaderEpoch(t *testing.T) {
	c := connect(t)
	of := c.newTopic(2)
	c.append(of, 0, pair("value"))
	type answer = kmsg.OffsetForLeaderEpochResponseTopicPartition
	c.eachVersion(kmsg.OffsetForLeaderEpoch, func(t *testing.T, c *conn, _ int16) {
		for name, query := range map[string]struct {
			currentEpoch, epoch int32
			want                answer
		}{
			"the current epoch":  {0, 0, answer{EndOffset: 2}},
			"an empty partition": {-1, 0, answer{Partition: 1}},
			"a later epoch":      {0, 1, answer{LeaderEpoch: -1, EndOffset: -1}},
			"no epoch":           {0, -1, answer{LeaderEpoch: -1, EndOffset: -1}},
			"a later leader":     {1, 0, answer{ErrorCode: kerr.UnknownLeaderEpoch.Code, LeaderEpoch: -1, EndOffset: -1}},
			"an earlier leader":  {-2, 0, answer{ErrorCode: kerr.FencedLeaderEpoch.Code, LeaderEpoch: -1, EndOffset: -1}},
			"no such partition":  {0, 0, answer{Partition: 2, ErrorCode: kerr.UnknownTopicOrPartition.Code, LeaderEpoch: -1, EndOffset: -1}},
		} {
			expect(t, name, ask(c, epochQuery(of, query.want.Partition, query.currentEpoch, query.epoch)).Topics[0].Partitions[0], query.want)
		}
	})
}

func TestDeleteRecords(t *testing.T) {
	connect(t).eachVersion(kmsg.DeleteRecords, func(t *testing.T, c *conn, _ int16) {
		of := c.newTopic(1)
		c.append(of, 0, pair("a"))
		c.append(of, 0, pair("b"))
		for _, step := range []struct {
			name          string
			offset, start int64
			want          *kerr.Error
		}{
			{"inside a batch", 1, 1, nil},
			{"below the start", 0, 1, nil},
			{"beyond the end", 5, -1, kerr.OffsetOutOfRange},
			{"negative", -2, -1, kerr.OffsetOutOfRange},
			{"everything", -1, 4, nil},
		} {
			answer := c.deleteRecords(of, 0, step.offset)
			expectCode(t, step.name, answer.ErrorCode, step.want)
			expect(t, step.name, answer.LowWatermark, step.start)
		}
		expectCode(t, "no such partition", c.deleteRecords(of, 1, 0).ErrorCode, kerr.UnknownTopicOrPartition)
		expectCode(t, "compacted topic", c.deleteRecords(c.newTopic(1, "cleanup.policy=compact"), 0, 0).ErrorCode, kerr.PolicyViolation)
	})
}
