// Package adopt takes over the log directories of a one-node KRaft Kafka, in place.
//
// Segments, indexes, group offsets and transactions have the same formats in both brokers, so all that is
// missing is Cordwood's metadata. Run builds it from Kafka's metadata log, which it leaves as it is, and
// stores it in one commit. Recovering the logs is left to the first start.
//
// Kafka can start on the directories again because Cordwood keeps the leader epochs that Kafka's log
// holds, and takes its producer ids from a range that Kafka does not reach. If it does, Check refuses the
// next start, and Run must bring the metadata up to date.
package adopt

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cordwood/cordwood/internal/config"
	"github.com/cordwood/cordwood/internal/layout"
	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/internal/vfs"
)

// Kind is a kind of thing that Kafka has and Cordwood would be without.
type Kind string

// The kinds. ACLs, Users and Quotas are only those that Cordwood cannot hold, such as delegation tokens.
// Partitions are those whose directories are missing.
const (
	ACLs       Kind = "acls"
	Users      Kind = "users"
	Quotas     Kind = "quotas"
	Settings   Kind = "settings"
	Partitions Kind = "partitions"
)

// Kinds lists every Kind.
var Kinds = []Kind{ACLs, Users, Quotas, Settings, Partitions}

// Options configures Run. Only Settings is required.
type Options struct {
	Settings *config.Broker
	// Without lists the kinds of Loss that the operator accepts.
	Without []Kind
	// DryRun neither writes nor locks, so it works beside a running broker.
	DryRun bool
	FS     vfs.FS
}

// Loss is one thing that does not carry over. It stays in Kafka's metadata log.
type Loss struct {
	Kind Kind
	Text string
}

// Report says what Run did, or would do. Its texts may hold any character, but no secret.
type Report struct {
	ClusterID                 string
	NodeID                    int32
	Topics, Partitions        int
	ACLs, Credentials, Quotas int
	Losses                    []Loss
	Notes                     []string
	// Adopted says that there was nothing to do, because Kafka has not run since the last adoption. The
	// notes then list what would not carry back to Kafka.
	Adopted bool
}

func (r *Report) count(image *metadata.Image) {
	access := image.Access()
	r.Topics, r.Partitions = image.TopicCount(), image.PartitionCount()
	r.ACLs, r.Credentials, r.Quotas = len(access.ACLs), len(access.Credentials), len(access.Quotas)
}

// Run adopts the directories, durably. After an error or a crash they are adopted or not, Kafka can start
// on them either way, and Run can be called again. The report is filled in if the error is about its losses.
func Run(options Options) (report Report, err error) {
	fsys := vfs.OrOS(options.FS)
	dirs, metadataDir, err := locate(options.Settings)
	if err != nil {
		return report, err
	}
	all := dirs
	if !slices.Contains(dirs, metadataDir) {
		all = append(slices.Clone(dirs), metadataDir)
	}
	identity, err := identify(fsys, all, options.Settings.NodeID)
	if err != nil {
		return report, err
	}
	for _, dir := range all {
		if options.DryRun {
			break
		}
		lock, err := fsys.Lock(filepath.Join(dir, layout.LockFile))
		if errors.Is(err, vfs.ErrLocked) {
			return report, fmt.Errorf("%s is in use; stop the broker first, or use --dry-run", dir)
		} else if err != nil {
			return report, err
		}
		defer lock.Close() //nolint:errcheck // Nothing was written to it.
	}
	p := &plan{
		fs: fsys, dirs: dirs, static: options.Settings, node: identity.NodeID,
		report: Report{ClusterID: identity.ClusterID, NodeID: identity.NodeID},
	}
	if err := p.read(metadataDir, options.DryRun); err != nil {
		return report, err
	}
	if p.report.Adopted {
		p.listChangesSinceAdoption()
		return p.report, nil
	}
	if err := p.build(); err != nil {
		return report, err
	}
	if err := checkAccepted(p.report.Losses, options.Without); err != nil || options.DryRun {
		return p.report, err
	}
	if err := p.carryOut(); err != nil {
		return report, fmt.Errorf("%w; once that is put right, run adopt again", err)
	}
	return p.report, nil
}

// locate returns the absolute paths of the log directories, and of the one that has Kafka's metadata log.
func locate(settings *config.Broker) (dirs []string, metadataDir string, _ error) {
	for _, dir := range settings.Storage.Dirs {
		absolute, err := filepath.Abs(dir)
		if err != nil {
			return nil, "", err
		}
		if slices.Contains(dirs, absolute) {
			return nil, "", fmt.Errorf("log directory %s is listed twice; take one out", absolute)
		}
		dirs = append(dirs, absolute)
	}
	metadataDir, err := filepath.Abs(cmp.Or(settings.KafkaMetadataDir, dirs[0]))
	return dirs, metadataDir, err
}

// read takes in all that the plan is made from.
func (p *plan) read(metadataDir string, dryRun bool) (err error) {
	epoch, err := readQuorumEpoch(p.fs, metadataDir)
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("no KRaft Kafka has run on %s: it has no %s; check metadata.log.dir and the order of log.dirs, "+
			"and move a Kafka that uses ZooKeeper to KRaft first", metadataDir, filepath.Join(layout.KafkaMetadataDir, quorumStateFile))
	} else if err != nil {
		return err
	}
	// Before the log, so that beside a running Kafka no directory is ahead of it.
	if p.inventory, err = takeInventory(p.fs, p.dirs); err != nil {
		return err
	}
	if p.log, err = readMetadataLog(p.fs, metadataDir); err != nil {
		return fmt.Errorf("cannot read Kafka's metadata log, so nothing was changed: %w", err)
	}
	if err := p.checkAlone(metadataDir); err != nil {
		return err
	}
	if p.previous, err = readStore(p.fs, p.dirs, dryRun); err != nil {
		return err
	}
	last, adopted := p.previous.Adoption()
	if !adopted && p.previous.Sequence() > 0 {
		return errors.New("the log directories have Cordwood's metadata as well as Kafka's, and were never adopted; " +
			"to go by Kafka's, move the cordwood-metadata-* files away")
	}
	p.report.Adopted = adopted && (last.QuorumEpoch == epoch || lastUsedByCordwood(p.fs, p.dirs))
	p.seed.Adoption = metadata.Adoption{MetadataDir: metadataDir, QuorumEpoch: epoch}
	return nil
}

// readStore returns Cordwood's metadata, which is empty before the first adoption. Except in a dry run, it
// also finishes a commit that a crash left in only some of the directories.
func readStore(fsys vfs.FS, dirs []string, dryRun bool) (*metadata.Image, error) {
	if !dryRun {
		store, err := metadata.Open(metadata.Options{Dirs: dirs, FS: fsys})
		if err != nil {
			return nil, err
		}
		return store.Image(), errors.Join(errors.Join(store.Behind()...), store.Close())
	}
	newest := metadata.NewImage()
	var problems []error
	for _, dir := range dirs {
		if image, found := metadata.Verify(fsys, dir); image == nil {
			problems = append(problems, found...)
		} else if image.Sequence() > newest.Sequence() {
			newest = image
		}
	}
	if newest.Sequence() > 0 {
		return newest, nil
	}
	return newest, errors.Join(problems...)
}

func checkAccepted(losses []Loss, without []Kind) error {
	var needed []string
	refused := false
	for _, kind := range Kinds {
		if slices.ContainsFunc(losses, func(l Loss) bool { return l.Kind == kind }) {
			needed, refused = append(needed, string(kind)), refused || !slices.Contains(without, kind)
		}
	}
	if refused {
		return fmt.Errorf("nothing was changed, because not everything would carry over; to go on all the same, add --without %s", strings.Join(needed, ","))
	}
	return nil
}

// carryOut commits the seed last. Until then Check refuses a start, so a crash before it loses nothing.
func (p *plan) carryOut() error {
	if err := p.log.sync(); err != nil {
		return err
	}
	for _, r := range p.renames {
		if err := p.fs.Rename(r.from, r.to); err != nil {
			return err
		}
	}
	// The seed says that the partitions have directories, whose names Kafka may not have synced either.
	for _, dir := range p.dirs {
		if err := p.fs.SyncDir(dir); err != nil {
			return err
		}
	}
	return metadata.WriteSeed(p.fs, p.dirs, p.seed)
}
