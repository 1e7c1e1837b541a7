package cli

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// cleanup is what a topic's settings say about removing records. A limit is negative if there is none.
type cleanup struct {
	compacts      bool
	millis, bytes int64
}

var cleanupKeys = []string{"cleanup.policy", "retention.ms", "retention.bytes"}

func cleanupOf(values map[string]string) cleanup {
	limit := func(key string) int64 {
		number, err := strconv.ParseInt(strings.TrimSpace(values[key]), 10, 64)
		if err != nil || !strings.Contains(values["cleanup.policy"], "delete") {
			return -1
		}
		return number
	}
	return cleanup{strings.Contains(values["cleanup.policy"], "compact"), limit("retention.ms"), limit("retention.bytes")}
}

// inheritedValue is what a setting becomes once the topic's own value is gone.
func inheritedValue(setting kadm.Config) string {
	unitMillis := map[string]int64{"log.retention.hours": time.Hour.Milliseconds(), "log.retention.minutes": time.Minute.Milliseconds()}
	for _, synonym := range setting.Synonyms {
		if synonym.Source == kmsg.ConfigSourceDynamicTopicConfig || synonym.Value == nil {
			continue
		}
		if number, err := strconv.ParseInt(*synonym.Value, 10, 32); err == nil && unitMillis[synonym.Key] != 0 {
			return strconv.FormatInt(number*unitMillis[synonym.Key], 10)
		}
		return *synonym.Value
	}
	if setting.Key == "retention.ms" { // The default of log.retention.ms is null, so Kafka may list nothing.
		return strconv.FormatInt((7 * day).Milliseconds(), 10)
	}
	return setting.MaybeValue()
}

// describeLoss says which of a topic's present records the changes would give up, or returns "".
func describeLoss(ctx context.Context, admin *kadm.Client, name string, set map[string]string, unset []string) (string, error) {
	settings, err := describeSettings(ctx, admin, name)
	if err != nil {
		return "", err
	}
	values := settingValues(settings)
	before := cleanupOf(values)
	maps.Copy(values, set)
	for _, setting := range settings {
		if slices.Contains(unset, setting.Key) {
			values[setting.Key] = inheritedValue(setting)
		}
	}
	after := cleanupOf(values)
	topic, err := lookUpTopic(ctx, admin, name, allPartitions)
	if err != nil {
		return "", err
	}
	spans, losses := listSpans(ctx, admin, topic), []string{}
	if countOffsets(spans) == 0 && !anyUnknown(spans) {
		return "", nil
	}
	if after.compacts && !before.compacts {
		losses = append(losses, "compaction remove all but the latest record of each key")
	}
	tighter := func(now, was int64) bool { return now >= 0 && (was < 0 || now < was) }
	if oldest := time.Now().UnixMilli() - after.millis; tighter(after.millis, before.millis) && oldest > 0 {
		expired, age := lowerEnds(spans, name)(admin.ListOffsetsAfterMilli(ctx, oldest, name)), exactDuration(time.Duration(after.millis)*time.Millisecond)
		if anyUnknown(expired) {
			losses = append(losses, fmt.Sprintf("retention delete any records that are older than %s, which cannot be counted now", age))
		} else if count := countOffsets(expired); count > 0 {
			losses = append(losses, fmt.Sprintf("retention delete the records at up to %s that are older than %s", plural(count, "offset"), age))
		}
	}
	if tighter(after.bytes, before.bytes) && mayExceed(ctx, admin, topic, after.bytes) {
		losses = append(losses, "retention cut each partition down to "+describeBytes(after.bytes))
	}
	if len(losses) == 0 {
		return "", nil
	}
	return fmt.Sprintf("let %s, in %s", strings.Join(losses, ", and "), name), nil
}

func anyUnknown(spans []span) bool {
	return slices.ContainsFunc(spans, func(s span) bool { return s.err != nil })
}

func countOffsets(spans []span) (count int64) {
	for _, s := range spans {
		if s.err == nil {
			count += s.end - s.start
		}
	}
	return count
}

// mayExceed reports whether a partition is larger than limit, or of unknown size.
func mayExceed(ctx context.Context, admin *kadm.Client, topic kadm.TopicDetail, limit int64) bool {
	dirs := describeLeaderDirs(ctx, admin, kadm.TopicDetails{topic.Topic: topic})
	return slices.ContainsFunc(topic.Partitions.Sorted(), func(partition kadm.PartitionDetail) bool {
		replica := dirs.find(partition, false)
		return replica == nil || replica.Size > limit
	})
}
