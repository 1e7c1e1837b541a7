package api

import (
	"math/rand/v2"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/fuzzing"
)

// fill gives every field a random value.
func fill(value reflect.Value, random *rand.Rand) {
	switch value.Kind() {
	case reflect.String:
		value.SetString(strings.Repeat("s", random.IntN(200)))
	case reflect.Pointer:
		if random.IntN(4) > 0 {
			value.Set(reflect.New(value.Type().Elem()))
			fill(value.Elem(), random)
		}
	case reflect.Slice:
		if count := random.IntN(5) - 1; count >= 0 {
			value.Set(reflect.MakeSlice(value.Type(), count, count))
		}
		for i := range value.Len() {
			fill(value.Index(i), random)
		}
	case reflect.Struct:
		if tags, ok := value.Addr().Interface().(*kmsg.Tags); ok {
			tags.Set(77, []byte("unknown"))
			return
		}
		for _, field := range value.Fields() {
			fill(field, random)
		}
	default:
		alter(value)
	}
}

// elements counts what a decoded request holds as a census should.
func elements(value reflect.Value) (count int) {
	switch kind := value.Type(); {
	case kind == reflect.TypeFor[kmsg.Tags]():
		return tagElements * value.Addr().Interface().(*kmsg.Tags).Len()
	case kind.Kind() == reflect.Pointer && !value.IsNil():
		return elements(value.Elem())
	case kind.Kind() == reflect.Slice && kind != reflect.TypeFor[[]byte]():
		for i := range value.Len() {
			count += 1 + elements(value.Index(i))
		}
	case kind.Kind() == reflect.Struct:
		for _, field := range value.Fields() {
			count += elements(field)
		}
	}
	return count
}

func TestCensusAgreesWithKmsgOnEveryRequest(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, row := range table() {
		for version := row.minVersion; version <= row.maxVersion && row.key != kmsg.Fetch; version++ { // Fetch counts for itself.
			for range 20 {
				sent, decoded := row.key.Request(), row.key.Request()
				fill(reflect.ValueOf(sent).Elem(), random)
				sent.SetVersion(version)
				decoded.SetVersion(version)
				body := sent.AppendTo(nil)
				if err := decoded.ReadFrom(body); err != nil {
					t.Fatalf("%s v%d: %v", row.name(), version, err)
				}
				got, want := takeCensus(keyVersion{row.key, version}, sent.IsFlexible(), body), elements(reflect.ValueOf(decoded))
				if !got.Ok() || len(got.Src) > 0 || got.elements != want {
					t.Fatalf("%s v%d: counted %d of %d elements, and left %d bytes", row.name(), version, got.elements, want, len(got.Src))
				}
			}
		}
	}
}

func TestNoTenantKeepsMoreThanItsShareOfSessions(t *testing.T) {
	for name, test := range map[string]struct{ slots, partitions int }{
		"slots":      {10, 1},
		"partitions": {1000, maxSessionPartitions / 10},
	} {
		cache := &sessionCache{slots: test.slots, gauge: newMetrics(nil).fetchSessions, sessions: map[int32]*fetchSession{}, tenants: map[tenantKey]*tenant{}}
		greedy, other := tenantKey{"User:a", netip.IPv6Loopback()}, tenantKey{"User:b", netip.IPv6Loopback()}
		for _, key := range []tenantKey{greedy, other, greedy} {
			for range 20 {
				cache.open(key, true, test.partitions, time.Now())
			}
		}
		if first, second := len(cache.tenants[greedy].sessions), len(cache.tenants[other].sessions); first != 5 || second != 5 {
			t.Errorf("short of %s: the tenants have %d and %d sessions, want 5 each", name, first, second)
		}
	}
}

// FuzzCensus requires that no body holds more elements than were counted in it.
func FuzzCensus(f *testing.F) {
	rows, random := slices.DeleteFunc(table(), func(r row) bool { return r.key == kmsg.Fetch }), rand.New(rand.NewPCG(1, 2))
	for n, row := range rows {
		request := row.key.Request()
		fill(reflect.ValueOf(request).Elem(), random)
		request.SetVersion(row.maxVersion)
		f.Add(uint8(n), uint8(row.maxVersion), request.AppendTo(nil))
	}
	f.Fuzz(func(t *testing.T, number, version uint8, body []byte) {
		fuzzing.Bound(t, fuzzing.SmallBytes, body)
		row := rows[int(number)%len(rows)]
		request := row.key.Request()
		request.SetVersion(min(max(int16(version), row.minVersion), row.maxVersion))
		counted := takeCensus(keyVersion{row.key, request.GetVersion()}, request.IsFlexible(), body)
		if request.ReadFrom(body) == nil && counted.elements < elements(reflect.ValueOf(request)) {
			t.Errorf("%s v%d: only %d elements were counted", row.name(), request.GetVersion(), counted.elements)
		}
	})
}
