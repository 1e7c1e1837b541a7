package config

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cordwood/cordwood/logmanager"
)

// Broker holds a broker's static settings. The table of settings says what each field means.
type Broker struct {
	// NodeID is -1 until SetNodeID if no setting gives it.
	NodeID int32
	Rack   string
	// Listeners are those to open. There is at least one.
	Listeners []Listener
	HTTP      HTTP
	// InitialUsers is a secret.
	InitialUsers              string
	FailedAuthenticationDelay time.Duration

	SocketRequestMaxBytes int
	QueuedMaxRequestBytes int64
	Connections           Connections
	// ConnectionsMaxIdle is negative for no limit.
	ConnectionsMaxIdle   time.Duration
	FetchMaxBytes        int32
	FetchSessionSlots    int
	MaxRequestPartitions int32

	AutoCreateTopics         bool
	DeleteTopics             bool
	NumPartitions            int32
	DefaultReplicationFactor int16

	Cluster Cluster

	OffsetsTopic, TransactionsTopic InternalTopic
	Groups                          Groups
	Transactions                    Transactions
	ACL                             ACL
	Quotas                          Quotas

	// Storage lacks only the logger and the metrics.
	Storage logmanager.Options
	// KafkaMetadataDir is metadata.log.dir, or empty. Cordwood keeps nothing there.
	KafkaMetadataDir string

	consumerGroups consumerGroups

	// given holds the valid settings that were not left to their defaults.
	given map[string]string
	// listenerKeys holds the keys in given that belong to one listener, with the strength of their source.
	listenerKeys map[string]int
	// withoutKerberos names the listeners that were to offer GSSAPI too.
	withoutKerberos []string
	// ignored and unknown hold the other keys that were given: Kafka's, and nobody's.
	ignored []string
	unknown []unknownKey
	// emptyFile is the path of a settings file that gave no key.
	emptyFile string
}

type unknownKey struct{ name, origin, suggestion string }

// Load reads and checks a broker's static settings. An error is one line that names the setting and
// where it came from.
func Load(sources Sources) (*Broker, error) {
	inputs, emptyFile, err := sources.read()
	if err != nil {
		return nil, err
	}
	b := &Broker{given: map[string]string{}, listenerKeys: map[string]int{}, emptyFile: emptyFile}
	for _, name := range slices.Sorted(maps.Keys(inputs)) {
		if strings.HasPrefix(name, listenerPrefix) {
			continue
		}
		if err := b.accept(name, inputs[name]); err != nil {
			return nil, fmt.Errorf("%s: %w", inputs[name].origin, err)
		}
	}
	for i := range brokerTable {
		if row := &brokerTable[i]; row.toBroker != nil {
			if v, ok := b.value(row.name); ok {
				row.toBroker(b, v)
			}
		}
	}
	deleteDelay, _ := b.value("log.segment.delete.delay.ms")
	b.Storage.NodeID, b.Storage.DeleteDelay = b.NodeID, deleteDelay.delay()

	if legacy, _ := b.value("broker.id"); legacy.integer >= 0 && legacy.integer != int64(b.NodeID) {
		return nil, fmt.Errorf("node.id is %d but broker.id is %d: remove one of them", b.NodeID, legacy.integer)
	}
	if b.Groups.MinSessionTimeout > b.Groups.MaxSessionTimeout {
		return nil, errors.New("group.min.session.timeout.ms is above group.max.session.timeout.ms, so no member could join a group")
	}
	if err := b.Connections.check(); err != nil {
		return nil, err
	}
	if err := b.consumerGroups.check(b.consumerGroups.defaults, "group."); err != nil {
		return nil, err
	}
	if err := b.resolveListeners(sources.Listen, inputs); err != nil {
		return nil, err
	}
	b.Storage.AwaitClusterID = !b.Cluster.IsLone()
	if _, err := (Layers{Static: b}).logConfig(nil); err != nil {
		return nil, err
	}
	return b, nil
}

// accept sorts one input into given, ignored or unknown, or refuses it.
func (b *Broker) accept(name string, in input) error {
	if s, defined := brokerScope[name]; defined {
		return b.give(s, in.text)
	}
	if err := checkSafeToIgnore(name, in.text); err != nil {
		return err
	}
	switch {
	case name == "metadata.log.dir":
		b.KafkaMetadataDir = strings.TrimSpace(in.text)
	case name == "config.providers" || strings.HasPrefix(name, "config.providers."): // Sources.expand reads them.
	case isKafkaKey(name):
		b.ignored = append(b.ignored, name)
	default:
		return b.acceptUnknown(name, in)
	}
	return nil
}

func (b *Broker) give(s *setting, text string) error {
	if err := s.checkLiteral(text); err != nil {
		return err
	}
	v, err := s.parse(text)
	b.given[s.name] = v.text
	return err
}

func (b *Broker) acceptUnknown(name string, in input) error {
	suggestion := cmp.Or(suggestBrokerKey(name), didYouMean(b.suggestListenerKey(name)))
	if in.strict {
		return fmt.Errorf("%s is not a broker setting%s", quote(name), suggestion)
	}
	if suggestion == "" && strayLine.MatchString(name) {
		name = "(hidden, since it looks like a line of a key)"
	}
	b.unknown = append(b.unknown, unknownKey{name, in.origin, suggestion})
	return nil
}

// strayLine matches what a PEM key leaves behind where a backslash is missing.
var strayLine = regexp.MustCompile(`^[A-Za-z0-9+/]{20,}(-----END)?$`)

// checkLiteral refuses what its writer cannot have meant to be taken as it stands, as in the name of
// a new, empty log directory.
func (s *setting) checkLiteral(text string) error {
	const unexpanded = "variables are not expanded, so write the value itself, or use one of Kafka's config.providers"
	var problem string
	switch isDirs := s.name == "log.dir" || s.name == "log.dirs"; {
	case s.isSecret() && (placeholder.MatchString(text) || shellVariable.MatchString(text)):
		return fmt.Errorf("%s holds a ${...}: %s", s.name, unexpanded)
	case s.isSecret(), strings.HasSuffix(s.name, "ssl.principal.mapping.rules"):
		return nil
	case strings.Contains(text, "${"):
		problem = unexpanded
	case strings.HasPrefix(text, `"`) || strings.HasPrefix(text, "'"):
		problem = "quotes would be part of the value, so leave them out"
	case strings.Contains(text, " #") || strings.Contains(text, "\t#"):
		problem = "a comment needs a line of its own"
	case isDirs && strings.Contains(text, ";"):
		problem = "separate directories with commas"
	case isDirs && slices.ContainsFunc(splitList(text), func(dir string) bool { return dir[0] == '~' }):
		problem = "~ is not expanded, so write the whole path"
	default:
		return nil
	}
	return fmt.Errorf("%s cannot be %s: %s", s.name, quote(text), problem)
}

var shellVariable = regexp.MustCompile(`\$\{\w+\}`)

// value returns a static setting or its default, or false if it has neither.
func (b *Broker) value(name string) (value, bool) {
	s := brokerScope[name]
	text, given := b.given[name]
	if !given {
		text = s.fallback
	}
	v, ok := s.kind.read(text)
	return v, ok && (given || s.hasDefault())
}

// SetNodeID records the id that the log directories turned out to have. It must be called before b
// is shared.
func (b *Broker) SetNodeID(id int32) {
	b.NodeID = id
	b.given["node.id"] = strconv.Itoa(int(id))
	b.given["broker.id"] = b.given["node.id"]
}

// Warn logs the keys that were given and have no effect. Their values may be secrets, and are not
// kept.
func (b *Broker) Warn(logger *slog.Logger) {
	if b.emptyFile != "" {
		logger.Warn("the settings file holds no settings", "file", b.emptyFile)
	}
	if len(b.ignored) > 0 {
		logger.Warn("ignoring Kafka settings that do not apply here", "settings", strings.Join(b.ignored, ", "))
	}
	b.warnOfListeners(logger)
	b.warnOfAuthorizer(logger)
	for _, key := range b.unknown {
		logger.Warn("ignoring an unknown setting"+key.suggestion, "setting", key.name, "from", key.origin)
	}
}
