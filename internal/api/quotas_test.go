package api_test

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/extension"
)

const (
	produceRate = "producer_byte_rate"
	consumeRate = "consumer_byte_rate"
)

// dayLongWindows give a quota of 1 an allowance of 86,400 bytes that no test outlasts.
var dayLongWindows = settings{"quota.window.num": "2", "quota.window.size.seconds": "86400"}

// quotaEntry takes an entity as in "user=alice client-id", where no name means the default. A value of 0 removes.
func quotaEntry(entity, key string, value float64) kmsg.AlterClientQuotasRequestEntry {
	entry := kmsg.AlterClientQuotasRequestEntry{Ops: []kmsg.AlterClientQuotasRequestEntryOp{{Key: key, Value: value, Remove: value == 0}}}
	for part := range strings.FieldsSeq(entity) {
		entityType, name, named := strings.Cut(part, "=")
		if entry.Entity = append(entry.Entity, kmsg.AlterClientQuotasRequestEntryEntity{Type: entityType}); named {
			entry.Entity[len(entry.Entity)-1].Name = &name
		}
	}
	return entry
}

func (c *conn) alterQuotas(want *kerr.Error, entries ...kmsg.AlterClientQuotasRequestEntry) {
	c.t.Helper()
	for i, answer := range ask(c, &kmsg.AlterClientQuotasRequest{Entries: entries}).Entries {
		expectCode(c.t, fmt.Sprintf("%+v", entries[i]), answer.ErrorCode, want)
	}
}

// quotas takes a filter in the form of an entity, in which the name * matches any.
func (c *conn) quotas(filter string, strict bool) (found []string) {
	c.t.Helper()
	request := &kmsg.DescribeClientQuotasRequest{Strict: strict}
	for _, part := range quotaEntry(filter, "", 0).Entity {
		component := kmsg.DescribeClientQuotasRequestComponent{EntityType: part.Type, Match: part.Name}
		if part.Name == nil {
			component.MatchType = kmsg.QuotasMatchTypeDefault
		} else if *part.Name == "*" {
			component.MatchType, component.Match = kmsg.QuotasMatchTypeAny, nil
		}
		request.Components = append(request.Components, component)
	}
	response := ask(c, request)
	expectCode(c.t, filter, response.ErrorCode, nil)
	for _, entry := range response.Entries {
		var words []string
		for _, part := range entry.Entity {
			words = append(words, *cmp.Or(part.Name, new("default-"+part.Type)))
		}
		for _, value := range entry.Values {
			words = append(words, fmt.Sprint(value.Value))
		}
		found = append(found, strings.Join(words, " "))
	}
	slices.Sort(found)
	return found
}

func TestQuotasAreKeptAndFiltered(t *testing.T) {
	s := start(t, nil)
	s.dial().eachVersion(kmsg.AlterClientQuotas, func(_ *testing.T, c *conn, _ int16) {
		c.alterQuotas(nil, quotaEntry("user=alice", produceRate, 1), quotaEntry("client-id=app user=alice", produceRate, 2),
			quotaEntry("user client-id", produceRate, 3), quotaEntry("client-id=app", produceRate, 4), quotaEntry("user=gone", produceRate, 5))
		c.alterQuotas(nil, quotaEntry("user=alice", consumeRate, 6), quotaEntry("user=gone", produceRate, 0), quotaEntry("user=never", consumeRate, 0))
		ask(c, &kmsg.AlterClientQuotasRequest{ValidateOnly: true, Entries: []kmsg.AlterClientQuotasRequestEntry{quotaEntry("user=dry", produceRate, 7)}})
	})
	s.powerCut().eachVersion(kmsg.DescribeClientQuotas, func(t *testing.T, c *conn, _ int16) {
		const alice, both, defaults, app = "alice 6 1", "alice app 2", "default-user default-client-id 3", "app 4"
		for filter, want := range map[string][2][]string{
			"":                       {{alice, both, app, defaults}, nil},
			"user=alice":             {{alice, both}, {alice}},
			"user":                   {{defaults}, nil},
			"client-id=*":            {{both, app, defaults}, {app}},
			"user=* client-id=app":   {{both}, {both}},
			"user=alice client-id=b": {},
			"ip=*":                   {},
		} {
			expect(t, filter, [...][]string{c.quotas(filter, false), c.quotas(filter, true)}, want)
		}
		expectCode(t, "a match without a name", ask(c, &kmsg.DescribeClientQuotasRequest{
			Components: []kmsg.DescribeClientQuotasRequestComponent{{EntityType: "user", MatchType: kmsg.QuotasMatchTypeExact}},
		}).ErrorCode, kerr.InvalidRequest)
	})
}

func TestQuotasThatWouldNotHoldAreRefused(t *testing.T) {
	c := start(t, nil).dial()
	twice, half := quotaEntry("user=a", produceRate, 1), quotaEntry("user=b", produceRate, 1)
	twice.Ops, half.Ops = append(twice.Ops, twice.Ops...), append(half.Ops, quotaEntry("", consumeRate, -1).Ops...)
	c.alterQuotas(kerr.InvalidRequest, twice, half,
		quotaEntry("user=c", "request_percentage", 1), quotaEntry("ip=127.0.0.1", "connection_creation_rate", 1),
		quotaEntry("user=d", produceRate, 1.5), quotaEntry("user=e", produceRate, math.NaN()), quotaEntry("user=f", produceRate, math.Inf(1)),
		quotaEntry("", produceRate, 1), quotaEntry("user=", produceRate, 1), quotaEntry("user=g user=h", produceRate, 1),
		quotaEntry("user=\xff", produceRate, 1), quotaEntry("user="+strings.Repeat("x", 1025), produceRate, 1),
		quotaEntry("user=i", produceRate, 1), quotaEntry("user=i", consumeRate, 1))
	answers := ask(c, &kmsg.AlterClientQuotasRequest{Entries: []kmsg.AlterClientQuotasRequestEntry{half, quotaEntry("user=z", produceRate, 9)}}).Entries
	expectCode(t, "the neighbour of a bad entry", answers[1].ErrorCode, nil)
	expect(t, "quotas", c.quotas("", false), []string{"z 9"})
}

func TestAProducerOverItsQuotaIsAnsweredAndThenMuted(t *testing.T) {
	for _, acks := range []int16{-1, 0} {
		s := start(t, dayLongWindows)
		c := s.dial()
		to := c.newTopic(1)
		c.alterQuotas(nil, quotaEntry("user=ANONYMOUS", produceRate, 1))
		request := production(to, pair(strings.Repeat("x", 40_000)))
		expect(t, "the throttle within the quota", ask(c, request).ThrottleMillis, 0)
		if request.Acks = acks; acks == 0 {
			c.send(request)
		} else if throttle := ask(c, request).ThrottleMillis; throttle < 70_000_000 || throttle > 75_000_000 {
			t.Errorf("the throttle is %d ms for some 74,000 bytes too many", throttle)
		}
		other := s.dial()
		eventually(t, "the records were stored", func() bool { return other.listOffset(to, 0, latest).Offset == 4 })
		c.send(listing(to, 0, latest))
		c.expectSilence()
		expect(t, "throttled requests", s.metric("cordwood_throttled_requests_total", produceRate), 1)
	}
}

func TestMirroredBatchesCountAsProduced(t *testing.T) {
	s := start(t, dayLongWindows)
	s.dial().alterQuotas(nil, quotaEntry("user", produceRate, 1))
	client, err := kgo.NewClient(append(extension.ClientOptions(), kgo.SeedBrokers(s.addr))...)
	must(t, err)
	defer client.Close()
	request := extension.MirrorAppendRequest{Partitions: []extension.MirrorBatches{{Batches: pair(strings.Repeat("x", 50_000))}}}
	_, err = extension.MirrorAppend.Send(t.Context(), client, request)
	must(t, err)
	_, err = extension.MirrorAppend.Send(t.Context(), client, request)
	if refusal, _ := errors.AsType[*extension.Error](err); !errors.Is(err, kerr.ThrottlingQuotaExceeded) || refusal.Wait < time.Hour {
		t.Errorf("over the quota, got %v", err)
	}
}

func TestAThrottledFetchIsEmptyAndKeepsItsSession(t *testing.T) {
	s := start(t, dayLongWindows)
	c := s.dial()
	from := c.newTopic(3)
	in := c.openSession(from, 0, 0, 0)
	for partition := range int32(3) {
		c.append(from, partition, pair(strings.Repeat("x", 50_000)))
	}
	c.alterQuotas(nil, quotaEntry("client-id", consumeRate, 1))

	// Each throttled request mutes its connection, so the session goes on over another.
	first := ask(s.dial(), in.next(nil))
	in.expectNews("one batch, though it is above the allowance", first, "0 true", "1 false", "2 false")
	second := ask(s.dial(), in.next(map[int32]int64{0: 2}))
	in.expectNews("over the quota", second)
	muted, full := s.dial(), fetching(from, 0)
	full.SessionEpoch = 0
	third := ask(muted, full)
	if min(first.ThrottleMillis, second.ThrottleMillis, third.ThrottleMillis) <= 0 || second.SessionID != in.id || third.SessionID != 0 || len(third.Topics) > 0 {
		t.Errorf("the answers are throttled for %d ms, then %+v and %+v", first.ThrottleMillis, second, third)
	}
	muted.send(full)
	muted.expectSilence()

	c.alterQuotas(nil, quotaEntry("client-id", consumeRate, 1000))
	last := ask(c, in.next(nil))
	in.expectNews("with a higher quota", last, "1 true", "2 true")
	expect(t, "the throttle", last.ThrottleMillis, 0)
}
