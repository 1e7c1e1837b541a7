package crashfs

import (
	"io/fs"
	"os"
)

// Op describes an operation to a hook.
type Op struct {
	Kind Kind
	// Path is the path that the caller gave; for an open file, the one it was opened by.
	Path string
	// NewPath is the target of a Rename.
	NewPath string
	// Offset and Length are the range of a Read, Write or Allocate. Offset is also the new length
	// that a Truncate asks for.
	Offset, Length int64
}

// Kind is a kind of operation.
type Kind int

// The kinds are named for the methods of vfs.FS and vfs.File.
const (
	Open   Kind = iota // Of a file that must exist.
	Create             // Also Lock.
	Read               // Also SendTo.
	Write
	Truncate
	Allocate
	Sync
	SyncDir
	Mkdir
	Remove
	Rename
	List
	Stat // Also Size and Usage.
	SetModTime
)

var kindNames = [...]string{
	Open: "open", Create: "create", Read: "read", Write: "write", Truncate: "truncate",
	Allocate: "allocate", Sync: "sync", SyncDir: "syncdir", Mkdir: "mkdir", Remove: "remove",
	Rename: "rename", List: "list", Stat: "stat", SetModTime: "setmodtime",
}

func (k Kind) String() string { return kindNames[k] }

// Mutates reports whether the operation changes the cache or the device, so that a crash before it
// can differ from a crash after it.
func (k Kind) Mutates() bool { return k != Open && k != Read && k != List && k != Stat }

// wrap gives err the shape that package os would.
func (op Op) wrap(err error) error {
	switch {
	case err == nil:
		return nil
	case op.Kind == Rename:
		return &os.LinkError{Op: op.Kind.String(), Old: op.Path, New: op.NewPath, Err: err}
	default:
		return &fs.PathError{Op: op.Kind.String(), Path: op.Path, Err: err}
	}
}
