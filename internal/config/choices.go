package config

import "slices"

// TopicChoices returns every public topic key, with the words that it takes if it takes only some.
func TopicChoices() map[string][]string { return topicScope.choices() }

// BrokerChoices is TopicChoices for a broker's keys.
func BrokerChoices() map[string][]string { return brokerScope.choices() }

func (s scope) choices() map[string][]string {
	choices := map[string][]string{}
	for name, row := range s {
		if !row.internal {
			choices[name] = slices.DeleteFunc(slices.Clone(row.kind.words), func(word string) bool {
				_, accepted := row.kind.read(word)
				return !accepted
			})
		}
	}
	return choices
}
