package api_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	set      = kmsg.IncrementalAlterConfigOpSet
	unset    = kmsg.IncrementalAlterConfigOpDelete
	add      = kmsg.IncrementalAlterConfigOpAppend
	subtract = kmsg.IncrementalAlterConfigOpSubtract

	fromTopic   = kmsg.ConfigSourceDynamicTopicConfig
	fromDefault = kmsg.ConfigSourceDefaultConfig
)

var (
	thisBroker  = resource{kmsg.ConfigResourceTypeBroker, "1"}
	everyBroker = resource{kmsg.ConfigResourceTypeBroker, ""}
)

func (c *conn) expectSizeLimit(to topic, limited bool) {
	c.t.Helper()
	settled(c.t, "the size limit had changed", func() bool {
		return (c.produce(to, 0, pair(strings.Repeat("x", 1000))).ErrorCode == kerr.MessageTooLarge.Code) == limited
	})
}

func TestDescribeConfigs(t *testing.T) {
	c := connect(t)
	of := c.newTopic(1, "retention.bytes=5000000")
	c.eachVersion(kmsg.DescribeConfigs, func(t *testing.T, c *conn, version int16) {
		got := c.describe(of.resource(), "retention.bytes", "no.such.setting").Configs
		expect(t, "has documentation", got[0].Documentation != nil, version >= 3)
		got[0].Documentation = nil
		expect(t, "settings", got, []kmsg.DescribeConfigsResponseResourceConfig{{
			Name: "retention.bytes", Value: new("5000000"), Source: fromTopic, ConfigType: since(version, 3, kmsg.ConfigTypeLong, 0),
			ConfigSynonyms: []kmsg.DescribeConfigsResponseResourceConfigConfigSynonym{
				{Name: "retention.bytes", Value: new("5000000"), Source: fromTopic},
				{Name: "log.retention.bytes", Value: new("-1"), Source: fromDefault},
			},
		}})
		all := c.describe(of.resource()).Configs
		listed := func(name string) bool {
			return slices.ContainsFunc(all, func(s kmsg.DescribeConfigsResponseResourceConfig) bool { return s.Name == name })
		}
		expect(t, "public and internal settings", []bool{listed("cleanup.policy"), listed("internal.segment.bytes")}, []bool{true, false})
		c.expectSetting(thisBroker, "node.id", "1", kmsg.ConfigSourceStaticBrokerConfig)
		for r, want := range map[resource]*kerr.Error{
			everyBroker:                          nil,
			absent().resource():                  kerr.UnknownTopicOrPartition,
			{kmsg.ConfigResourceTypeTopic, ""}:   kerr.InvalidTopicException,
			{kmsg.ConfigResourceTypeBroker, "9"}: kerr.InvalidRequest,
			{kmsg.ConfigResourceTypeBroker, "x"}: kerr.InvalidRequest,
		} {
			expectCode(t, r.name, c.describe(r).ErrorCode, want)
		}
	})
}

func TestDescribeConfigsBoundsItsAnswer(t *testing.T) {
	c := start(t, nil).dial()
	asked := kmsg.DescribeConfigsRequestResource{ResourceType: thisBroker.kind, ResourceName: thisBroker.name}
	answers := ask(c, &kmsg.DescribeConfigsRequest{Resources: slices.Repeat([]kmsg.DescribeConfigsRequestResource{asked}, 500)}).Resources
	expectCode(t, "the first", answers[0].ErrorCode, nil)
	expectCode(t, "the last", answers[499].ErrorCode, kerr.InvalidRequest)
}

func TestAlterConfigsReplacesEveryOverride(t *testing.T) {
	connect(t).eachVersion(kmsg.AlterConfigs, func(t *testing.T, c *conn, _ int16) {
		of := c.newTopic(1, "retention.bytes=5000000")
		request := &kmsg.AlterConfigsRequest{ValidateOnly: true, Resources: []kmsg.AlterConfigsRequestResource{{
			ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: of.name,
			Configs: []kmsg.AlterConfigsRequestResourceConfig{{Name: "max.message.bytes", Value: new("500")}},
		}}}
		expectCode(t, "only validating", ask(c, request).Resources[0].ErrorCode, nil)
		c.expectSetting(of.resource(), "retention.bytes", "5000000", fromTopic)
		request.ValidateOnly = false
		expectCode(t, "replacing", ask(c, request).Resources[0].ErrorCode, nil)
		c.expectSetting(of.resource(), "retention.bytes", "-1", fromDefault)
		c.expectSizeLimit(of, true)

		request.Resources[0].Configs[0].Value = new("big")
		expectCode(t, "bad value", ask(c, request).Resources[0].ErrorCode, kerr.InvalidConfig)
		request.Resources[0].Configs[0].Value = nil
		expectCode(t, "null value", ask(c, request).Resources[0].ErrorCode, kerr.InvalidRequest)
	})
}

func TestResourceNamedTwiceIsLeftAlone(t *testing.T) {
	c := start(t, nil).dial()
	of := c.newTopic(1, "retention.bytes=5000000").resource()
	asked := kmsg.AlterConfigsRequestResource{ResourceType: of.kind, ResourceName: of.name}
	for _, answer := range ask(c, &kmsg.AlterConfigsRequest{Resources: []kmsg.AlterConfigsRequestResource{asked, asked}}).Resources {
		expectCode(t, "error", answer.ErrorCode, kerr.InvalidRequest)
	}
	c.expectSetting(of, "retention.bytes", "5000000", fromTopic)
}

func TestIncrementalAlterConfigs(t *testing.T) {
	connect(t).eachVersion(kmsg.IncrementalAlterConfigs, func(t *testing.T, c *conn, _ int16) {
		to := c.newTopic(1)
		of := to.resource()
		expectCode(t, "set", c.alter(of, set, "max.message.bytes", "500"), nil)
		c.expectSizeLimit(to, true)
		expectCode(t, "delete", c.alter(of, unset, "max.message.bytes", ""), nil)
		c.expectSizeLimit(to, false)
		expectCode(t, "append", c.alter(of, add, "cleanup.policy", "compact"), nil)
		c.expectSetting(of, "cleanup.policy", "delete,compact", fromTopic)
		expectCode(t, "subtract", c.alter(of, subtract, "cleanup.policy", "delete"), nil)
		c.expectSetting(of, "cleanup.policy", "compact", fromTopic)

		expectCode(t, "append to a number", c.alter(of, add, "retention.ms", "1"), kerr.InvalidConfig)
		expectCode(t, "unknown setting", c.alter(of, set, "retention", "1"), kerr.InvalidConfig)
		expectCode(t, "out of range", c.alter(of, set, "segment.bytes", "1"), kerr.InvalidConfig)
		expectCode(t, "no such topic", c.alter(absent().resource(), set, "retention.ms", "1"), kerr.UnknownTopicOrPartition)
		expectCode(t, "a static setting", c.alter(thisBroker, set, "node.id", "2"), kerr.InvalidRequest)
		expectCode(t, "another broker", c.alter(resource{kmsg.ConfigResourceTypeBroker, "9"}, set, "log.retention.ms", "1"), kerr.InvalidRequest)
	})
}

func TestBrokerDefaultsReachTopicsThatDoNotOverrideThem(t *testing.T) {
	c := connect(t)
	inherits, overrides := c.newTopic(1), c.newTopic(1, "max.message.bytes=9000")
	expectCode(t, "for the cluster", c.alter(everyBroker, set, "message.max.bytes", "500"), nil)
	c.expectSizeLimit(inherits, true)
	c.expectSizeLimit(overrides, false)
	c.expectSetting(everyBroker, "message.max.bytes", "500", kmsg.ConfigSourceDynamicDefaultBrokerConfig)
	expectCode(t, "for this broker", c.alter(thisBroker, set, "message.max.bytes", "8000"), nil)
	c.expectSizeLimit(inherits, false)
	c.expectSetting(inherits.resource(), "max.message.bytes", "8000", kmsg.ConfigSourceDynamicBrokerConfig)
	for _, r := range []resource{everyBroker, thisBroker} {
		expectCode(t, "undoing", c.alter(r, unset, "message.max.bytes", ""), nil)
	}
	c.expectSetting(inherits.resource(), "max.message.bytes", "1048588", fromDefault)
}

func TestGroupSettings(t *testing.T) {
	const session, heartbeat = "consumer.session.timeout.ms", "consumer.heartbeat.interval.ms"
	c := connect(t)
	group := resource{kmsg.ConfigResourceTypeGroupConfig, absent().name}
	c.expectSetting(group, session, "45000", fromDefault)
	expectCode(t, "set", c.alter(group, set, session, "50000"), nil)
	c.expectSetting(group, session, "50000", kmsg.ConfigSourceGroupConfig)
	expectCode(t, "out of bounds", c.alter(group, set, heartbeat, "1"), kerr.InvalidConfig)
	expectCode(t, "a topic's setting", c.alter(group, set, "retention.ms", "1"), kerr.InvalidConfig)
	expectCode(t, "no name", c.alter(resource{kind: group.kind}, set, session, "50000"), kerr.InvalidRequest)

	expectCode(t, "replace", ask(c, &kmsg.AlterConfigsRequest{Resources: []kmsg.AlterConfigsRequestResource{{
		ResourceType: group.kind, ResourceName: group.name,
		Configs: []kmsg.AlterConfigsRequestResourceConfig{{Name: heartbeat, Value: new("6000")}},
	}}}).Resources[0].ErrorCode, nil)
	c.expectSetting(group, heartbeat, "6000", kmsg.ConfigSourceGroupConfig)
	c.expectSetting(group, session, "45000", fromDefault)
}

func TestGroupSettingsSurviveAPowerCut(t *testing.T) {
	s, group := start(t, nil), resource{kmsg.ConfigResourceTypeGroupConfig, "billing"}
	expectCode(t, "set", s.dial().alter(group, set, "consumer.session.timeout.ms", "50000"), nil)
	s.powerCut().expectSetting(group, "consumer.session.timeout.ms", "50000", kmsg.ConfigSourceGroupConfig)
}
