//go:build linux

package main

import (
	"fmt"
	"strings"
)

// goals gives, for a row, how many times better than Kafka it is meant to be.
var goals = map[string]map[comparison]float64{
	"small, MiB/s":                        {bothSync: 30, bothDefault: 1.5, neitherSync: 2},
	"small, broker CPU s per GiB":         {neitherSync: 3},
	"wide, MiB/s":                         {bothSync: 20, bothDefault: 1.25, neitherSync: 1.3},
	"stream, MiB/s":                       {bothSync: 3.5, bothDefault: 1.2, neitherSync: 2},
	"fetch, MiB/s":                        {bothDefault: 1.2},
	"fetch, broker CPU s per GiB":         {bothDefault: 1.3},
	"latency p50, µs":                     {bothSync: 1.8, neitherSync: 2},
	"latency p99, µs":                     {bothSync: 1.5, neitherSync: 2},
	"replicated, MiB/s":                   {bothSync: 10, bothDefault: 1},
	"failover of the quorum's leader, ms": {bothDefault: 5},
	"failover of another leader, ms":      {bothDefault: 5},
	peakResident.Name:                     {bothDefault: 8},
}

// The endings of the names of rows that have a bound.
const (
	timesUndisturbed = "p99 in times the undisturbed"
	costGrowth       = "growth of CPU per request, times"
	memoryGrowth     = "growth of resident memory, times"
	failover         = "leader, ms"
	failedWrites     = "failed writes"
	idleCPU          = "idle CPU, % of a core"
)

// bounds gives the most that Cordwood may measure. A cost counts as flat if it grows by at most a quarter.
var bounds = map[string]float64{timesUndisturbed: 2, costGrowth: 1.25, memoryGrowth: growthFactor, idleCPU: 1, failover: 2000, failedWrites: 0}

func verdict(holds bool) string {
	if holds {
		return "holds"
	}
	return "MISSED"
}

// verdicts has a line for each goal and bound whose row was measured.
func (t table) verdicts() string {
	ratios := [][]string{{"Goal", "Times better", "At least", "Measured", ""}}
	limits := [][]string{{"Bound", "At most", "Measured", ""}}
	for _, r := range t {
		for _, c := range comparisons {
			goal, hasGoal := goals[r.Name][c]
			if ratio, measured := r.ratio(c); hasGoal && measured {
				ratios = append(ratios, []string{r.Name, c.String(), fmt.Sprint(goal), figure(ratio), verdict(ratio >= goal)})
			}
		}
		for ending, bound := range bounds {
			if samples := r.Samples[cordwoodDefault]; strings.HasSuffix(r.Name, ending) && len(samples) > 0 {
				limits = append(limits, []string{r.Name, fmt.Sprint(bound), r.cell(cordwoodDefault), verdict(median(samples) <= bound)})
			}
		}
	}
	return markdown(ratios) + markdown(limits)
}
