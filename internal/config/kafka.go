package config

import (
	_ "embed"
	"fmt"
	"slices"
	"strings"
)

// kafkaKeys lists, one a line, the broker keys of Kafka 4.4 and the common ones of earlier releases.
//
//go:embed kafka_keys.txt
var kafkaKeys string

// kafkaKeyPrefixes start families of keys that have no fixed list.
var kafkaKeyPrefixes = []string{listenerPrefix, "config.providers.", "rlmm.config.", "rsm.config.", "zookeeper.", "confluent."}

func isKafkaKey(name string) bool {
	return slices.Contains(strings.Fields(kafkaKeys), name) ||
		slices.ContainsFunc(kafkaKeyPrefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}

var (
	noPlugin = anyText.only("", "Java plug-ins cannot be loaded, so the rules that it enforces would not hold")
)

// safeguards are the keys that have no effect here and can ask for security or for the safety of
// data. Ignoring one would leave the operator believing in a protection that is not there, so each
// may have only a value that asks for none.
var safeguards = []setting{
	{name: "create.topic.policy.class.name", kind: noPlugin},
	{name: "client.quota.callback.class", kind: noPlugin},
	{name: "alter.config.policy.class.name", kind: noPlugin},
	{name: "remote.log.storage.system.enable", kind: boolean.only("false", noTieredData)},
}

func checkSafeToIgnore(name, text string) error {
	for _, safeguard := range slices.Concat(safeguards, securitySafeguards) {
		if safeguard.name == name {
			_, err := safeguard.parse(text)
			return err
		}
	}
	return nil
}

// suggestBrokerKey returns the end of a sentence that proposes a key, or "".
func suggestBrokerKey(name string) string {
	if s, isTopicKey := topicScope[name]; isTopicKey && s.broker != "" {
		return didYouMean(s.broker)
	}
	return didYouMean(nearest(name, append(brokerScope.names(), strings.Fields(kafkaKeys)...)))
}

// SuggestTopicKey returns the end of a sentence that proposes a topic key in place of name, or "".
func SuggestTopicKey(name string) string {
	for _, row := range topicTable {
		if slices.ContainsFunc(row.brokerKeys(), func(key synonym) bool { return key.name == name }) {
			return didYouMean(row.name)
		}
	}
	return didYouMean(nearest(name, topicScope.names()))
}

func didYouMean(name string) string {
	if name == "" {
		return ""
	}
	return fmt.Sprintf("; did you mean %s?", name)
}

// nearest returns the candidate that name most likely is a slip for, or "". Case and the kind of
// separator do not count.
func nearest(name string, candidates []string) string {
	name = strings.NewReplacer("_", ".", "-", ".").Replace(strings.ToLower(name))
	best, bestDistance := "", min(3, len(name)/4)+1
	for _, candidate := range candidates {
		if max(len(name)-len(candidate), len(candidate)-len(name)) >= bestDistance {
			continue
		}
		if distance := editDistance(name, candidate); distance < bestDistance {
			best, bestDistance = candidate, distance
		}
	}
	return best
}

// editDistance is the Levenshtein distance, in bytes.
func editDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			substitution := diagonal
			if a[i] != b[j] {
				substitution++
			}
			diagonal = row[j+1]
			row[j+1] = min(substitution, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
