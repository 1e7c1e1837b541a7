package inspect

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	"github.com/cordwood/cordwood/checkpoint"
	"github.com/cordwood/cordwood/internal/layout"
	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/internal/vfs"
)

// maxPasses bounds the rounds of remedies. One problem can hide another: the journal has to be replayed
// before a segment is mended, and a segment mended before its headers can be judged.
const maxPasses = 4

// Repaired says what Repair achieved.
type Repaired struct {
	// Found counts the problems that were reported, and Remaining lists those that Verify still finds.
	Found     int
	Remaining []Finding
}

// Repair verifies what path names, and applies the remedies. It holds the log directory's lock meanwhile.
// Each file that it changes or removes is kept beside it first. If it is interrupted, by a crash too, it
// can be run again. A directory that crashed is recovered as by a start, unless it has no problem.
func Repair(ctx context.Context, path string, options Options) (_ Repaired, err error) {
	options = options.withDefaults()
	t, err := resolve(options.FS, path)
	if err != nil {
		return Repaired{}, err
	}
	if t.isLogDir {
		lock, lockErr := options.FS.Lock(filepath.Join(t.root, layout.LockFile))
		if errors.Is(lockErr, vfs.ErrLocked) {
			return Repaired{}, fmt.Errorf("%w; stop the broker that uses %s first", lockErr, t.root)
		} else if lockErr != nil {
			return Repaired{}, lockErr
		}
		defer func() { err = errors.Join(err, lock.Close()) }()
	}
	r := &repairer{ctx: ctx, target: t, options: options}
	r.keeper = newKeeper(options.FS, func(path, keptAs string) { r.say(path, "kept the original as "+filepath.Base(keptAs)) })
	err = r.run()
	return Repaired{Found: len(r.reported), Remaining: r.remaining}, err
}

type repairer struct {
	ctx     context.Context
	target  target
	options Options
	keeper  *keeper

	reported, remaining []Finding
	// only names the partitions that the next pass has to look at, or is nil for all.
	only map[string]bool
}

func (r *repairer) say(path, text string) {
	r.options.Changed(Finding{Path: path, Text: text}.String())
}

func (r *repairer) run() error {
	replayed := false
	for pass := 0; ; pass++ {
		options := r.options
		options.Report = r.report
		v := newVerifier(r.ctx, r.target, options)
		v.only = r.only
		err := v.run()
		v.close()
		stuck := slices.EqualFunc(v.problems, r.remaining, Finding.sameAs) && !replayed
		if r.remaining = v.problems; err != nil || v.Repairable == 0 || stuck || pass == maxPasses {
			return err
		}
		if err := r.apply(v); err != nil {
			return err
		}
		replayed = v.dir.guarded
	}
}

func (r *repairer) report(f Finding) {
	if f.IsProblem() && !slices.ContainsFunc(r.reported, f.sameAs) {
		r.reported = append(r.reported, f)
		r.options.Report(f)
	}
}

func (r *repairer) apply(v *verifier) error {
	// Without the journal, a log could be mended into one that gives out acknowledged offsets again.
	for _, f := range v.dir.findings {
		if k, _ := kindOf(filepath.Base(f.Path)); k.isJournals() && f.Remedy == ByHand {
			return fmt.Errorf("nothing can be repaired before this is: %s", f)
		}
	}
	r.only = map[string]bool{}
	problems := map[*partition][]Finding{}
	for _, f := range v.problems {
		problems[f.partition] = append(problems[f.partition], f)
	}
	unrecorded := false
	for _, p := range v.partitions {
		// What was only worth a note after a crash may be a problem after the replay.
		r.only[filepath.Base(p.path)] = len(p.findings) > 0
		unrecorded = unrecorded || len(problems[p]) > 0 && p.stop == cleanStop && v.dir.offsets[checkpoint.RecoveryPointFile][p.id] < p.synced
	}
	mending := v.problems
	if unrecorded {
		// A producer snapshot is then the only record of where a log ended, and the repair may replace it.
		mending = append(slices.Clip(mending), Finding{Path: v.dir.file(checkpoint.RecoveryPointFile), Remedy: rewriteCheckpoint})
	}
	if err := r.repairFiles(v, mending); err != nil {
		return err
	}
	if v.dir.guarded {
		return r.recoverDirectory(v)
	}
	var errs []error
	for _, p := range v.partitions {
		if err := r.repairPartition(p, problems[p]); err != nil {
			errs = append(errs, fmt.Errorf("repairing %s: %w", p.path, err))
		}
	}
	return errors.Join(errs...)
}

// repairFiles applies the remedies that need no open log, those that store offsets first.
func (r *repairer) repairFiles(v *verifier, problems []Finding) error {
	done := map[string]bool{}
	for _, remedy := range [...]Remedy{rewriteCheckpoint, rewriteMetadata, restoreTopicID, patchHeader, setAside} {
		for _, f := range problems {
			subject := f.Path
			if remedy == rewriteMetadata {
				subject = v.dir.path
			}
			if f.Remedy != remedy || done[subject] && remedy != patchHeader {
				continue
			}
			done[subject] = true
			if err := r.repairFile(v, f); err != nil {
				return fmt.Errorf("repairing %s: %w", f.Path, err)
			}
		}
	}
	return nil
}

func (r *repairer) repairFile(v *verifier, f Finding) error {
	switch f.Remedy {
	case rewriteCheckpoint:
		return vfs.ReplaceFile(r.keeper, f.Path, checkpoint.EncodeOffsets(rebuildOffsets(v, filepath.Base(f.Path))))
	case rewriteMetadata:
		return metadata.Repair(r.keeper, v.dir.path)
	case restoreTopicID:
		return vfs.ReplaceFile(r.keeper, f.Path, checkpoint.EncodePartitionMetadata(f.partition.topicID))
	case patchHeader:
		return writePatches(r.keeper, f.Path, f.patch)
	default:
		if err := r.keeper.Remove(f.Path); err != nil {
			return err
		}
		return r.keeper.SyncDir(filepath.Dir(f.Path))
	}
}

func writePatches(fsys vfs.FS, path string, patches ...patch) (err error) {
	file, err := fsys.Open(path, vfs.ReadWrite)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	for _, p := range patches {
		if _, err := file.WriteAt(p.data, p.position); err != nil {
			return err
		}
	}
	return file.Sync()
}

// rebuildOffsets returns a checkpoint's entries, with those that are wrong or lost worked out anew.
func rebuildOffsets(v *verifier, name string) map[checkpoint.Partition]int64 {
	old := v.dir.offsets[name]
	offsets := map[checkpoint.Partition]int64{}
	maps.Copy(offsets, old)
	for _, p := range v.partitions {
		isBehind := name == checkpoint.RecoveryPointFile && old[p.id] < p.synced
		if old != nil && old[p.id] <= p.reach() && !isBehind {
			continue
		}
		delete(offsets, p.id)
		switch _, isOurs := p.topic(); name {
		case checkpoint.LogStartFile:
			if p.start > 0 {
				offsets[p.id] = p.start
			}
		case checkpoint.CleanerFile:
			// To say that nothing is clean is always safe. In Kafka's directories, the entry is also the
			// only sign that a log may have gaps.
			if !isOurs {
				offsets[p.id] = p.start
			}
		default:
			if p.stop == cleanStop {
				offsets[p.id] = p.reach()
			}
		}
	}
	return offsets
}
