package brokertest

import (
	"context"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
)

const maxLogLines = 100

// recentLog keeps the last lines that were written to it, one in each Write.
type recentLog struct {
	mu    sync.Mutex
	lines []string
}

func (l *recentLog) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lines = append(l.lines[max(0, len(l.lines)+1-maxLogLines):], string(line))
	return len(line), nil
}

func (l *recentLog) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.Join(l.lines, "")
}

// mortalHandler falls silent with its process, whose complaints about the dead disk would mislead.
type mortalHandler struct {
	slog.Handler
	dead *atomic.Bool
}

func (h mortalHandler) Enabled(ctx context.Context, level slog.Level) bool {
	return !h.dead.Load() && h.Handler.Enabled(ctx, level)
}

func (h mortalHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return mortalHandler{h.Handler.WithAttrs(attrs), h.dead}
}

func (h mortalHandler) WithGroup(name string) slog.Handler {
	return mortalHandler{h.Handler.WithGroup(name), h.dead}
}
