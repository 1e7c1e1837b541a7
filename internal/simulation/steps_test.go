package simulation

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/batch"
	"github.com/cordwood/cordwood/internal/config"
	"github.com/cordwood/cordwood/internal/journal"
	"github.com/cordwood/cordwood/internal/replica"
	"github.com/cordwood/cordwood/internal/vfs/crashfs"
	"github.com/cordwood/cordwood/internal/volume"
	"github.com/cordwood/cordwood/log"
	"github.com/cordwood/cordwood/logmanager"
)

const roomyBytes = 64 << 20

// target is a partition that is being served.
type target struct {
	*world
	topic *topic
	*partition
	log *log.Log
}

func (w *world) step() {
	w.now = w.now.Add(time.Duration(w.rand.IntN(200)) * time.Millisecond)
	slot := w.rand.IntN(len(w.topics))
	switch roll := w.rand.IntN(100); {
	case w.topics[slot] == nil && roll < 50 && w.undeleteTopic(slot):
	case w.topics[slot] == nil:
		w.createTopic(slot)
	case roll < 2:
		w.deleteTopic(slot)
	case roll < 7:
		w.checkpoint()
	case roll < 17:
		w.runJob(pick(w, journal.SettleJob, journal.SettleJob, "sweep", "sweep", "retention", "retention", "move", "flush",
			"high-watermark-checkpoint", "start-offset-checkpoint", "repair", "scrub"))
	case roll < 18:
		w.toggleFull()
	case roll < 19:
		w.endWindows()
	default:
		if t, ok := w.target(); ok {
			t.step()
		}
	}
	w.observe()
}

func (t target) step() {
	switch roll := t.rand.IntN(100); {
	case roll < 45:
		t.produce()
		t.commit()
	case roll < 63:
		t.produce()
	case roll < 68:
		t.detachOrUndo()
	case roll < 72:
		t.transact()
	case roll < 76:
		t.note("roll %s", t.id)
		t.tolerate(t.log.Roll())
	case roll < 79:
		t.truncate()
	case roll < 82:
		t.deleteRecords()
	case roll < 91:
		t.compact()
	case roll < 93:
		t.tolerate(t.log.BeginEpoch(t.log.LatestEpoch() + 1))
	case roll < 95:
		t.switchDurability()
	case roll < 97:
		t.move()
	case t.fuse == 0 && !t.faulted:
		t.auditRecords(t.partition, t.log)
	}
}

func (w *world) targets() (targets []target) {
	for _, t := range w.topics {
		if t == nil || t.creating || t.deleting {
			continue
		}
		for _, p := range t.partitions {
			if l, err := w.logs.Log(p.id); w.tolerate(err) && !p.unsure {
				targets = append(targets, target{world: w, topic: t, partition: p, log: l})
			}
		}
	}
	return targets
}

func (w *world) target() (target, bool) {
	targets := w.targets()
	if len(targets) == 0 {
		return target{}, false
	}
	return targets[w.rand.IntN(len(targets))], true
}

// observe takes the engine at its word: what it would show a consumer, or calls durable, must survive.
func (w *world) observe() {
	for _, t := range w.targets() {
		o := t.log.Offsets()
		if t.safe = max(t.safe, o.Durable); t.topic.durability == "disk" {
			t.safe = max(t.safe, o.HighWatermark)
		}
		t.minStart = max(t.minStart, o.Kept())
	}
}

func (w *world) createTopic(slot int) {
	t := &topic{name: slotName(slot), creating: true, compacted: w.oneIn(2), durability: pick(w, "disk", "disk", "disk", "page-cache")}
	settings := map[string]string{
		"durability": t.durability, "cleanup.policy": "delete", "internal.segment.bytes": pick(w, "2500", "6000", "40000"),
		"retention.bytes": pick(w, "-1", "0", "8000", "20000"), "retention.ms": pick(w, "-1", "-1", "20000"),
		"index.interval.bytes": pick(w, "0", "500", "4096"), "preallocate": pick(w, "false", "false", "true"),
		"file.delete.delay.ms": pick(w, "0", "1000"), "delete.retention.ms": "500",
		"flush.messages": pick(w, "7", "1000000"), "flush.ms": "1000",
		"undelete.window.ms": pick(w, "0", "3000", "3600000", "3600000"),
	}
	if t.compacted {
		settings["cleanup.policy"] = pick(w, "compact", "compact,delete")
	}
	for index := range int32(1 + w.rand.IntN(2)) {
		t.partitions = append(t.partitions, &partition{id: logmanager.Partition{Topic: t.name, Index: index}})
	}
	w.note("create %s %v", t.name, settings)
	w.topics[slot] = t
	request := replica.NewTopic{Name: t.name, Partitions: int32(len(t.partitions)), ReplicationFactor: 1, Settings: settings}
	if outcome := w.replicas.CreateTopics([]replica.NewTopic{request}, false)[0]; w.tolerate(outcome.Err) {
		t.id, t.creating = outcome.Topic.ID, false
	}
}

func (w *world) deleteTopic(slot int) {
	t := w.topics[slot]
	if t.creating || t.deleting {
		return
	}
	w.note("delete %s", t.name)
	t.modelled = w.isModelled(t)
	if t.deleting = true; w.tolerate(w.replicas.DeleteTopics([]replica.TopicRef{{Name: t.name}})[0].Err) {
		for _, p := range t.partitions {
			if !w.faulted { // Its logs were closed, which keeps even the records that nobody has waited for.
				p.safe = p.end
			}
		}
		w.bury(slot)
	}
}

// checkpoint has producers go on while it runs, wherever it holds none of the locks that they need.
func (w *world) checkpoint() {
	w.note("checkpoint")
	w.meddle = func(op crashfs.Op) {
		storing := op.Kind == crashfs.Create && strings.Contains(op.Path, "cordwood-snapshot-copy")
		syncing := op.Kind == crashfs.Sync && strings.HasSuffix(op.Path, "index") && w.settings.Storage.MaxOpenFiles > 8
		if t, ok := w.target(); ok && (storing || syncing) && w.oneIn(2) {
			t.produce()
			if _, err := w.fs.Stat(t.dir() + "/cordwood-journal-0"); storing && err == nil {
				t.commit()
				w.observe()
			}
		}
	}
	w.tasks.Step(journal.CheckpointJob)
	w.meddle = nil
}

func (t target) dir() string {
	for _, dir := range t.settings.Storage.Dirs {
		if _, err := t.fs.Stat(dir + "/" + t.id.String()); err == nil {
			return dir
		}
	}
	return ""
}

func (w *world) runJob(name string) {
	w.note("job %s", name)
	for _, t := range w.topics {
		for i := 0; t != nil && name == "retention" && i < len(t.partitions); i++ {
			t.partitions[i].maxStart = max(t.partitions[i].maxStart, t.partitions[i].end)
		}
	}
	w.tasks.Step(name)
	for _, t := range w.targets() {
		if !w.faulted && !w.full {
			t.maxStart = t.log.Offsets().Kept()
		}
	}
}

// toggleFull shrinks the disk to what is in use and a little more, or gives the room back.
func (w *world) toggleFull() {
	if w.full {
		w.makeRoom()
		return
	}
	for _, dir := range w.settings.Storage.Dirs {
		if info, err := w.fs.Stat(dir + "/" + volume.ReserveFile); err != nil || info.Size == 0 {
			return // With no reserve and no room at all, a start may fail.
		}
	}
	usage, err := w.fs.Usage("/")
	if !w.tolerate(err) {
		return
	}
	free := pick[int64](w, 0, 16<<10, 300<<10)
	w.note("leave %d bytes free", free)
	w.fs.SetCapacity(usage.TotalBytes - usage.FreeBytes + free)
	w.full = true
}

func (w *world) makeRoom() {
	w.note("make room")
	w.fs.SetCapacity(roomyBytes)
	w.full = false
}

// build makes a batch of values that are never used again.
func (t target) build(fields batch.Fields) (batch.Batch, []*modelRecord) {
	builder := batch.NewBuilder(fields)
	var records []*modelRecord
	for i := range int64(1 + t.rand.IntN(3)) {
		t.nextValue++
		r := &modelRecord{offset: t.end + i, key: "k" + strconv.Itoa(t.rand.IntN(8)), tombstone: t.topic.compacted && t.oneIn(6)}
		var value []byte
		if !r.tombstone {
			r.value = fmt.Sprintf("%0*d", pick(t.world, 8, 8, 100, 700), t.nextValue)
			value = []byte(r.value)
		}
		builder.Add(t.now.UnixMilli(), []byte(r.key), value)
		records = append(records, r)
	}
	b, err := builder.Build()
	must(err)
	return b, records
}

// producerFields continues a producer's sequence from where the log has it.
func (t target) producerFields(id int64) (batch.Fields, int64) {
	fields, txnFirstOffset := batch.Plain(), int64(-1)
	fields.ProducerID, fields.ProducerEpoch, fields.BaseSequence = id, 0, 0
	for _, producer := range t.log.Producers() {
		if producer.ID == id {
			fields.BaseSequence, txnFirstOffset = producer.LastSequence+1, producer.TxnFirstOffset
		}
	}
	return fields, txnFirstOffset
}

func (t target) produce() {
	fields := batch.Plain()
	if t.oneIn(2) {
		fields, _ = t.producerFields(int64(t.rand.IntN(2)))
	}
	b, records := t.build(fields)
	added := &modelBatch{producer: fields.ProducerID, records: records, abortedFrom: -1}
	if fields.ProducerID >= 0 {
		added.bytes = slices.Clone(b)
	}
	t.add(added, int64(len(records)), func() error {
		appended, err := t.log.Append(b)
		if err == nil && (appended.FirstOffset != added.first || appended.Duplicate) {
			fail("%s appended %+v, want offset %d", t.id, appended, added.first)
		}
		return err
	})
}

// transact writes the next batch or the marker of a transaction.
func (t target) transact() {
	if t.topic.compacted {
		return
	}
	fields, firstOffset := t.producerFields(transactionalProducer)
	added := &modelBatch{producer: transactionalProducer, abortedFrom: -1}
	if firstOffset >= 0 && !t.oneIn(3) {
		marker := log.Marker{ProducerID: transactionalProducer, Commit: t.oneIn(3)}
		if added.marker = true; !marker.Commit {
			added.abortedFrom = firstOffset
		}
		t.add(added, 1, func() error { _, err := t.log.AppendMarker(marker); return err })
		return
	}
	fields.Transactional = true
	var b batch.Batch
	b, added.records = t.build(fields)
	b.SetBaseOffset(t.end)
	b.SetLeaderEpoch(t.log.LatestEpoch())
	t.add(added, int64(len(added.records)), func() error { return t.log.AppendReplicated(b) }) // As a follower would.
}

func (t target) add(b *modelBatch, count int64, write func() error) {
	b.first, b.next, b.epoch = t.end, t.end+count, t.log.LatestEpoch()
	t.note("append %s %d to %d, producer %d", t.id, b.first, b.next, b.producer)
	safe := t.safe
	t.batches, t.end = append(t.batches, b), b.next
	if t.tolerate(write()) {
		return
	}
	if t.unsure = t.faulted; !t.unsure { // A full disk takes nothing.
		t.cutTo(b.first)
		t.safe = safe
	}
}

func (t target) commit() {
	if t.unsure {
		return
	}
	t.note("commit %s", t.id)
	ctx, cancel := context.WithCancel(context.Background())
	cancel() // Every step of a commit runs on this goroutine, so there is nothing to wait for.
	if t.tolerate(t.log.Commit(ctx, t.end)) && t.topic.durability == "disk" {
		t.safe = t.end
	}
}

func (t target) truncate() {
	offset := max(t.end-t.rand.Int64N(pick[int64](t.world, 5, 40)), t.floor)
	t.note("truncate %s to %d", t.id, offset)
	if t.full { // A truncation has to wait for room.
		return
	}
	// With gaps, the new end may be as low as the segment's base.
	lowest := offset
	for _, s := range t.log.Segments() {
		if s.BaseOffset() <= offset {
			lowest = s.BaseOffset()
		}
	}
	if !t.topic.compacted || offset < t.minStart {
		lowest = offset - 2
	}
	if offset < t.minStart && t.topic.compacted {
		lowest = 0
	}
	t.safe, t.minStart, t.truncated, t.unsure = min(t.safe, lowest), min(t.minStart, lowest), true, true
	t.minHidden = min(t.minHidden, lowest)
	epoch := t.log.LatestEpoch()
	if t.tolerate(t.log.TruncateTo(offset)) && t.tolerate(t.log.BeginEpoch(epoch+1)) { // It has a new leader.
		o := t.log.Offsets()
		if o.End > offset || o.End < lowest {
			fail("%s ends at %d after a truncation to %d", t.id, o.End, offset)
		}
		t.cutTo(o.End)
		t.minStart, t.maxStart, t.unsure = o.Kept(), o.Kept(), false
		t.maxHidden = min(t.maxHidden, o.End)
	}
}

func (t target) deleteRecords() {
	o := t.log.Offsets()
	if config := t.log.Config(); !config.Delete {
		return
	}
	offset := o.Start + t.rand.Int64N(o.HighWatermark-o.Start+1)
	t.note("delete records of %s before %d", t.id, offset)
	t.maxStart = max(t.maxStart, offset)
	if start, err := t.log.DeleteRecords(offset); t.tolerate(err) && start != offset {
		fail("%s starts at %d after DeleteRecords(%d)", t.id, start, offset)
	}
}

func (t target) compact() {
	if t.topic.compacted {
		t.note("compact %s", t.id)
		t.allowCompaction()
		if t.oneIn(4) { // Lowered limits make one segment into several.
			original := t.log.Config()
			lowered := original
			lowered.SegmentBytes = 800
			must(t.log.SetConfig(lowered))
			defer func() { must(t.log.SetConfig(original)) }()
		}
		t.tolerate(t.cleaner.Clean(context.Background(), t.log))
	}
}

func (t target) switchDurability() {
	durability := pick(t.world, "disk", "page-cache")
	t.note("set durability=%s for %s", durability, t.topic.name)
	t.topic.durability = ""
	change := config.Change{Name: "durability", Op: kmsg.IncrementalAlterConfigOpSet, Value: &durability}
	alteration := replica.Alteration{Scope: replica.Scope{Topic: t.topic.name}, Changes: []config.Change{change}}
	if t.tolerate(t.replicas.AlterSettings([]replica.Alteration{alteration}, false)[0].Err) {
		t.topic.durability = durability
	}
}

func (t target) move() {
	dir := pick(t.world, t.settings.Storage.Dirs...)
	t.note("move %s to %s", t.id, dir)
	if t.tolerate(t.logs.Move(t.id, dir)) {
		t.tasks.Step("move")
	}
}
