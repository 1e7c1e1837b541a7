//go:build linux

package main

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// comparison is a column of ratios: how many times better one of ours is than one of Kafka's.
type comparison struct{ ours, theirs contender }

var (
	bothSync    = comparison{cordwoodDefault, kafkaFlush}
	bothDefault = comparison{cordwoodDefault, kafkaDefault}
	neitherSync = comparison{cordwoodPageCache, kafkaDefault}
	comparisons = []comparison{bothSync, bothDefault, neitherSync}
)

func (c comparison) String() string { return fmt.Sprintf("%v than %v", c.ours, c.theirs) }

type table []row

func median(samples []float64) float64 {
	sorted := slices.Sorted(slices.Values(samples))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// figure keeps three significant digits, or all before the point.
func figure(x float64) string {
	if x == 0 {
		return "0"
	}
	return strconv.FormatFloat(x, 'f', max(0, 2-int(math.Floor(math.Log10(max(x, 0.001))))), 64)
}

func (r row) cell(c contender) string {
	switch samples := r.Samples[c]; len(samples) {
	case 0:
		return ""
	case 1:
		return figure(samples[0])
	default:
		return fmt.Sprintf("%s (%s-%s)", figure(median(samples)), figure(slices.Min(samples)), figure(slices.Max(samples)))
	}
}

// ratio compares medians. It is above 1 if ours is better.
func (r row) ratio(c comparison) (ratio float64, measured bool) {
	ours, theirs := r.Samples[c.ours], r.Samples[c.theirs]
	switch {
	case len(ours) == 0 || len(theirs) == 0 || median(ours) == 0 || median(theirs) == 0:
		return 0, false
	case r.HigherIsBetter:
		return median(ours) / median(theirs), true
	default:
		return median(theirs) / median(ours), true
	}
}

// String gives Markdown tables: the measurements, the ratios of their medians, and the goals.
func (t table) String() string {
	compared, alone := [][]string{{""}}, [][]string{{"", cordwoodDefault.String()}}
	ratios := [][]string{{"Times better (below 1, Kafka wins)"}}
	for _, c := range everyone {
		compared[0] = append(compared[0], c.String())
	}
	for _, c := range comparisons {
		ratios[0] = append(ratios[0], c.String())
	}
	for _, r := range t {
		if len(r.Samples) == 1 && len(r.Samples[cordwoodDefault]) > 0 {
			alone = append(alone, []string{r.Name, r.cell(cordwoodDefault)})
			continue
		}
		cells, quotients := []string{r.Name}, []string{r.Name}
		for _, c := range everyone {
			cells = append(cells, r.cell(c))
		}
		for _, c := range comparisons {
			quotient := ""
			if ratio, measured := r.ratio(c); measured {
				quotient = figure(ratio)
			}
			quotients = append(quotients, quotient)
		}
		if compared = append(compared, cells); strings.Join(quotients[1:], "") != "" {
			ratios = append(ratios, quotients)
		}
	}
	return markdown(compared) + markdown(ratios) + markdown(alone) + t.verdicts()
}

// markdown pads the cells, so that the table reads well in a terminal too.
func markdown(lines [][]string) string {
	if len(lines) < 2 {
		return ""
	}
	widths, rule := make([]int, len(lines[0])), make([]string, len(lines[0]))
	for column := range widths {
		for _, line := range lines {
			widths[column] = max(widths[column], utf8.RuneCountInString(line[column]))
		}
		rule[column] = strings.Repeat("-", widths[column])
	}
	var text strings.Builder
	for _, line := range slices.Insert(lines, 1, rule) {
		for column, cell := range line {
			fmt.Fprintf(&text, "| %-*s ", widths[column], cell)
		}
		text.WriteString("|\n")
	}
	return text.String() + "\n"
}
