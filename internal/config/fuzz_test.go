package config

import (
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/fuzzing"
)

// FuzzAlter covers the values that clients give to settings.
func FuzzAlter(f *testing.F) {
	for n, sample := range samples {
		f.Add(uint8(3*n), uint8(n), sample)
	}
	static, err := Load(Sources{})
	if err != nil {
		f.Fatal(err)
	}
	layers, names := Layers{Static: static}, topicScope.names()
	f.Fuzz(func(t *testing.T, setting, op uint8, text string) {
		fuzzing.Bound(t, fuzzing.SmallBytes, []byte(text))
		change := Change{Name: names[int(setting)%len(names)], Op: kmsg.IncrementalAlterConfigOp(op % 4), Value: &text}
		altered, err := layers.AlterTopic(nil, []Change{change})
		if err == nil {
			_, err = layers.LogConfig(altered)
		}
		change.Name = topicScope[change.Name].broker
		_, brokerErr := layers.AlterBroker(nil, []Change{change})
		for _, err := range []error{err, brokerErr} {
			if err != nil && strings.ContainsAny(err.Error(), "\n\x1b") {
				t.Errorf("the error is not one line of text: %q", err)
			}
		}
	})
}
