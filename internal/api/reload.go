package api

import (
	"cmp"

	"github.com/cordwood/cordwood/internal/config"
)

// reloadKeys carries out those changes to a broker's settings that ask for a listener's key store or
// trust store to be read again, and returns the others.
func (c call) reloadKeys(changes []config.Change, validateOnly bool) ([]config.Change, error) {
	listeners, others, err := c.settings.TakeReloads(changes)
	if c.auth != nil && !validateOnly {
		for _, listener := range listeners {
			err = cmp.Or(err, c.auth.Gate(listener).Reload())
		}
	}
	return others, err
}
