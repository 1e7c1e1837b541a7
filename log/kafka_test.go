package log_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/cordwood/cordwood/log"
)

// kafkaAccount is what Kafka told clients about a partition in testdata/kafka, just before it ended.
// The command interop/cmd/kafkadata makes both.
type kafkaAccount struct {
	Taken                  time.Time
	Start, LastStable, End int64
	Producers              []kafkaProducer
	Aborted                []kafkaAbort
	Records                []string
}

type kafkaProducer struct {
	ID                  int64
	Epoch, LastSequence int32
	TransactionStart    int64
}

type kafkaAbort struct{ ProducerID, FirstOffset int64 }

func TestOpensPartitionsThatKafkaWrote(t *testing.T) {
	situations := []struct {
		name, source string
		clean        bool
		remove       string // A pattern.
	}{
		{name: "stopped", source: "stopped", clean: true},
		{name: "stopped, without the marker", source: "stopped"},
		{name: "stopped, without indexes", source: "stopped", clean: true, remove: "*index"},
		{name: "killed", source: "killed"},
		{name: "killed, with only the batches", source: "killed", remove: "*[xt]"}, // Indexes, snapshots and epochs.,
	}
	for _, situation := range situations {
		for _, partition := range []string{"codecs-0", "preallocated-0", "compacted-0", "transactions-0"} {
			t.Run(situation.name+"/"+partition, func(t *testing.T) {
				t.Parallel()
				dir, account := copyKafkaPartition(t, situation.source, partition, situation.remove)
				l := openKafkaPartition(t, dir, account, situation.clean)
				account.compare(t, l)
				if err := l.Close(); err != nil {
					t.Fatal(err)
				}

				l = openKafkaPartition(t, dir, account, true)
				account.compare(t, l)
				appended, err := l.AppendRecords(t.Context(), log.Record{Key: []byte("ours")})
				if err != nil || appended.NextOffset != account.End+1 {
					t.Fatalf("an append at %d gave %+v, %v", account.End, appended, err)
				}
			})
		}
	}
}

func TestCutsABatchThatKafkaLeftTorn(t *testing.T) {
	const recordsInLastBatch = 3
	dir, account := copyKafkaPartition(t, "killed", "codecs-0", "")
	segments, _ := filepath.Glob(filepath.Join(dir, "*.log"))
	active := slices.Max(segments)
	info, err := os.Stat(active)
	if err != nil {
		t.Fatal(err)
	}
	if err := os.Truncate(active, info.Size()-5); err != nil {
		t.Fatal(err)
	}
	account.End -= recordsInLastBatch
	account.LastStable, account.Records = account.End, account.Records[:len(account.Records)-recordsInLastBatch]
	account.compare(t, openKafkaPartition(t, dir, account, false))
}

func copyKafkaPartition(t *testing.T, source, partition, remove string) (dir string, account kafkaAccount) {
	t.Helper()
	source, dir = filepath.Join("testdata", "kafka", source, partition), filepath.Join(t.TempDir(), partition)
	encoded, err := os.ReadFile(source + ".json")
	err = errors.Join(err, json.Unmarshal(encoded, &account), os.CopyFS(dir, os.DirFS(source)))
	if remove != "" {
		unwanted, _ := filepath.Glob(filepath.Join(dir, remove))
		for _, path := range unwanted {
			err = errors.Join(err, os.Remove(path))
		}
	}
	if err != nil {
		t.Fatal(err)
	}
	return dir, account
}

func openKafkaPartition(t *testing.T, dir string, account kafkaAccount, clean bool) *log.Log {
	t.Helper()
	l, err := log.Open(dir, log.Options{CleanShutdown: clean, Now: func() time.Time { return account.Taken }})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(l.Abandon)
	return l
}

func (a kafkaAccount) compare(t *testing.T, l *log.Log) {
	t.Helper()
	want := log.Offsets{Start: a.Start, LastStable: a.LastStable, HighWatermark: a.End, Durable: a.End, RecoveryPoint: a.End, End: a.End}
	if got := l.Offsets(); got != want {
		t.Fatalf("the offsets are %+v, and Kafka's were %+v", got, want)
	}
	var producers []kafkaProducer
	for _, p := range l.Producers() {
		producers = append(producers, kafkaProducer{p.ID, int32(p.Epoch), p.LastSequence, p.TxnFirstOffset})
	}
	if !slices.Equal(producers, a.Producers) {
		t.Errorf("the producers are %+v, and Kafka's were %+v", producers, a.Producers)
	}
	a.compareRecords(t, l)
	a.compareAborts(t, l)
}

// compareRecords also seeks each record by its offset and by its time.
func (a kafkaAccount) compareRecords(t *testing.T, l *log.Log) {
	t.Helper()
	var (
		lines  []string
		newest int64
	)
	for r, err := range l.Records(a.Start) {
		if err != nil {
			t.Fatal(err)
		}
		timestamp := r.Timestamp.UnixMilli()
		lines = append(lines, fmt.Sprintf("%d %d %d %#q %#q", r.Offset, l.EpochAt(r.Offset), timestamp, r.Key, r.Value))
		for sought, err := range l.Records(r.Offset) {
			if err != nil || sought.Offset != r.Offset {
				t.Errorf("a read from offset %d begins at %d (%v)", r.Offset, sought.Offset, err)
			}
			break
		}
		// The answer may be a marker, which Records leaves out.
		found, err := l.OffsetForTime(timestamp, log.ReadUncommitted)
		if err != nil || found.Offset > r.Offset || found.Timestamp < timestamp || timestamp > newest && found.Offset < r.Offset-1 {
			t.Errorf("the time of offset %d leads to %+v (%v)", r.Offset, found, err)
		}
		newest = max(newest, timestamp)
	}
	if !slices.Equal(lines, a.Records) {
		t.Errorf("the records are\n%q\nand Kafka's were\n%q", lines, a.Records)
	}
}

func (a kafkaAccount) compareAborts(t *testing.T, l *log.Log) {
	t.Helper()
	var aborts []kafkaAbort
	for offset := a.Start; offset < a.LastStable; offset++ {
		fetched, err := l.Read(offset, log.ReadOptions{AtLeastOneBatch: true, Isolation: log.ReadCommitted})
		if err != nil {
			t.Fatal(err)
		}
		fetched.Batches.Release()
		for _, txn := range fetched.Aborted {
			if abort := (kafkaAbort{txn.ProducerID, txn.FirstOffset}); !slices.Contains(aborts, abort) {
				aborts = append(aborts, abort)
			}
		}
	}
	if !slices.Equal(aborts, a.Aborted) {
		t.Errorf("the aborted transactions are %+v, and Kafka's were %+v", aborts, a.Aborted)
	}
}
