package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/cordwood/cordwood/internal/extension"
)

// allPartitions is the default of --partition.
const allPartitions = -1

// protocolPrefix may come before an address, as in a broker's settings. It has no effect.
var protocolPrefix = regexp.MustCompile(`(SASL_)?(PLAINTEXT|SSL)://`)

// clientOptions are the flags of every command that talks to a broker.
type clientOptions struct {
	bootstrap string
	timeout   time.Duration
	// flag is where the address came from, if that is not --bootstrap-server.
	flag     string
	security *commandConfig
}

// other returns the options for a second cluster, whose address is the value of a flag. It never gets
// the first one's credentials.
func (o *clientOptions) other(flag, address string, security *commandConfig) clientOptions {
	return clientOptions{bootstrap: address, timeout: o.timeout, flag: flag, security: security}
}

func (o *clientOptions) addFlags(cmd *cobra.Command) {
	flags := cmd.PersistentFlags()
	flags.StringVarP(&o.bootstrap, "bootstrap-server", "b", "localhost:9092", "the broker's `HOST:PORT`")
	o.timeout = 30 * time.Second
	flags.Var((*durationFlag)(&o.timeout), "timeout", "how long to wait for the broker to answer")
	o.security = addCommandConfigFlag(cmd, "command-config", "the broker")
}

// connect returns a client that has reached a broker once. Left alone, a client would retry a wrong
// address in silence.
func (o *clientOptions) connect(ctx context.Context, extra ...kgo.Opt) (*kgo.Client, error) {
	if o.timeout < time.Second {
		return nil, usagef("--timeout must be at least 1s")
	}
	seeds := strings.FieldsFunc(protocolPrefix.ReplaceAllString(o.bootstrap, ""), func(r rune) bool { return r == ',' || r == ' ' })
	if len(seeds) == 0 || strings.Contains(strings.Join(seeds, ""), "/") {
		return nil, usagef("%s takes HOST:PORT, not %q", cmp.Or(o.flag, "--bootstrap-server"), o.bootstrap)
	}
	security, err := o.security.load()
	if err != nil {
		return nil, err
	}
	client, err := kgo.NewClient(slices.Concat(extension.ClientOptions(), []kgo.Opt{
		kgo.SeedBrokers(seeds...),
		kgo.ClientID("cordwood-cli"),
		kgo.DisableClientMetrics(),
		kgo.RetryTimeout(o.timeout / 4),
		kgo.MetadataMinAge(100 * time.Millisecond),
	}, security.Options(), extra)...)
	if err != nil {
		return nil, usageError{err}
	}
	ctx, cancel := context.WithTimeout(ctx, o.timeout)
	defer cancel()
	if err := client.Ping(ctx); err != nil {
		client.Close()
		if cause := security.Explain(err); cause != nil {
			return nil, fmt.Errorf("cannot connect to the broker at %s: %w (%s)", o.bootstrap, cause, o.security)
		}
		if errno, ok := errors.AsType[syscall.Errno](err); ok {
			err = errno
		} else if ctx.Err() != nil {
			err = fmt.Errorf("no answer in Kafka's protocol within %v", o.timeout)
		}
		if o.flag != "" {
			return nil, fmt.Errorf("cannot reach a broker at %s: %w; check %s", o.bootstrap, err, o.flag)
		}
		return nil, fmt.Errorf("cannot reach a broker at %s: %w; start one with \"broker serve\", or give its address with -b",
			o.bootstrap, err)
	}
	return client, nil
}

// administer runs a short exchange with the broker, within the timeout.
func (o *clientOptions) administer(cmd *cobra.Command, exchange func(context.Context, *kadm.Client) error) error {
	return o.exchange(cmd, func(ctx context.Context, client *kgo.Client) error { return exchange(ctx, o.admin(client)) })
}

// admin returns a client whose requests tell the broker the timeout.
func (o *clientOptions) admin(client *kgo.Client) *kadm.Client {
	admin := kadm.NewClient(client)
	admin.SetTimeoutMillis(int32(min(o.timeout, time.Hour).Milliseconds()))
	return admin
}

// exchange is administer with a plain client.
func (o *clientOptions) exchange(cmd *cobra.Command, exchange func(context.Context, *kgo.Client) error) error {
	client, err := o.connect(cmd.Context())
	if err != nil {
		return err
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(cmd.Context(), o.timeout)
	defer cancel()
	return exchange(ctx, client)
}

// refusal words a broker's error. The broker's own message says more than the text of the code.
func refusal(action string, err error, message string) error {
	code, isKafkas := errors.AsType[*kerr.Error](err)
	switch {
	case err == nil:
		return nil
	case isKafkas && message != "":
		return &extension.Error{Code: code.Code, Message: fmt.Sprintf("cannot %s: %s (%s)", action, strings.TrimSuffix(message, "."), code.Message)}
	case errors.Is(err, kerr.UnknownTopicOrPartition):
		return refusal(action, err, `there is no such topic; see "broker topic list" and "broker topic create"`)
	case errors.Is(err, kerr.LeaderNotAvailable):
		return refusal(action, err, "the partition is offline, and the broker's log says why")
	case errors.Is(err, kerr.KafkaStorageError):
		return refusal(action, err, "the broker's disk is full or has failed, and its log says which")
	case errors.Is(err, kerr.InvalidTopicException):
		return refusal(action, err, "a name is up to 249 ASCII letters, digits, '.', '_' and '-', "+
			"and must differ from other topics in more than '.' and '_'")
	}
	return fmt.Errorf("cannot %s: %w", action, err)
}

// partitionFlag is the value of --partition.
type partitionFlag int32

func (*partitionFlag) Type() string { return "N" }

func (p *partitionFlag) String() string {
	if *p == allPartitions {
		return ""
	}
	return strconv.Itoa(int(*p))
}

func (p *partitionFlag) Set(text string) error {
	index, err := strconv.ParseUint(text, 10, 31)
	if err != nil {
		return errors.New("partitions are numbered from 0")
	}
	*p = partitionFlag(index)
	return nil
}

// addPartitionFlag leaves partition at allPartitions unless the flag is given.
func addPartitionFlag(cmd *cobra.Command, partition *int32, usage string) {
	*partition = allPartitions
	cmd.Flags().VarP((*partitionFlag)(partition), "partition", "p", usage)
}

// lookUpTopic returns a topic that exists and has the given partition, which may be allPartitions.
func lookUpTopic(ctx context.Context, admin *kadm.Client, name string, partition int32) (kadm.TopicDetail, error) {
	topics, err := admin.ListTopicsWithInternal(ctx, name)
	if err == nil {
		err = topics[name].Err
	}
	if err != nil {
		return kadm.TopicDetail{}, refusal(fmt.Sprintf("find topic %q", name), err, "")
	}
	topic := topics[name]
	if _, found := topic.Partitions[partition]; !found && partition != allPartitions {
		return topic, fmt.Errorf("topic %q has no partition %d; its last is %d", name, partition, len(topic.Partitions)-1)
	}
	return topic, nil
}

// span holds a partition's first offset and the one after its last.
type span struct {
	start, end int64
	err        error
}

// listSpans returns a span for each partition of a topic, in order.
func listSpans(ctx context.Context, admin *kadm.Client, topic kadm.TopicDetail) []span {
	starts, startErr := admin.ListStartOffsets(ctx, topic.Topic)
	ends, endErr := admin.ListEndOffsets(ctx, topic.Topic)
	spans := make([]span, len(topic.Partitions))
	for _, partition := range topic.Partitions.Sorted() {
		start, hasStart := starts.Lookup(topic.Topic, partition.Partition)
		end, hasEnd := ends.Lookup(topic.Topic, partition.Partition)
		err := cmp.Or(partition.Err, start.Err, end.Err)
		if !hasStart || !hasEnd {
			err = cmp.Or(err, startErr, endErr, error(kerr.LeaderNotAvailable))
		}
		spans[partition.Partition] = span{start: start.Offset, end: end.Offset, err: err}
	}
	return spans
}
