package history

import (
	"context"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/cordwood/cordwood/internal/task"
)

// actor is one life of one application. Whatever error it meets, it ends, and a new one takes its place.
type actor struct {
	*run
	role   string // The same in each life.
	name   string
	random *rand.Rand
	link   *link

	// ctx ends with the life. From then on the broker hears nothing of it, as if it had been killed.
	ctx context.Context
	die context.CancelFunc
}

// cast has a role played, life after life, until ctx ends. An error from play means that the client
// cannot be configured as it asks.
func (r *run) cast(ctx context.Context, role string, play func(*actor) error) {
	r.actors.Go(func() error {
		seeds := rand.New(rand.NewPCG(r.Seed, uint64(crc32.ChecksumIEEE([]byte(role)))))
		for life := 1; ctx.Err() == nil; life++ {
			a := &actor{run: r, role: role, name: fmt.Sprintf("%s.%d", role, life), random: fork(seeds)}
			a.ctx, a.die = context.WithCancel(ctx)
			a.link = &link{run: r, ctx: a.ctx, random: fork(seeds)}
			a.pause(20 * time.Millisecond)
			err := play(a)
			a.die()
			if err != nil {
				return fmt.Errorf("%s: %w", a.name, err)
			}
		}
		return nil
	})
}

func fork(random *rand.Rand) *rand.Rand { return rand.New(rand.NewPCG(random.Uint64(), 0)) }

// options make a client that is quick to try again, since the broker is never up for long.
func (a *actor) options(more ...kgo.Opt) []kgo.Opt {
	return slices.Concat([]kgo.Opt{
		kgo.WithContext(a.ctx), kgo.SeedBrokers(a.Addrs...), kgo.Dialer(a.link.dial), kgo.ClientID(a.name),
		kgo.DisableClientMetrics(), kgo.AlwaysRetryEOF(), kgo.MetadataMinAge(20 * time.Millisecond),
		kgo.RetryBackoffFn(func(tries int) time.Duration { return time.Duration(min(tries, 10)) * 5 * time.Millisecond }),
		kgo.ConcurrentTransactionsBackoff(2 * time.Millisecond),
		kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0),
		kgo.ProducerBatchCompression(pick(a.random, kgo.NoCompression(), kgo.SnappyCompression())),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.FetchMaxWait(100 * time.Millisecond),
		// Small fetches end in the middle of transactions.
		kgo.FetchMaxPartitionBytes(pick[int32](a.random, 2<<10, 1<<20)),
	}, more)
}

// pause sleeps for a random time below the stretched limit, and reports whether the actor is still alive.
func (a *actor) pause(limit time.Duration) bool {
	return task.Sleep(a.ctx, time.Duration(a.random.Int64N(int64(a.stretched(limit))))) == nil
}

func (a *actor) oneIn(n int) bool { return a.random.IntN(n) == 0 }

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }
