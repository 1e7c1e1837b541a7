package cli

import (
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"
)

const (
	barCells = 24
	// A terminal's bar is drawn again in place. Anything else gets a line each time, and so far fewer.
	redrawInterval = 200 * time.Millisecond
	lineInterval   = 2 * time.Second
)

// progressBar shows on standard error how far a long job has come, and nothing for a short one. Its
// methods may be called from any goroutine.
type progressBar struct {
	out io.Writer
	// verb says what has been done to the amount shown, as in "copied".
	verb     string
	describe func(amount int64) string
	terminal bool

	mu           sync.Mutex
	began, shown time.Time
	// first is the amount that was done already at began.
	first int64
	drawn bool
}

func newProgressBar(cmd *cobra.Command, verb string, describe func(amount int64) string) *progressBar {
	out := cmd.ErrOrStderr()
	return &progressBar{out: out, verb: verb, describe: describe, terminal: isTerminal(out) && os.Getenv("TERM") != "dumb"}
}

func (b *progressBar) update(done, total int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	now := time.Now()
	if b.began.IsZero() || done < b.first {
		b.began, b.shown, b.first = now, now, done
	}
	if since := now.Sub(b.shown); since < redrawInterval || !b.terminal && since < lineInterval {
		return
	}
	b.shown, b.drawn = now, b.terminal
	_, _ = io.WriteString(b.out, b.render(done, total, now.Sub(b.began))) // The job matters more than its display.
}

func (b *progressBar) render(done, total int64, elapsed time.Duration) string {
	total = max(total, done, 1)
	share, perSecond := float64(done)/float64(total), float64(done-b.first)/elapsed.Seconds()
	text := fmt.Sprintf("%s %s of %s (%d%%)", b.verb, b.describe(done), b.describe(total), int(100*share))
	if perSecond >= 1 {
		left := time.Duration(min(float64(total-done)/perSecond, 1e9)) * time.Second
		text += fmt.Sprintf(", %s/s, %v left", b.describe(int64(perSecond)), left)
	}
	if !b.terminal {
		return text + "\n"
	}
	filled := int(barCells * share)
	// Wrapping is off meanwhile, or a narrow terminal would get a new line for each drawing.
	return "\r\x1b[?7l[" + strings.Repeat("#", filled) + strings.Repeat("-", barCells-filled) + "] " + text + "\x1b[K\x1b[?7h"
}

// clear makes room for other output. The next update begins a new measurement.
func (b *progressBar) clear() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.drawn {
		_, _ = io.WriteString(b.out, "\r\x1b[K") // As in update.
	}
	b.began, b.drawn = time.Time{}, false
}

// println prints a line above the bar.
func (b *progressBar) println(line string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.drawn {
		line, b.drawn = "\r\x1b[K"+line, false
	}
	_, _ = io.WriteString(b.out, line+"\n") // As in update.
}
