package layout

import (
	"errors"
	"fmt"
	"time"

	"github.com/cordwood/cordwood/checkpoint"
)

// ScrubFile holds a log directory's Scrub, as text.
const ScrubFile = "cordwood-scrub"

const scrubVersion = 1

// ErrNewerScrub says that a later release wrote ScrubFile.
var ErrNewerScrub = errors.New("its format is newer than this release knows; run the release that wrote it, or delete the file")

// Scrub says how far the scrub has come. It takes the partitions in order of name.
type Scrub struct {
	// Began is when the present or last pass did.
	Began time.Time
	// Partition is zero between passes. Otherwise its segment that holds Offset comes next.
	Partition checkpoint.Partition
	Offset    int64
}

const scrubFormat = "version %d\nbegan %d\nnext %q %d %d\n"

// Encode returns the contents of ScrubFile.
func (s Scrub) Encode() []byte {
	return fmt.Appendf(nil, scrubFormat, scrubVersion, s.Began.UnixMilli(), s.Partition.Topic, s.Partition.Index, s.Offset)
}

// ParseScrub is the inverse of Encode.
func ParseScrub(data []byte) (s Scrub, err error) {
	var version, beganMs int64
	_, err = fmt.Sscanf(string(data), scrubFormat, &version, &beganMs, &s.Partition.Topic, &s.Partition.Index, &s.Offset)
	if version > scrubVersion {
		return Scrub{}, fmt.Errorf("version %d: %w", version, ErrNewerScrub)
	}
	if err != nil {
		return Scrub{}, fmt.Errorf("malformed scrub position: %w", err)
	}
	s.Began = time.UnixMilli(beganMs)
	return s, nil
}
