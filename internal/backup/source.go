package backup

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/time/rate"

	"github.com/cordwood/cordwood/internal/extension"
	"github.com/cordwood/cordwood/internal/task"
)

const (
	retryDelay = 100 * time.Millisecond
	// pauseTime is how long the cleaner stays paused after a backup is killed.
	pauseTime = 30 * time.Second
	// positionsPerRequest keeps a report within the broker's limit on a request.
	positionsPerRequest = 10_000
)

// ClientOptions are what a client needs, beyond extension.ClientOptions, to be a Broker.
func ClientOptions() []kgo.Opt { return []kgo.Opt{kgo.BrokerMaxReadBytes(maxManifestBytes)} }

// Broker is the broker or the cluster that is backed up.
type Broker struct {
	// Client must be a *kgo.Client for a cluster.
	Client kmsg.Requestor
	// Timeout bounds the wait for each answer.
	Timeout time.Duration
}

// at returns a partition's leader, which is nil for a lone broker.
func (b Broker) at(leader *int32) Broker {
	if client, isClient := b.Client.(*kgo.Client); isClient && leader != nil {
		b.Client = member{client.Broker(int(*leader))}
	}
	return b
}

// member is one broker of a cluster, where another may take over from it.
type member struct{ *kgo.Broker }

// Request implements kmsg.Requestor.
func (m member) Request(ctx context.Context, request kmsg.Request) (kmsg.Response, error) {
	response, err := m.Broker.Request(ctx, request)
	if err != nil && !errors.Is(ctx.Err(), context.Canceled) {
		err = fmt.Errorf("%w: %w", errSilent, err)
	}
	return response, err
}

var errSilent = errors.New("its leader does not answer")

func ask[Request, Response any](ctx context.Context, b Broker, operation extension.Operation[Request, Response], request Request) (Response, error) {
	return operation.SendWithinQuota(ctx, b.Client, b.Timeout, request)
}

func (b Broker) clusterID(ctx context.Context) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, b.Timeout)
	defer cancel()
	cluster, err := kmsg.NewPtrDescribeClusterRequest().RequestWith(ctx, b.Client)
	if err != nil {
		return "", err
	}
	return cluster.ClusterID, kerr.ErrorForCode(cluster.ErrorCode)
}

// cut waits out a broker that is still loading or is finishing a slow transaction, and an election, but not a
// failed disk.
func (b Broker) cut(ctx context.Context) (extension.Cut, error) {
	for deadline := time.Now().Add(b.Timeout); ; {
		cut, err := ask(ctx, b, extension.BackupCut, struct{}{})
		if err == nil {
			return cut, b.findLeaders(ctx, &cut)
		}
		if !kerr.IsRetriable(err) && !errors.Is(err, kerr.ConcurrentTransactions) || errors.Is(err, kerr.KafkaStorageError) || time.Now().After(deadline) {
			return cut, err
		}
		if err := task.Sleep(ctx, retryDelay); err != nil {
			return cut, err
		}
	}
}

// findLeaders has the client learn the brokers' addresses, which may have changed since the last cut.
func (b Broker) findLeaders(ctx context.Context, cut *extension.Cut) error {
	if len(cut.Topics) == 0 || len(cut.Topics[0].Partitions) == 0 || cut.Topics[0].Partitions[0].Leader == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, b.Timeout)
	defer cancel()
	request := kmsg.NewPtrMetadataRequest()
	request.Topics = []kmsg.MetadataRequestTopic{}
	_, err := request.RequestWith(ctx, b.Client)
	return err
}

// hasMoved reports whether a read failed because another broker leads the partition, or soon will.
func hasMoved(err error) bool {
	return errors.Is(err, kerr.NotLeaderForPartition) || errors.Is(err, errSilent)
}

// isStale reports whether a read failed only because the broker has changed since the cut.
func isStale(err error) bool {
	return errors.Is(err, kerr.OffsetNotAvailable) || errors.Is(err, kerr.UnknownTopicID) ||
		errors.Is(err, kerr.UnknownTopicOrPartition) || hasMoved(err)
}

// read returns exactly the bytes asked for, at the limiter's pace. They are the caller's.
func (b Broker) read(ctx context.Context, limiter *rate.Limiter, request extension.BackupReadRequest) ([]byte, error) {
	for rest := int(request.Length); limiter != nil && rest > 0; rest -= limiter.Burst() {
		if err := limiter.WaitN(ctx, min(rest, limiter.Burst())); err != nil {
			return nil, err
		}
	}
	data, err := ask(ctx, b, extension.BackupRead, request)
	if err == nil && int64(len(data)) != request.Length {
		err = fmt.Errorf("the broker sent %d bytes in place of %d", len(data), request.Length)
	}
	return data, err
}

// pauseCompaction returns once no round is under way, and keeps others from beginning until resume.
func (b Broker) pauseCompaction(ctx context.Context) (resume func(), _ error) {
	pause := extension.PauseCompactionRequest{Millis: pauseTime.Milliseconds()}
	ctx, stop := context.WithCancel(ctx)
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		for task.Sleep(ctx, pauseTime/4) == nil {
			_, _ = ask(ctx, b, extension.PauseCompaction, pause) // If the pause lapses, a read says so.
		}
	}()
	resume = func() {
		stop()
		<-stopped
		_, _ = ask(context.Background(), Broker{b.Client, time.Second}, extension.PauseCompaction, extension.PauseCompactionRequest{}) // It lapses anyway.
	}
	// A round may be long, but it ends.
	for {
		response, err := ask(ctx, b, extension.PauseCompaction, pause)
		if err == nil && response.Running == 0 {
			return resume, nil
		}
		if err == nil {
			err = task.Sleep(ctx, retryDelay)
		}
		if err != nil {
			resume()
			return nil, err
		}
	}
}

// recordBackup lets retention go on to the cut, and sets the metrics of the backup's age.
func (b Broker) recordBackup(ctx context.Context, cut *extension.Cut, verified time.Time) error {
	var reaches []extension.Position
	for _, topic := range cut.Topics {
		for index, p := range topic.Partitions {
			reaches = append(reaches, extension.Position{TopicID: topic.ID, Partition: int32(index), Offset: p.End})
		}
	}
	parts := slices.Collect(slices.Chunk(reaches, positionsPerRequest))
	if len(parts) == 0 {
		parts = append(parts, nil)
	}
	for _, part := range parts {
		if _, err := ask(ctx, b, extension.RecordBackup, extension.RecordBackupRequest{Taken: cut.Taken, Reaches: part, Verified: verified}); err != nil {
			return err
		}
	}
	return nil
}

// RecordVerified tells the broker that a store of its backups is whole. It refuses another cluster's.
func (b Broker) RecordVerified(ctx context.Context, v Verification) error {
	clusterID, err := b.clusterID(ctx)
	if err != nil {
		return err
	}
	if clusterID != v.ClusterID {
		return fmt.Errorf("the backup is of cluster %q, and the broker's is %q", v.ClusterID, clusterID)
	}
	_, err = ask(ctx, b, extension.RecordBackup, extension.RecordBackupRequest{Verified: v.Finished})
	return err
}
