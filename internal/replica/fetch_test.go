package replica_test

import (
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cordwood/cordwood/internal/replica"
	"github.com/cordwood/cordwood/internal/vfs/crashfs"
)

func TestWaitingFetchReadsOnlyThePartitionThatGrewAndEndsOnTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := boot(t, crashfs.New(1))
		must(t, errors.Join(n.create("topic", 2), n.write("topic", 0)))
		fetch := replica.Fetch{MinBytes: 1 << 20, MaxBytes: 1 << 20, MaxWait: 500 * time.Millisecond}
		for index := range int32(2) {
			partition, err := n.partition("topic", index)
			must(t, err)
			fetch.Reads = append(fetch.Reads, replica.Read{Partition: partition, MaxBytes: 1 << 20, LastEpoch: replica.NoEpoch})
		}
		began, done := time.Now(), make(chan struct{})
		go func() {
			defer close(done)
			fetch.Run(t.Context())
		}()
		synctest.Wait()

		var quietReads atomic.Int32
		n.disk.SetHook(func(op crashfs.Op) error {
			if op.Kind == crashfs.Read && strings.Contains(op.Path, "topic-0") {
				quietReads.Add(1)
			}
			return nil
		})
		must(t, errors.Join(n.write("topic", 1), n.write("topic", 1)))
		<-done
		quiet, busy := fetch.Reads[0].Fetched.Batches, fetch.Reads[1].Fetched.Batches
		defer quiet.Release()
		defer busy.Release()
		if quietReads.Load() != 0 || quiet.Len() == 0 || busy.Len() != 2*quiet.Len() || time.Since(began) != fetch.MaxWait {
			t.Errorf("got %d and %d bytes after %v, with %d reads of the quiet partition", quiet.Len(), busy.Len(), time.Since(began), quietReads.Load())
		}
	})
}
