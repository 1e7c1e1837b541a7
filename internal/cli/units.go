package cli

import (
	"errors"
	"fmt"
	"math/big"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/cordwood/cordwood/internal/phrase"
)

const day = 24 * time.Hour

var (
	sizeForm  = regexp.MustCompile(`^(\d+(?:\.\d+)?) ?([A-Za-z]*)$`)
	sizeUnits = map[string]int64{
		"": 1, "b": 1, "kb": 1e3, "mb": 1e6, "gb": 1e9, "tb": 1e12, "pb": 1e15,
		"kib": 1 << 10, "mib": 1 << 20, "gib": 1 << 30, "tib": 1 << 40, "pib": 1 << 50,
	}
	durationPart  = regexp.MustCompile(`^(\d+(?:\.\d+)?)(ns|us|µs|ms|s|m|h|d|w)`)
	durationUnits = map[string]time.Duration{
		"ns": time.Nanosecond, "us": time.Microsecond, "µs": time.Microsecond, "ms": time.Millisecond,
		"s": time.Second, "m": time.Minute, "h": time.Hour, "d": day, "w": 7 * day,
	}
)

// parseSize reads a number of bytes, such as 500000, 20MB or 1.5GiB. The result is never negative.
func parseSize(text string) (int64, error) {
	if match := sizeForm.FindStringSubmatch(text); match != nil {
		number, name := match[1], strings.ToLower(match[2])
		if sizeUnits[name+"ib"] != 0 {
			prefix := number + strings.ToUpper(name)
			return 0, fmt.Errorf("%q is ambiguous: write %siB for powers of 1024, or %sB for powers of 1000", text, prefix, prefix)
		}
		// The point in a plain 1.000 may separate thousands.
		if unit := sizeUnits[name]; unit > 1 || unit == 1 && !strings.Contains(number, ".") {
			if bytes, ok := scale(number, unit); ok {
				return bytes, nil
			}
		}
	}
	return 0, fmt.Errorf("%q is not a size such as 500000, 20MB or 1.5GiB", text)
}

// parseDuration reads Go's durations and also days and weeks, as in 7d or 1d12h. The result is never negative.
func parseDuration(text string) (time.Duration, error) {
	if text == "0" {
		return 0, nil
	}
	if _, err := strconv.ParseUint(text, 10, 64); err == nil {
		return 0, fmt.Errorf("%q needs a unit: ms, s, m, h, d or w", text)
	}
	var total time.Duration
	for rest := text; ; {
		match := durationPart.FindStringSubmatch(rest)
		if match == nil {
			return 0, fmt.Errorf("%q is not a duration such as 90s, 1h30m or 7d", text)
		}
		part, ok := scale(match[1], int64(durationUnits[match[2]]))
		if total += time.Duration(part); !ok || total < 0 {
			return 0, fmt.Errorf("%q is more than the longest duration, 106751d", text)
		}
		if rest = rest[len(match[0]):]; rest == "" {
			return total, nil
		}
	}
}

// scale multiplies a decimal number exactly, rounds it down, and reports whether it fits.
func scale(number string, unit int64) (int64, bool) {
	whole, fraction, _ := strings.Cut(number, ".")
	product, _ := new(big.Int).SetString(whole+fraction, 10) // The callers have matched digits.
	product.Mul(product, big.NewInt(unit))
	product.Quo(product, new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(len(fraction))), nil))
	return product.Int64(), product.IsInt64()
}

// byteSize is the value of a flag that takes a size above zero.
type byteSize int64

func (*byteSize) Type() string { return "SIZE" }

func (s *byteSize) String() string { return exactSize(int64(*s)) }

func (s *byteSize) Set(text string) error {
	bytes, err := parseSize(text)
	if err == nil && bytes == 0 {
		return errors.New("a size must be above zero")
	}
	*s = byteSize(bytes)
	return err
}

// durationFlag is the value of a flag that takes a duration.
type durationFlag time.Duration

func (*durationFlag) Type() string { return "DURATION" }

func (d *durationFlag) String() string { return exactDuration(time.Duration(*d)) }

func (d *durationFlag) Set(text string) error {
	duration, err := parseDuration(text)
	*d = durationFlag(duration)
	return err
}

func addDurationFlag(cmd *cobra.Command, duration *time.Duration, name string, initial time.Duration, usage string) {
	*duration = initial
	cmd.Flags().Var((*durationFlag)(duration), name, usage)
}

// exactSize gives the shortest whole number that parseSize reads as bytes.
func exactSize(bytes int64) string {
	shortest := strconv.FormatInt(bytes, 10)
	for _, name := range []string{"KiB", "MiB", "GiB", "TiB", "MB", "GB", "TB"} {
		unit := sizeUnits[strings.ToLower(name)]
		if text := fmt.Sprint(bytes/unit, name); bytes%unit == 0 && len(text) <= len(shortest) {
			shortest = text
		}
	}
	return shortest
}

// exactDuration gives a form that parseDuration reads, such as 1d12h.
func exactDuration(duration time.Duration) string {
	if duration <= 0 {
		return "0"
	}
	var text strings.Builder
	for _, name := range []string{"d", "h", "m", "s", "ms", "us", "ns"} {
		if unit := durationUnits[name]; duration >= unit {
			fmt.Fprintf(&text, "%d%s", duration/unit, name)
			duration %= unit
		}
	}
	return text.String()
}

// describeBytes rounds a size for people.
func describeBytes(bytes int64) string { return phrase.Bytes(bytes) }

func plural[T int | int64](count T, noun string) string { return phrase.Count(count, noun) }
