package workload

import (
	"errors"
	"math/rand/v2"

	"github.com/cordwood/cordwood/internal/e2e/loopdisk"
	"github.com/cordwood/cordwood/internal/e2e/server"
)

// PowerCut takes the power from a broker and its disk at the same moment, and brings the disk back. The
// broker is frozen first, so it never sees its disk fail and cannot react.
func PowerCut(broker *server.Server, disk *loopdisk.Disk) error {
	err := broker.Freeze()
	if err == nil && rand.IntN(2) == 0 {
		err = disk.WriteBackSome()
	}
	err = errors.Join(err, disk.Cut())
	broker.Kill()
	return errors.Join(err, disk.Remount())
}
