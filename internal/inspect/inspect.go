// Package inspect checks, prints and repairs the files of a log directory without a broker.
//
// Verify and Dump only read, and may run beside a broker. Verify holds the files against what is known
// to have been synced, as recovery does, so a torn tail after a crash is no problem. Repair acts on
// Verify's findings with the broker's own code, and keeps every file that it replaces.
package inspect

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/cordwood/cordwood/internal/vfs"
)

// maxSmallFileBytes bounds the files that are read whole: all but segments and the journal's snapshot.
const maxSmallFileBytes = 256 << 20

// Options configures Verify and Repair. Every field is optional.
type Options struct {
	// Report is given the findings, a partition's at a time.
	Report func(Finding)
	// Progress is told how many of the segments' bytes have been checked.
	Progress func(doneBytes, totalBytes int64)
	// Changed is told, in a line, of each thing that Repair does.
	Changed func(line string)
	FS      vfs.FS
}

func (o Options) withDefaults() Options {
	if o.Report == nil {
		o.Report = func(Finding) {}
	}
	if o.Progress == nil {
		o.Progress = func(int64, int64) {}
	}
	if o.Changed == nil {
		o.Changed = func(string) {}
	}
	o.FS = vfs.OrOS(o.FS)
	return o
}

// Remedy is what Repair does about a finding.
type Remedy int

// A finding with any remedy but NotNeeded is a problem.
const (
	NotNeeded Remedy = iota
	ByHand
	setAside
	rebuildIndexes
	mendSegment
	fillGap
	patchHeader
	reopenLog
	restoreTopicID
	rewriteCheckpoint
	rewriteMetadata
	replayJournal
	salvageJournal
)

var remedyTexts = [...]string{
	NotNeeded:         "do nothing",
	ByHand:            "leave it: it needs a person",
	setAside:          "set the file aside; it is written anew when needed",
	rebuildIndexes:    "rebuild the segment's indexes",
	mendSegment:       "set the damaged bytes aside and keep the batches around them",
	fillGap:           "record the offsets as lost, so that consumers pass them and none is used again",
	patchHeader:       "correct the field; no record is lost",
	reopenLog:         "load the partition as a start does, and store the result",
	restoreTopicID:    "write the topic's id from the metadata",
	rewriteCheckpoint: "write the file anew from the partitions",
	rewriteMetadata:   "replace the damaged generation of the metadata",
	replayJournal:     "replay what is intact, and stop the directory cleanly",
	salvageJournal:    "copy the journal's intact batches to their segments, and set it aside",
}

// String says what Repair would do, as an imperative.
func (r Remedy) String() string { return remedyTexts[r] }

// Finding is a problem with a file, or a remark about it.
type Finding struct {
	Path   string
	Text   string
	Remedy Remedy

	// partition is nil for a file of the log directory itself. baseOffset names the segment to work on.
	partition  *partition
	baseOffset int64
	patch      patch
}

// patch is bytes to write over others.
type patch struct {
	position int64
	data     []byte
}

// IsProblem reports whether something is wrong.
func (f Finding) IsProblem() bool { return f.Remedy != NotNeeded }

// String gives the finding as one line that is safe to print.
func (f Finding) String() string { return printable(f.Path) + ": " + printable(f.Text) }

func (f Finding) sameAs(other Finding) bool { return f.Path == other.Path && f.Text == other.Text }

// printable quotes text that a terminal might act on. Names and contents of files are anybody's.
func printable(text string) string {
	if strings.ContainsFunc(text, func(r rune) bool { return !strconv.IsPrint(r) || r == '\uFFFD' }) {
		return strconv.Quote(text)
	}
	return text
}

// findings collects what a check finds.
type findings []Finding

func (list *findings) add(path string, remedy Remedy, text string) {
	*list = append(*list, Finding{Path: path, Text: strings.TrimPrefix(text, path+": "), Remedy: remedy})
}

func (list findings) hasProblem() bool { return slices.ContainsFunc(list, Finding.IsProblem) }

// confirmedBy drops the problems that an earlier look did not show.
func (list findings) confirmedBy(earlier findings) findings {
	return slices.DeleteFunc(list, func(f Finding) bool { return f.IsProblem() && !slices.ContainsFunc(earlier, f.sameAs) })
}

// offsetRange spells the offsets from first up to next.
func offsetRange(first, next int64) string {
	if next == first+1 {
		return fmt.Sprintf("offset %d", first)
	}
	return fmt.Sprintf("offsets %d to %d", first, next-1)
}
