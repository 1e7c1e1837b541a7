package api

import (
	"cmp"

	"github.com/cordwood/cordwood/internal/metadata"
)

// editGroup is a part of a request: all of its edits are made, or none.
type editGroup struct {
	edits []metadata.Edit
	err   error
}

// commitGroups makes the edits of the groups that are valid in one commit, and gives the others their errors.
func (c call) commitGroups(groups []*editGroup, validateOnly bool) {
	refusals := make([]error, len(groups))
	err := c.replicas.Change(func(image *metadata.Image) (edits []metadata.Edit, _ error) {
		for i, group := range groups {
			if group.err != nil {
				continue
			}
			var next *metadata.Image
			if next, refusals[i] = image.Apply(group.edits...); refusals[i] == nil {
				image, edits = next, append(edits, group.edits...)
			}
		}
		if validateOnly {
			return nil, nil
		}
		return edits, nil
	})
	for i, group := range groups {
		group.err = cmp.Or(group.err, refusals[i], err)
	}
}
