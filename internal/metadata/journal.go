package metadata

import (
	"errors"
	"path/filepath"

	"github.com/cordwood/cordwood/internal/vfs"
)

// unsettledError is a failure after which nobody knows what the disk holds, as after any failed
// sync. It must not be retried even if its cause is a full disk.
type unsettledError struct{ error }

func (e unsettledError) Unwrap() error { return e.error }

// isRetriable reports whether err is a full disk that left the files as they were.
func isRetriable(err error) bool {
	_, unsettled := errors.AsType[unsettledError](err)
	return vfs.IsFull(err) && !unsettled
}

// publish gives a file its name, durably, once all of it is on the disk.
func publish(fsys vfs.FS, path string, data []byte) error {
	if err := vfs.StagePrivateFile(fsys, path, data); err != nil {
		return err
	}
	if err := fsys.SyncDir(filepath.Dir(path)); err != nil {
		return unsettledError{err}
	}
	return nil
}

// journal is the file that commits are appended to.
type journal struct {
	file vfs.File
	base uint64
	// next and end are the sequence number and the position of the next commit.
	next uint64
	end  int64
}

func createJournal(dir directory, base uint64) (*journal, error) {
	path := dir.file(base, journalSuffix)
	if err := publish(dir.fs, path, encodeFileHeader(base)); err != nil {
		return nil, err
	}
	file, err := dir.fs.Open(path, vfs.ReadWrite)
	if err != nil {
		// The next start takes this file for the newest journal, so the old one must not grow.
		return nil, unsettledError{err}
	}
	return &journal{file: file, base: base, next: base + 1, end: sectorBytes}, nil
}

// resumeJournal cuts off a torn tail and makes the rest durable. Only the last commit can be
// unsynced. It is written again, because after a failed sync the kernel keeps its pages readable
// but will never write them.
func resumeJournal(fsys vfs.FS, found contents) (_ *journal, err error) {
	file, err := fsys.Open(found.path, vfs.ReadWrite)
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, file.Close())
		}
	}()
	j := &journal{file: file, base: found.base, next: found.base + 1, end: int64(found.end)}
	if err := file.Truncate(j.end); err != nil {
		return nil, err
	}
	if len(found.frames) > 0 {
		last := found.frames[len(found.frames)-1]
		j.next = last.sequence + 1
		if _, err := file.WriteAt(last.encode(), int64(last.position)); err != nil {
			return nil, err
		}
	}
	if err := file.Sync(); err != nil {
		return nil, unsettledError{err}
	}
	return j, nil
}

// append adds one commit, durably.
func (j *journal) append(payload []byte) error {
	data := frame{sequence: j.next, payload: payload}.encode()
	if err := j.write(data); err != nil {
		return err
	}
	if err := j.file.Sync(); err != nil {
		return unsettledError{err}
	}
	j.next++
	j.end += int64(len(data))
	return nil
}

// seal records that the last commit was synced, so that damage to it is not taken for a torn tail.
// The seal is left for the kernel to write, and a full disk goes without one.
func (j *journal) seal() error {
	if err := j.write(frame{sequence: j.next}.encode()); !isRetriable(err) {
		return err
	}
	return nil
}

// write puts data at the end of the journal, and cuts back if the disk fills on the way.
func (j *journal) write(data []byte) error {
	_, err := j.file.WriteAt(data, j.end)
	if vfs.IsFull(err) {
		if cutErr := j.file.Truncate(j.end); cutErr != nil {
			return unsettledError{errors.Join(err, cutErr)}
		}
	}
	return err
}
