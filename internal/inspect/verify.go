package inspect

import (
	"context"
	"path/filepath"

	"github.com/cordwood/cordwood/internal/vfs"
)

// Summary says how much Verify checked, and how many of its findings were problems.
type Summary struct {
	Partitions, Segments int
	Bytes                int64
	Problems             int
	// Repairable counts the problems that Repair has a remedy for.
	Repairable int
}

// Verify checks a log directory, a partition, or one of their files. It goes on after a problem, and
// returns an error only if it cannot begin, or ctx ends. It never writes and takes no lock.
func Verify(ctx context.Context, path string, options Options) (Summary, error) {
	options = options.withDefaults()
	t, err := resolve(options.FS, path)
	if err != nil {
		return Summary{}, err
	}
	v := newVerifier(ctx, t, options)
	defer v.close()
	err = v.run()
	return v.Summary, err
}

// verifier is one look at a target.
type verifier struct {
	ctx     context.Context
	target  target
	options Options
	fs      vfs.FS
	// only, unless it is nil, names the partitions to check.
	only map[string]bool

	dir        *logDir
	totalBytes int64
	Summary
	partitions []*partition
	problems   []Finding
}

func newVerifier(ctx context.Context, t target, options Options) *verifier {
	return &verifier{ctx: ctx, target: t, options: options, fs: readOnly{options.FS}}
}

func (v *verifier) close() {
	if v.dir != nil {
		v.dir.close()
	}
}

func (v *verifier) run() error {
	// A running broker changes files between two reads. What that causes does not happen twice alike.
	if err := v.readDir(); err != nil {
		return err
	}
	if first := v.dir.findings; v.dir.guarded && first.hasProblem() {
		if err := v.readDir(); err != nil {
			return err
		}
		v.dir.findings = v.dir.findings.confirmedBy(first)
	}
	v.report(v.dir.findings)
	v.report(v.dir.missingPartitions())

	names := v.partitionNames()
	for _, name := range names {
		v.totalBytes += v.newPartition(name).bytesToCheck()
	}
	for _, name := range names {
		p, err := v.check(name)
		if err == nil && v.dir.guarded && p.findings.hasProblem() {
			first := p.findings
			if p, err = v.check(name); err == nil {
				p.findings = p.findings.confirmedBy(first)
			}
		}
		if err != nil {
			return err
		}
		v.partitions = append(v.partitions, p)
		v.Partitions, v.Segments, v.Bytes = v.Partitions+1, v.Segments+p.checkedSegments, v.Bytes+p.checkedBytes
		v.report(p.findings)
	}
	return nil
}

func (v *verifier) readDir() error {
	dir, err := readLogDir(v.fs, v.target)
	if err == nil {
		v.close()
		v.dir = dir
	}
	return err
}

func (v *verifier) partitionNames() (names []string) {
	if v.target.partition != "" {
		return []string{v.target.partition}
	}
	if k, _ := kindOf(v.target.file); v.target.file != "" && k != offsetsFile {
		return nil
	}
	for _, entry := range v.dir.entries {
		if _, live := livePartition(entry); live && (v.only == nil || v.only[entry.Name]) {
			names = append(names, entry.Name)
		}
	}
	return names
}

func (v *verifier) newPartition(name string) *partition {
	p := listPartition(v.dir, filepath.Join(v.target.root, name))
	p.ctx, p.askedFile = v.ctx, v.target.file
	p.progress = func(bytes int64) { v.options.Progress(v.Bytes+bytes, max(v.totalBytes, v.Bytes+bytes)) }
	return p
}

func (v *verifier) check(name string) (*partition, error) {
	if v.dir.isStale() {
		if err := v.readDir(); err != nil {
			return nil, err
		}
	}
	p := v.newPartition(name)
	p.check()
	return p, v.ctx.Err()
}

func (v *verifier) report(list findings) {
	for _, f := range list {
		if !v.target.concerns(f) {
			continue
		}
		if v.options.Report(f); f.IsProblem() {
			v.problems = append(v.problems, f)
			if v.Problems++; f.Remedy != ByHand {
				v.Repairable++
			}
		}
	}
}
