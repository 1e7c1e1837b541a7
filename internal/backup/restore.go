package backup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/cordwood/cordwood/checkpoint"
	"github.com/cordwood/cordwood/internal/layout"
	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/internal/vfs"
)

// RestoreOptions configures Restore.
type RestoreOptions struct {
	Store Store
	// Dir is the log directory to build.
	Dir string
	// Generation is 0 for the newest, or for those on either side of Until.
	Generation int64
	// Topics, unless empty, are the only ones restored beside the coordinators' own.
	Topics []string
	// Until, unless zero, is the time at which the logs are to end.
	Until time.Time
	Reporter
	// FS may be nil.
	FS vfs.FS
}

// Restored describes a log directory that Restore has built.
type Restored struct {
	// Generations are those that were read, oldest first.
	Generations        []Generation
	Topics, Partitions int
	Bytes              int64
	// Aborted counts the transactions that were open.
	Aborted int
}

// restoration is the state that the partitions of a restore share.
type restoration struct {
	RestoreOptions
	taken                     time.Time
	totalBytes                int64
	doneBytes, nextProducerID atomic.Int64
	// aborted has a key for each producer id.
	aborted sync.Map
}

// Restore builds a log directory that a broker of any node id can start on, durably. The directory must
// be missing, empty, or left by a restore that did not finish, which no broker starts on.
func Restore(ctx context.Context, options RestoreOptions) (_ Restored, err error) {
	options.FS = vfs.OrOS(options.FS)
	r := &restoration{RestoreOptions: options}
	if _, err := r.leftovers(); err != nil { // Before anything is created.
		return Restored{}, err
	}
	plan, err := r.plan(ctx)
	if err != nil {
		return Restored{}, err
	}
	for _, p := range plan.partitions {
		r.totalBytes += p.bytes()
	}
	r.taken = plan.generations[0].Taken
	if err := vfs.MkdirAll(r.FS, r.Dir); err != nil {
		return Restored{}, err
	}
	lock, err := r.FS.Lock(r.path(layout.LockFile))
	if err != nil {
		return Restored{}, fmt.Errorf("cannot lock %s: %w", r.Dir, err)
	}
	defer func() { err = errors.Join(err, lock.Close()) }()
	if err := r.begin(); err != nil {
		return Restored{}, err
	}
	if err := r.fill(ctx, plan); err != nil {
		return Restored{}, err
	}
	restored := Restored{Generations: plan.generations, Topics: len(plan.seed.Topics), Partitions: len(plan.partitions), Bytes: r.totalBytes}
	for range r.aborted.Range {
		restored.Aborted++
	}
	return restored, nil
}

func (r *restoration) path(name string) string { return filepath.Join(r.Dir, name) }

// leftovers lists what an unfinished restore wrote. It fails if the directory holds anything else.
func (r *restoration) leftovers() (found []vfs.Entry, _ error) {
	entries, err := r.FS.List(r.Dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	unfinished := slices.Contains(entries, vfs.Entry{Name: layout.RestoringFile})
	for _, entry := range entries {
		switch {
		case entry.Name == layout.LockFile || entry.Name == layout.RestoringFile || entry.Name == "lost+found":
		case unfinished && isRestored(entry):
			found = append(found, entry)
		default:
			return nil, fmt.Errorf("%s is not empty: it holds %q; restore into a new directory, so that nothing is overwritten", r.Dir, entry.Name)
		}
	}
	return found, nil
}

var stopFiles = []string{
	checkpoint.LogStartFile, checkpoint.RecoveryPointFile, checkpoint.HighWatermarkFile, checkpoint.CleanerFile, checkpoint.CleanShutdownFile,
}

func isRestored(entry vfs.Entry) bool {
	if entry.IsDir {
		_, role, isPartition := layout.ParseDirName(entry.Name)
		return isPartition && role == layout.Live
	}
	return slices.Contains(stopFiles, strings.TrimSuffix(entry.Name, vfs.TempSuffix)) || strings.HasPrefix(entry.Name, metadata.FilePrefix)
}

// begin marks the directory as unfinished, and empties it.
func (r *restoration) begin() error {
	leftovers, err := r.leftovers()
	if err != nil {
		return err
	}
	marker, err := r.FS.Open(r.path(layout.RestoringFile), vfs.Create)
	if err != nil {
		return err
	}
	if err := marker.Close(); err != nil {
		return err
	}
	if len(leftovers) > 0 {
		r.Note("an earlier restore into this directory did not finish; beginning again")
	}
	for _, entry := range leftovers {
		remove := vfs.RemoveIfExists
		if entry.IsDir {
			remove = vfs.RemoveAll
		}
		if err := remove(r.FS, r.path(entry.Name)); err != nil {
			return err
		}
	}
	if err := r.FS.SyncDir(r.Dir); err != nil {
		return err
	}
	usage, err := r.FS.Usage(r.Dir)
	if err == nil && usage.FreeBytes < r.totalBytes {
		err = fmt.Errorf("the records take %d bytes and %s has %d free; use a larger disk, or choose topics with --topic", r.totalBytes, r.Dir, usage.FreeBytes)
	}
	return err
}

func (r *restoration) fill(ctx context.Context, plan *restorePlan) error {
	r.nextProducerID.Store(plan.seed.NextProducerID)
	r.Progress(0, r.totalBytes)
	logs := make([]restoredLog, len(plan.partitions))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelism)
	for i, p := range plan.partitions {
		group.Go(func() (err error) {
			if err = ctx.Err(); err == nil {
				logs[i], err = r.buildLog(ctx, p)
			}
			return explainChunk(p, err)
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	plan.seed.NextProducerID = r.nextProducerID.Load()
	if err := metadata.WriteSeed(r.FS, []string{r.Dir}, plan.seed); err != nil {
		return err
	}
	if err := r.stageCleanStop(plan, logs); err != nil {
		return err
	}
	if err := r.FS.SyncDir(r.Dir); err != nil {
		return err
	}
	if err := r.FS.Remove(r.path(layout.RestoringFile)); err != nil {
		return err
	}
	return r.FS.SyncDir(r.Dir)
}

func explainChunk(p *partitionPlan, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, errDamaged) || errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf(`%s: %w; "broker backup verify" shows which generations are whole, and --generation or --topic can avoid this`, p.name, err)
	}
	return fmt.Errorf("%s: %w", p.name, err)
}

// stageCleanStop writes the files that save the first start from reading every segment.
func (r *restoration) stageCleanStop(plan *restorePlan, logs []restoredLog) error {
	starts, ends, compacted := map[checkpoint.Partition]int64{}, map[checkpoint.Partition]int64{}, map[checkpoint.Partition]int64{}
	for i, p := range plan.partitions {
		if starts[p.name], ends[p.name] = logs[i].start, logs[i].end; logs[i].compactedTo > logs[i].start {
			compacted[p.name] = logs[i].compactedTo
		}
	}
	const unknownBrokerEpoch = -1
	for name, contents := range map[string][]byte{
		checkpoint.LogStartFile:      checkpoint.EncodeOffsets(starts),
		checkpoint.RecoveryPointFile: checkpoint.EncodeOffsets(ends),
		checkpoint.HighWatermarkFile: checkpoint.EncodeOffsets(ends),
		checkpoint.CleanerFile:       checkpoint.EncodeOffsets(compacted),
		checkpoint.CleanShutdownFile: checkpoint.EncodeCleanShutdown(unknownBrokerEpoch),
	} {
		if err := vfs.StageFile(r.FS, r.path(name), contents); err != nil {
			return err
		}
	}
	return nil
}
