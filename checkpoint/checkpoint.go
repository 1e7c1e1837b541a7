// Package checkpoint encodes and parses the small text files that Kafka keeps beside its segments:
// the offset checkpoints, the leader epochs, the identities of directories and partitions, and the
// clean-shutdown marker.
//
// It does no I/O. Equal values encode to equal bytes. Kafka replaces each of these files by writing
// a temporary one, syncing it, renaming it and syncing the directory, and callers should too.
package checkpoint

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// Files in a log directory.
const (
	// RecoveryPointFile holds each partition's first offset that is not known to be synced.
	RecoveryPointFile = "recovery-point-offset-checkpoint"
	// LogStartFile holds the start offsets that lie above their first segment's base.
	LogStartFile = "log-start-offset-checkpoint"
	// HighWatermarkFile holds each partition's high watermark.
	HighWatermarkFile = "replication-offset-checkpoint"
	// CleanerFile holds each compacted partition's first dirty offset.
	CleanerFile = "cleaner-offset-checkpoint"
	// MetaPropertiesFile says which cluster and node own the directory.
	MetaPropertiesFile = "meta.properties"
	// CleanShutdownFile says, by being there, that no log needs recovery.
	CleanShutdownFile = ".kafka_cleanshutdown"
)

// Files in a partition's directory.
const (
	// LeaderEpochFile holds the offset at which each leader epoch starts.
	LeaderEpochFile = "leader-epoch-checkpoint"
	// PartitionMetadataFile holds the topic's id.
	PartitionMetadataFile = "partition.metadata"
)

// ErrMalformed is wrapped by every error of this package.
var ErrMalformed = errors.New("malformed checkpoint file")

// EncodeCleanShutdown returns the contents of CleanShutdownFile. An unknown epoch is -1.
func EncodeCleanShutdown(brokerEpoch int64) []byte {
	return fmt.Appendf(nil, `{"version":0,"brokerEpoch":%d}`, brokerEpoch)
}

// appendTableHeader starts a table: a line with the version, then one with the number of rows.
func appendTableHeader(dst []byte, rows int) []byte { return fmt.Appendf(dst, "0\n%d\n", rows) }

// textOf drops the byte order mark that an editor may have added.
func textOf(data []byte) string { return strings.TrimPrefix(string(data), "\ufeff") }

// parseTable calls row with the fields of each row. An empty file is a table without rows.
func parseTable(data []byte, columns int, row func(fields []string) error) error {
	line, stated, found := 0, 0, 0
	for text := range strings.Lines(textOf(data)) {
		line++
		// Without this, a file cut off within its last number would give a wrong offset.
		if !strings.HasSuffix(text, "\n") {
			return malformed(line, errors.New("the line has no newline at its end, so the file may be cut short"))
		}
		var err error
		switch text = strings.TrimSpace(text); {
		case line == 1:
			if text != "0" {
				err = fmt.Errorf("version %.40q is not 0", text)
			}
		case line == 2:
			if stated, err = strconv.Atoi(text); err != nil {
				err = fmt.Errorf("%.40q is not a count of entries", text)
			}
		case text != "":
			found++
			if fields := strings.Fields(text); len(fields) == columns {
				err = row(fields)
			} else {
				err = fmt.Errorf("%d fields where %d belong", len(fields), columns)
			}
		}
		if err != nil {
			return malformed(line, err)
		}
	}
	switch {
	case line == 1:
		return malformed(2, errors.New("the count of entries is missing"))
	case stated != found:
		return malformed(2, fmt.Errorf("it counts %d entries and %d follow", stated, found))
	}
	return nil
}

func malformed(line int, cause error) error {
	return fmt.Errorf("%w: line %d: %w", ErrMalformed, line, cause)
}

// parseNumber parses a decimal that fits T and is at least lowest.
func parseNumber[T int32 | int64](what, text string, lowest T) (T, error) {
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil || int64(T(n)) != n || T(n) < lowest {
		return 0, fmt.Errorf("%.40q is not a valid %s", text, what)
	}
	return T(n), nil
}
