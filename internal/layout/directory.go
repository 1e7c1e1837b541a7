// Package layout names the files and directories in a log directory that hold no batches, and encodes
// the small ones that are Cordwood's own. It does no I/O. docs/file-formats.md describes them.
package layout

import (
	"encoding/binary"
	"encoding/hex"
	"strconv"
	"strings"
	"time"

	"github.com/cordwood/cordwood/checkpoint"
	"github.com/cordwood/cordwood/internal/uuid"
)

// Names in a log directory.
const (
	LockFile = ".lock"
	// GuardDir is there from a start to a clean stop. Kafka refuses a directory that it does not know,
	// which keeps it away from logs that lack what the journal holds.
	GuardDir = "cordwood-running"
	// RecoveringFile is there from a recovery until the first checkpoint. If the next one finds it, the page cache may hold
	// changes that nothing else gives away.
	RecoveringFile = "cordwood-recovering"
	// DoubtfulFile is there from when a journal is found damaged until the cluster knows that its logs may end short.
	DoubtfulFile = "cordwood-doubtful"
	// DoubtfulCacheFile is the same after any unclean stop, for the replicas that rely on the page cache.
	DoubtfulCacheFile = "cordwood-doubtful-cache"
	// RestoringFile is there while a restore fills the directory, and keeps a broker from starting on it.
	RestoringFile = "cordwood-restoring"
	// UnclaimedPrefix starts the name of a file of journaled batches whose partition was not found.
	UnclaimedPrefix = "cordwood-unclaimed-"
	// KafkaMetadataDir holds Kafka's metadata log, which Cordwood never changes.
	KafkaMetadataDir = "__cluster_metadata-0"
)

// CleanShutdownMarker returns what Cordwood writes to checkpoint.CleanShutdownFile. It has no controller to
// give it a broker epoch, which a Kafka that has served always has.
func CleanShutdownMarker() []byte { return checkpoint.EncodeCleanShutdown(-1) }

// Role is what a partition's directory is for. It is the end of its name.
type Role string

// The roles, which are Kafka's.
const (
	Live    Role = ""
	Deleted Role = "-delete"
	Future  Role = "-future"
	Stray   Role = "-stray"
)

const (
	maxTopicBytes = 249
	maxNameBytes  = 255
)

// DirName returns the name of a partition's directory. For any role but Live it has a unique part, and
// the topic is shortened if the name would not fit.
func DirName(p checkpoint.Partition, role Role) string {
	if role == Live {
		return p.String()
	}
	id := uuid.New()
	binary.BigEndian.PutUint64(id[:], uint64(time.Now().UnixNano())) // So a listing has the oldest first.
	return dirName(p, id, role)
}

// ShelvedDirName returns the name of a deleted partition's directory while it can be undeleted. Its role
// is Deleted, and its unique part the topic's id, which tells it from a copy that a move has left.
func ShelvedDirName(p checkpoint.Partition, topicID [16]byte) string {
	return dirName(p, topicID, Deleted)
}

func dirName(p checkpoint.Partition, id [16]byte, role Role) string {
	rest := "-" + strconv.Itoa(int(p.Index)) + "." + hex.EncodeToString(id[:]) + string(role)
	return p.Topic[:min(len(p.Topic), maxNameBytes-len(rest))] + rest
}

// ParseDirName is the inverse of DirName.
func ParseDirName(name string) (p checkpoint.Partition, role Role, ok bool) {
	for _, candidate := range [...]Role{Deleted, Future, Stray} {
		if dot := strings.LastIndexByte(name, '.'); dot >= 0 && strings.HasSuffix(name, string(candidate)) {
			name, role = name[:dot], candidate
			break
		}
	}
	dash := strings.LastIndexByte(name, '-')
	if dash < 0 {
		return p, role, false
	}
	index, err := strconv.ParseUint(name[dash+1:], 10, 31)
	p = checkpoint.Partition{Topic: name[:dash], Index: int32(index)}
	return p, role, err == nil && IsLegal(p) && p.String() == name
}

// IsLegal reports whether a partition can name a directory.
func IsLegal(p checkpoint.Partition) bool {
	illegal := func(c rune) bool {
		return (c < 'a' || c > 'z') && (c < 'A' || c > 'Z') && (c < '0' || c > '9') && c != '.' && c != '_' && c != '-'
	}
	return p.Index >= 0 && p.Topic != "" && p.Topic != "." && p.Topic != ".." && len(p.Topic) <= maxTopicBytes &&
		len(p.String()) <= maxNameBytes && !strings.ContainsFunc(p.Topic, illegal)
}

// IsForeignDir reports whether a directory in a log directory is known to be somebody else's.
func IsForeignDir(name string) bool {
	return name == "lost+found" || name == KafkaMetadataDir || name == "remote-log-index-cache"
}
