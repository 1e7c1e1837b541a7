package inspect

import (
	"encoding/json"
	"errors"
	"io"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode"

	"github.com/cordwood/cordwood/internal/fuzzing"
	"github.com/cordwood/cordwood/internal/layout"
	"github.com/cordwood/cordwood/log"
)

func (n *node) dump(name string, options DumpOptions) (text string, err error) {
	var output strings.Builder
	options.FS = n.disk
	n.withoutWrites(func() { err = Dump(n.t.Context(), &output, path(name), options) })
	return output.String(), err
}

// withEveryFile returns a crashed node that has a file of each kind.
func withEveryFile(t *testing.T) *node {
	n := crashed(t)
	for _, name := range []string{layout.StartMarker(5), layout.SuspectMarker(20), layout.Incarnation{Number: 1, SyncedOffset: 9}.Name()} {
		n.replace("prices-0/"+name, nil)
	}
	n.replace(layout.ScrubFile, layout.Scrub{Partition: orders, Offset: 40}.Encode())
	n.replace(".kafka_cleanshutdown", []byte(`{"version":0}`))
	return n
}

func TestDumpPrintsEveryKindOfFile(t *testing.T) {
	n := withEveryFile(t)
	text, err := n.dump("", DumpOptions{})
	n.check(err)
	if got, want := strings.Count("\n"+text, "\nfile "), len(n.files()); got < want {
		t.Errorf("%d of %d files are printed", got, want)
	}
	const ordersID = "topic_id=aWQgb2YgdGhlIG9yZGVycw"
	for _, want := range []string{
		"batch position=103 bytes=103 base_offset=22 last_offset=23 records=2 magic=2 codec=none leader_epoch=3 max_timestamp=1700000000023\n",
		"record offset=23 timestamp=1700000000023 key=k2 value=value-000023\n",
		"record offset=75 ", // Only the journal has it.
		"marker offset=1 outcome=abort coordinator_epoch=0\n",
		"offset_entry offset=27 position=309\n",
		"time_entry timestamp=1700000000039 offset=39\n",
		"aborted producer_id=7 first_offset=0 last_offset=1 last_stable_offset=2\n",
		"producer producer_id=7 producer_epoch=0 last_sequence=0 last_offset=0 last_timestamp=1700000000000 coordinator_epoch=0 transaction_first_offset=-1\n",
		"epoch leader_epoch=3 start_offset=0\n",
		"partition " + ordersID + "\n",
		"checkpoint topic=orders partition=0 offset=68\n",
		"identity cluster_id=", "scrub began=", "clean_shutdown contents=", "snapshot generation=", "commit position=0 ",
		"log " + ordersID + " partition=0 incarnation=", "frame " + ordersID + " partition=0 incarnation=",
		"metadata_commit position=512 sequence=2 content=", "metadata_snapshot position=512 ",
		"log_start offset=5\n", "suspect base_offset=20\n", "incarnation incarnation=1 synced_offset=9\n",
	} {
		if !strings.Contains(text, "\n"+want) {
			t.Errorf("no line starts with %q", want)
		}
	}

	objects, err := n.dump("", DumpOptions{JSON: true})
	n.check(err)
	sameItem := func(line, object string) bool {
		var item struct{ Type string }
		return json.Unmarshal([]byte(object), &item) == nil && strings.HasPrefix(line, item.Type+" ")
	}
	if !slices.EqualFunc(slices.Collect(strings.Lines(text)), slices.Collect(strings.Lines(objects)), sameItem) || !strings.Contains(objects, `"content":[{`) {
		t.Errorf("the JSON is not the same items, one to a line:\n%s", objects)
	}
}

func TestDumpKeepsBytesAndNullsApart(t *testing.T) {
	n := newNode(t, 1)
	_, err := n.log(orders).AppendRecords(t.Context(),
		log.Record{Key: []byte{}, Value: []byte("\x1b[2J\nrecord \u009b")},
		log.Record{Key: []byte{0xff, 0}, Headers: []log.Header{{Key: "a b", Value: []byte("1")}, {Key: ""}}})
	n.check(errors.Join(err, n.logs.Close()))
	for inJSON, wants := range map[bool][]string{
		false: {` key="" value="\x1b[2J\nrecord \u009b"` + "\n", ` key_base64="/wA="` + "\n", `header offset=1 key="a b" value=1` + "\n", `header offset=1 key=""` + "\n"},
		true:  {`"key":"","value":"\u001b[2J\nrecord \u009b"}`, `"key_base64":"/wA="}`},
	} {
		text, err := n.dump(ordersFile(0, ".log"), DumpOptions{JSON: inJSON})
		isActive := func(r rune) bool { return r != '\n' && unicode.IsControl(r) }
		for _, want := range wants {
			if err != nil || !strings.Contains(text, want) || strings.ContainsFunc(text, isActive) {
				t.Errorf("got %q and %v, want %q in it", text, err, want)
			}
		}
	}
}

func TestDumpSelectsOffsets(t *testing.T) {
	n := stopped(t)
	text, err := n.dump(log20, DumpOptions{From: 23, Until: 25})
	if err != nil || strings.Count(text, "batch ") != 2 || strings.Count(text, "record ") != 2 || !strings.Contains(text, "record offset=24 ") {
		t.Errorf("got %v and\n%s", err, text)
	}
	if text, err = n.dump(log20, DumpOptions{NoRecords: true}); err != nil || strings.Count(text, "\n") != 1+10 {
		t.Errorf("got %v and\n%s", err, text)
	}
}

func TestDumpGoesOnPastDamage(t *testing.T) {
	n := stopped(t)
	all(flipping(log20, batchBytes+80), appending(log20, make([]byte, 1000)))(n)
	text, err := n.dump(log20, DumpOptions{})
	if !errors.Is(err, ErrUnreadable) || strings.Count(text, "record ") != 18 ||
		!strings.Contains(text, "unreadable position=103 bytes=103 ") || !strings.HasSuffix(text, "padding position=1030 bytes=1000\n") {
		t.Errorf("got %v and\n%s", err, text)
	}

	n.repair("")
	kept, _ := n.dump("orders-0/cordwood-original-00000000000000000020.log.1", DumpOptions{})
	lost, _ := n.dump(n.named("orders-0/cordwood-damaged-22-*")[0], DumpOptions{})
	if strings.Count(kept, "record ") != 18 || !strings.Contains(lost, "loss first_offset=22 next_offset=24\n") {
		t.Errorf("the files that repair leaves are printed as\n%s%s", kept, lost)
	}
}

// FuzzFiles gives one of a directory's files any contents.
func FuzzFiles(f *testing.F) {
	for number := range uint8(8) {
		f.Add(5*number, uint16(number), []byte{number, 0xff})
	}
	f.Fuzz(func(t *testing.T, number uint8, position uint16, data []byte) {
		fuzzing.Bound(t, fuzzing.SmallBytes, data)
		n := withEveryFile(t)
		files := n.files()
		name := slices.Sorted(maps.Keys(files))[int(number)%len(files)]
		contents := files[name]
		at := int(position) % (len(contents) + 1)
		n.replace(name, slices.Concat(contents[:at], data, contents[min(at+len(data), len(contents)):]))

		n.verify(filepath.Dir(name))
		if err := Dump(t.Context(), io.Discard, path(name), DumpOptions{FS: n.disk}); err != nil && !errors.Is(err, ErrUnreadable) {
			t.Errorf("dumping %s gives %v", name, err)
		}
	})
}
