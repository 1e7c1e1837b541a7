package doctor

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/cordwood/cordwood/internal/phrase"
)

const (
	// maxListed bounds the names in a sentence, the lines about single partitions, and the commands for them.
	maxListed = 5
	// maxShownRunes bounds a client's text in a sentence.
	maxShownRunes = 255
	day           = 24 * time.Hour
)

// plain matches a word that means nothing to a shell.
var plain = regexp.MustCompile(`^[\w./:,@+-][\w./:,@+=-]*$`)

// shown is a client's text as a sentence has it.
func shown(text string) string {
	if text == "" || len(text) <= maxShownRunes && plain.MatchString(text) {
		return text
	}
	return fmt.Sprintf("%.*q", maxShownRunes, text)
}

func span(d time.Duration) string {
	switch {
	case d < 2*time.Minute:
		return phrase.Count(int64(max(d, 0)/time.Second), "second")
	case d < 2*time.Hour:
		return phrase.Count(int64(d.Round(time.Minute)/time.Minute), "minute")
	case d < 2*day:
		return phrase.Count(int64(d.Round(time.Hour)/time.Hour), "hour")
	}
	return phrase.Count(int64(d.Round(day)/day), "day")
}

func moment(t time.Time) string { return t.UTC().Format("2006-01-02 15:04 UTC") }

func millis(ms int64) time.Duration { return time.Duration(ms) * time.Millisecond }

// listOf names the first maxListed items, and counts the rest.
func listOf[T any](items []T, name func(T) string) string {
	var names []string
	for _, item := range firstFew(items) {
		names = append(names, name(item))
	}
	if more := len(items) - len(names); more > 0 {
		names = append(names, fmt.Sprint(more, " more"))
	}
	if len(names) < 2 {
		return strings.Join(names, "")
	}
	return strings.Join(names[:len(names)-1], ", ") + " and " + names[len(names)-1]
}

func firstFew[T any](items []T) []T { return items[:min(len(items), maxListed)] }

// linesOf is listOf with a sentence for each item.
func linesOf[T any](items []T, line func(T) string) (lines []string) {
	for _, item := range firstFew(items) {
		lines = append(lines, line(item))
	}
	if more := len(items) - len(lines); more > 0 {
		lines = append(lines, fmt.Sprintf("And %d more.", more))
	}
	return lines
}

func partitionsOf[T placed](items []T) string {
	return listOf(items, func(item T) string { return item.place().String() })
}

func brokersOf(nodes []int32) string {
	ids := listOf(nodes, func(node int32) string { return strconv.Itoa(int(node)) })
	if len(nodes) == 1 {
		return "broker " + ids
	}
	return "brokers " + ids
}

func advise(format string, args ...any) Fix { return Fix{Advice: fmt.Sprintf(format, args...)} }

// by gives a fix its command, with an operand unless that is empty. flags come in pairs of name and value, and a flag
// that takes no value has "". A command that could not be printed as it has to be typed is left out.
func (f Fix) by(command, operand string, flags ...string) Fix {
	args := strings.Fields(command)
	looksLikeFlag := strings.HasPrefix(operand, "-")
	if operand != "" && !looksLikeFlag {
		args = append(args, operand)
	}
	for pair := range slices.Chunk(flags, 2) {
		switch {
		case pair[1] == "":
			args = append(args, pair[0])
		case strings.HasPrefix(pair[1], "-"):
			args = append(args, pair[0]+"="+pair[1])
		default:
			args = append(args, pair...)
		}
	}
	if looksLikeFlag {
		args = append(args, "--", operand)
	}
	return f.with(args)
}

func (f Fix) with(args []string) Fix {
	words := []string{"broker"}
	for _, arg := range args {
		if strings.ContainsFunc(arg, func(r rune) bool { return r == utf8.RuneError || !unicode.IsPrint(r) }) {
			return Fix{Advice: f.Advice, LosesData: f.LosesData}
		}
		if !plain.MatchString(arg) {
			arg = "'" + strings.ReplaceAll(arg, "'", `'\''`) + "'"
		}
		words = append(words, arg)
	}
	f.Args, f.Command = args, strings.Join(words, " ")
	return f
}

func (f Fix) losing() Fix {
	f.LosesData = true
	return f
}

// AddFlags puts the caller's way to the cluster into every command.
func (r *Report) AddFlags(flags ...string) {
	for _, finding := range r.Findings {
		for i, fix := range finding.Fixes {
			at := slices.Index(fix.Args, "--")
			if at < 0 {
				at = len(fix.Args)
			}
			if len(fix.Args) > 0 {
				finding.Fixes[i] = fix.with(slices.Concat(fix.Args[:at], flags, fix.Args[at:]))
			}
		}
	}
}

func set[N int | int64](key string, value N) string { return fmt.Sprintf("%s=%d", key, value) }
