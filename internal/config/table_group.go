package config

import "time"

// Groups holds the settings of the group coordinator.
type Groups struct {
	// These four are for classic groups.
	MinSessionTimeout, MaxSessionTimeout time.Duration
	InitialRebalanceDelay                time.Duration
	MaxClassicMembers                    int

	MaxConsumerMembers int
	// Assignors starts with the default one.
	Assignors []string
	// Upgrade and Downgrade let a group that has members change its type.
	Upgrade, Downgrade bool

	MaxOffsetMetadataBytes                   int
	OffsetsRetention, RetentionCheckInterval time.Duration

	MaxGroups, MaxStateBytes int64
}

var groupTable = []setting{
	{
		name: "group.min.session.timeout.ms", kind: intFrom(0), fallback: "6000",
		doc:      "The shortest session timeout that a member of a classic group may ask for.",
		toBroker: func(b *Broker, v value) { b.Groups.MinSessionTimeout = v.duration() },
	},
	{
		name: "group.max.session.timeout.ms", kind: intFrom(1), fallback: "1800000",
		doc:      "The longest session timeout that a member of a classic group may ask for.",
		toBroker: func(b *Broker, v value) { b.Groups.MaxSessionTimeout = v.duration() },
	},
	{
		name: "group.initial.rebalance.delay.ms", kind: intFrom(0), fallback: "0",
		doc:      "How long an empty classic group waits for more members after one joins. Kafka's default is 3000.",
		toBroker: func(b *Broker, v value) { b.Groups.InitialRebalanceDelay = v.duration() },
	},
	{
		name: "group.max.size", kind: intFrom(1), fallback: "2147483647",
		doc:      "The most members in a classic group.",
		toBroker: func(b *Broker, v value) { b.Groups.MaxClassicMembers = int(v.integer) },
	},
	{
		name: "group.consumer.max.size", kind: intFrom(1), fallback: "2147483647",
		doc:      "The most members in a KIP-848 group.",
		toBroker: func(b *Broker, v value) { b.Groups.MaxConsumerMembers = int(v.integer) },
	},
	{
		name: "group.consumer.assignors", fallback: "uniform,range",
		kind: listOf("uniform", "range").where("uniform, range or both", func(v value) bool { return len(v.list) > 0 }).
			because("Java plug-ins cannot be loaded"),
		doc:      "The assignors that members of a KIP-848 group may ask for. The first is the default.",
		toBroker: func(b *Broker, v value) { b.Groups.Assignors = v.list },
	},
	{
		name: "group.consumer.migration.policy", kind: oneOf("bidirectional", "upgrade", "downgrade", "disabled").ignoringCase(),
		fallback: "bidirectional",
		doc:      "In which directions a running group may move between the classic protocol and KIP-848.",
		toBroker: func(b *Broker, v value) {
			b.Groups.Upgrade = v.text == "bidirectional" || v.text == "upgrade"
			b.Groups.Downgrade = v.text == "bidirectional" || v.text == "downgrade"
		},
	},
	{
		name: "offset.metadata.max.bytes", kind: intFrom(0), fallback: "4096",
		doc:      "The longest metadata string in a committed offset.",
		toBroker: func(b *Broker, v value) { b.Groups.MaxOffsetMetadataBytes = int(v.integer) },
	},
	{
		name: "offsets.retention.minutes", kind: intFrom(1), fallback: "10080",
		doc:      "How long committed offsets are kept once their group no longer uses them.",
		toBroker: func(b *Broker, v value) { b.Groups.OffsetsRetention = v.times(time.Minute.Milliseconds()).duration() },
	},
	{
		name: "offsets.retention.check.interval.ms", kind: longFrom(1), fallback: "600000",
		doc:      "How often expired offsets, and groups with neither members nor offsets, are removed.",
		toBroker: func(b *Broker, v value) { b.Groups.RetentionCheckInterval = v.duration() },
	},
	{
		name: "group.coordinator.max.groups", kind: longFrom(1), fallback: "100000",
		doc:      "The most groups, counting those that only have offsets. Kafka has no such limit.",
		toBroker: func(b *Broker, v value) { b.Groups.MaxGroups = v.integer },
	},
	{
		name: "group.coordinator.max.state.bytes", kind: longFrom(1), fallback: "1073741824",
		doc:      "The estimated memory of all groups, members and offsets, above which no more are accepted. Kafka has no such limit.",
		toBroker: func(b *Broker, v value) { b.Groups.MaxStateBytes = v.integer },
	},
}
