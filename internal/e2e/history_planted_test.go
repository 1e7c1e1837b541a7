package e2e

import (
	"errors"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/e2e/client"
	"github.com/cordwood/cordwood/internal/e2e/history"
	"github.com/cordwood/cordwood/internal/vfs"
	"github.com/cordwood/cordwood/internal/vfs/crashfs"
)

// A fault is planted in the disk or in the network, around a broker and clients that are as they always are.
func TestHistoryShowsPlantedFaults(t *testing.T) {
	for _, test := range []struct {
		name      string
		tamper    history.Tamper
		lyingDisk bool
		want      []history.Fault
	}{
		{
			name: "the disk ignores syncs", lyingDisk: true,
			want: []history.Fault{history.LostWrite, history.OffsetMovedBack},
		},
		{
			name: "retries are not recognised", tamper: history.Tamper{Request: stripProducers(false)},
			want: []history.Fault{history.DoubledWrite},
		},
		{
			name: "fetches do not list aborted transactions", tamper: history.Tamper{Response: hideAborts},
			want: []history.Fault{history.AbortedRead},
		},
		{
			name: "some records escape their transaction", tamper: history.Tamper{Request: stripProducers(true)},
			want: []history.Fault{history.TornTransaction, history.AbortedRead},
		},
		{
			name: "offsets drop out of their transaction", tamper: history.Tamper{Request: dropTransactionalOffsets},
			want: []history.Fault{history.TornTransaction},
		},
		{
			name: "some commits rewind", tamper: history.Tamper{Request: rewindCommits},
			want: []history.Fault{history.OffsetMovedBack},
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			t.Parallel()
			// A short run may give the fault no occasion.
			for patience := 300 * time.Millisecond; patience < time.Minute; patience *= 2 {
				found, missed := runPlanted(t, test.tamper, test.lyingDisk, patience), false
				for _, fault := range test.want {
					missed = missed || len(found[fault]) == 0
				}
				if !missed {
					t.Log(found.Err())
					return
				}
			}
			t.Errorf("no run showed all of %q", test.want)
		})
	}
}

func runPlanted(t *testing.T, tamper history.Tamper, lyingDisk bool, patience time.Duration) history.Findings {
	t.Helper()
	options := historyOptions(t)
	embedded := startEmbedded(t, options.Seed)
	options.Addrs, options.Tamper, options.Length, options.Patience, options.Uptime = []string{embedded.addr}, tamper, 0, patience, uptime/3
	if lyingDisk { // It is honest until the first cut, so that the topics last.
		embedded.wrap = func(disk vfs.FS) vfs.FS { return forgetfulDisk{disk} }
		options.Crashes = []history.Crash{{Name: "power cut", AndRestart: func() error {
			return embedded.crash((*crashfs.FS).PowerCutLosingAll)
		}}}
	}
	recorded, _, err := history.Run(options)
	if !errors.Is(err, history.ErrTooLittleProgress) {
		check(t, err)
	}
	return history.Check(recorded)
}

// A broker that commits nothing breaks no promise, and must not pass for that.
func TestHistoryWithoutProgressFails(t *testing.T) {
	t.Parallel()
	options := historyOptions(t)
	options.Addrs, options.Patience = []string{startEmbedded(t, options.Seed).addr}, 300*time.Millisecond
	options.Tamper.Response = func(response kmsg.Response) {
		if response, ok := response.(*kmsg.InitProducerIDResponse); ok {
			response.ErrorCode = kerr.CoordinatorLoadInProgress.Code
		}
	}
	recorded, _, err := history.Run(options)
	if !errors.Is(err, history.ErrTooLittleProgress) {
		t.Fatalf("got %v, want %v", err, history.ErrTooLittleProgress)
	}
	check(t, history.Check(recorded).Err())
}

// forgetfulDisk confirms syncs and does not do them.
type forgetfulDisk struct{ vfs.FS }

func (forgetfulDisk) SyncDir(string) error { return nil }

func (d forgetfulDisk) Open(path string, mode vfs.Mode) (vfs.File, error) {
	file, err := d.FS.Open(path, mode)
	if err != nil {
		return nil, err
	}
	return forgetfulFile{file}, nil
}

type forgetfulFile struct{ vfs.File }

func (forgetfulFile) Sync() error { return nil }

// stripProducers takes the producer id from batches: from all outside transactions, or from those inside that
// go to a partition numbered 1.
func stripProducers(transactional bool) func(kmsg.Request) {
	const transactionalBit = 0x10
	return func(request kmsg.Request) {
		produce, ok := request.(*kmsg.ProduceRequest)
		if !ok || (produce.TransactionID != nil) != transactional {
			return
		}
		for _, topic := range produce.Topics {
			for i, partition := range topic.Partitions {
				var batch kmsg.RecordBatch
				if transactional && partition.Partition != 1 || batch.ReadFrom(partition.Records) != nil {
					continue
				}
				batch.ProducerID, batch.ProducerEpoch, batch.FirstSequence = -1, -1, -1
				batch.Attributes &^= transactionalBit
				topic.Partitions[i].Records = client.Seal(batch)
			}
		}
	}
}

func hideAborts(response kmsg.Response) {
	if fetch, ok := response.(*kmsg.FetchResponse); ok {
		for _, topic := range fetch.Topics {
			for i := range topic.Partitions {
				topic.Partitions[i].AbortedTransactions = nil
			}
		}
	}
}

func dropTransactionalOffsets(request kmsg.Request) {
	if commit, ok := request.(*kmsg.TxnOffsetCommitRequest); ok {
		commit.Topics = commit.Topics[:1]
		commit.Topics[0].Partitions = commit.Topics[0].Partitions[:1]
	}
}

func rewindCommits(request kmsg.Request) {
	if commit, ok := request.(*kmsg.OffsetCommitRequest); ok && rand.IntN(4) == 0 {
		commit.Topics[0].Partitions[0].Offset = 0
	}
}
