package cli

import (
	"fmt"
	"strings"
	"testing"
	"time"
	_ "time/tzdata"

	"pgregory.net/rapid"
)

// checkParse wants each result to be the text that is given, or an error that contains what follows a "!".
func checkParse[Value any](t *testing.T, parse func(string) (Value, error), cases map[string]string) {
	t.Helper()
	for text, want := range cases {
		value, err := parse(text)
		if part, refused := strings.CutPrefix(want, "!"); refused != (err != nil) || refused && !strings.Contains(err.Error(), part) || !refused && fmt.Sprint(value) != want {
			t.Errorf("%q gives %v and the error %v; want %s", text, value, err, want)
		}
	}
}

func TestSizes(t *testing.T) {
	checkParse(t, parseSize, map[string]string{
		"0": "0", "512B": "512", "20MB": "20000000", "1.5GiB": "1610612736", "10 gib": "10737418240", "9223372036854775807": "9223372036854775807",
		"10G": "!10GiB for powers of 1024, or 10GB", "1,5MB": "!not a size", "1.000": "!not a size", "-1": "!not a size", "": "!not a size",
		"9000PiB": "!not a size", "1e3": "!not a size", "10Gi": "!not a size",
	})
}

func TestDurations(t *testing.T) {
	checkParse(t, parseDuration, map[string]string{
		"0": "0s", "7d": "168h0m0s", "1h30m": "1h30m0s", "1.5d": "36h0m0s", "2w1ms": "336h0m0.001s",
		"30": "!needs a unit", "1M": "!not a duration", "1mo": "!not a duration", "1h30": "!not a duration", "-1h": "!not a duration", "": "!not a duration",
		"1,5h": "!not a duration", "106752d": "!longest", "106751d1w": "!longest",
	})
}

func TestTimes(t *testing.T) {
	berlin, err := time.LoadLocation("Europe/Berlin")
	if err != nil {
		t.Fatal(err)
	}
	checkParse(t, func(text string) (string, error) {
		moment, err := parseTime(text, time.Date(2026, 6, 1, 12, 0, 0, 0, berlin))
		return describeTime(moment), err
	}, map[string]string{
		"now": "2026-06-01T10:00:00Z", "-1h": "2026-06-01T09:00:00Z", "7d ago": "2026-05-25T10:00:00Z", "2026-03-01": "2026-02-28T23:00:00Z",
		"2026-03-29 03:30": "2026-03-29T01:30:00Z", "2026-03-01 14:30:00+02:00": "2026-03-01T12:30:00Z", "2026-03-01T14:30Z": "2026-03-01T14:30:00Z",
		"2026-03-29 02:30": "!skips or repeats", "2026-10-25 02:30": "!skips or repeats",
		"01/02/2026": "!looks like", "2026-02-30": "!looks like", "0": "!looks like", "-0": "!looks like", "-5": "!looks like", "1969-01-01": "!1970",
	})
}

func TestSettingsWithUnits(t *testing.T) {
	checkParse(t, func(pair string) (map[string]string, error) { return parseSettings([]string{pair}) }, map[string]string{
		"retention.ms=7d": "map[retention.ms:604800000]", "retention.ms=-1": "map[retention.ms:-1]", "retention.ms=30": "map[retention.ms:30]",
		"segment.bytes=1MiB": "map[segment.bytes:1048576]", "retention.hold.groups=7d": "map[retention.hold.groups:7d]",
		"retention.ms=1GiB": "!not a duration", "retention.bytes=7d": "!not a size", "flush.ms=1us": "!whole number of milliseconds",
	})
}

func TestExactFormsAreReadBack(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		number := rapid.Int64Range(0, 1<<20).Draw(t, "number") * rapid.SampledFrom([]int64{1, 1e6, 1 << 30, 1e9, 3600e9}).Draw(t, "unit")
		if got, err := parseSize(exactSize(number)); err != nil || got != number {
			t.Errorf("%s gives %d: %v", exactSize(number), got, err)
		}
		if got, err := parseDuration(exactDuration(time.Duration(number))); err != nil || int64(got) != number {
			t.Errorf("%s gives %d: %v", exactDuration(time.Duration(number)), got, err)
		}
	})
}
