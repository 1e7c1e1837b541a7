package txn

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestASilentBrokerHoldsUpOnlyItsOwnParcelsWhichThenShareARequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const silent, healthy = 1, 2
		var requests atomic.Int64
		release := make(chan struct{})
		c := newCourier(t.Context(), time.Second, func(_ context.Context, node int32, parcels []*parcel[string]) error {
			if node == silent {
				requests.Add(1)
				<-release
			}
			for _, p := range parcels {
				p.answers[orders0] = nil
			}
			return nil
		})
		defer c.close()
		var held []*parcel[string]
		for range 5 * maxTrips {
			held = append(held, c.send(t.Context(), silent, "", []Partition{orders0, orders1}))
			synctest.Wait()
		}
		expectErr(t, "the other broker's", c.send(t.Context(), healthy, "", []Partition{orders0}).wait()(orders0), nil)
		close(release)
		for _, p := range held {
			expectErr(t, "a partition with an answer", p.wait()(orders0), nil)
			expectErr(t, "one without", p.wait()(orders1), errUnanswered)
		}
		expect(t, "requests", requests.Load(), maxTrips+1)
	})
}
