// Package config defines every broker and topic setting, under Kafka's names and with Kafka's
// meanings. Load reads a broker's static settings. Layers puts the dynamic and topic settings on top
// of them, to answer DescribeConfigs and to configure each log.
package config

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/log"
)

// setting defines one key.
type setting struct {
	name string
	kind kind
	// fallback is the default. Without one the setting is null, unless it is a list that may be empty.
	fallback string
	doc      string
	// internal settings are described only once they are set.
	internal bool

	// broker is the key that gives a topic or group setting its default. A topic's row defines it too.
	broker string
	// brokerKind replaces kind for the broker key, where that accepts less.
	brokerKind *kind
	// orElse lists the broker keys that count, in order, while broker is not set.
	orElse []synonym
	// toLog applies a topic setting. It is nil where the only accepted values ask for nothing.
	toLog func(*log.Config, value)
	// inGroup finds the field that a group setting fills.
	inGroup func(*GroupSettings) *time.Duration

	// toBroker applies a broker setting that is read once, at the start.
	toBroker func(*Broker, value)
	// dynamic is true of the broker keys that topic settings define, and of the throttles.
	dynamic bool
}

// synonym is another key for the same thing. Its value counts unitMs milliseconds.
type synonym struct {
	name   string
	unitMs int64
}

// value is a parsed setting. Apart from text, only the field of its kind is filled.
type value struct {
	// text is the canonical spelling.
	text    string
	integer int64
	real    float64
	boolean bool
	list    []string
}

// duration reads the value as milliseconds. Negative ones and those beyond 292 years mean never.
func (v value) duration() time.Duration {
	if v.integer < 0 || v.integer > int64(log.Forever/time.Millisecond) {
		return log.Forever
	}
	return time.Duration(v.integer) * time.Millisecond
}

// delay is duration for an option whose zero stands for its default, and which is negative for none.
func (v value) delay() time.Duration {
	if v.integer <= 0 {
		return -1
	}
	return v.duration()
}

// times converts a value in a synonym's unit to milliseconds. Such values fit in 32 bits.
func (v value) times(unitMs int64) value {
	if unitMs > 1 {
		v.integer = max(-1, v.integer*unitMs)
		v.text = strconv.FormatInt(v.integer, 10)
	}
	return v
}

// kind is a type together with the values that it accepts.
type kind struct {
	configType kmsg.ConfigType
	// accepts completes "it must be", in errors and in the manual.
	accepts string
	// reason explains a limit that Kafka does not have.
	reason string
	// words are the values that it names, if it takes only some. read may refuse a few of them.
	words []string
	read  func(text string) (value, bool)
}

func (k kind) parse(text string) (value, error) {
	if v, ok := k.read(strings.TrimSpace(text)); ok {
		return v, nil
	}
	if k.reason != "" {
		return value{}, fmt.Errorf("it must be %s, because %s", k.accepts, k.reason)
	}
	return value{}, errors.New("it must be " + k.accepts)
}

// where narrows a kind.
func (k kind) where(accepts string, allowed func(value) bool) kind {
	read := k.read
	k.accepts = accepts
	k.read = func(text string) (value, bool) {
		v, ok := read(text)
		return v, ok && allowed(v)
	}
	return k
}

// only narrows a kind to the one value that asks for nothing that is missing.
func (k kind) only(text, reason string) kind {
	accepts := text
	if text == "" {
		accepts = "empty"
	}
	return k.where(accepts, func(v value) bool { return v.text == text }).because(reason)
}

// ignoringCase reads a value as if it were in lower case.
func (k kind) ignoringCase() kind {
	read := k.read
	k.read = func(text string) (value, bool) { return read(strings.ToLower(text)) }
	return k
}

func (k kind) because(reason string) kind {
	k.reason = reason
	return k
}

func integerKind(configType kmsg.ConfigType, least, most int64) kind {
	accepts := fmt.Sprintf("a whole number from %d to %d", least, most)
	if most == math.MaxInt64 {
		accepts = fmt.Sprintf("a whole number, at least %d", least)
	}
	return kind{configType: configType, accepts: accepts, read: func(text string) (value, bool) {
		n, err := strconv.ParseInt(text, 10, 64)
		return value{text: strconv.FormatInt(n, 10), integer: n}, err == nil && least <= n && n <= most
	}}
}

func intBetween(least, most int64) kind { return integerKind(kmsg.ConfigTypeInt, least, most) }
func intFrom(least int64) kind          { return intBetween(least, math.MaxInt32) }
func longFrom(least int64) kind         { return integerKind(kmsg.ConfigTypeLong, least, math.MaxInt64) }

// orUnlimited narrows an integer kind to -1 and the positive numbers.
func (k kind) orUnlimited() kind {
	return k.where("a positive whole number, or -1 for no limit", func(v value) bool { return v.integer != 0 })
}

// double accepts only decimal notation, which every Kafka client can read back.
func double(accepts string, allowed func(float64) bool) kind {
	return kind{configType: kmsg.ConfigTypeDouble, accepts: accepts, read: func(text string) (value, bool) {
		x, err := strconv.ParseFloat(text, 64)
		return value{text: text, real: x}, err == nil && strings.Trim(text, "0123456789.eE+-") == "" && allowed(x)
	}}
}

func oneOf(choices ...string) kind {
	k := anyText
	k.words = choices
	return k.where("one of "+strings.Join(choices, ", "), func(v value) bool {
		return slices.Contains(choices, v.text)
	})
}

func listOf(choices ...string) kind {
	k := anyList
	k.words = choices
	return k.where("a list of "+strings.Join(choices, ", "), func(v value) bool {
		return !slices.ContainsFunc(v.list, func(item string) bool { return !slices.Contains(choices, item) })
	})
}

var (
	boolean = kind{configType: kmsg.ConfigTypeBoolean, accepts: "true or false", words: []string{"true", "false"}, read: func(text string) (value, bool) {
		text = strings.ToLower(text)
		return value{text: text, boolean: text == "true"}, text == "true" || text == "false"
	}}
	anyText = kind{configType: kmsg.ConfigTypeString, accepts: "text", read: func(text string) (value, bool) {
		return value{text: text}, true
	}}
	anyList = kind{configType: kmsg.ConfigTypeList, accepts: "a list", read: func(text string) (value, bool) {
		items := splitList(text)
		return value{text: strings.Join(items, ","), list: items}, true
	}}
	nonEmptyList = anyList.where("a list of one or more", func(v value) bool { return len(v.list) > 0 })
)

// splitList returns the items of a comma-separated list, without blanks and repeats.
func splitList(text string) []string {
	var items []string
	seen := map[string]bool{}
	for item := range strings.SplitSeq(text, ",") {
		if item = strings.TrimSpace(item); item != "" && !seen[item] {
			items, seen[item] = append(items, item), true
		}
	}
	return items
}

func (s *setting) hasDefault() bool {
	return s.fallback != "" || s.kind.configType == kmsg.ConfigTypeList && s.kind.allowsEmpty()
}

func (s *setting) isSecret() bool { return s.kind.configType == kmsg.ConfigTypePassword }

func (k kind) allowsEmpty() bool {
	_, ok := k.read("")
	return ok
}

// parse reads a value of the setting, and names both in its error.
func (s *setting) parse(text string) (value, error) {
	v, err := s.kind.parse(text)
	if err != nil {
		return value{}, fmt.Errorf("%s cannot be %s: %w", s.name, quote(text), err)
	}
	return v, nil
}

// quote makes a user's text safe and short enough for one line.
func quote(text string) string {
	const maxRunes = 200
	return fmt.Sprintf("%.*q", maxRunes, text)
}
