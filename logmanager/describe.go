package logmanager

// DirInfo describes a log directory.
type DirInfo struct {
	// Path is absolute.
	Path string
	// Err is why the directory is offline, or nil. The fields below are then empty.
	Err error
	// Full says that producers are being refused.
	Full                    bool
	TotalBytes, UsableBytes int64
	Partitions              []PartitionInfo
}

// PartitionInfo describes a partition in a directory.
type PartitionInfo struct {
	Partition Partition
	// Size is the bytes of its batches.
	Size int64
	// Future marks the copy that a move is making, and OffsetLag is how far that is behind.
	Future    bool
	OffsetLag int64
}

// Dirs describes the directories, in the order of Options.Dirs.
func (m *Manager) Dirs() []DirInfo {
	partitions := m.list(nil)
	infos := make([]DirInfo, len(m.dirs))
	for i, d := range m.dirs {
		infos[i] = d.describe(partitions)
	}
	return infos
}

func (d *directory) describe(partitions []partition) DirInfo {
	if err := d.volume.Err(); err != nil {
		return DirInfo{Path: d.path, Err: err}
	}
	info := DirInfo{Path: d.path, Full: d.volume.Full(), TotalBytes: -1, UsableBytes: -1}
	if usage, err := d.volume.Usage(d.path); err == nil {
		info.TotalBytes, info.UsableBytes = usage.TotalBytes, usage.FreeBytes
	}
	for _, p := range partitions {
		if p.dir == d {
			size, _ := p.log.Size() // Zero for a moment while it changes directory.
			info.Partitions = append(info.Partitions, PartitionInfo{Partition: p.id, Size: size})
		} else if p.move != nil && p.move.to == d {
			lag := max(p.log.Offsets().End-p.move.offset.Load(), 0)
			info.Partitions = append(info.Partitions, PartitionInfo{Partition: p.id, Size: p.move.bytes.Load(), Future: true, OffsetLag: lag})
		}
	}
	return info
}
