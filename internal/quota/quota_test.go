package quota

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/cordwood/cordwood/internal/config"
	"github.com/cordwood/cordwood/internal/metadata"
)

const produce = metadata.ProducerByteRate

var (
	usual    = config.Quotas{Windows: 11, WindowSize: time.Second}
	start    = time.Unix(1_800_000_000, 0)
	alice    = Client{User: "alice", ID: "app"}
	fallback = metadata.QuotaName{Default: true}
)

func imageWith(t testing.TB, value float64, entities ...metadata.QuotaEntity) *metadata.Image {
	t.Helper()
	var edits []metadata.Edit
	for _, entity := range entities {
		edits = append(edits, metadata.SetQuota{Entity: entity, Key: produce, Value: value})
	}
	image, err := metadata.NewImage().Apply(edits...)
	if err != nil {
		t.Fatal(err)
	}
	return image
}

// thousand returns a quota of 1,000 bytes a second for each client id.
func thousand(t testing.TB, id string) Quota {
	q, _ := Find(imageWith(t, 1000, metadata.QuotaEntity{ClientID: fallback}), produce, Client{ID: id})
	return q
}

func TestTheEightLevelsAndWhoSharesEach(t *testing.T) {
	user, id := metadata.QuotaName{Name: alice.User}, metadata.QuotaName{Name: alice.ID}
	levels := []metadata.QuotaEntity{
		{User: user, ClientID: id}, {User: user, ClientID: fallback}, {User: user},
		{User: fallback, ClientID: id}, {User: fallback, ClientID: fallback}, {User: fallback},
		{ClientID: id}, {ClientID: fallback},
	}
	for i, level := range levels {
		image, meters := imageWith(t, 1000, levels[i:]...), NewMeters(usual, nil)
		q, found := Find(image, produce, alice)
		if _, other := Find(image, metadata.ConsumerByteRate, alice); !found || other || q.Entity != level {
			t.Fatalf("level %d: found %+v", i+1, q)
		}
		meters.Charge(q, 20_000, start)
		for other, wantShared := range map[Client]bool{
			{alice.User, "other"}: level.ClientID.IsZero(), {"bob", alice.ID}: level.User.IsZero(), {"bob", "other"}: false, {"bob", ""}: false,
		} {
			q, found := Find(image, produce, other)
			if _, wait := meters.Allowance(q, start); !found || wait > 0 != wantShared {
				t.Errorf("level %d: %+v has %+v and must wait %v", i+1, other, q, wait)
			}
		}
	}
}

func TestAWaitBringsTheRateDownToTheQuota(t *testing.T) {
	meters, q := NewMeters(usual, nil), thousand(t, "app")
	for _, step := range []struct {
		at    time.Duration
		bytes int
		wait  time.Duration
	}{
		{0, 10_000, 0}, // Ten full windows are counted from the first.
		{0, 2_500, 2500 * time.Millisecond},
		{2500 * time.Millisecond, 0, 2 * time.Second}, // The span is 10.5 s.
		{11 * time.Second, 10_000, 0},                 // The first window has gone.
		{11 * time.Second, 90_000, 90 * time.Second},
		{61 * time.Second, 0, 40 * time.Second}, // Another connection does not get round it.
		{101 * time.Second, 1, 0},
		{101 * time.Second, 1 << 60, maxWait},
	} {
		if wait := meters.Charge(q, step.bytes, start.Add(step.at)); wait != step.wait {
			t.Errorf("%+v: the wait is %v", step, wait)
		}
	}
	q.Value *= 2
	if bytes, wait := meters.Allowance(q, start.Add(time.Hour)); bytes != 20_000 || wait != 0 {
		t.Errorf("with a new quota, the allowance is %d after %v", bytes, wait)
	}
}

func TestClientsThatNeverRestGetTheirQuotaBetweenThem(t *testing.T) {
	const seconds = 2000
	for _, windows := range []int{2, 11, 100} {
		for _, connections := range []int{1, 5} {
			meters, q := NewMeters(config.Quotas{Windows: windows, WindowSize: time.Second}, nil), thousand(t, "app")
			total, mutedUntil := 0, make([]time.Time, connections)
			for now := start; now.Sub(start) < seconds*time.Second; now = now.Add(5 * time.Millisecond) {
				for i, until := range mutedUntil {
					if !now.Before(until) {
						total, mutedUntil[i] = total+20, now.Add(meters.Charge(q, 20, now))
					}
				}
			}
			if rate := total / seconds; rate < 900 || rate > 1150 {
				t.Errorf("%d windows and %d connections: %d bytes a second", windows, connections, rate)
			}
		}
	}
}

func TestMadeUpClientIDsTakeBoundedRoomAndClearNoDebt(t *testing.T) {
	meters, debtor := NewMeters(config.Quotas{Windows: 1000, WindowSize: time.Second}, nil), thousand(t, "debtor")
	meters.Charge(debtor, 2_000_000, start)
	var wait time.Duration
	for i := range 3 * meters.limit {
		wait = meters.Charge(thousand(t, fmt.Sprint(i)), 1000, start)
	}
	if _, owed := meters.Allowance(debtor, start); len(meters.meters) != meters.limit+1 || wait == 0 || owed == 0 {
		t.Errorf("there are %d meters; the last newcomer waits %v, and the debtor %v", len(meters.meters), wait, owed)
	}
	if meters.Charge(debtor, 1, start.Add(time.Hour)); len(meters.meters) != 1 {
		t.Errorf("%d meters outlive their windows", len(meters.meters))
	}
}

func TestFindingAndChargingDoNotAllocate(t *testing.T) {
	meters, client := NewMeters(usual, nil), Client{User: "alice", ID: strings.Repeat("x", 100)}
	for _, image := range []*metadata.Image{metadata.NewImage(), imageWith(t, 1000, metadata.QuotaEntity{ClientID: fallback})} {
		allocations := testing.AllocsPerRun(10, func() {
			if q, found := Find(image, produce, client); found {
				meters.Charge(q, 1, start)
			}
		})
		if allocations > 0 {
			t.Errorf("%v allocations", allocations)
		}
	}
}
