package group

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"maps"
	"regexp"
	"regexp/syntax"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/internal/assign"
	"github.com/cordwood/cordwood/internal/metadata"
)

// regex is a regular expression that members subscribe with.
type regex struct {
	subscribers int
	// topics holds the names that matched, in order, when the metadata had the given sequence.
	topics   []string
	sequence int64
	// resolvedMs is zero until the expression has been matched.
	resolvedMs int64

	// With an authorizer, topics holds only those of matches that some subscriber may describe. matchedAt
	// follows the sequence of the metadata, and lastHidden is shared by subscribers with the same rights.
	matches, lastHidden []string
	matchedAt           uint64
}

func (v visit) checkRegex(expression string) error {
	switch c := v.consumer; {
	case expression == "" || c != nil && c.regexes[expression] != nil:
		return nil
	case c != nil && len(c.regexes) >= maxRegexes:
		return v.refuse(kerr.GroupMaxSizeReached, fmt.Sprintf("a group may have at most %d different regular expressions", maxRegexes))
	}
	return CheckRegex(expression)
}

// CheckRegex refuses a client's expression if it is malformed, or would cost too much to compile and match. It leaves the
// syntax to Go, which follows RE2 as Kafka does.
func CheckRegex(expression string) error {
	if len(expression) > maxRegexBytes {
		return fmt.Errorf("%w: it is longer than %d bytes", kerr.InvalidRegularExpression, maxRegexBytes)
	}
	parsed, err := syntax.Parse(expression, syntax.Perl)
	if err != nil {
		return fmt.Errorf("%w: %w", kerr.InvalidRegularExpression, err)
	}
	if expandedLength(parsed) > maxRegexBytes {
		return fmt.Errorf("%w: it would be longer than %d bytes with its repetitions written out", kerr.InvalidRegularExpression, maxRegexBytes)
	}
	return nil
}

// expandedLength is roughly the size of the compiled expression, on which the time to match a name depends.
func expandedLength(expression *syntax.Regexp) int {
	length := 1
	if expression.Op == syntax.OpLiteral {
		length = len(expression.Rune)
	}
	for _, part := range expression.Sub {
		length += expandedLength(part)
	}
	if expression.Op == syntax.OpRepeat {
		length *= max(expression.Min, expression.Max, 1)
	}
	return length
}

// matchingTopics finds none for an expression that Kafka stored and Go cannot compile.
func matchingTopics(expression string, image *metadata.Image) (names []string) {
	compiled, err := regexp.Compile(expression)
	if err != nil {
		return nil
	}
	// The whole name must match, which the longest of the leftmost matches does if any does.
	compiled.Longest()
	for topic := range image.Topics() {
		if len(compiled.FindString(topic.Name)) == len(topic.Name) {
			names = append(names, topic.Name)
		}
	}
	return names
}

func (v visit) resolveRegex(expression string, image *metadata.Image, topics []string) {
	c := v.consumer
	if r := c.regexes[expression]; r.resolvedMs == 0 || !slices.Equal(topics, r.topics) {
		r.topics, r.sequence, r.resolvedMs = topics, int64(image.Sequence()), v.step.Now.UnixMilli()
		c.unsaved.regexes = append(c.unsaved.regexes, expression)
	}
}

func (c *consumerGroup) dropRegex(expression string) {
	delete(c.regexes, expression)
	c.unsaved.regexes = append(c.unsaved.regexes, expression)
}

// refreshTopics raises the group's epoch if the members have changed, or the topics that they subscribe
// to. While neither they nor the metadata change, it takes constant time.
func (v visit) refreshTopics(membersChanged bool) {
	c, image := v.consumer, v.image()
	metadataChanged := c.checkedAt != image.Sequence()+1
	if !membersChanged && !metadataChanged {
		return
	}
	c.checkedAt = image.Sequence() + 1
	for expression, r := range c.regexes {
		if r.subscribers == 0 {
			c.dropRegex(expression)
		} else if screened := v.screen != nil || r.matchedAt != 0; !screened && (metadataChanged || r.resolvedMs == 0) {
			v.resolveRegex(expression, image, matchingTopics(expression, image))
		}
	}
	if hash := hashTopics(c.subscribedTopics(), image); membersChanged || hash != c.topicsHash {
		c.epoch, c.topicsHash, c.unsaved.epoch = c.epoch+1, hash, true
		v.counters.consumerRebalances.Inc()
	}
}

// hashTopics returns 0 if none of the topics exists.
func hashTopics(names map[string]int, image *metadata.Image) int64 {
	var listed []byte
	for _, name := range sortedKeys(names) {
		if topic, exists := image.Topic(name); exists {
			listed = binary.BigEndian.AppendUint32(append(listed, topic.ID[:]...), uint32(topic.PartitionCount))
		}
	}
	if listed == nil {
		return 0
	}
	digest := sha256.Sum256(listed)
	return int64(binary.BigEndian.Uint64(digest[:]))
}

// assignorName returns the assignor that most members ask for, if it is still allowed, or else the default.
func (v visit) assignorName() string {
	if name := mostVoted(v.consumer.assignorVotes); slices.Contains(v.settings.Assignors, name) {
		return name
	}
	return v.settings.Assignors[0]
}

// topicsOf returns the topics that a member names or matches, perhaps with repeats.
func (c *consumerGroup) topicsOf(m *consumerMember) []string {
	if m.regex == "" {
		return m.topics
	}
	return append(slices.DeleteFunc(slices.Clone(c.regexes[m.regex].topics), m.hides), m.topics...)
}

// updateTargets runs the assignor, unless it has been run for the group's epoch.
func (v visit) updateTargets() {
	c := v.consumer
	if c.targetEpoch >= c.epoch {
		return
	}
	image, ids, partitionCounts := v.image(), map[string]metadata.TopicID{}, map[metadata.TopicID]int32{}
	for name := range c.subscribedTopics() {
		if topic, exists := image.Topic(name); exists {
			ids[name], partitionCounts[topic.ID] = topic.ID, topic.PartitionCount
		}
	}
	members := make([]assign.Member, 0, len(c.members))
	for _, m := range c.members {
		member := assign.Member{ID: m.id, InstanceID: valueOf(m.instanceID), Current: m.target}
		for _, name := range c.topicsOf(m) {
			if id, exists := ids[name]; exists {
				member.Topics = append(member.Topics, id)
			}
		}
		members = append(members, member)
	}
	assignor, _ := assign.Named(v.assignorName())
	for id, target := range assignor(members, partitionCounts) {
		if m := c.members[id]; m.target == nil || !maps.EqualFunc(m.target, target, slices.Equal) {
			m.target = target
			c.unsaved.mark(id, targetRecord)
		}
	}
	c.targetEpoch, c.targetAtMs, c.unsaved.targetEpoch = c.epoch, v.step.Now.UnixMilli(), true
	v.report("group has a new assignment", "epoch", c.epoch, "members", len(members), "assignor", v.assignorName())
}
