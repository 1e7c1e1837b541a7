package cli

import (
	"errors"
	"log/slog"
	"os"
	"runtime/debug"

	"github.com/KimMachineGun/automemlimit/memlimit"
)

const (
	// gcPercent is below Go's 100, since the heap is mostly buffers that cost nothing to scan.
	gcPercent = 60
	// heapShare of a cgroup's memory is Go's. The rest is for sockets, the page cache and the program itself.
	heapShare = 0.75
)

// tuneMemory sets what the environment has left open. The broker derives its own limits from Go's.
func tuneMemory(logger *slog.Logger) {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(gcPercent)
	}
	if os.Getenv("GOMEMLIMIT") != "" {
		return
	}
	limit, err := memlimit.FromCgroup()
	if err == nil {
		debug.SetMemoryLimit(int64(heapShare * float64(limit)))
	} else if !errors.Is(err, memlimit.ErrNoLimit) {
		logger.Debug("cannot read the memory limit of the cgroup", "error", err)
	}
}
