package logmanager

import (
	"errors"
	"fmt"
	"io/fs"
	"syscall"

	"github.com/cordwood/cordwood/checkpoint"
	"github.com/cordwood/cordwood/internal/layout"
	"github.com/cordwood/cordwood/internal/uuid"
	"github.com/cordwood/cordwood/internal/vfs"
)

const (
	maxSmallFileBytes = 1 << 20
	defaultNodeID     = 1
)

var errHalfRestored = errors.New(`a restore into it did not finish; run "broker restore" again`)

// claimDirectories locks the directories and settles whose they are. A disk that fails here takes only
// its own directory offline; a mistake of the operator's stops the start.
func (m *Manager) claimDirectories() error {
	metas := make([]*checkpoint.Meta, len(m.dirs))
	for i, d := range m.dirs {
		var err error
		if metas[i], err = d.claim(); err != nil && (len(m.dirs) == 1 || isMistake(err)) {
			return err
		} else if err != nil {
			_ = d.volume.Fence(err)
		}
	}
	if err := m.agree(metas); err != nil {
		return err
	}
	for i, d := range m.dirs {
		d.identified = metas[i] != nil && metas[i].ClusterID != ""
	}
	switch {
	case m.clusterID != "":
		return m.SetClusterID(m.clusterID)
	case m.options.AwaitClusterID:
		return nil
	}
	return m.SetClusterID(uuid.String(uuid.New()))
}

// SetClusterID gives the directories their cluster's id, which cannot be changed. Call it before Load.
// For this module only.
func (m *Manager) SetClusterID(id string) error {
	if m.clusterID != "" && m.clusterID != id {
		return fmt.Errorf("the log directories belong to cluster %q, not %q", m.clusterID, id)
	}
	m.clusterID = id
	for _, d := range m.dirs {
		if d.identified || d.volume.Err() != nil {
			continue
		}
		d.identified = true
		meta := checkpoint.Meta{ClusterID: m.clusterID, NodeID: m.nodeID, DirectoryID: uuid.New()}
		// Load syncs the directory before it stores anything.
		write := vfs.StageFile
		if m.options.AwaitClusterID {
			write = vfs.ReplaceFile // The caller will store things of its own first.
		}
		if err := write(m.options.FS, d.file(checkpoint.MetaPropertiesFile), checkpoint.EncodeMeta(meta)); err != nil {
			return fmt.Errorf("cannot write to log directory %s: %w", d.path, err)
		}
	}
	return m.allOffline()
}

func isMistake(err error) bool {
	return errors.Is(err, vfs.ErrLocked) || errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.ENOTDIR) ||
		errors.Is(err, checkpoint.ErrMalformed) || errors.Is(err, errHalfRestored)
}

// claim locks the directory and returns its identity, or nil if it has none yet.
func (d *directory) claim() (_ *checkpoint.Meta, err error) {
	fsys := d.manager.options.FS
	if err := vfs.MkdirAll(fsys, d.path); err != nil {
		return nil, fmt.Errorf("cannot create log directory %s: %w", d.path, err)
	}
	if d.lock, err = fsys.Lock(d.file(layout.LockFile)); err != nil {
		return nil, fmt.Errorf("cannot lock log directory %s: %w", d.path, err)
	}
	if _, err := fsys.Stat(d.file(layout.RestoringFile)); err == nil {
		return nil, fmt.Errorf("log directory %s: %w", d.path, errHalfRestored)
	}
	path := d.file(checkpoint.MetaPropertiesFile)
	data, err := vfs.ReadFile(fsys, path, maxSmallFileBytes)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	meta, err := checkpoint.ParseMeta(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w; restore the file, or delete it to have it written anew", path, err)
	}
	return &meta, nil
}

// agree takes the cluster and node ids from the directories that have them.
func (m *Manager) agree(metas []*checkpoint.Meta) error {
	m.nodeID = m.options.NodeID
	nodeSource, clusterSource := "node.id", ""
	directoryIDs := map[[16]byte]string{}
	for i, meta := range metas {
		if meta == nil {
			continue
		}
		path := m.dirs[i].path
		if m.nodeID < 0 {
			m.nodeID, nodeSource = meta.NodeID, path
		}
		if m.clusterID == "" {
			m.clusterID, clusterSource = meta.ClusterID, path
		}
		switch other, taken := directoryIDs[meta.DirectoryID]; {
		case meta.NodeID != m.nodeID:
			return fmt.Errorf("log directory %s belongs to node %d, but %s says %d; correct node.id or log.dirs", path, meta.NodeID, nodeSource, m.nodeID)
		case meta.ClusterID != "" && meta.ClusterID != m.clusterID:
			return fmt.Errorf("log directory %s belongs to cluster %q, but %s to %q; take one out of log.dirs", path, meta.ClusterID, clusterSource, m.clusterID)
		case taken && meta.DirectoryID != [16]byte{}:
			return fmt.Errorf("log directories %s and %s have the same directory.id, so one is a copy; take it out of log.dirs", other, path)
		}
		directoryIDs[meta.DirectoryID] = path
	}
	if m.nodeID < 0 {
		m.nodeID = defaultNodeID
	}
	if m.clusterID != "" {
		return nil
	}
	for _, d := range m.dirs {
		if err := d.volume.Err(); err != nil {
			return fmt.Errorf("no working directory has a cluster id, and this one may: %w; repair it, or take it out of log.dirs", err)
		}
	}
	return nil
}
