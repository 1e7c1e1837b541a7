package cli

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
)

// timeForms is for help texts.
const timeForms = `A TIME is 2026-03-01, "2026-03-01 14:30" or with seconds, all local; 2026-03-01T14:30:00Z or with
another zone; now; or an age such as -1h, 90m or "7d ago".`

// The words that a position may allow.
const (
	atStart = "start"
	atEnd   = "end"
)

// position is the value of a flag that takes an offset, a time or one of some words. At most one of its
// last three fields is set.
type position struct {
	words []string
	// text is what was typed, and empty if the flag was not given.
	text   string
	word   string
	time   time.Time
	offset int64
}

// addPositionFlag adds a flag that takes OFFSET|TIME, and any of atStart and atEnd that are given.
func addPositionFlag(cmd *cobra.Command, p *position, name, usage string, words ...string) {
	p.words = words
	cmd.Flags().Var(p, name, usage)
	completeFlag(cmd, name, cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp))
}

func (p *position) Type() string {
	return strings.Join(slices.Concat(p.words, []string{"OFFSET|TIME"}), "|")
}

func (p *position) String() string { return p.text }

func (p *position) Set(text string) error {
	*p = position{words: p.words, text: text}
	if slices.Contains(p.words, text) {
		p.word = text
		return nil
	}
	offset, err := strconv.ParseUint(text, 10, 63)
	if err == nil {
		p.offset = int64(offset)
		return nil
	}
	if p.time, err = parseTime(text, time.Now()); err != nil {
		return fmt.Errorf("it is not %s, and %w", listChoices(slices.Concat(p.words, []string{"an offset"})), err)
	}
	return nil
}

func (p *position) isOffset() bool { return p.text != "" && p.word == "" && p.time.IsZero() }

// checkPast refuses a time at which no offset stands yet. It would be taken for the end.
func (p *position) checkPast(flag string) error {
	if p.time.After(time.Now()) {
		return usagef("--%s is %s, which is in the future", flag, describeTime(p.time))
	}
	return nil
}

// checkRange refuses the values of --from and --until if they are plainly in the wrong order.
func checkRange(from, until position) error {
	if from.isOffset() && until.isOffset() && until.offset < from.offset || !until.time.IsZero() && until.time.Before(from.time) {
		return usagef("--until must not come before --from")
	}
	return nil
}

// timeFlag is the value of a flag that takes a TIME.
type timeFlag time.Time

func (*timeFlag) Type() string { return "TIME" }

func (t *timeFlag) String() string {
	if time.Time(*t).IsZero() {
		return ""
	}
	return describeTime(time.Time(*t))
}

func (t *timeFlag) Set(text string) error {
	moment, err := parseTime(text, time.Now())
	*t = timeFlag(moment)
	return err
}

// describeTime gives a form that parseTime reads.
func describeTime(moment time.Time) string { return moment.UTC().Format(time.RFC3339) }

// parseTime reads the forms in timeForms. The result is never before 1970, where records' times begin.
func parseTime(text string, now time.Time) (time.Time, error) {
	if text == "now" {
		return now, nil
	}
	moment, err := parseDate(text, now.Location())
	if age, ageErr := parseDuration(strings.TrimPrefix(strings.TrimSuffix(text, " ago"), "-")); ageErr == nil && strings.Trim(text, "-0") != "" {
		moment, err = now.Add(-age), nil
	}
	if err == nil && moment.Unix() < 0 {
		err = errors.New("a time must not be before 1970")
	}
	return moment, err
}

// parseZonedTime reads RFC 3339, also as databases and strftime write it.
func parseZonedTime(text string) (time.Time, bool) {
	for _, clock := range []string{"15:04:05", "15:04"} {
		for _, zone := range []string{"Z07:00", "Z0700", "Z07"} {
			if moment, err := time.Parse("2006-01-02T"+clock+zone, strings.Replace(text, " ", "T", 1)); err == nil {
				return moment, true
			}
		}
	}
	return time.Time{}, false
}

func parseDate(text string, zone *time.Location) (time.Time, error) {
	if moment, ok := parseZonedTime(text); ok {
		return moment, nil
	}
	text = strings.Replace(text, " ", "T", 1)
	for _, layout := range []string{time.DateOnly, "2006-01-02T15:04", "2006-01-02T15:04:05"} {
		moment, err := time.ParseInLocation(layout, text, zone)
		if err != nil {
			continue
		}
		if wall, _ := time.Parse(layout, text); layout != time.DateOnly && !happensOnce(wall, moment) {
			return time.Time{}, fmt.Errorf("the local clock skips or repeats that time: add the zone, as in %s", moment.Format(time.RFC3339))
		}
		return moment, nil
	}
	return time.Time{}, errors.New(`a time looks like 2026-03-01, "2026-03-01 14:30", 2026-03-01T14:30:00Z or -36h`)
}

// happensOnce reports whether the clocks of moment's zone show what wall does then, and at no other time.
func happensOnce(wall, moment time.Time) bool {
	shows := func(t time.Time) bool { return t.Format(time.DateTime) == wall.Format(time.DateTime) }
	_, before := moment.Add(-day).Zone()
	_, after := moment.Add(day).Zone()
	shift := time.Duration(after-before) * time.Second
	return shows(moment) && (shift == 0 || !shows(moment.Add(shift)) && !shows(moment.Add(-shift)))
}
