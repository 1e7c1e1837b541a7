// Package backup copies a running broker to a store, checks the copy, and builds a log directory from it.
//
// A store holds chunks, which are runs of a segment's batches, and a manifest for each generation, which
// lists the chunks that make up one cut of the broker. Neither is ever changed, and the order of steps is
// all that a crash needs:
//
//	store the missing chunks -> store the manifest -> remove expired manifests -> remove unlisted chunks
//
// docs/backup.md describes the format and what a restore promises.
package backup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cordwood/cordwood/internal/layout"
	"github.com/cordwood/cordwood/internal/vfs"
)

// The names in a store.
const (
	chunkFolder    = "records"
	manifestFolder = "generations"
	verifiedObject = "verified"
	// parallelism is how many partitions or objects are worked on at once.
	parallelism = 4
)

var errOtherBackup = errors.New("another backup is writing to it")

// Store holds named objects. Its methods may be called from several goroutines.
type Store interface {
	fmt.Stringer
	// claim makes the store if need be, and makes the caller its one writer until release.
	claim(ctx context.Context) (release func() error, _ error)
	// checkClaim fails with errOtherBackup if the claim has been lost.
	checkClaim(ctx context.Context) error
	// put stores all of an object or nothing. It is durable after sync of its folder.
	put(ctx context.Context, name string, data []byte) error
	// get reads an object, into buffer if it fits. Errors wrap fs.ErrNotExist and vfs.ErrTooLarge.
	get(ctx context.Context, name string, buffer []byte, maxBytes int64) ([]byte, error)
	// list returns the names within a folder, which need not exist.
	list(ctx context.Context, folder string) ([]string, error)
	// remove takes a missing object for removed. It is durable after sync of its folder.
	remove(ctx context.Context, name string) error
	sync(folder string) error
}

// dirStore is a directory.
type dirStore struct {
	fs   vfs.FS
	root string
}

// NewDirStore returns the store in a directory, which a backup creates. fsys may be nil.
func NewDirStore(fsys vfs.FS, dir string) Store { return &dirStore{fs: vfs.OrOS(fsys), root: dir} }

func (d *dirStore) String() string { return d.root }

func (d *dirStore) path(name string) string { return filepath.Join(d.root, name) }

func (d *dirStore) claim(ctx context.Context) (func() error, error) {
	if err := vfs.MkdirAll(d.fs, d.root); err != nil {
		return nil, err
	}
	if _, err := d.fs.Stat(d.path("meta.properties")); err == nil {
		return nil, errors.New("it is a broker's log directory; choose another, best on another disk")
	}
	lock, err := d.fs.Lock(d.path(layout.LockFile))
	if errors.Is(err, vfs.ErrLocked) {
		return nil, errOtherBackup
	} else if err != nil {
		return nil, err
	}
	for _, folder := range [...]string{chunkFolder, manifestFolder} {
		if err := d.prepare(ctx, folder); err != nil {
			return nil, errors.Join(err, lock.Close())
		}
	}
	return lock.Close, nil
}

// prepare makes a folder, and settles what a killed backup left in it.
func (d *dirStore) prepare(ctx context.Context, folder string) error {
	if err := vfs.MkdirAll(d.fs, d.path(folder)); err != nil {
		return err
	}
	names, err := d.list(ctx, folder)
	if err != nil {
		return err
	}
	for _, name := range names {
		stem, unfinished := strings.CutSuffix(name, vfs.TempSuffix)
		_, isChunk := parseChunk(stem)
		if _, isManifest := parseManifestName(stem); unfinished && (isChunk || isManifest) {
			if err := d.remove(ctx, folder+"/"+name); err != nil {
				return err
			}
		}
	}
	return d.sync(folder)
}

func (*dirStore) checkClaim(context.Context) error { return nil }

func (d *dirStore) put(_ context.Context, name string, data []byte) error {
	return vfs.StagePrivateFile(d.fs, d.path(name), data)
}

func (d *dirStore) get(_ context.Context, name string, buffer []byte, maxBytes int64) (_ []byte, err error) {
	file, err := d.fs.Open(d.path(name), vfs.ReadOnly)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	size, err := file.Size()
	if err != nil {
		return nil, err
	}
	return readObject(io.NewSectionReader(file, 0, size), size, buffer, maxBytes)
}

func readObject(in io.Reader, size int64, buffer []byte, maxBytes int64) ([]byte, error) {
	if size < 0 || size > maxBytes {
		return nil, fmt.Errorf("%w: it has %d bytes, and should have at most %d", vfs.ErrTooLarge, size, maxBytes)
	}
	buffer = slices.Grow(buffer[:0], int(size))[:size]
	_, err := io.ReadFull(in, buffer)
	return buffer, err
}

func (d *dirStore) list(_ context.Context, folder string) ([]string, error) {
	entries, err := d.fs.List(d.path(folder))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	names := make([]string, len(entries))
	for i, entry := range entries {
		names[i] = entry.Name
	}
	return names, err
}

func (d *dirStore) remove(_ context.Context, name string) error {
	return vfs.RemoveIfExists(d.fs, d.path(name))
}

func (d *dirStore) sync(folder string) error { return d.fs.SyncDir(d.path(folder)) }
