//go:build linux

package main

import (
	"fmt"
	"log"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// metric is what a row measures.
type metric struct {
	name           string
	higherIsBetter bool
}

func higher(name string) metric { return metric{name, true} }
func lower(name string) metric  { return metric{name, false} }

// comparisons are the columns of ratios. The first of a pair is better if its ratio is above 1.
var comparisons = [][2]contender{{cordwoodDefault, kafkaFlush}, {cordwoodDefault, kafkaDefault}, {cordwoodPageCache, kafkaDefault}}

type row struct {
	metric
	samples [contenders][]float64
}

// table keeps its rows in the order in which they were first measured.
type table struct {
	rows []row
}

func (t *table) add(m metric, c contender, sample float64) {
	log.Printf("%s: %v %s", m.name, c, figure(sample))
	i := slices.IndexFunc(t.rows, func(r row) bool { return r.metric == m })
	if i < 0 {
		i, t.rows = len(t.rows), append(t.rows, row{metric: m})
	}
	t.rows[i].samples[c] = append(t.rows[i].samples[c], sample)
}

func median(samples []float64) float64 {
	sorted := slices.Sorted(slices.Values(samples))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// figure keeps three significant digits, or all before the point.
func figure(x float64) string {
	return strconv.FormatFloat(x, 'f', max(0, 2-int(math.Floor(math.Log10(max(x, 0.001))))), 64)
}

func (r row) cell(c contender) string {
	switch samples := r.samples[c]; len(samples) {
	case 0:
		return ""
	case 1:
		return figure(samples[0])
	default:
		return fmt.Sprintf("%s (%s-%s)", figure(median(samples)), figure(slices.Min(samples)), figure(slices.Max(samples)))
	}
}

func (r row) ratio(pair [2]contender) string {
	ours, theirs := r.samples[pair[0]], r.samples[pair[1]]
	switch {
	case len(ours) == 0 || len(theirs) == 0:
		return ""
	case r.higherIsBetter:
		return figure(median(ours) / median(theirs))
	default:
		return figure(median(theirs) / median(ours))
	}
}

// String gives two Markdown tables: the measurements, and the ratios of their medians.
func (t *table) String() string {
	measured, ratios := [][]string{{""}}, [][]string{{"Times better (below 1, Kafka wins)"}}
	for _, c := range everyone {
		measured[0] = append(measured[0], c.String())
	}
	for _, pair := range comparisons {
		ratios[0] = append(ratios[0], fmt.Sprintf("%v than %v", pair[0], pair[1]))
	}
	for _, r := range t.rows {
		cells, quotients := []string{r.name}, []string{r.name}
		for _, c := range everyone {
			cells = append(cells, r.cell(c))
		}
		for _, pair := range comparisons {
			quotients = append(quotients, r.ratio(pair))
		}
		if measured = append(measured, cells); strings.Join(quotients[1:], "") != "" {
			ratios = append(ratios, quotients)
		}
	}
	return markdown(measured) + "\n" + markdown(ratios)
}

// markdown pads the cells, so that the table reads well in a terminal too.
func markdown(lines [][]string) string {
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
	return text.String()
}
