package differential

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// difference is one that is there on purpose. docs/compatibility.md gives its reason, under its name.
type difference struct {
	name string
	// everywhere excuses it in all scenes. Otherwise they keep clear of it, and only example brings it about.
	everywhere bool
	// mismatch matches the lines from mismatches that it accounts for.
	mismatch *regexp.Regexp
	example  func(*scene)
}

const (
	inAnyScene    = true
	onlyInExample = false
	// downgradedAssignments also shows at the end of a migration scene.
	downgradedAssignments = "Assignments after a downgrade"
)

var differences = []difference{
	{"Missing requests", inAnyScene, lines(`ApiVersions.ApiKeys\[(38|39|40|41|64|7[6-9]|[89]\d)\]: absent`), greet},
	{"Feature levels", inAnyScene, lines(`ApiVersions.(SupportedFeatures|FinalizedFeaturesEpoch)`,
		`ApiVersions.FinalizedFeatures\[(share|streams|eligible.leader.replicas).version\]: absent`), greet},
	{"Feature downgrades", onlyInExample, lines(`UpdateFeatures.ErrorCode: INVALID_UPDATE_VERSION \| 0`), downgradeFeature},
	{"Quorum", inAnyScene, lines(`DescribeQuorum.Nodes\[0\].Listeners`, `DescribeQuorum\S+\.(HighWatermark|LogEndOffset):`), describeQuorum},
	{"Share groups", onlyInExample, lines(`FindCoordinator.Coordinators\S+ErrorCode: UNSUPPORTED_VERSION`), findShareCoordinator},
	{"Too many partitions", onlyInExample, lines(`CreateTopics.Topics\[\S+-small\]`), createTooManyPartitions},
	{"Deleting by name and id", onlyInExample, lines(`DeleteTopics.Topics\[`), deleteByNameAndID},
	{"Internal topics", onlyInExample, lines(`CreatePartitions\S+ErrorCode: POLICY_VIOLATION \| `), growInternalTopic},
	{"Which settings exist", inAnyScene, lines(
		`(CreateTopics|DescribeConfigs)[^:]+Configs\[(durability|max.producer.ids|retention.hold.[a-z.]+|undelete.window.ms)\]: .* \| absent$`,
		`DescribeConfigs[^:]+Configs\[((share|streams|errors)\.\S+|consumer.assignment.interval.ms)\]: absent`), describeTopicSettings},
	{"Settings that would not work", onlyInExample, lines(`IncrementalAlterConfigs[^:]+ErrorCode: INVALID_CONFIG \| 0`), askForMoreCopies},
	{"Quotas that would not hold", onlyInExample, lines(`AlterClientQuotas[^:]+ErrorCode: INVALID_REQUEST \| 0`), askForRequestQuota},
	{"Bad broker settings", inAnyScene, lines(`\w*AlterConfigs.Resources\[BROKER( 1)?\].ErrorCode: INVALID_CONFIG \| INVALID_REQUEST`), setBadBrokerSetting},
	{"Cluster defaults", inAnyScene, lines(`(CreateTopics|DescribeConfigs)[^:]+Configs\[min.insync.replicas\]\.(Source|ConfigSynonyms)`), describeTopicSettings},
	{"Synonyms", inAnyScene, lines(
		`DescribeConfigs[^:]+ConfigSynonyms\[\d\]: {Name:"log.(\S+.hours|flush.scheduler.interval.ms)".* absent$`,
		`DescribeConfigs[^:]+ConfigSynonyms\[\d\]: absent \| {Name:"log.(local|remote)\.`), describeTopicSettings},
	{"Loggers and client metrics", inAnyScene, lines(`ListConfigResources.ConfigResources\[8 1\]: absent`), listResources},
	{"Time of a repeated batch", inAnyScene, lines(`Produce\S+.LogAppendTime: -1 \| \d{13}$`), repeatBatch},
	{"Largest timestamp", onlyInExample, lines(`ListOffsets\S+\.(Offset|Timestamp|LeaderEpoch): `), deleteLargestTimestamp},
	{"Empty fetch sessions", onlyInExample, lines(`Fetch.SessionID: 0 \| `), openEmptySession},
	{"Repeated names", onlyInExample, lines(`DescribeProducers\S+ErrorCode: INVALID_REQUEST`, `[^:]+': absent`), describeTwice},
	{"A static member that joins twice", onlyInExample, lines(`ConsumerGroupHeartbeat.(ErrorCode: 0 \| UNRELEASED_INSTANCE_ID|[^:]+: .* \| (0|null)$)`), joinTwice},
	{downgradedAssignments, onlyInExample, lines(`DescribeGroups\S+\.MemberAssignment: `), downgradeMidway},
	{"Initialising over a transaction", onlyInExample, lines(`InitProducerID.(ErrorCode: 0 \| CONCURRENT_TRANSACTIONS|Producer(ID|Epoch): \d+ \| -1)`), initialiseOverTransaction},
	{"After a refused transactional batch", onlyInExample, lines(`Produce\S+\.(ErrorCode: 0 \| OUT_OF_ORDER_SEQUENCE_NUMBER|(Base|LogStart)Offset: \d+ \| -1)`), writeAfterRefusal},
	{"Transactional batch from no producer", onlyInExample, lines(`Produce\S+\.(ErrorCode: \w+ \| 0|BaseOffset: -1|LogStartOffset)`), writeTransactionFromNobody},
	{"Requests that Kafka trips on", onlyInExample, lines(`.* \| (closed|UNKNOWN_SERVER_ERROR)$`, `DescribeTopicPartitions\S+AuthorizedOperations`), tripKafka},
}

// lines matches a line that starts with any of the patterns.
func lines(patterns ...string) *regexp.Regexp {
	return regexp.MustCompile("^(?:" + strings.Join(patterns, "|") + ")")
}

func (s *scene) excuses(line string) bool {
	if s.showing != nil && s.showing.mismatch.MatchString(line) {
		s.shown = true
		return true
	}
	return slices.ContainsFunc(s.differences, func(d difference) bool { return d.everywhere && d.mismatch.MatchString(line) })
}

// allow excuses a difference for the rest of the scene.
func (s *scene) allow(name string) {
	s.showing = &s.differences[slices.IndexFunc(s.differences, func(d difference) bool { return d.name == name })]
}

func (d difference) show(s *scene) {
	s.showing = &d
	if d.example(s); !s.shown {
		s.t.Error("the brokers now agree: take the difference off the list")
	}
}

func TestManualListsExactlyTheDifferences(t *testing.T) {
	manual, err := os.ReadFile("../../docs/compatibility.md")
	if err != nil {
		t.Fatal(err)
	}
	_, section, _ := strings.Cut(string(manual), "\n## Answers that differ\n")
	section, _, _ = strings.Cut(section, "\n## ")
	var listed, want []string
	for _, row := range regexp.MustCompile(`(?m)^\| ([^|]+) \| [^|]+ \| [^|]+ \| [^|]+ \|$`).FindAllStringSubmatch(section, -1) {
		listed = append(listed, row[1])
	}
	want = append(want, "Subject")
	for _, d := range differences {
		want = append(want, d.name)
	}
	if !slices.Equal(listed, want) {
		t.Errorf("docs/compatibility.md has complete rows for\n%q\nbut should for\n%q", listed, want)
	}
}
