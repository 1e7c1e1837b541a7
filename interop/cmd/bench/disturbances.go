//go:build linux

package main

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sys/unix"

	"github.com/cordwood/cordwood/internal/e2e/client"
)

const (
	rollingPartitions  = 10
	maxCompactionBytes = 256 * mebibyte
	scrapePeriod       = time.Second
)

func (t topic) segments(partition int32) ([]string, error) {
	return filepath.Glob(filepath.Join(t.broker.Dir, fmt.Sprintf("%s-%d", t.name, partition), "*.log"))
}

// awaitCheckpoint disturbs nothing. It lasts for a round, and until the load has brought about a checkpoint.
func (s *stage) awaitCheckpoint(checkpointed <-chan struct{}) (interval, error) {
	began := time.Now()
	time.Sleep(s.duration)
	select {
	case <-checkpointed:
		return interval{began, time.Now()}, nil
	case <-s.ctx.Done():
		return interval{}, s.ctx.Err()
	case <-time.After(eventTimeout):
		return interval{}, fmt.Errorf("there was no checkpoint within %v", eventTimeout)
	}
}

func (s *stage) storeOldRecords() (err error) {
	if s.old, err = s.newTopicWith(s.broker, stream.partitions, nil); err != nil {
		return err
	}
	p, err := stream.connect(s.old, 0)
	if err != nil {
		return err
	}
	return errors.Join(p.fill(min(s.roundBytes(), maxStreamBytes)), p.finish())
}

// evict drops the files of a topic's first partition from the page cache.
func (t topic) evict() error {
	paths, err := filepath.Glob(filepath.Join(t.broker.Dir, t.name+"-0", "*"))
	for _, path := range paths {
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		if err := errors.Join(file.Sync(), unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED), file.Close()); err != nil {
			return err
		}
	}
	return err
}

// prepareCatchUp has a consumer read old records as fast as it can, to their end or for a round.
func (s *stage) prepareCatchUp(*producers) (disturbance, error) {
	return func(<-chan struct{}) (window interval, err error) {
		r, err := newReader(s.old, 0, 1)
		if err != nil {
			return window, err
		}
		defer r.conn.Close()
		before, err := diskReadBytes(s.broker)
		var readBytes int64
		window.from = time.Now()
		for size := int64(1); size > 0 && err == nil && time.Since(window.from) < s.duration; readBytes += size {
			_, size, err = r.poll(0)
		}
		window.until = time.Now()
		after, afterErr := diskReadBytes(s.broker)
		if err := errors.Join(err, afterErr); err != nil {
			return window, err
		}
		if after-before < readBytes/10*9 {
			return window, fmt.Errorf("the cache was not cold: of %d bytes, the broker read %d from the disk", readBytes, after-before)
		}
		s.note(higher, "catch-up read, from the disk, MiB", float64(after-before)/mebibyte)
		s.note(higher, "catch-up read, MiB/s", float64(readBytes)/mebibyte/window.length().Seconds())
		return window, nil
	}, s.old.evict()
}

// partitionBytes returns what the open loop appends to each partition in the given time.
func (s *stage) partitionBytes(d time.Duration) int64 {
	return int64(s.perSecond * d.Seconds() * float64(small.batches*len(small.batch())) / float64(small.partitions))
}

// rollBytes is a size of segment that the open loop does not fill by itself.
func (s *stage) rollBytes() int64 {
	return max(mebibyte, min(16*mebibyte, s.roundBytes()/64), 2*s.partitionBytes(runUp+s.duration))
}

// prepareRolls fills some of the producers' partitions so far that they roll one after another during a round.
func (s *stage) prepareRolls(p *producers) (disturbance, error) {
	conn, batch := p.lanes[0].conn, small.batch()
	// So far, each partition has had its share of one connection's requests.
	storedBytes := int64(small.framesPerConnection * small.batches / int(small.partitions) * len(batch))
	filler := shape{records: small.batches * small.records, valueBytes: small.valueBytes}.batch()
	for partition := range int32(rollingPartitions) {
		roomBytes := s.partitionBytes(runUp + s.duration*time.Duration(partition+1)/(rollingPartitions+2))
		frame := client.Encode(client.ProduceRequest(client.Part{Topic: p.topic.name, Partition: partition, Batch: filler}))
		filling, requests := lanes{{conn: conn, frames: [][]byte{frame}}}, (s.rollBytes()-roomBytes-storedBytes)/int64(len(filler))
		err := filling.pump(func(l *lane) bool { return int64(l.sent) < requests }, func(conn *client.Conn, _ int) error {
			var response kmsg.ProduceResponse
			if err := conn.Receive(&response); err != nil {
				return err
			}
			p.requests.Add(1) // The filler has as many records as a request of the load.
			return checkProduced(&response, 1)
		})
		if err != nil {
			return nil, err
		}
	}
	count := func() (segments int, err error) {
		for partition := range int32(rollingPartitions) {
			paths, globErr := p.topic.segments(partition)
			segments, err = segments+len(paths), errors.Join(err, globErr)
		}
		return segments, err
	}
	return func(<-chan struct{}) (interval, error) {
		began := time.Now()
		before, err := count()
		after := before
		// A broker that has fallen behind rolls later than planned.
		for wait := s.duration; after == before && err == nil; wait = watchPeriod {
			time.Sleep(wait)
			if after, err = count(); time.Since(began) > s.duration+eventTimeout {
				err = errors.New("no segment was rolled")
			}
		}
		s.note(higher, "rolls, new segment files", float64(after-before))
		return interval{began, time.Now()}, err
	}, nil
}

// prepareCompaction stores records of which about half are overwritten, and later turns compaction on for them.
func (s *stage) prepareCompaction(*producers) (disturbance, error) {
	sizeBytes := min(s.roundBytes(), maxCompactionBytes)
	t, err := s.newTopicWith(s.broker, 1, map[string]string{"segment.bytes": fmt.Sprint(max(mebibyte, sizeBytes/8))})
	if err != nil {
		return nil, err
	}
	if err := t.broker.Await(func(conn *client.Conn) error { return storeKeyed(conn, t.name, sizeBytes) }); err != nil {
		return nil, err
	}
	s.spent = append(s.spent, t)
	return func(<-chan struct{}) (window interval, err error) {
		const rounds, seconds = "cordwood_cleaner_round_duration_seconds_count", "cordwood_cleaner_round_duration_seconds_sum"
		before, err := scrape(s.metricsAddr)
		err = errors.Join(err, t.broker.Await(func(conn *client.Conn) error { return conn.Set(t.name, "cleanup.policy", "compact") }))
		window.from = time.Now()
		after := before
		for after[rounds] == before[rounds] && err == nil {
			time.Sleep(min(scrapePeriod, s.duration))
			if after, err = scrape(s.metricsAddr); time.Since(window.from) > eventTimeout {
				err = fmt.Errorf("no round of compaction ended within %v", eventTimeout)
			}
		}
		if err != nil {
			return window, err
		}
		rise := func(name string) float64 { return after[name] - before[name] }
		if rise("cordwood_cleaner_written_bytes_total") == 0 {
			return window, errors.New("the round of compaction wrote nothing")
		}
		// The round began within the cleaner's pause.
		window.until = window.from.Add(cleanerBackoff + time.Duration(rise(seconds)*float64(time.Second)))
		s.note(lower, "compaction, length, ms", milliseconds(window.length()))
		s.note(higher, "compaction, read, MiB", rise("cordwood_cleaner_read_bytes_total")/mebibyte)
		s.note(higher, "compaction, written, MiB", rise("cordwood_cleaner_written_bytes_total")/mebibyte)
		return window, nil
	}, nil
}

func storeKeyed(conn *client.Conn, topic string, sizeBytes int64) error {
	records := sizeBytes / int64(stream.valueBytes)
	batch := client.Batch{Records: make([]kmsg.Record, stream.records)}
	for i := range batch.Records {
		batch.Records[i].Value = randomValue(stream.valueBytes)
	}
	for range records / int64(stream.records) {
		for i := range batch.Records {
			batch.Records[i].Key = fmt.Append(nil, rand.N(records/2))
		}
		if _, err := conn.Produce(topic, 0, batch.Encode()); err != nil {
			return err
		}
	}
	return nil
}
