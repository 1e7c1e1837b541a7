package config

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const listenerPrefix = "listener.name."

// listenerView reads settings as they apply to a listener or, if it is set, to one of its mechanisms.
type listenerView struct {
	broker              *Broker
	listener, mechanism string
}

// key returns the strongest key for a setting.
func (v listenerView) key(name string) string {
	return listenerPrefix + strings.ToLower(strings.TrimSuffix(v.listener+"."+v.mechanism, ".")) + "." + name
}

// find returns the strongest key that is given.
func (v listenerView) find(name string) (key string, given bool) {
	for _, key := range []string{v.key(name), listenerView{listener: v.listener}.key(name), name} {
		if _, given := v.broker.given[key]; given {
			return key, true
		}
	}
	return name, false
}

func (v listenerView) value(name string) value {
	s := brokerScope[name]
	text := s.fallback
	if key, given := v.find(name); given {
		text = v.broker.given[key]
	}
	parsed, _ := s.kind.read(text)
	return parsed
}

// splitListenerKey cuts listener.name.OWNER.KEY for a KEY in the table, or returns nil.
func splitListenerKey(name string, table []setting) (owner string, _ *setting) {
	rest, prefixed := strings.CutPrefix(name, listenerPrefix)
	for i := range table {
		if owner, found := strings.CutSuffix(rest, "."+table[i].name); prefixed && found {
			return owner, &table[i]
		}
	}
	return "", nil
}

// viewOf finds the listener, and any mechanism, that a key names. Case and the kind of separator do
// not count, since a variable with too few underscores must not leave a listener less protected.
func (b *Broker) viewOf(owner string) (listenerView, bool) {
	loose := strings.NewReplacer("_", ".", "-", ".")
	var match listenerView
	listeners := b.Listeners
	if !b.Cluster.IsLone() { // A node that has not opened it is still its client.
		listeners = append(slices.Clip(listeners), Listener{Name: b.Cluster.Controllers.Listener})
	}
	for _, listener := range listeners {
		for _, mechanism := range []string{"", Plain, ScramSHA256, ScramSHA512, OAuthBearer} {
			view := listenerView{b, listener.Name, mechanism}
			given := listenerPrefix + strings.ToLower(owner) + "."
			if view.key("") == given {
				return view, true
			} else if loose.Replace(view.key("")) == loose.Replace(given) {
				match = view
			}
		}
	}
	return match, match.broker != nil
}

// acceptForListener is accept for a key that starts with listenerPrefix. The listeners have their names.
func (b *Broker) acceptForListener(name string, in input) error {
	owner, s := splitListenerKey(name, slices.Concat(listenerTable, securitySafeguards))
	view, open := b.viewOf(owner)
	if s == nil || !open {
		return b.acceptUnused(name, in)
	}
	own := *s
	own.name = view.key(s.name)
	if brokerScope[s.name] == nil {
		b.ignored = append(b.ignored, name)
		_, err := own.parse(in.text)
		return err
	}
	if view.mechanism != "" && strings.HasPrefix(s.name, "ssl.") {
		return fmt.Errorf("%s cannot differ by mechanism: write %s", s.name, listenerView{listener: view.listener}.key(s.name))
	}
	if earlier, given := b.listenerKeys[own.name]; given && earlier > in.strength {
		return nil
	}
	b.listenerKeys[own.name] = in.strength
	return b.give(&own, in.text)
}

// acceptUnused takes a slip in the key of an open listener for what it is.
func (b *Broker) acceptUnused(name string, in input) error {
	for i := len(listenerPrefix); i < len(name); i++ {
		if name[i] == '.' && isKafkaKey(name[i+1:]) {
			b.ignored = append(b.ignored, name)
			return nil
		}
	}
	return b.acceptUnknown(name, in)
}

// suggestListenerKey returns the key of an open listener that name is most likely a slip for, or "".
func (b *Broker) suggestListenerKey(name string) string {
	var candidates []string
	for _, listener := range b.Listeners {
		for _, s := range listenerTable {
			candidates = append(candidates, listenerView{listener: listener.Name}.key(s.name))
		}
	}
	return nearest(name, candidates)
}

// describeListenerKeys returns the settings that single listeners have.
func (b *Broker) describeListenerKeys() (entries []Entry) {
	for _, name := range slices.Sorted(maps.Keys(b.listenerKeys)) {
		_, s := splitListenerKey(name, listenerTable)
		own := *s
		own.name = name
		chain := []link{{&own, b.given[name], kmsg.ConfigSourceStaticBrokerConfig, 1}}
		entry := own.describe(chain, append(chain, Layers{Static: b}.brokerChain([]synonym{{s.name, 1}})...))
		entry.ReadOnly = true
		entries = append(entries, entry)
	}
	return entries
}

// TakeReloads picks out the changes that set a listener's key store or trust store to what it already
// is, which is how Kafka's operators ask for the files to be read again. It returns those listeners and
// the other changes. An error wraps a Kafka error.
func (b *Broker) TakeReloads(changes []Change) (listeners []string, others []Change, _ error) {
	for _, change := range changes {
		owner, s := splitListenerKey(change.Name, listenerTable)
		if s == nil || change.Op != kmsg.IncrementalAlterConfigOpSet || change.Value == nil ||
			!strings.HasPrefix(s.name, "ssl.key") && !strings.HasPrefix(s.name, "ssl.truststore.") {
			others = append(others, change)
			continue
		}
		view, _ := b.viewOf(owner)
		if !slices.ContainsFunc(b.Listeners, func(l Listener) bool { return l.Name == view.listener }) {
			return nil, nil, fmt.Errorf("%w: this node has no listener %s", kerr.InvalidConfig, quote(owner))
		}
		if !strings.HasSuffix(s.name, ".type") && strings.TrimSpace(*change.Value) != view.value(s.name).text {
			return nil, nil, fmt.Errorf("%w: %s is read only at the start; to renew a certificate, replace the file, which is then reloaded",
				kerr.InvalidRequest, view.key(s.name))
		}
		if !slices.Contains(listeners, view.listener) {
			listeners = append(listeners, view.listener)
		}
	}
	return listeners, others, nil
}
