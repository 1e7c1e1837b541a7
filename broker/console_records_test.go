package broker

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/cordwood/cordwood/internal/batch"
	"github.com/cordwood/cordwood/internal/extension"
	"github.com/cordwood/cordwood/log"
)

type recordsPage struct {
	Records  []extension.BrowsedRecord
	Next     string
	Left     int64 `json:"left,string"`
	Failures map[string][]int32
}

// browse follows the cursor to the end, and returns the records with the number of pages.
func (f fixture) browse(query string) (records []extension.BrowsedRecord, pages int) {
	f.t.Helper()
	for cursor := ""; pages < 1000; {
		page := consoleAnswer[recordsPage](f.t, f.Broker, "records?"+query+"&cursor="+cursor)
		records, cursor, pages = append(records, page.Records...), page.Next, pages+1
		if page.Left == 0 && len(page.Failures) == 0 {
			return records, pages
		}
	}
	f.t.Fatalf("%s has no end", query)
	return nil, 0
}

// putBatch appends a batch at an offset of its own, with a record for each timestamp. It returns the offset that follows.
func (f fixture) putBatch(l *log.Log, offset int64, codec batch.Codec, value func(offset int64) []byte, timestamps ...int64) int64 {
	fields := batch.Plain()
	fields.BaseOffset, fields.Codec, fields.LeaderEpoch = offset, codec, 0
	builder := batch.NewBuilder(fields)
	for i, timestamp := range timestamps {
		builder.Add(timestamp, nil, value(offset+int64(i)))
	}
	built, err := builder.Build()
	must(f.t, err)
	must(f.t, l.AppendReplicated(built))
	must(f.t, l.Commit(bounded(f.t), built.LastOffset()+1))
	return built.LastOffset() + 1
}

// The logs have batches of every codec and size, gaps as after compaction, offsets beyond 2^53, and times in no order.
func TestBrowsingMissesAndRepeatsNoRecord(t *testing.T) {
	f, random := start(t, inMemory(Options{Settings: map[string]string{"log.retention.ms": "-1"}})), rand.New(rand.NewPCG(1, 2))
	f.createTopic("orders", 4)
	value := func(offset int64) []byte { return fmt.Appendf(nil, "Kind %d", offset%7) }
	stored := map[int32][]int64{}
	for index, offset := range []int64{0, 0, 1 << 60} {
		for range 25 {
			timestamps := make([]int64, []int{1, 1, 3, 70}[random.IntN(4)])
			offset += []int64{0, 0, 1, 900, 1 << 33}[random.IntN(5)]
			for i := range timestamps {
				timestamps[i] = 1 + random.Int64N(1000)
				stored[int32(index)] = append(stored[int32(index)], offset+int64(i))
			}
			offset = f.putBatch(f.logOf("orders", int32(index)), offset, batch.Codec(random.IntN(5)), value, timestamps...)
		}
	}
	middle := stored[1][len(stored[1])/2]
	for query, wanted := range map[string]func(index int32, offset int64) bool{
		"from=oldest":                 func(int32, int64) bool { return true },
		"from=newest":                 func(int32, int64) bool { return true },
		"from=newest&partition=2":     func(index int32, _ int64) bool { return index == 2 },
		"from=newest&filter=kIND%203": func(_ int32, offset int64) bool { return offset%7 == 3 },
		"from=oldest&filter=kind%204": func(_ int32, offset int64) bool { return offset%7 == 4 },
		"from=time&time=0&first=1":    func(index int32, _ int64) bool { return index >= 1 },
		"from=time&time=1001":         func(int32, int64) bool { return false },

		fmt.Sprint("from=offset&offset=", middle): func(_ int32, offset int64) bool { return offset >= middle },
	} {
		records, _ := f.browse("topic=orders&" + query)
		if strings.Contains(query, "newest") {
			slices.Reverse(records)
		}
		got := map[int32][]int64{}
		for _, r := range records {
			if got[r.Partition] = append(got[r.Partition], r.Offset); !bytes.Equal(r.Value.Data, value(r.Offset)) {
				t.Fatalf("%s: offset %d has %q", query, r.Offset, r.Value.Data)
			}
		}
		for index, offsets := range stored {
			if want := slices.DeleteFunc(slices.Clone(offsets), func(offset int64) bool { return !wanted(index, offset) }); !slices.Equal(got[index], want) {
				t.Errorf("%s: partition %d gave %v, want %v", query, index, got[index], want)
			}
		}
	}
}

func TestBrowsingMergesByTimeAndTails(t *testing.T) {
	f := start(t, inMemory(Options{Settings: map[string]string{"log.retention.ms": "-1"}}))
	f.createTopic("orders", 2)
	nothing := func(int64) []byte { return nil }
	f.putBatch(f.logOf("orders", 0), 0, batch.None, nothing, 10, 30, 40)
	f.putBatch(f.logOf("orders", 1), 0, batch.None, nothing, 20, 50)
	times := func(query string) (timestamps []int64, page recordsPage) {
		page = consoleAnswer[recordsPage](t, f.Broker, "records?topic=orders&"+query)
		for _, r := range page.Records {
			timestamps = append(timestamps, r.Timestamp)
		}
		return timestamps, page
	}
	since, _ := times("from=time&time=15")
	wantEqual(t, "since a time", since, []int64{20, 30, 40, 50})
	newest, page := times("from=live")
	wantEqual(t, "at the start of a tail", newest, []int64{50, 40, 30, 20, 10})

	f.putBatch(f.logOf("orders", 1), 2, batch.None, nothing, slices.Repeat([]int64{60}, 80)...)
	news, page := times("from=live&cursor=" + page.Next)
	wantEqual(t, "shown, passed over, and next", fmt.Sprint(len(news), page.Left, " ", page.Next), "50 30 3.82")
}

func TestBrowsingTellsWhatBecameOfTransactions(t *testing.T) {
	f := start(t, inMemory(Options{Settings: map[string]string{"transaction.state.log.num.partitions": "1"}}))
	f.createTopic("orders", 1)
	client := f.newClient(kgo.TransactionalID("writer"), kgo.DefaultProduceTopic("orders"), kgo.ProducerLinger(0))
	for i, value := range []string{"undone", "done", "undone", "open"} {
		must(t, client.BeginTransaction())
		must(t, client.ProduceSync(bounded(t), kgo.StringRecord(value)).FirstErr())
		if i < 3 {
			must(t, client.EndTransaction(bounded(t), value == "done"))
		}
	}
	f.produce("orders", 0, "plain")
	for query, want := range map[string]string{
		"from=oldest": "undone:aborted done:committed undone:aborted open:unstable plain:", "from=oldest&committed=1": "done:committed",
		"from=newest": "plain: open:unstable undone:aborted done:committed undone:aborted", "from=newest&committed=1": "done:committed",
		"from=record&offset=1": "", // A marker.
	} {
		var got []string
		records, _ := f.browse("topic=orders&" + query)
		for _, r := range records {
			got = append(got, fmt.Sprintf("%s:%s", r.Value.Data, r.Transaction))
		}
		wantEqual(t, query, strings.Join(got, " "), want)
	}
}

func TestBrowsingIsBounded(t *testing.T) {
	f := start(t, inMemory(Options{Settings: map[string]string{"log.retention.ms": "-1"}}))
	f.createTopic("large", 16) // Each partition has a sixteenth of a request's budget.
	// The second record of the first batch is too large for the quick lane, so that batch is decompressed twice.
	f.putBatch(f.logOf("large", 0), 0, batch.Zstd, func(offset int64) []byte { return make([]byte, offset*9<<20) }, 1, 1)
	f.putBatch(f.logOf("large", 0), 2, batch.None, func(int64) []byte { return append(make([]byte, 32<<10-3), "needle"...) }, 1)
	records, pages := f.browse("topic=large&from=oldest&filter=needle")
	if len(records) != 1 || records[0].Offset != 2 || pages < 2 {
		t.Errorf("a search found %d records in %d requests", len(records), pages)
	}
	var sizes []int
	for _, query := range []string{"from=oldest", "from=record&offset=1"} {
		records, _ = f.browse("topic=large&partition=0&" + query)
		for _, r := range records {
			sizes = append(sizes, len(r.Value.Data), r.Value.Size)
		}
	}
	wantEqual(t, "the bytes shown, of each value", sizes, []int{0, 0, 8 << 10, 9 << 20, 8 << 10, 32<<10 + 3, 1 << 20, 9 << 20})

	must(t, f.client.ProduceSync(bounded(t), &kgo.Record{Topic: "large", Partition: 1, Headers: make([]kgo.RecordHeader, 5000)}).FirstErr())
	records, _ = f.browse("topic=large&partition=1")
	wantEqual(t, "the headers shown, of all", []int{len(records[0].Headers), records[0].HeaderCount}, []int{100, 5000})
}
