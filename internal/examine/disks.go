package examine

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/cordwood/cordwood/internal/doctor"
	"github.com/cordwood/cordwood/internal/replica"
	"github.com/cordwood/cordwood/logmanager"
)

// The topics are measured each time that a disk has lost one part in sizingShare of its free space, so never on an idle
// broker. Their growth is taken from the oldest of the last maxSizings.
const (
	sizingShare = 50
	maxSizings  = 8
)

type disks struct {
	mu     sync.Mutex
	byPath map[string]*disk
}

// disk is what is remembered of a log directory.
type disk struct {
	history []doctor.Sample
	// peakBytes is the most that has been free since the last sizing.
	peakBytes int64
	sizings   []map[string]int64
}

// NoteFreeSpace adds to the disks' histories. A time that is not after the last is passed over.
func (e *Examiner) NoteFreeSpace(now time.Time) {
	var described []logmanager.DirInfo
	offline := e.options.Logs.Offline()
	for i, path := range e.options.Dirs {
		if offline[path] != nil {
			continue
		}
		usage, err := e.options.FS.Usage(path)
		if err != nil || !e.disks.note(path, doctor.Sample{AtMs: now.UnixMilli(), FreeBytes: usage.FreeBytes}) {
			continue
		}
		if described == nil {
			described = e.options.Logs.Dirs()
		}
		sizes := map[string]int64{}
		for _, p := range described[i].Partitions {
			sizes[p.Partition.Topic] += p.Size
		}
		e.disks.mu.Lock()
		d := e.disks.byPath[path]
		d.sizings = append(d.sizings[max(len(d.sizings)-maxSizings+1, 0):], sizes)
		e.disks.mu.Unlock()
	}
}

// note reports whether it is time for a sizing.
func (ds *disks) note(path string, sample doctor.Sample) bool {
	ds.mu.Lock()
	defer ds.mu.Unlock()
	d := ds.byPath[path]
	if d == nil {
		d = new(disk)
		ds.byPath[path] = d
	} else if sample.AtMs <= d.history[len(d.history)-1].AtMs {
		return false
	}
	const maxSamples = int(doctor.SampleSpan / doctor.SampleInterval)
	d.history = append(d.history[max(len(d.history)-maxSamples+1, 0):], sample)
	if d.peakBytes = max(d.peakBytes, sample.FreeBytes); d.peakBytes-sample.FreeBytes <= d.peakBytes/sizingShare {
		return false
	}
	d.peakBytes = sample.FreeBytes
	return true
}

// recall returns a copy of a disk's history, and its oldest sizing if there is one.
func (ds *disks) recall(path string) (history []doctor.Sample, sizes map[string]int64) {
	ds.mu.Lock()
	defer ds.mu.Unlock()
	d := cmp.Or(ds.byPath[path], new(disk))
	if len(d.sizings) > 0 {
		sizes = d.sizings[0]
	}
	return slices.Clone(d.history), sizes
}

func (e *Examiner) observeDisks(o *observer) (found []doctor.Disk) {
	for _, dir := range e.options.Logs.Dirs() {
		d := doctor.Disk{Node: o.node, Path: dir.Path, Full: dir.Full, TotalBytes: dir.TotalBytes}
		if dir.Err != nil {
			d.Error = dir.Err.Error()
			found = append(found, d)
			continue
		}
		history, earlier := e.disks.recall(dir.Path)
		if dir.UsableBytes >= 0 {
			d.History = slices.Concat(history, []doctor.Sample{{AtMs: o.now.UnixMilli(), FreeBytes: dir.UsableBytes}})
		}
		if d.IsShort() {
			d.Topics = e.topicSizes(dir, earlier)
			found = append(found, d)
		} else if !d.HasTrend() {
			o.Skip(doctor.Disks, "broker %d has run for less than half an hour, too little to tell whether a disk is filling", o.node)
		}
	}
	return found
}

func (e *Examiner) topicSizes(dir logmanager.DirInfo, earlier map[string]int64) (topics []doctor.TopicSize) {
	places := map[string]int{}
	for _, p := range dir.Partitions {
		name := p.Partition.Topic
		if _, listed := places[name]; !listed {
			l, err := e.options.Logs.Log(p.Partition)
			expires := err == nil && l.Config().Delete && name != replica.OffsetsTopic && name != replica.TransactionsTopic
			places[name], topics = len(topics), append(topics, doctor.TopicSize{Topic: name, Expires: expires})
		}
		t := &topics[places[name]]
		t.Bytes, t.LargestBytes = t.Bytes+p.Size, max(t.LargestBytes, p.Size)
		if earlier != nil {
			t.GrownBytes = t.Bytes - earlier[name]
		}
	}
	return topics
}
