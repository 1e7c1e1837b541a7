package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/cordwood/cordwood/internal/extension"
)

// Verification is what Verify found.
type Verification struct {
	ClusterID string
	Finished  time.Time
	// Whole and Broken are the generations that can and cannot be restored.
	Whole, Broken []int64
	Bytes         int64
	// Problems has a line for each manifest or chunk at fault.
	Problems []string
	// Current says that there is no problem, and that the newest generation was among those checked.
	Current bool
}

// Verify reads back one generation, or all if that is 0, and each chunk once. It needs no broker, and may
// run beside a backup. If the result is Current, it leaves the time in the store for the next backup to
// tell the broker.
func Verify(ctx context.Context, store Store, generation int64, reporter Reporter) (v Verification, _ error) {
	numbers, err := chooseManifests(ctx, store, generation)
	if err != nil {
		return v, err
	}
	chunks, topics := map[chunk]bool{}, map[extension.TopicID]string{}
	_, err = survey(ctx, store, numbers, func(m *manifest) {
		v.ClusterID = m.Cut.ClusterID
		for _, c := range m.Chunks {
			chunks[c] = true
		}
		for _, topic := range m.Cut.Topics {
			topics[topic.ID] = topic.Name
		}
	})
	if err != nil {
		return v, err
	}
	ordered := slices.SortedFunc(maps.Keys(chunks), inLogOrder)
	v.Bytes = totalBytes(ordered)
	faults, err := checkChunks(ctx, store, ordered, reporter)
	if err != nil {
		return v, err
	}
	// Read again, since a chunk that went with an expired generation is no fault.
	blamed := map[chunk]bool{}
	generations, err := survey(ctx, store, numbers, func(m *manifest) {
		verdict := &v.Whole
		for _, c := range m.Chunks {
			if faults[c] != nil {
				blamed[c], verdict = true, &v.Broken
			}
		}
		*verdict = append(*verdict, m.Generation)
	})
	if err != nil {
		return v, err
	}
	if len(generations) == 0 {
		return v, errors.New("the generations expired while they were checked; give the backup a longer --keep-for")
	}
	for _, g := range generations {
		if g.Problem != "" {
			v.Broken, v.Problems = append(v.Broken, g.Number), append(v.Problems, g.Problem)
		}
	}
	slices.Sort(v.Broken)
	for _, c := range slices.SortedFunc(maps.Keys(blamed), inLogOrder) {
		v.Problems = append(v.Problems, fmt.Sprintf("%s-%d, segment %d: %v", topics[c.topic], c.partition, c.base, faults[c]))
	}
	return v, v.finish(ctx, store, generation, reporter)
}

func (v *Verification) finish(ctx context.Context, store Store, generation int64, reporter Reporter) error {
	all, err := listManifests(ctx, store)
	v.Finished = time.Now().UTC()
	if v.Current = err == nil && len(v.Problems) == 0 && (generation == 0 || generation == slices.Max(append(all, 0))); !v.Current {
		return err
	}
	if err := store.put(ctx, verifiedObject, []byte(v.Finished.Format(time.RFC3339Nano))); err != nil {
		reporter.Note(fmt.Sprintf("the time of this check could not be left in the store: %v", err))
	}
	return nil
}

func inLogOrder(a, b chunk) int {
	return cmp.Or(slices.Compare(a.topic[:], b.topic[:]), cmp.Compare(a.partition, b.partition), cmp.Compare(a.base, b.base), longestFirst(a, b))
}

// checkChunks returns what is wrong with each chunk that is missing or damaged.
func checkChunks(ctx context.Context, store Store, chunks []chunk, reporter Reporter) (map[chunk]error, error) {
	var mu sync.Mutex
	var done atomic.Int64
	faults, total := map[chunk]error{}, totalBytes(chunks)
	reporter.Progress(0, total)
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelism)
	for _, c := range chunks {
		group.Go(func() error {
			f := fetch(ctx, store, c)
			f.release()
			reporter.Progress(done.Add(c.length), total)
			if !errors.Is(f.err, errDamaged) && !errors.Is(f.err, fs.ErrNotExist) {
				return f.err
			}
			mu.Lock()
			defer mu.Unlock()
			faults[c] = f.err
			return nil
		})
	}
	return faults, group.Wait()
}

// lastVerified returns zero if the store has no readable time.
func lastVerified(ctx context.Context, store Store) time.Time {
	text, err := store.get(ctx, verifiedObject, nil, maxNoteBytes)
	if err != nil {
		return time.Time{}
	}
	verified, _ := time.Parse(time.RFC3339Nano, string(text)) // Zero is the answer then.
	return verified
}
