package history

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// protocol is the way in which a group's members share out the partitions.
type protocol string

const (
	eager       protocol = "eager"
	cooperative protocol = "cooperative"
	serverSide  protocol = "kip848"
	// migrating has members of the last two kinds come and go, so the group moves between the protocols.
	migrating protocol = "migrating"
)

type group struct {
	protocol protocol
	// copies says whether the members copy records in transactions, or only read and commit.
	copies bool
}

var groups = []group{
	{eager, false}, {cooperative, false}, {serverSide, false},
	{eager, true}, {cooperative, true}, {serverSide, true}, {migrating, true},
}

func (g group) name() string {
	if g.copies {
		return "copy-" + string(g.protocol)
	}
	return "read-" + string(g.protocol)
}

const (
	sessionTimeout    = 300 * time.Millisecond
	heartbeatInterval = 50 * time.Millisecond
	maxMembership     = 3 * time.Second
	maxPollRecords    = 100
)

// inputs are the partitions that the groups consume.
var inputs = partitionsOf(diskTopic, compactedTopic)

func (a *actor) memberOptions(g group, static bool) []kgo.Opt {
	note := func(what string) func(context.Context, *kgo.Client, map[string][]int32) {
		return func(_ context.Context, _ *kgo.Client, partitions map[string][]int32) {
			if len(partitions) > 0 {
				a.event(a.name, fmt.Sprint(what, " ", partitions))
				if what == "assigned" {
					a.count(assignmentsOf(g.name()), 1)
				}
			}
		}
	}
	options := []kgo.Opt{
		kgo.ConsumerGroup(g.name()), kgo.ConsumeTopics(diskTopic.name, compactedTopic.name), kgo.DisableAutoCommit(),
		kgo.SessionTimeout(a.stretched(sessionTimeout)), kgo.RebalanceTimeout(a.stretched(sessionTimeout)),
		kgo.HeartbeatInterval(a.stretched(heartbeatInterval)),
		kgo.OnPartitionsAssigned(note("assigned")), kgo.OnPartitionsRevoked(note("revoked")), kgo.OnPartitionsLost(note("lost")),
	}
	if static {
		options = append(options, kgo.InstanceID(a.role))
	}
	return append(options, a.protocolOptions(g.protocol)...)
}

func (a *actor) protocolOptions(p protocol) []kgo.Opt {
	switch p {
	case migrating:
		return a.protocolOptions(pick(a.random, cooperative, serverSide))
	case eager:
		return []kgo.Opt{kgo.Balancers(kgo.RangeBalancer())}
	case serverSide:
		return []kgo.Opt{kgo.ServerSideBalancer(), kgo.Balancers(pick(a.random, kgo.StickyBalancer(), kgo.RangeBalancer()))}
	default:
		return []kgo.Opt{kgo.Balancers(kgo.CooperativeStickyBalancer())}
	}
}

// stay returns a context that ends when the actor has had enough of consuming.
func (a *actor) stay() (context.Context, context.CancelFunc) {
	return context.WithTimeout(a.ctx, a.stretched(maxMembership/8+time.Duration(a.random.Int64N(int64(maxMembership)))))
}

// leave closes a member's client. Some vanish instead, and the group has to wait for their sessions to end.
func (a *actor) leave(client *kgo.Client) {
	if a.oneIn(5) {
		a.die()
	}
	client.CloseAllowingRebalance()
}

// poll waits for records, and returns them once they are in the history.
func (a *actor) poll(ctx context.Context, client *kgo.Client, group string) []*kgo.Record {
	call := a.begin(a.name)
	fetches := client.PollRecords(ctx, 1+a.random.IntN(maxPollRecords))
	a.end(&call, nil)
	fetches.EachPartition(func(fetched kgo.FetchTopicPartition) {
		if fetched.Err != nil && ctx.Err() == nil {
			a.event(a.name, fmt.Sprintf("poll of %s-%d: %v", fetched.Topic, fetched.Partition, fetched.Err))
		}
		if len(fetched.Records) == 0 {
			return
		}
		poll := &Poll{Call: call, Group: group, Partition: Partition{fetched.Topic, fetched.Partition}}
		for _, polled := range fetched.Records {
			poll.Records = append(poll.Records, recordOf(polled))
		}
		record(&a.recorder, &a.history.Polls, poll)
	})
	a.count(polledRecords, fetches.NumRecords())
	return fetches.Records()
}

// recordOf gives a record whose key is no number the ID zero, which no send has.
func recordOf(r *kgo.Record) Record {
	id, _ := strconv.Atoi(string(r.Key))
	return Record{r.Offset, ID(id)}
}

// browse reads without a group, from a little before the end. That may be inside any transaction.
func (a *actor) browse() error {
	client, err := kgo.NewClient(a.options(
		kgo.ConsumeTopics(diskTopic.name, compactedTopic.name, copiesTopic.name),
		kgo.ConsumeStartOffset(kgo.NewOffset().AtEnd().Relative(-a.random.Int64N(500))),
	)...)
	if err != nil {
		return err
	}
	defer client.Close()
	ctx, cancel := a.stay()
	defer cancel()
	for ctx.Err() == nil {
		a.poll(ctx, client, "")
	}
	return nil
}

// read is a member that commits what it has polled.
func (a *actor) read(g group, static bool) error {
	client, err := kgo.NewClient(a.options(append(a.memberOptions(g, static), kgo.BlockRebalanceOnPoll())...)...)
	if err != nil {
		return err
	}
	defer a.leave(client)
	ctx, cancel := a.stay()
	defer cancel()
	for ctx.Err() == nil && a.pause(40*time.Millisecond) {
		if records := a.poll(ctx, client, g.name()); len(records) > 0 {
			commit := &Commit{Call: a.begin(a.name), Group: g.name(), Offsets: map[Partition]int64{}}
			for _, polled := range records {
				commit.Offsets[Partition{polled.Topic, polled.Partition}] = polled.Offset + 1
			}
			// The group goes on without a member that stalls, and its commit would set the others' work back.
			if a.oneIn(40) {
				a.link.stall(a.stretched(2 * sessionTimeout))
			}
			a.endCommit(commit, client.CommitRecords(kgo.PreCommitFnContext(a.ctx, commit.sign), records...))
		}
		client.AllowRebalance()
	}
	return nil
}

// copyRecords is a member that writes a copy of each record, and commits the copies and its offsets together.
func (a *actor) copyRecords(g group, static bool) error {
	version := pick(a.random, transactionVersions...)
	session, err := kgo.NewGroupTransactSession(a.options(append(a.memberOptions(g, static), a.transactionOptions(version, a.role)...)...)...)
	if err != nil {
		return err
	}
	defer a.leave(session.Client())
	ctx, cancel := a.stay()
	defer cancel()
	// Taking over the transactional id comes first, since it settles the offsets that the last life left open.
	_, _, err = session.Client().ProducerID(a.ctx)
	for healthy := err == nil; healthy && ctx.Err() == nil && a.pause(60*time.Millisecond); {
		if records := a.poll(ctx, session.Client(), g.name()); len(records) > 0 {
			healthy = session.Begin() == nil && a.copyOnce(session, g, version, records)
		}
	}
	return nil
}

// copyOnce finishes a transaction that has begun, and reports whether the session is fit for another.
func (a *actor) copyOnce(session *kgo.GroupTransactSession, g group, version transactionVersion, records []*kgo.Record) bool {
	number, outputs := a.newID(), partitionsOf(copiesTopic)
	var sends []*Send
	for _, polled := range records {
		sends = append(sends, &Send{Partition: pick(a.random, outputs...), Transaction: number, CopyOf: recordOf(polled).Send})
	}
	ending := Committing
	if !a.send(session.Client(), sends) {
		ending = Abandoning
	} else if a.oneIn(10) {
		ending = Aborting
	}

	transaction := &Transaction{Call: a.begin(a.name), Ending: ending, Group: g.name()}
	transaction.ID = number
	if ending == Abandoning {
		a.endTransaction(transaction, version, errAbandoned)
		return false
	}
	commit := &Commit{Call: a.begin(a.name), Group: g.name(), Offsets: map[Partition]int64{}, Transaction: number}
	committed, err := session.End(kgo.PreTxnCommitFnContext(a.ctx, commit.signInTransaction), ending == Committing)
	if err == nil && !committed { // The session aborts when its group has moved on.
		transaction.Ending = Aborting
	}
	a.endTransaction(transaction, version, err)
	if committed {
		a.count(commitsOf(g.name()), 1)
	}
	commit.Ended, commit.Outcome = max(commit.Began, a.link.lastOffsetsAnswer()), Unknown
	record(&a.recorder, &a.history.Commits, commit)
	return err == nil
}

func (a *actor) endCommit(commit *Commit, err error) {
	a.end(&commit.Call, err)
	record(&a.recorder, &a.history.Commits, commit)
	if err == nil {
		a.count(commitsOf(commit.Group), 1)
	} else if errors.Is(err, kerr.UnknownMemberID) {
		a.count(evictedCommits, 1)
	}
}

// sign puts the commit's ID into the metadata of a request's offsets.
func (c *Commit) sign(request *kmsg.OffsetCommitRequest) error {
	for _, topic := range request.Topics {
		for i := range topic.Partitions {
			topic.Partitions[i].Metadata = new(strconv.Itoa(int(c.ID)))
		}
	}
	return nil
}

// signInTransaction is sign for a request whose offsets the client chose, and notes them.
func (c *Commit) signInTransaction(request *kmsg.TxnOffsetCommitRequest) error {
	for _, topic := range request.Topics {
		for i, partition := range topic.Partitions {
			topic.Partitions[i].Metadata = new(strconv.Itoa(int(c.ID)))
			c.Offsets[Partition{topic.Topic, partition.Partition}] = partition.Offset
		}
	}
	return nil
}
