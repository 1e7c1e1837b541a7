package metadata

import (
	"errors"
	"iter"
	"slices"

	"github.com/google/btree"
)

// Access is all that says who may do what, and how fast: the form in which snapshots, seeds and
// backups carry it. It holds password hashes.
type Access struct {
	ACLs        []CreateACL     `json:"acls,omitempty"`
	Credentials []SetCredential `json:"credentials,omitempty"`
	Quotas      []SetQuota      `json:"quotas,omitempty"`
}

// Access returns each kind in order.
func (m *Image) Access() Access {
	var access Access
	for acl := range m.ACLs() {
		access.ACLs = append(access.ACLs, CreateACL(acl))
	}
	access.Credentials, access.Quotas = slices.Collect(all(m.credentials)), slices.Collect(all(m.quotas))
	return access
}

func (a Access) applyTo(m *Image) error {
	return errors.Join(applyEach(m, a.ACLs), applyEach(m, a.Credentials), applyEach(m, a.Quotas))
}

func all[T any](tree *btree.BTreeG[T]) iter.Seq[T] {
	return func(yield func(T) bool) { tree.Ascend(yield) }
}
