package history

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/cordwood/cordwood/internal/e2e/client"
)

// Options describe a run.
type Options struct {
	// Addrs are those of running brokers, with Settings and without topics. Each gets a replica of every partition.
	Addrs []string
	// Kafka leaves out the topic settings that only Cordwood has.
	Kafka bool
	Seed  uint64
	// Length is the least time for which the clients work. They go on to the end of a lap, which is over
	// when every part of the workload has done its share.
	Length time.Duration
	// Rounds is the least number of crashes.
	Rounds int
	// Stretch multiplies the clients' pauses and timeouts, for a lighter load on slower brokers. The default is 1.
	Stretch int
	// Patience is the longest that a lap may take. The default is two minutes.
	Patience time.Duration
	// Uptime is the mean time between crashes.
	Uptime  time.Duration
	Crashes []Crash
	Tamper  Tamper
}

// Crash is a way to end the broker, or to harm a cluster.
type Crash struct {
	Name string
	// AndRestart returns when every broker serves again, at the same address.
	AndRestart func() error
}

type run struct {
	Options
	recorder
	actors  errgroup.Group
	crashes int
}

// Run loads and crashes a broker, and then reads all that it holds. The history is nil if that was not
// possible. With ErrTooLittleProgress there is one, whose faults are real although their absence is no proof.
func Run(options Options) (*History, Tally, error) {
	options.Patience, options.Stretch = cmp.Or(options.Patience, 2*time.Minute), max(options.Stretch, 1)
	r := &run{Options: options, recorder: recorder{began: time.Now(), tally: Tally{}}}
	// The administrator's network is sound, so that the end of the history is the truth.
	admin, err := kgo.NewClient(kgo.SeedBrokers(r.Addrs...), offsetsByName(), kgo.DisableClientMetrics(),
		kgo.RetryBackoffFn(func(int) time.Duration { return 20 * time.Millisecond }))
	if err != nil {
		return nil, nil, err
	}
	defer admin.Close()
	if err := r.createTopics(admin); err != nil {
		return nil, nil, err
	}

	ctx, stop := context.WithCancel(context.Background())
	r.castAll(ctx)
	stalled, err := r.runLaps()
	stop()
	if err == nil && len(r.Crashes) > 0 { // The broker has to finish what is under way with no client's help.
		err = r.crash()
	}
	if err = errors.Join(err, r.actors.Wait()); err == nil {
		err = r.readEnd(admin)
	}
	if err == nil && len(r.Addrs) > 1 {
		err = r.readReplicas()
	}
	switch {
	case err != nil:
		return nil, r.counted(), err
	case len(stalled) > 0:
		err = fmt.Errorf("%w; after %v a lap still lacks:\n%v", ErrTooLittleProgress, r.Patience, stalled)
	}
	return &r.history, r.counted(), err
}

func (r *run) stretched(duration time.Duration) time.Duration {
	return duration * time.Duration(r.Stretch)
}

func (r *run) castAll(ctx context.Context) {
	r.cast(ctx, "litterer", (*actor).litter)
	r.cast(ctx, "committer", (*actor).commitAlone)
	r.cast(ctx, "watcher", (*actor).watchOffsets)
	r.cast(ctx, "browser", (*actor).browse)
	r.cast(ctx, "producer", (*actor).produce)
	for _, version := range transactionVersions {
		r.cast(ctx, fmt.Sprint("transactor-v", version), func(a *actor) error { return a.transact(version) })
	}
	for _, g := range groups {
		play := (*actor).read
		if g.copies {
			play = (*actor).copyRecords
		}
		r.cast(ctx, g.name()+"-static", func(a *actor) error { return play(a, g, true) })
		r.cast(ctx, g.name()+"-dynamic", func(a *actor) error { return play(a, g, false) })
	}
}

// runLaps crashes the broker until the run is long enough, or returns what a lap failed to achieve.
func (r *run) runLaps() (stalled Tally, err error) {
	random := rand.New(rand.NewPCG(r.Seed, 0))
	wanted, began := r.quota(), time.Now()
	before, lapBegan, lived := r.counted(), began, time.Duration(0)
	for {
		// The longer a lap takes, the longer the broker lives, so that a slow machine gets something done.
		uptime := r.Uptime + lived/20
		// Most lives are short, and some outlast a session, whose clock each restart sets back.
		life := time.Duration(min(random.ExpFloat64(), 4) * float64(uptime))
		time.Sleep(life)
		lived += life
		r.countCompactions()
		after := r.counted()
		switch missing := wanted.missing(before, after); {
		case len(missing) == 0 && time.Since(began) >= r.Length && r.crashes >= r.Rounds:
			return nil, nil
		case len(missing) == 0:
			before, lapBegan, lived = after, time.Now(), 0
		case time.Since(lapBegan) > r.Patience:
			return missing, nil
		}
		if len(r.Crashes) > 0 {
			if err := r.crash(); err != nil {
				return nil, err
			}
		}
	}
}

// crash takes each kind of crash in turn.
func (r *run) crash() error {
	crash := r.Crashes[r.crashes%len(r.Crashes)]
	r.crashes++
	r.event("broker", crash.Name)
	if err := crash.AndRestart(); err != nil {
		return fmt.Errorf("restart after a %s: %w", crash.Name, err)
	}
	r.event("broker", "serves")
	r.count(crashesBy(crash), 1)
	return nil
}

// readEnd waits for the broker to end every transaction, which their timeout obliges it to, and then reads
// the final log and offsets.
func (r *run) readEnd(admin *kgo.Client) error {
	r.history.Log = map[Partition][]Record{}
	for _, partition := range partitionsOf(topics...) {
		err := eventually(func(context.Context) error {
			r.history.Log[partition] = nil
			return r.withLeader(partition, func(conn *client.Conn) error {
				return conn.ReadCommitted(partition.Topic, partition.Index, func(found *kgo.Record) {
					if found.Key != nil {
						r.history.Log[partition] = append(r.history.Log[partition], recordOf(found))
					}
				})
			})
		})
		if err != nil {
			return fmt.Errorf("%v after the clients have gone: %w\n%s", settleTimeout, err, describeOpen(admin, partition))
		}
	}
	for _, group := range allGroups() {
		err := eventually(func(ctx context.Context) error {
			fetch := r.fetchOffsets(ctx, admin, "administrator", group, true)
			if len(fetch.Offsets) != len(inputs) {
				return fmt.Errorf("%v after the clients have gone, offsets are missing from %+v", settleTimeout, fetch)
			}
			r.history.Offsets = append(r.history.Offsets, fetch)
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// describeOpen sets what a partition says of its open transactions beside what their coordinator says.
func describeOpen(admin *kgo.Client, partition Partition) (text string) {
	ctx, cancel := context.WithTimeout(context.Background(), settleTimeout)
	defer cancel()
	producers, producersErr := kadm.NewClient(admin).DescribeProducers(ctx, kadm.TopicsSet{partition.Topic: {partition.Index: {}}})
	transactions, transactionsErr := kadm.NewClient(admin).DescribeTransactions(ctx)
	if err := errors.Join(producersErr, transactionsErr); err != nil {
		return err.Error()
	}
	producers.EachProducer(func(producer kadm.DescribedProducer) {
		if producer.CurrentTxnStartOffset < 0 {
			return
		}
		text += fmt.Sprintf("%+v\n", producer)
		transactions.Each(func(transaction kadm.DescribedTransaction) {
			if transaction.ProducerID == producer.ProducerID {
				text += fmt.Sprintf("%+v\n", transaction)
			}
		})
	})
	return text
}
