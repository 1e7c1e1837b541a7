package adopt

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/cordwood/cordwood/checkpoint"
	"github.com/cordwood/cordwood/internal/layout"
	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/internal/producer"
	"github.com/cordwood/cordwood/internal/vfs"
	"github.com/cordwood/cordwood/segment"
)

// identify returns the identity that the directories share. nodeID is -1 if the settings give none.
func identify(fsys vfs.FS, dirs []string, nodeID int32) (shared checkpoint.Meta, _ error) {
	for i, dir := range dirs {
		path := filepath.Join(dir, checkpoint.MetaPropertiesFile)
		data, err := vfs.ReadFile(fsys, path, maxSmallFileBytes)
		if errors.Is(err, fs.ErrNotExist) {
			return shared, fmt.Errorf("%s has no %s, so it is not one of Kafka's directories; mount its disk, or correct log.dirs or metadata.log.dir",
				dir, checkpoint.MetaPropertiesFile)
		} else if err != nil {
			return shared, err
		}
		meta, err := checkpoint.ParseMeta(data)
		switch {
		case err != nil:
			return shared, fmt.Errorf("%s: %w; restore the file", path, err)
		case nodeID >= 0 && meta.NodeID != nodeID:
			return shared, fmt.Errorf("%s belongs to node %d, not %d; correct node.id or log.dirs", dir, meta.NodeID, nodeID)
		case i > 0 && meta.ClusterID != shared.ClusterID:
			return shared, fmt.Errorf("%s belongs to cluster %.100q, but %s to %.100q; correct log.dirs or metadata.log.dir",
				dir, meta.ClusterID, dirs[0], shared.ClusterID)
		}
		shared, nodeID = meta, meta.NodeID
	}
	return shared, nil
}

// partitionDir is a directory that is named as a partition's.
type partitionDir struct {
	path string
	name checkpoint.Partition
	role layout.Role
	// topicID is zero if partition.metadata is missing or damaged.
	topicID metadata.TopicID
	// unused says that Kafka had only begun to create it: it has neither a topic id nor records.
	unused bool
	// latestEpoch is from its leader-epoch-checkpoint, or 0.
	latestEpoch int32
	// claimed says that the plan has a partition for it.
	claimed bool
}

type partitionKey struct {
	topic metadata.TopicID
	index int32
}

// inventory lists the partitions' directories in all log directories, except those that await deletion.
type inventory struct {
	all   []*partitionDir
	byKey map[partitionKey][]*partitionDir
	live  map[checkpoint.Partition][]*partitionDir
}

func takeInventory(fsys vfs.FS, dirs []string) (inventory, error) {
	found := inventory{byKey: map[partitionKey][]*partitionDir{}, live: map[checkpoint.Partition][]*partitionDir{}}
	for _, dir := range dirs {
		entries, err := fsys.List(dir)
		if err != nil {
			return found, err
		}
		for _, entry := range entries {
			name, role, ok := layout.ParseDirName(entry.Name)
			if !ok || !entry.IsDir || role == layout.Deleted || layout.IsForeignDir(entry.Name) {
				continue
			}
			d := &partitionDir{path: filepath.Join(dir, entry.Name), name: name, role: role}
			if err := d.read(fsys); err != nil {
				return found, err
			}
			key := partitionKey{d.topicID, name.Index}
			found.all, found.byKey[key] = append(found.all, d), append(found.byKey[key], d)
			if role == layout.Live {
				found.live[name] = append(found.live[name], d)
			}
		}
	}
	return found, nil
}

// read passes over a small file that is missing or damaged, as a start does.
func (d *partitionDir) read(fsys vfs.FS) error {
	identity, identityErr := readIfExists(fsys, filepath.Join(d.path, checkpoint.PartitionMetadataFile))
	epochFile, epochErr := readIfExists(fsys, filepath.Join(d.path, checkpoint.LeaderEpochFile))
	if err := errors.Join(identityErr, epochErr); err != nil {
		return err
	}
	if epochs, err := checkpoint.ParseEpochs(epochFile); err == nil && len(epochs) > 0 {
		d.latestEpoch = epochs[len(epochs)-1].Epoch
	}
	if id, err := checkpoint.ParsePartitionMetadata(identity); err == nil {
		d.topicID = id
		return nil
	}
	entries, err := fsys.List(d.path)
	for _, entry := range entries {
		if base, extension, ok := segment.ParseFileName(entry.Name); ok && extension == segment.LogExtension {
			if info, err := fsys.Stat(filepath.Join(d.path, entry.Name)); err != nil || base > 0 || info.Size > 0 {
				return err
			}
		}
	}
	d.unused = true
	return err
}

// hasOpenTransaction goes by the newest producer snapshot, which is at the log's end after a clean stop.
// It is only for advice, so it reports false for files that it cannot read.
func (d *partitionDir) hasOpenTransaction(fsys vfs.FS) bool {
	entries, _ := fsys.List(d.path)
	for _, entry := range slices.Backward(entries) {
		if _, extension, _ := segment.ParseFileName(entry.Name); extension == layout.SnapshotExtension {
			data, _ := readIfExists(fsys, filepath.Join(d.path, entry.Name))
			state, err := producer.DecodeSnapshot(data)
			return err == nil && slices.ContainsFunc(state.Producers(), func(p producer.Info) bool { return p.TxnFirstOffset >= 0 })
		}
	}
	return false
}

func readIfExists(fsys vfs.FS, path string) ([]byte, error) {
	data, err := vfs.ReadFile(fsys, path, maxSmallFileBytes)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return data, err
}

// find returns a partition's directories that have one role. The name of any but a live one may be shortened.
func (v inventory) find(id metadata.TopicID, name checkpoint.Partition, role layout.Role) (found []*partitionDir) {
	for _, d := range v.byKey[partitionKey{id, name.Index}] {
		if d.role == role && (role != layout.Live || d.name == name) {
			found = append(found, d)
		}
	}
	return found
}
