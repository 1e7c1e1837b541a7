//go:build linux

package main

import (
	"errors"
	"fmt"
	"html"
	"math"
	"slices"
	"strings"
)

// The chart's layout, in pixels.
const (
	chartWidth  = 880
	margin      = 20
	oursRight   = 372 // Where the columns of figures end.
	theirsRight = 436
	plotLeft    = 505
	plotRight   = 815
	rowHeight   = 22
	barHeight   = 13
)

const maxChartedRatio = 64

// The chart has a background of its own, so it stays legible if the page's scheme is not the browser's.
const chartStyle = `<style>
svg { font: 13px -apple-system, "Segoe UI", Helvetica, Arial, sans-serif }
.page { fill: #fff } text { fill: #1f2328 } .faint { fill: #59636e } .grid { stroke: #d8dee4 } .mark { stroke: #1f2328 }
.ours { fill: #0b6fc2 } .theirs { fill: #d9730d } .title { font-weight: 600 } .end { text-anchor: end } .middle { text-anchor: middle }
@media (prefers-color-scheme: dark) {
  .page { fill: #0d1117 } text { fill: #e6edf3 } .faint { fill: #9198a1 } .grid { stroke: #30363d } .mark { stroke: #e6edf3 }
  .ours { fill: #4493f8 } .theirs { fill: #f0883e }
}
</style>
`

var chartTitles = map[comparison]string{
	bothSync:    "Both sync (flush.messages=1)",
	bothDefault: "Defaults: only Cordwood syncs",
	neitherSync: "Neither syncs (page-cache)",
}

// drawing is a chart from the top down to y. Its axis is logarithmic, so that a loss is as long as the same win.
type drawing struct {
	strings.Builder
	y               float64
	lowest, highest float64 // The ends of the axis, as powers of two.
}

func (d *drawing) x(ratio float64) float64 {
	return plotLeft + (plotRight-plotLeft)*(math.Log2(ratio)-d.lowest)/(d.highest-d.lowest)
}

func (d *drawing) text(x float64, class, text string) {
	fmt.Fprintf(&d.Builder, `<text x="%.1f" y="%.1f" class="%s">%s</text>`+"\n", x, d.y+4.5, class, html.EscapeString(text))
}

func (d *drawing) bar(from, to float64, class string) {
	fmt.Fprintf(&d.Builder, `<rect x="%.1f" y="%.1f" width="%.1f" height="%d" class="%s"/>`+"\n",
		min(from, to), d.y-barHeight/2.0, max(1, math.Abs(to-from)), barHeight, class)
}

func (d *drawing) upright(x, top, bottom, width float64, class string) {
	fmt.Fprintf(&d.Builder, `<path d="M%.1f %.1fV%.1f" stroke-width="%g" class="%s"/>`+"\n", x, top, bottom, width, class)
}

func (d *drawing) goal(x float64) { d.upright(x, d.y-9, d.y+9, 2, "mark") }

// charted returns the rows of one panel. Of the wins that have no goal it leaves out those in CPU, to stay
// short, and those so large that they would squeeze the other bars.
func (t table) charted(c comparison) table {
	return slices.DeleteFunc(slices.Clone(t), func(r row) bool {
		ratio, measured := r.ratio(c)
		return !measured || goals[r.Name][c] == 0 && (ratio > maxChartedRatio || ratio >= 1 && strings.Contains(r.Name, "broker CPU"))
	})
}

// chart draws how many times better each row is, as SVG.
func (t table) chart() (string, error) {
	d, rows := &drawing{y: margin + 6, lowest: -1, highest: 1}, 0
	for _, c := range comparisons {
		for _, r := range t.charted(c) {
			ratio, _ := r.ratio(c)
			d.lowest = min(d.lowest, math.Floor(math.Log2(ratio)))
			d.highest = max(d.highest, math.Ceil(math.Log2(max(ratio, goals[r.Name][c]))))
			rows++
		}
	}
	if rows == 0 {
		return "", errors.New("there is nothing to draw, since no load ran on both brokers")
	}
	d.text(margin, "title", "Cordwood against Apache Kafka, in times better")
	d.bar(plotLeft-30, plotLeft-17, "theirs")
	d.text(plotLeft-11, "faint", "Kafka wins")
	d.bar(plotLeft+85, plotLeft+98, "ours")
	d.text(plotLeft+104, "faint", "Cordwood wins")
	d.goal(plotLeft + 225)
	d.text(plotLeft+233, "faint", "goal")
	for _, c := range comparisons {
		if rows := t.charted(c); len(rows) > 0 {
			d.panel(c, rows)
		}
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%[1]d" height="%[2]d" viewBox="0 0 %[1]d %[2]d" role="img">`+
		"\n<title>Cordwood against Apache Kafka</title>\n%[3]s"+`<rect width="100%%" height="100%%" rx="6" class="page"/>`+"\n%s</svg>\n",
		chartWidth, int(d.y)+margin+6, chartStyle, d.String()), nil
}

func (d *drawing) panel(c comparison, rows table) {
	d.y += 1.8 * rowHeight
	d.text(margin, "title", chartTitles[c])
	d.text(oursRight, "faint end", "Cordwood")
	d.text(theirsRight, "faint end", "Kafka")
	top, bottom := d.y+rowHeight/2, d.y+rowHeight*(float64(len(rows))+0.5)
	step := math.Ceil((d.highest - d.lowest) / 8)
	for power := math.Ceil(d.lowest/step) * step; power <= d.highest; power += step {
		d.text(d.x(math.Exp2(power)), "faint middle", fmt.Sprintf("%g×", math.Exp2(math.Abs(power))))
		d.upright(d.x(math.Exp2(power)), top, bottom, 1, "grid")
	}
	for _, r := range rows {
		d.y += rowHeight
		d.text(margin, "", strings.Replace(r.Name, " under the core loads", "", 1))
		d.text(oursRight, "end", figure(median(r.Samples[c.ours])))
		d.text(theirsRight, "end", figure(median(r.Samples[c.theirs])))
		ratio, _ := r.ratio(c)
		goal := goals[r.Name][c]
		if ratio >= 1 {
			d.bar(d.x(1), d.x(ratio), "ours")
			d.text(d.x(max(ratio, goal))+6, "", figure(ratio)+"×")
		} else {
			d.bar(d.x(1), d.x(ratio), "theirs")
			d.text(d.x(ratio)-6, "end", figure(1/ratio)+"×")
		}
		if goal > 0 {
			d.goal(d.x(goal))
		}
	}
}
