package cli

import (
	"context"
	"os"
	"os/signal"
	"syscall"
	"time"
)

// repeatWindow is how long further signals count as the first. Supervisors such as timeout(1) signal
// both the process and its group.
const repeatWindow = time.Second

// interruptible returns a context that the first SIGINT, SIGTERM or SIGHUP ends. A later one kills the
// process.
func interruptible(parent context.Context) (context.Context, context.CancelFunc) {
	signals := []os.Signal{os.Interrupt, syscall.SIGTERM}
	if !signal.Ignored(syscall.SIGHUP) { // Asking for it would undo nohup.
		signals = append(signals, syscall.SIGHUP)
	}
	ctx, stop := signal.NotifyContext(parent, signals...)
	context.AfterFunc(ctx, func() { time.AfterFunc(repeatWindow, stop) })
	return ctx, stop
}
