package config

import (
	"errors"
	"strings"
)

// CheckTopicSetting says why no topic could take a setting from another cluster, whatever its others are.
func CheckTopicSetting(name, text string) error {
	if listsReplicas(name) && text != "" {
		return errors.New("it is about the brokers of another cluster")
	}
	s, err := topicSetting(name)
	if err == nil {
		_, err = s.parse(text)
	}
	return err
}

// CheckDynamicSetting is CheckTopicSetting for a broker's settings that are made at run time.
func CheckDynamicSetting(name, text string) error {
	s, err := dynamicSetting(name)
	if err == nil {
		_, err = s.parse(text)
	}
	return err
}

// CheckGroupSetting is CheckTopicSetting for a group.
func CheckGroupSetting(name, text string) error {
	s, err := groupSetting(name)
	if err == nil {
		_, err = s.parse(text)
	}
	return err
}

// IsOwnSetting reports whether a topic or broker setting is one that does something here and that Kafka lacks.
func IsOwnSetting(name string) bool {
	if s, defined := topicScope[name]; defined {
		return !isKafkaKey(s.broker) && s.kind.reason == "" && !listsReplicas(name) && !strings.HasPrefix(name, "internal.")
	}
	return brokerScope[name] != nil && !isKafkaKey(name)
}

func listsReplicas(name string) bool {
	return name == LeaderThrottle.replicasKey() || name == FollowerThrottle.replicasKey()
}
