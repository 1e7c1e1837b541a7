package cli

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// timeForms is for help texts.
const timeForms = `A TIME is 2026-03-01, "2026-03-01 14:30" or with seconds, all local; 2026-03-01T14:30:00Z or with
another zone; now; or an age such as 90m, 36h or "7d ago".`

// position is the value of a flag that takes OFFSET|TIME. Its zero value means that none was given.
type position struct {
	// text is what was typed.
	text string
	// time is zero for an offset.
	time   time.Time
	offset int64
}

func (*position) Type() string     { return "OFFSET|TIME" }
func (p *position) String() string { return p.text }

func (p *position) Set(text string) error {
	if offset, err := strconv.ParseUint(text, 10, 63); err == nil {
		*p = position{text: text, offset: int64(offset)}
		return nil
	}
	moment, err := parseTime(text, time.Now())
	if err != nil {
		return fmt.Errorf("it is not an offset, and %w", err)
	}
	*p = position{text: text, time: moment}
	return nil
}

// parseTime reads the forms in timeForms. The result is never before 1970, where records' times begin.
func parseTime(text string, now time.Time) (time.Time, error) {
	moment, err := time.Parse(time.RFC3339, text)
	for _, layout := range []string{time.DateOnly, "2006-01-02 15:04", time.DateTime} {
		if err != nil {
			moment, err = time.ParseInLocation(layout, strings.Replace(text, "T", " ", 1), now.Location())
		}
	}
	if age, ageErr := parseDuration(strings.TrimPrefix(strings.TrimSuffix(text, " ago"), "-")); ageErr == nil && text != "0" {
		moment, err = now.Add(-age), nil
	}
	switch {
	case text == "now":
		return now, nil
	case err != nil:
		return time.Time{}, errors.New(`a time looks like 2026-03-01, "2026-03-01 14:30", 2026-03-01T14:30:00Z or "36h ago"`)
	case moment.Unix() < 0:
		return time.Time{}, errors.New("a time must not be before 1970")
	}
	return moment, nil
}

var leadingDays = regexp.MustCompile(`^(\d{1,4})d(.*)$`)

// parseDuration reads Go's durations and also days, as in 7d or 1d12h. The result is never negative.
func parseDuration(text string) (time.Duration, error) {
	var days int
	rest := text
	if match := leadingDays.FindStringSubmatch(text); match != nil {
		days, _ = strconv.Atoi(match[1]) // It has four digits at most.
		if rest = match[2]; rest == "" {
			rest = "0"
		}
	}
	duration, err := time.ParseDuration(rest)
	total := duration + time.Duration(days)*24*time.Hour
	if err != nil || duration < 0 || total < 0 {
		return 0, fmt.Errorf("%q is not a duration such as 90s, 36h or 7d", text)
	}
	return total, nil
}
