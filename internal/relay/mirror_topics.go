package relay

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/internal/config"
	"github.com/cordwood/cordwood/internal/extension"
)

// errNothingLeft ends a mirror whose named topics have all been promoted, or deleted at the source.
var errNothingLeft = errors.New("no topic is left to mirror")

// topicPair is a topic at the source and its mirror, which has at least as many partitions.
type topicPair struct {
	source, local kadm.TopicDetail
	compacted     bool
}

// identity is the value of extension.MirrorSetting in a topic's mirror.
func identity(topic kadm.TopicDetail) string {
	if topic.ID == (kadm.TopicID{}) {
		return "unknown" // Kafka before 2.8 has no ids.
	}
	return extension.TopicID(topic.ID).String()
}

// pairTopics returns the topics to copy in this pass, in order of name.
func (m *mirror) pairTopics(ctx context.Context) ([]topicPair, error) {
	lookupCtx, cancel := context.WithTimeout(ctx, m.Timeout)
	defer cancel()
	theirs, err := m.source.topics(lookupCtx, m.Topics...)
	if err != nil {
		return nil, fmt.Errorf("cannot list the source's topics: %w", err)
	}
	if err := m.chooseTopics(theirs); err != nil {
		return nil, err
	}
	policies, err := m.source.settings(lookupCtx, []string{"cleanup.policy"}, theirs.Names()...)
	if err != nil {
		return nil, fmt.Errorf("cannot read from the source %w", err)
	}
	ours, sources, err := mirrorSources(lookupCtx, m.target, m.Topics)
	if err != nil {
		return nil, err
	}
	var pairs []topicPair
	for _, topic := range theirs.Sorted() {
		name := topic.Topic
		switch source := sources[name]; {
		case !ours.Has(name) || source == identity(topic):
			local, err := m.match(ctx, topic, ours[name])
			if err != nil {
				return nil, err
			}
			m.copied[name] = true
			pairs = append(pairs, topicPair{topic, local, strings.Contains(policies[name]["cleanup.policy"].value, "compact")})
		case source != "":
			return nil, finalf("topic %q here mirrors the topic with id %s, but the source's has id %s, so it is another or was created anew; "+
				`keep the copy with "broker mirror promote --force", or delete it to mirror this one`, name, source, identity(topic))
		case m.copied[name]:
			m.noticeOnce("%s has been promoted, and is no longer mirrored", name)
		case len(m.Topics) == 0:
			m.noticeOnce("leaving out %s, which exists here and is not a mirror", name)
		default:
			return nil, finalf("topic %q exists here and is not a mirror; a mirror has its source's name, so delete it or use another broker", name)
		}
	}
	m.report.Topics = len(m.copied)
	if len(pairs) == 0 && len(m.Topics) > 0 {
		return nil, errNothingLeft
	}
	return pairs, nil
}

// chooseTopics removes the source's own topics from its list, and accounts for those that are missing.
func (m *mirror) chooseTopics(theirs kadm.TopicDetails) error {
	for name, topic := range theirs {
		if topic.IsInternal && len(m.Topics) > 0 {
			return finalf("%s is the source's own topic, and cannot be mirrored; groups' positions are copied without it", name)
		}
		if len(m.Topics) == 0 && (topic.IsInternal || strings.HasPrefix(name, "__")) {
			delete(theirs, name)
		}
	}
	for _, name := range m.Topics {
		if !theirs.Has(name) && !m.copied[name] {
			return finalf("the source has no topic %q", name)
		}
	}
	for name := range m.copied {
		if !theirs.Has(name) {
			m.noticeOnce("%s has been deleted at the source; its copy stays", name)
		}
	}
	return nil
}

// mirrorSources describes the named topics, or all, and gives the identity of each mirror's source.
func mirrorSources(ctx context.Context, target cluster, names []string) (kadm.TopicDetails, map[string]string, error) {
	topics, err := target.topics(ctx, names...)
	var settings map[string]map[string]setting
	if err == nil {
		settings, err = target.settings(ctx, []string{extension.MirrorSetting}, topics.Names()...)
	}
	if err != nil {
		return nil, nil, fmt.Errorf("cannot list the topics here: %w", err)
	}
	sources := map[string]string{}
	for name, found := range settings {
		if source := found[extension.MirrorSetting].value; source != "" {
			sources[name] = source
		}
	}
	return topics, sources, nil
}

// match creates a mirror that is missing, or adds the partitions that it lacks, and describes it.
func (m *mirror) match(ctx context.Context, source, local kadm.TopicDetail) (kadm.TopicDetail, error) {
	name, count := source.Topic, len(source.Partitions)
	if len(local.Partitions) >= count {
		return local, nil
	}
	ctx, cancel := context.WithTimeout(ctx, m.Timeout)
	defer cancel()
	var err error
	if local.Topic == "" {
		err = m.createMirror(ctx, source)
	} else {
		var responses kadm.CreatePartitionsResponses
		if responses, err = m.target.admin.UpdatePartitions(ctx, count, name); err == nil {
			err = explained(responses[name].Err, responses[name].ErrMessage)
		}
		if err != nil {
			err = fmt.Errorf("cannot give %s %d partitions: %w", name, count, err)
		}
	}
	if errors.Is(err, kerr.TopicAlreadyExists) || errors.Is(err, kerr.InvalidPartitions) && local.Topic != "" {
		err = errors.New(err.Error()) // Someone else was quicker, and the next survey looks at the result.
	}
	if err != nil {
		return local, err
	}
	return m.target.awaitTopic(ctx, name, count)
}

func (m *mirror) createMirror(ctx context.Context, source kadm.TopicDetail) error {
	name := source.Topic
	theirs, err := m.source.settings(ctx, nil, name)
	if err != nil {
		return fmt.Errorf("cannot read from the source %w", err)
	}
	settings := map[string]*string{}
	for _, key := range slices.Sorted(maps.Keys(theirs[name])) {
		s := theirs[name][key]
		if _, given := m.Settings[key]; given || !s.own && !slices.Contains(keepingSettings, key) && key != "message.timestamp.type" {
			continue
		}
		if err := config.CheckTopicSetting(key, s.value); err == nil {
			settings[key] = &s.value
		} else {
			m.noticeOnce("%s does not get the setting %s=%s, which Cordwood lacks or does not allow", name, key, s.value)
		}
	}
	for key, value := range m.Settings {
		settings[key] = &value
	}
	settings[extension.MirrorSetting] = new(identity(source))
	return m.target.create(ctx, name, len(source.Partitions), settings)
}
