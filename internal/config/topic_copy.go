package config

// CheckTopicSetting says why no topic could have a setting, whatever its others are.
func CheckTopicSetting(name, text string) error {
	s, err := topicSetting(name)
	if err == nil {
		_, err = s.parse(text)
	}
	return err
}
