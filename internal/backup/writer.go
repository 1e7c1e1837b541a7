package backup

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/cordwood/cordwood/internal/extension"
	"github.com/cordwood/cordwood/internal/task"
)

const (
	// maxPasses is how many cuts a backup takes before it gives up on a broker that keeps changing.
	maxPasses = 10
	// minChunkBytes is for the slowest rates. A chunk otherwise takes about a second, so a kill loses little.
	minChunkBytes = 64 << 10
	// removalsPerCheck is how many chunks are removed on the strength of one check of the claim.
	removalsPerCheck = 32
)

var errOtherCluster = errors.New("a store is for one cluster; give this one another directory or prefix")

// Options configures a Writer.
type Options struct {
	Broker Broker
	Store  Store
	Keep   Keep
	// BytesPerSecond bounds the reads from the broker, unless it is 0.
	BytesPerSecond int64
	Reporter
}

// Reporter is told how a job goes. Both functions are needed, and are called from several goroutines.
type Reporter struct {
	Progress func(doneBytes, totalBytes int64)
	// Note is given what the operator should know, though the job goes on.
	Note func(message string)
}

// Writer adds generations to a store, of which it is the one writer. It is for one goroutine.
type Writer struct {
	Options
	release    func() error
	limiter    *rate.Limiter // Nil without a limit.
	chunkBytes int64

	// loaded says that the fields below match the store.
	loaded bool
	// generations are the usable ones, oldest first.
	generations []Generation
	// damaged are the others. While there is one, nobody knows which chunks it needs.
	damaged []Generation
	newest  int64
	// uses counts the usable generations that list each chunk.
	uses map[chunk]int
	// last is what the newest usable generation has.
	last map[segmentKey]storedSegment
	// earlier has the same by partition, or what a later pass has finished.
	earlier map[partitionKey]*storedPartition

	copiedBytes atomic.Int64
	// noted keeps the passes of one backup from saying the same thing again.
	noted sync.Map
}

type storedSegment struct {
	stamp  uint64
	chunks []chunk
}

// Result describes a backup that is complete.
type Result struct {
	Generation
	CopiedBytes, FreedBytes int64
	Expired                 int
}

// NewWriter creates the store if need be. Close the result.
func NewWriter(ctx context.Context, options Options) (*Writer, error) {
	w := &Writer{Options: options, chunkBytes: maxChunkBytes}
	if limit := options.BytesPerSecond; limit > 0 {
		w.chunkBytes = min(max(limit, minChunkBytes), maxChunkBytes)
		w.limiter = rate.NewLimiter(rate.Limit(limit), int(max(min(limit, maxChunkBytes)/8, 1)))
	}
	// Before the claim, which in S3 would stop the rightful writer.
	if err := w.checkOwner(ctx); err != nil {
		return nil, err
	}
	var err error
	if w.release, err = w.Store.claim(ctx); err != nil {
		return nil, fmt.Errorf("cannot use %s: %w", w.Store, err)
	}
	return w, nil
}

func (w *Writer) checkOwner(ctx context.Context) error {
	clusterID, err := w.Broker.clusterID(ctx)
	if err != nil {
		return err
	}
	numbers, err := listManifests(ctx, w.Store)
	if err != nil {
		return err
	}
	newest, err := survey(ctx, w.Store, numbers[max(len(numbers)-1, 0):], func(*manifest) {})
	if err != nil {
		return err
	}
	return w.checkCluster(newest, clusterID)
}

func (w *Writer) checkCluster(generations []Generation, clusterID string) error {
	for _, g := range generations {
		if g.Problem == "" && g.ClusterID != clusterID {
			return fmt.Errorf("%s holds backups of cluster %q, and the broker's is %q: %w", w.Store, g.ClusterID, clusterID, errOtherCluster)
		}
	}
	return nil
}

// Close gives the store up.
func (w *Writer) Close() error { return w.release() }

// IsLasting reports whether Backup's error will be the same however often it is tried.
func IsLasting(err error) bool {
	return errors.Is(err, errOtherCluster) || errors.Is(err, errOtherBackup) || errors.Is(err, errNewerFormat) ||
		errors.Is(err, extension.ErrUnsupported) || errors.Is(err, kerr.ClusterAuthorizationFailed)
}

func (w *Writer) note(format string, args ...any) {
	message := fmt.Sprintf(format, args...)
	if _, said := w.noted.LoadOrStore(message, true); !said {
		w.Note(message)
	}
}

// Backup adds a generation, durably, tells the broker, and removes what has expired. After an error or a
// crash the generations that should stay are whole, and the next call goes on from what was copied.
func (w *Writer) Backup(ctx context.Context) (result Result, err error) {
	w.noted.Clear()
	w.copiedBytes.Store(0)
	if err := w.Store.checkClaim(ctx); err != nil {
		return result, fmt.Errorf("cannot use %s: %w", w.Store, err)
	}
	if err := w.load(ctx); err != nil {
		return result, err
	}
	m, stored, err := w.copy(ctx)
	if err != nil {
		return result, err
	}
	w.loaded = false
	if err := w.commit(ctx, m); err != nil {
		return result, err
	}
	result = Result{Generation: m.summary(), CopiedBytes: w.copiedBytes.Load()}
	recordErr := w.Broker.recordBackup(ctx, &m.Cut, lastVerified(ctx, w.Store))
	if err := w.expire(ctx, stored, &result); err != nil {
		return result, fmt.Errorf("generation %d is complete, but expired ones could not be removed: %w", m.Generation, err)
	}
	if w.loaded = len(w.damaged) == 0; recordErr != nil {
		return result, fmt.Errorf("generation %d is complete, but the broker could not be told: %w", m.Generation, recordErr)
	}
	return result, nil
}

func (w *Writer) load(ctx context.Context) error {
	if w.loaded {
		return nil
	}
	numbers, err := listManifests(ctx, w.Store)
	if err != nil {
		return err
	}
	w.generations, w.uses, w.last, w.newest = nil, map[chunk]int{}, nil, slices.Max(append(numbers, 0))
	w.earlier = map[partitionKey]*storedPartition{}
	all, err := survey(ctx, w.Store, numbers, w.add)
	w.damaged = slices.DeleteFunc(all, func(g Generation) bool { return g.Problem == "" })
	w.loaded = err == nil
	return err
}

// add accounts for the newest generation.
func (w *Writer) add(m *manifest) {
	w.generations, w.newest = append(w.generations, m.summary()), max(w.newest, m.Generation)
	for _, c := range m.Chunks {
		w.uses[c]++
	}
	chunks := bySegment(m.Chunks)
	w.last = make(map[segmentKey]storedSegment, len(chunks))
	clear(w.earlier)
	for _, topic := range m.Cut.Topics {
		source := topicSource{CutTopic: topic, chunks: chunks}
		for index, p := range topic.Partitions {
			w.earlier[partitionKey{topic.ID, int32(index)}] = source.partition(int32(index))
			for _, s := range p.Segments {
				key := segmentKey{topic.ID, int32(index), s.Base}
				w.last[key] = storedSegment{stamp: s.Stamp, chunks: chunks[key]}
			}
		}
	}
}

// copy returns a manifest whose chunks are all in the store, and every chunk that the store has.
//
// A segment that changes before it has been read takes the whole cut with it: compaction may have
// dropped a record for the sake of one beyond the cut. The next pass has only the difference to copy.
func (w *Writer) copy(ctx context.Context) (*manifest, map[chunk]bool, error) {
	stored, err := listChunks(ctx, w.Store)
	if err != nil {
		return nil, nil, err
	}
	paused := map[int32]bool{}
	for passes := 1; ; passes++ {
		m := &manifest{Generation: w.newest + 1}
		if m.Cut, err = w.Broker.cut(ctx); err != nil {
			return nil, nil, err
		}
		if err := w.checkCluster(w.generations, m.Cut.ClusterID); err != nil {
			return nil, nil, err
		}
		p := w.newPass(&m.Cut, stored)
		if m.Chunks, err = p.run(ctx); err != nil {
			return nil, nil, err
		}
		if stored, err = listChunks(ctx, w.Store); err != nil {
			return nil, nil, err
		}
		if i := slices.IndexFunc(m.Chunks, func(c chunk) bool { return !stored[c] }); i >= 0 {
			p.stale = fmt.Errorf("%s has gone from the store", m.Chunks[i].object())
		}
		switch {
		case p.stale == nil:
			return m, stored, nil
		case passes == maxPasses:
			return nil, nil, fmt.Errorf("%d tries were overtaken by changes, the last by this: %w; run it again, with a higher rate if it has one", passes, p.stale)
		}
		p.noteProgress()
		for node, leader := range p.cleaners() {
			if paused[node] {
				continue
			}
			if resume, err := w.Broker.at(leader).pauseCompaction(ctx); err == nil {
				defer resume()
				paused[node] = true
			} else if !isStale(err) {
				return nil, nil, err
			}
		}
		if err := task.Sleep(ctx, time.Duration(passes-1)*time.Duration(passes-1)*retryDelay); err != nil {
			return nil, nil, err
		}
	}
}

func (w *Writer) commit(ctx context.Context, m *manifest) error {
	data, err := m.encode()
	if err != nil {
		return err
	}
	if err := errors.Join(m.validate(), w.Store.sync(chunkFolder), w.Store.checkClaim(ctx)); err != nil {
		return err
	}
	if err := w.Store.put(ctx, manifestObject(m.Generation), data); err != nil {
		return err
	}
	w.add(m)
	return w.Store.sync(manifestFolder)
}

// expire removes the generations that Keep does not cover, and then the chunks that no other lists.
func (w *Writer) expire(ctx context.Context, stored map[chunk]bool, result *Result) error {
	for _, g := range w.damaged {
		w.note("%s; no space is freed until %s is removed from the store", g.Problem, manifestObject(g.Number))
	}
	if len(w.damaged) > 0 {
		return nil
	}
	for _, number := range w.Keep.expired(w.generations) {
		m, err := readManifest(ctx, w.Store, number)
		if err != nil {
			return err
		}
		if err := w.Store.remove(ctx, manifestObject(number)); err != nil {
			return err
		}
		for _, c := range m.Chunks {
			if w.uses[c]--; w.uses[c] == 0 {
				delete(w.uses, c)
			}
		}
		w.generations = slices.DeleteFunc(w.generations, func(g Generation) bool { return g.Number == number })
		result.Expired++
	}
	var unused []chunk
	for c := range stored {
		if w.uses[c] == 0 {
			unused = append(unused, c)
		}
	}
	if err := w.Store.sync(manifestFolder); err != nil {
		return err
	}
	for some := range slices.Chunk(unused, removalsPerCheck) {
		if err := errors.Join(ctx.Err(), w.Store.checkClaim(ctx)); err != nil {
			return err
		}
		var removals errgroup.Group
		removals.SetLimit(parallelism)
		for _, c := range some {
			removals.Go(func() error { return w.Store.remove(ctx, c.object()) })
		}
		if err := removals.Wait(); err != nil {
			return err
		}
		result.FreedBytes += totalBytes(some)
	}
	return nil
}
