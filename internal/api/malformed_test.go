package api_test

import (
	"context"
	"encoding/binary"
	"maps"
	"math"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/fuzzing"
	"github.com/cordwood/cordwood/internal/wire"
)

// samples returns a request of every kind that is served, about the given topic where it can be.
func samples(c *conn, of topic) []kmsg.Request {
	name, first := &of.name, []int32{0}
	classic, modern := &member{group: "group", generation: -1, of: of}, &member{group: "group", generation: -1, of: of}
	filled := []kmsg.Request{
		production(of, pair("value")), fetching(of, 0), listing(of, 0, 0), epochQuery(of, 0, 0, 0), greeting(),
		&kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: name}}},
		&kmsg.FindCoordinatorRequest{CoordinatorKeys: []string{"group"}},
		classic.committing(1, 0), classic.fetchingOffsets(0), classic.joining(), classic.syncing(classic), modern.beating(),
		&kmsg.CreateTopicsRequest{Topics: []kmsg.CreateTopicsRequestTopic{creation("other", 1, "retention.ms=1")}},
		&kmsg.DeleteTopicsRequest{TopicNames: []string{"other"}, Topics: []kmsg.DeleteTopicsRequestTopic{{Topic: new("other")}}},
		&kmsg.CreatePartitionsRequest{Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: *name, Count: 2}}},
		&kmsg.DeleteRecordsRequest{Topics: []kmsg.DeleteRecordsRequestTopic{{Topic: *name, Partitions: make([]kmsg.DeleteRecordsRequestTopicPartition, 1)}}},
		&kmsg.DescribeConfigsRequest{Resources: []kmsg.DescribeConfigsRequestResource{{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: *name}}},
		&kmsg.AlterConfigsRequest{Resources: []kmsg.AlterConfigsRequestResource{{ResourceType: kmsg.ConfigResourceTypeBroker}}},
		&kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
			ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: *name,
			Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: "cleanup.policy", Op: add, Value: new("delete")}},
		}}},
		&kmsg.AlterReplicaLogDirsRequest{Dirs: []kmsg.AlterReplicaLogDirsRequestDir{{
			Dir: "/second", Topics: []kmsg.AlterReplicaLogDirsRequestDirTopic{{Topic: *name, Partitions: first}},
		}}},
		&kmsg.DescribeProducersRequest{Topics: []kmsg.DescribeProducersRequestTopic{{Topic: *name, Partitions: first}}},
		&kmsg.DescribeTopicPartitionsRequest{Cursor: &kmsg.DescribeTopicPartitionsRequestCursor{Topic: *name}},
	}
	for _, key := range slices.Sorted(maps.Keys(c.served)) {
		if !slices.ContainsFunc(filled, func(r kmsg.Request) bool { return r.Key() == key.Int16() }) {
			filled = append(filled, key.Request())
		}
	}
	return filled
}

// handle passes a body to the handler as package wire would, to a client that will not wait.
func (s *server) handle(key, version int16, body []byte) ([]byte, error) {
	client := &wire.Client{Principal: wire.Anonymous}
	session, refusal := s.handler.Connect(client)
	if refusal != nil {
		return nil, refusal
	}
	if _, err := session.Route(key, version); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	var reply wire.Reply
	err := session.Handle(ctx, &wire.Request{Key: key, Version: version, Body: body, Client: client}, &reply)
	if err == nil && reply.Pending != nil {
		err = reply.Pending.Finish(context.Background(), &reply)
	}
	return reply.Bytes, err
}

func eachServedVersion(c *conn, request kmsg.Request, visit func(version int16, body []byte)) {
	versions := c.served[kmsg.Key(request.Key())]
	for version := versions.MinVersion; version <= versions.MaxVersion; version++ {
		if request.SetVersion(version); request.Key() != kmsg.Produce.Int16() || version >= 3 {
			visit(version, request.AppendTo(nil))
		}
	}
}

func TestEveryTruncationOfEveryRequestIsRefusedAndChangesNothing(t *testing.T) {
	s := start(t, twoDirs)
	c := s.dial()
	of := c.newTopic(1)
	for _, request := range samples(c, of) {
		eachServedVersion(c, request, func(version int16, body []byte) {
			for length := range body {
				if _, err := s.handle(request.Key(), version, body[:length:length]); err == nil {
					t.Fatalf("%s v%d was answered after %d of its %d bytes", kmsg.NameForKey(request.Key()), version, length, len(body))
				}
			}
		})
	}
	expect(t, "end offset", c.listOffset(of, 0, latest).Offset, 0)
	expect(t, "topics", len(ask(c, kmsg.NewPtrMetadataRequest()).Topics), 1)
}

func TestFalseCountOfTagsIsRefusedWithoutCountingToIt(t *testing.T) {
	s := start(t, twoDirs)
	c := s.dial()
	for _, request := range samples(c, c.newTopic(1)) {
		c.frame(request)
		body := request.AppendTo(nil)
		if _, err := s.handle(request.Key(), request.GetVersion(), binary.AppendUvarint(body[:len(body)-1], math.MaxUint32)); err == nil {
			t.Errorf("%s was answered", kmsg.NameForKey(request.Key()))
		}
	}
}

func TestFetchThatRepeatsAPartitionStaysWithinItsLimits(t *testing.T) {
	c := start(t, nil).dial()
	from := c.newTopic(1)
	request := fetching(from, 0)
	request.MaxBytes, request.MaxWaitMillis = 1000, 2*timeoutMillis
	request.Topics[0].Partitions = slices.Repeat(request.Topics[0].Partitions, 20_000)
	c.send(request)
	c.expectSilence()
	c.again().append(from, 0, pair("value"))
	total := 0
	for _, size := range sizes(receive(c, request)) {
		total += size
	}
	if total == 0 || total > 1000 {
		t.Errorf("got %d bytes", total)
	}
}

func TestBadRequestClosesOnlyItsConnection(t *testing.T) {
	s := start(t, settings{"socket.request.max.bytes": "20000000"})
	bystander := s.dial()
	to := bystander.newTopic(1)
	patched := func(request kmsg.Request, at int, patch ...byte) []byte {
		frame := bystander.at(kmsg.Produce, 8).frame(request)
		copy(frame[at:], patch)
		return frame
	}
	const sizeAt, keyAt, versionAt, topicCountAt = 0, 4, 6, 26
	produce, badLevel, crowded := production(to, pair("value")), fetching(to, 0), production(to)
	badLevel.IsolationLevel = 2
	crowded.Topics[0].Partitions = make([]kmsg.ProduceRequestTopicPartition, 1<<20)
	for name, frame := range map[string][]byte{
		"HTTP":                  []byte("GET /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n"),
		"TLS":                   {0x16, 3, 1, 2, 0, 1, 0, 1, 0xfc, 3, 3},
		"negative size":         patched(produce, sizeAt, 0xff),
		"above the setting":     patched(produce, sizeAt, 2),
		"above its own limit":   patched(kmsg.NewPtrMetadataRequest(), sizeAt, 1),
		"unknown key":           patched(produce, keyAt, 0x7f),
		"negative key":          patched(produce, keyAt, 0xff),
		"key that is not built": bystander.frame(kmsg.NewPtrShareFetchRequest()),
		"unknown version":       patched(produce, versionAt, 0, 99),
		"negative version":      patched(produce, versionAt, 0xff),
		"false count":           patched(produce, topicCountAt, 0x7f),
		"null topics":           patched(produce, topicCountAt, 0xff, 0xff, 0xff, 0xff),
		"too many partitions":   bystander.frame(crowded),
		"isolation level":       bystander.frame(badLevel),
	} {
		t.Run(name, func(t *testing.T) {
			c := dial(t, s.addr)
			before := production(to, pair(name))
			c.send(before)
			c.write(frame)
			expectCode(t, "the request before it", receive(c, before).Topics[0].Partitions[0].ErrorCode, nil)
			c.expectClosed()
			bystander.append(to, 0, pair("bystander"))
		})
	}
}

// startForMutations returns a broker and the samples for it. Its fetches are too small for sendfile, so
// a reply is all bytes.
func startForMutations(t testing.TB) (*server, *conn, []kmsg.Request) {
	s := start(t, settings{"log.dirs": "/first,/second", "fetch.max.bytes": "1024"})
	c := s.dial()
	return s, c, samples(c, topic{"mutated", c.createTopics(creation("mutated", 1))[0].TopicID})
}

func (s *server) expectRefusalOrReadableAnswer(t *testing.T, key, version int16, body []byte) {
	reply, err := s.handle(key, version, slices.Clone(body))
	if err != nil {
		return
	}
	response := kmsg.ResponseForKey(key)
	if response.SetVersion(version); key == kmsg.ApiVersions.Int16() && int16(binary.BigEndian.Uint16(reply)) == kerr.UnsupportedVersion.Code {
		response.SetVersion(0)
	}
	if err := response.ReadFrom(reply); err != nil {
		t.Fatalf("%s v%d: the reply %x to %x cannot be read: %v", kmsg.NameForKey(key), version, reply, body, err)
	}
}

func TestAnyByteOfAnyRequestMayBeWrong(t *testing.T) {
	s, c, requests := startForMutations(t)
	for _, request := range requests {
		eachServedVersion(c, request, func(version int16, body []byte) {
			for at, right := range body {
				for _, body[at] = range []byte{0, 1, 2, 0x80, 0xff} {
					s.expectRefusalOrReadableAnswer(t, request.Key(), version, body)
				}
				body[at] = right
			}
		})
	}
}

func FuzzRequests(f *testing.F) {
	s, c, requests := startForMutations(f) // One broker serves every input, for speed.
	for _, request := range requests {
		eachServedVersion(c, request, func(version int16, body []byte) { f.Add(request.Key(), version, body) })
	}
	f.Fuzz(func(t *testing.T, key, version int16, body []byte) {
		fuzzing.Bound(t, 1<<30, body) // A few bytes may create 10,000 partitions, or decompress to 128 MiB.
		s.expectRefusalOrReadableAnswer(t, key, version, body)
	})
}
