package doctor

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/cordwood/cordwood/internal/phrase"
)

const (
	// SampleInterval is how often to note a disk's free space.
	SampleInterval = time.Minute
	// SampleSpan is for how long to keep that.
	SampleSpan = day

	// A trend takes at least shortestTrend, is cut into trendParts, and is believed for trendReach times its length.
	shortestTrend = 30 * time.Minute
	trendParts    = 4
	trendReach    = 12
	// A disk is reported if it will be full within fillNotice, and is critical within fillAlarm.
	fillNotice = 3 * day
	fillAlarm  = 2 * time.Hour
)

// Disk is a log directory.
type Disk struct {
	Node int32  `json:"node"`
	Path string `json:"path"`
	// Error says why it is offline.
	Error      string `json:"error,omitempty"`
	Full       bool   `json:"full,omitempty"`
	TotalBytes int64  `json:"total_bytes"`
	// History is in order of time, and ends with the present.
	History []Sample    `json:"history,omitempty"`
	Topics  []TopicSize `json:"topics,omitempty"`
}

// Sample is a disk's free space at one time.
type Sample struct {
	AtMs      int64 `json:"at_ms"`
	FreeBytes int64 `json:"free_bytes"`
}

// TopicSize is what a topic has on one disk.
type TopicSize struct {
	Topic string `json:"topic"`
	Bytes int64  `json:"bytes"`
	// GrownBytes were added since the disk began to fill, and LargestBytes is the size of its largest partition.
	GrownBytes   int64 `json:"grown_bytes"`
	LargestBytes int64 `json:"largest_bytes"`
	// Expires says that retention applies, and that the topic is not an internal one.
	Expires bool `json:"expires,omitempty"`
}

// forecast is the trend that fills a disk.
type forecast struct {
	length, left   time.Duration
	bytesPerSecond float64
}

// IsShort reports whether the disk is full or filling, so that its topics are of interest.
func (d Disk) IsShort() bool {
	_, fills := forecastOf(d.History)
	return d.Full || fills
}

// HasTrend reports whether the history is long enough for a forecast.
func (d Disk) HasTrend() bool {
	return len(d.History) > 0 && millis(d.History[len(d.History)-1].AtMs-d.History[0].AtMs) >= shortestTrend
}

// forecastOf tries the longest trend first, since it is the least easily fooled.
func forecastOf(history []Sample) (f forecast, fills bool) {
	if len(history) == 0 {
		return f, false
	}
	last := history[len(history)-1]
	for _, length := range []time.Duration{SampleSpan - time.Hour, 8 * time.Hour, 2 * time.Hour, shortestTrend} {
		rate := steadyFall(history, length)
		if seconds := float64(last.FreeBytes) / rate; rate > 0 && seconds <= min(fillNotice, trendReach*length).Seconds() {
			return forecast{length, time.Duration(seconds * float64(time.Second)), rate}, true
		}
	}
	return f, false
}

// steadyFall returns the bytes a second by which free space has fallen throughout the last length of a history, or 0.
// Both the most and the least of each part must be below those of the part before, which retention's sawtooth fails,
// and the smallest step counts, which a burst fails. A fall that the disk has recovered from before is one more tooth.
func steadyFall(history []Sample, length time.Duration) float64 {
	endMs, partMs := history[len(history)-1].AtMs, length.Milliseconds()/trendParts
	if endMs-history[0].AtMs < length.Milliseconds() {
		return 0
	}
	// These go back in time, and the last has all that is older than the trend.
	var parts [trendParts + 1]struct{ least, most int64 }
	for i := range parts {
		parts[i].least = math.MaxInt64
	}
	for _, s := range history {
		part := &parts[min(max(endMs-s.AtMs, 0)/partMs, trendParts)]
		part.least, part.most = min(part.least, s.FreeBytes), max(part.most, s.FreeBytes)
	}
	step := int64(math.MaxInt64)
	for i := range trendParts - 1 {
		step = min(step, parts[i+1].least-parts[i].least, parts[i+1].most-parts[i].most)
	}
	if step <= 0 || parts[0].least >= parts[trendParts].least {
		return 0
	}
	return float64(step) / millis(partMs).Seconds()
}

func judgeDisks(disks []Disk, now time.Time) (findings []Finding) {
	for _, d := range disks {
		f := Finding{Severity: Critical, Subject: Subject{OnDisk, fmt.Sprintf("%d:%s", d.Node, d.Path)}}
		name := fmt.Sprintf("%s on broker %d", shown(d.Path), d.Node)
		switch trend, fills := forecastOf(d.History); {
		case d.Error != "":
			f.Kind, f.Summary, f.Details = DiskOffline, "Log directory "+name+" is offline", []string{sentence(d.Error)}
			f.Fixes = []Fix{advise("Repair or replace the disk, and restart the broker. Its log says what else the directory needs.")}
		case d.Full:
			f.Kind, f.Summary = DiskFull, "Log directory "+name+" is full, and refuses producers"
			explainRoom(&f, d)
		case fills:
			f.Kind, f.Summary = DiskFilling, fmt.Sprintf("Log directory %s will be full in %s, at about %s", name, span(trend.left), moment(now.Add(trend.left)))
			f.Details = []string{fmt.Sprintf("It has %s free of %s, and has lost %s an hour for the last %s.",
				phrase.Bytes(d.History[len(d.History)-1].FreeBytes), phrase.Bytes(d.TotalBytes), phrase.Bytes(int64(trend.bytesPerSecond*time.Hour.Seconds())), span(trend.length))}
			if explainRoom(&f, d); trend.left > fillAlarm {
				f.Severity = Warning
			}
		default:
			continue
		}
		findings = append(findings, f)
	}
	return findings
}

// explainRoom names the topics that take a disk's room, and offers to cut the first that retention applies to.
func explainRoom(f *Finding, d Disk) {
	topics := slices.SortedFunc(slices.Values(where(d.Topics, func(t TopicSize) bool { return t.Bytes > 0 })), func(a, b TopicSize) int {
		return cmp.Or(cmp.Compare(max(b.GrownBytes, 0), max(a.GrownBytes, 0)), cmp.Compare(b.Bytes, a.Bytes), cmp.Compare(a.Topic, b.Topic))
	})
	f.Fixes = []Fix{
		advise("Add space, or remove other programs' files from the disk. Never remove a file inside a log directory."),
		advise(`See which deleted topics still take room. "broker topic purge" frees it.`).by("topic undelete", ""),
	}
	if grown := where(topics, func(t TopicSize) bool { return t.GrownBytes > 0 }); len(grown) > 0 {
		f.Details = append(f.Details, "Topics that grow: "+listOf(grown, func(t TopicSize) string {
			return fmt.Sprintf("%s (by %s, to %s)", t.Topic, phrase.Bytes(t.GrownBytes), phrase.Bytes(t.Bytes))
		})+".")
	} else if len(topics) > 0 {
		f.Details = append(f.Details, "The largest topics: "+listOf(topics, func(t TopicSize) string {
			return fmt.Sprintf("%s (%s)", t.Topic, phrase.Bytes(t.Bytes))
		})+".")
	}
	if i := slices.IndexFunc(topics, func(t TopicSize) bool { return t.Expires }); i >= 0 {
		t := topics[i]
		f.Fixes = append(f.Fixes, advise("Keep only %s in each partition of %s, half of its largest here.", phrase.Bytes(t.LargestBytes/2), t.Topic).
			by("topic alter", t.Topic, "--set", set("retention.bytes", t.LargestBytes/2)).losing())
	}
}
