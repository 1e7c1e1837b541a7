package inspect

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"path/filepath"
	"strings"

	"github.com/cordwood/cordwood/internal/layout"
	"github.com/cordwood/cordwood/internal/vfs"
)

// ErrUnreadable says that Dump met bytes that it could not decode. It has printed all the rest.
var ErrUnreadable = errors.New("some bytes could not be decoded")

// DumpOptions configures Dump. Every field is optional.
type DumpOptions struct {
	// JSON prints an object on each line, in place of key=value pairs.
	JSON bool
	// NoRecords prints the headers of batches only.
	NoRecords bool
	// From and Until, unless that is zero, select the batches and records with offsets from one up to the other.
	From, Until int64
	FS          vfs.FS
}

// Dump prints a file, or all those of a partition or a log directory. It shows the files as they are,
// without the journal laid over them. It never writes to them.
func Dump(ctx context.Context, output io.Writer, path string, options DumpOptions) error {
	d := &dumper{printer: newPrinter(ctx, output, options.JSON), options: options, fs: readOnly{vfs.OrOS(options.FS)}}
	if d.options.Until == 0 {
		d.options.Until = noLimit
	}
	info, err := d.fs.Stat(path)
	if err != nil {
		return err
	}
	if info.IsDir {
		if _, err := resolve(d.fs, path); err != nil {
			return err
		}
		d.directory(path, true)
	} else if k, offset := dumpKind(filepath.Base(path)); k != unknownFile {
		d.file(path, k, offset)
	} else {
		return fmt.Errorf("%q is not named like any of a broker's files; a copy has to keep its name, or its extension", path)
	}
	if err := d.flush(); err != nil || !d.incomplete {
		return err
	}
	return ErrUnreadable
}

type dumper struct {
	*printer
	options    DumpOptions
	fs         vfs.FS
	incomplete bool
}

// dumpKind is kindOf, also for the files that are on their way in or out, kept, or copied under another name.
func dumpKind(name string) (_ kind, offset int64) {
	name = originalName(name)
	for _, suffix := range [...]string{vfs.TempSuffix, layout.CleanedSuffix, layout.SwapSuffix, layout.DeletedSuffix, ".damaged"} {
		name = strings.TrimSuffix(name, suffix)
	}
	if k, offset := kindOf(name); k != unknownFile {
		return k, offset
	}
	if strings.HasPrefix(name, strings.TrimSuffix(layout.TornName(0), "0")) {
		return logFile, 0
	}
	return kindsByExtension[filepath.Ext(name)], 0
}

// directory prints the files that are in use, and leaves out the others.
func (d *dumper) directory(path string, withPartitions bool) {
	entries, err := d.fs.List(path)
	d.fail(err)
	for _, entry := range entries {
		if k, offset := kindOf(entry.Name); !entry.IsDir && k != unknownFile && k != damagedFile && d.err == nil {
			d.file(filepath.Join(path, entry.Name), k, offset)
		}
	}
	for _, entry := range entries {
		if withPartitions && isPartitionDir(entry) && d.err == nil {
			d.directory(filepath.Join(path, entry.Name), false)
		}
	}
}

func (d *dumper) file(path string, k kind, offset int64) {
	info, err := d.fs.Stat(path)
	if d.print("file", slog.String("path", path), number("bytes", info.Size)); err != nil {
		d.fail(err)
		return
	}
	switch k {
	case logFile, damagedFile, unclaimedFile:
		d.marker(filepath.Base(path))
		err = d.logFile(path, offset, info.Size)
	case markerFile, flagFile:
		d.marker(filepath.Base(path))
	case snapshotFile:
		err = d.snapshot(path)
	case metadataFile:
		err = d.metadata(path)
	default:
		var data []byte
		if data, err = vfs.ReadFile(d.fs, path, maxSmallFileBytes); err == nil {
			err = d.smallFile(data, k, offset)
		}
	}
	d.fail(err)
}

func (d *dumper) fail(err error) {
	if err != nil {
		d.incomplete = true
		d.print("error", slog.String("reason", err.Error()))
	}
}
