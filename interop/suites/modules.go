//go:build never

package suites

// These imports keep in go.mod and go.sum what the suites need.
import (
	_ "github.com/segmentio/kafka-go"
	_ "github.com/segmentio/kafka-go/compress"
	_ "github.com/segmentio/kafka-go/sasl"
	_ "github.com/segmentio/kafka-go/sasl/scram"
	_ "github.com/segmentio/kafka-go/topics"
	_ "github.com/twmb/franz-go/pkg/kgo"
)
