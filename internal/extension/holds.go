package extension

import "time"

// Position is an offset in a partition.
type Position struct {
	TopicID   TopicID `json:"topic_id"`
	Partition int32   `json:"partition"`
	Offset    int64   `json:"offset"`
}

// Lease sets, renews or drops a reader's hold on the records that it has yet to read. Most callers
// want KeepLease.
var Lease = Operation[LeaseRequest, LeaseResponse]{Key: 20000, Name: "Lease"}

// LeaseRequest replaces the lease of that name.
type LeaseRequest struct {
	// Name is shown to operators as the holder, and is at most 255 bytes. With ACLs on, 17 of them go to a
	// suffix that stands for the principal.
	Name string `json:"name"`
	// Millis is how long the lease lasts unless it is renewed: at most ten minutes.
	Millis int64 `json:"millis"`
	// From holds each partition from an offset on. With none, the lease is dropped.
	From []Position `json:"from"`
}

// LeaseResponse says where the lease came too late.
type LeaseResponse struct {
	// Gone has the start of each partition that already starts after the offset asked for.
	Gone []Position `json:"gone"`
}

// RecordBackup tells the broker of a complete backup, or of a successful verification. It is durable
// when the answer comes.
var RecordBackup = Operation[RecordBackupRequest, struct{}]{Key: 20001, Name: "RecordBackup"}

// RecordBackupRequest feeds retention.hold.backup and the metrics of a backup's age.
type RecordBackupRequest struct {
	// Taken is the moment that a complete backup shows, and Reaches the first offset that it lacks in
	// each partition. Partitions left out keep what they had, and unknown ones are passed over.
	Taken   time.Time  `json:"taken,omitzero"`
	Reaches []Position `json:"reaches,omitempty"`
	// Verified is when a backup was last read back and found whole.
	Verified time.Time `json:"verified,omitzero"`
}
