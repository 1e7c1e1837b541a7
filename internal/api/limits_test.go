package api_test

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/batch"
	"github.com/cordwood/cordwood/internal/extension"
	"github.com/cordwood/cordwood/internal/fuzzing"
	"github.com/cordwood/cordwood/internal/metadata"
)

func TestTooManyElementsAreRefusedBeforeTheyAreDecoded(t *testing.T) {
	s := start(t, nil)
	c := s.dial()
	var tagged kmsg.DescribeConfigsRequestResource
	tagged.UnknownTags.Set(1, nil)
	for _, request := range []kmsg.Request{
		&kmsg.DescribeGroupsRequest{Groups: make([]string, 250_001)},
		&kmsg.DescribeConfigsRequest{Resources: slices.Repeat([]kmsg.DescribeConfigsRequestResource{tagged}, 100_000)},
		&kmsg.OffsetFetchRequest{Groups: []kmsg.OffsetFetchRequestGroup{{
			Topics: slices.Repeat([]kmsg.OffsetFetchRequestGroupTopic{{Partitions: make([]int32, 1000)}}, 300),
		}}},
	} {
		c.frame(request)
		body := request.AppendTo(nil)
		var err error
		used := fuzzing.AllocatedBytes(func() { _, err = s.handle(request.Key(), request.GetVersion(), body) })
		if err == nil || !strings.Contains(err.Error(), "more than 250000 elements") || used > 4<<20 {
			t.Errorf("%s: got error %v, using %d bytes", kmsg.NameForKey(request.Key()), err, used)
		}
	}
	reply, err := s.handle(extension.Lease.Key, extension.Version, []byte(`{"positions":[`+strings.Repeat("{},", 600_000)+"{}]}"))
	if err != nil || !strings.Contains(string(reply), "more than 500000 objects") {
		t.Errorf("Lease: got %q and error %v", reply, err)
	}
}

func TestRepeatsDoNotMultiplyAnAnswer(t *testing.T) {
	c := start(t, nil).dial()
	of := c.newTopic(20)
	named := slices.Repeat([]kmsg.MetadataRequestTopic{{Topic: &of.name}}, 10_000)
	expect(t, "topics", len(ask(c, &kmsg.MetadataRequest{Topics: named}).Topics), 1)

	request := kmsg.NewPtrDescribeConfigsRequest()
	for n := range metadata.MaxGroupsWithSettings + 1 {
		request.Resources = append(request.Resources,
			kmsg.DescribeConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: strconv.Itoa(n)})
	}
	answers := ask(c, request).Resources[metadata.MaxGroupsWithSettings-1:]
	expectCode(t, "the last group within the limit", answers[0].ErrorCode, nil)
	expectCode(t, "the one after it", answers[1].ErrorCode, kerr.InvalidRequest)
}

func TestBatchThatInflatesTooFarEndsItsRequestAndPausesItsClient(t *testing.T) {
	c := start(t, nil).dial()
	to := c.newTopic(2)
	fields := batch.Plain()
	fields.Codec = batch.Zstd
	inflating := build(fields, strings.Repeat("x", 1<<20), slices.Repeat([]int64{epoch}, batch.MaxDecompressedBytes>>20)...)
	answers := ask(c, production(to, inflating, pair("value"))).Topics[0].Partitions
	expectCode(t, "the batch", answers[0].ErrorCode, kerr.InvalidRecord)
	expectCode(t, "the next batch", answers[1].ErrorCode, kerr.RequestTimedOut)
	c.send(kmsg.NewPtrMetadataRequest())
	c.expectSilence()
	c.again().append(to, 1, pair("value"))
}
