package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"pgregory.net/rapid"

	"github.com/cordwood/cordwood/brokertest"
)

// mustRun runs a command in this process, and returns what it printed.
func mustRun(t *testing.T, input string, args ...string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	var stdout, stderr bytes.Buffer
	if status := Run(ctx, args, strings.NewReader(input), &stdout, &stderr); status != exitOK {
		t.Fatalf("%s gives status %d: %s", args, status, &stderr)
	}
	return stdout.String()
}

func spell(record *kgo.Record) string {
	return fmt.Sprintf("%d %d %#v %#v %#v", record.Partition, record.Timestamp.UnixMilli(), record.Key, record.Value, append([]kgo.RecordHeader{}, record.Headers...))
}

var anyRecord = rapid.Custom(func(t *rapid.T) *kgo.Record {
	data := rapid.OneOf(rapid.Just([]byte(nil)), rapid.SliceOf(rapid.Byte()), rapid.Map(rapid.String(), func(s string) []byte { return []byte(s) }))
	header := rapid.Custom(func(t *rapid.T) kgo.RecordHeader {
		return kgo.RecordHeader{Key: string(data.Draw(t, "name")), Value: data.Draw(t, "header")}
	})
	return &kgo.Record{
		Key: data.Draw(t, "key"), Value: data.Draw(t, "value"), Headers: rapid.SliceOfN(header, 0, 4).Draw(t, "headers"),
		Timestamp: time.UnixMilli(rapid.Int64Range(-1, maxMillis).Draw(t, "timestamp")),
	}
})

func TestRecordsSurviveJSON(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		record := anyRecord.Draw(t, "record")
		line := appendRecordJSON(nil, record)
		if got, err := parseRecordJSON(line); err != nil || spell(got) != spell(record) || bytes.ContainsFunc(line, steers) {
			t.Fatalf("%q gives %s: %v", line, spell(got), err)
		}
	})
}

func TestProduceTakesWhatConsumePrints(t *testing.T) {
	address := brokertest.Start(t, brokertest.Options{}).Addr()
	for _, topic := range []string{"original", "copy"} {
		mustRun(t, "", "topic", "create", topic, "-b", address, "--set", "retention.ms=-1", "--set", "message.timestamp.after.max.ms=106751d")
	}
	var records []*kgo.Record
	for seed := range 300 {
		records = append(records, anyRecord.Example(seed))
	}
	client, err := kgo.NewClient(kgo.SeedBrokers(address), kgo.DefaultProduceTopic("original"), kgo.ConsumeTopics("copy"))
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	if err := client.ProduceSync(ctx, records...).FirstErr(); err != nil {
		t.Fatal(err)
	}
	mustRun(t, mustRun(t, "", "consume", "original", "--json", "--until", "end", "-b", address), "produce", "copy", "--json", "-b", address)
	for len(records) > 0 {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			t.Fatal(err)
		}
		for got := range fetches.RecordsAll() {
			if spell(got) != spell(records[0]) {
				t.Fatalf("got  %s\nwant %s", spell(got), spell(records[0]))
			}
			records = records[1:]
		}
	}
}

func TestConsumeKnowsTransactions(t *testing.T) {
	address := brokertest.Start(t, brokertest.Options{}).Addr()
	mustRun(t, "", "topic", "create", "t", "-b", address)
	client, err := kgo.NewClient(kgo.SeedBrokers(address), kgo.DefaultProduceTopic("t"), kgo.TransactionalID("id"), kgo.TransactionTimeout(10*patience))
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	for _, value := range []string{"first", "second", "aborted", "open"} {
		err := errors.Join(client.BeginTransaction(), client.ProduceSync(t.Context(), kgo.StringRecord(value)).FirstErr())
		if value != "open" {
			err = errors.Join(err, client.EndTransaction(t.Context(), value != "aborted"))
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	for flags, want := range map[string]string{
		"--last 3": "second\naborted\nopen\n", "--isolation-level read_committed": "first\nsecond\n", "--isolation-level read_committed --last 1": "second\n",
	} {
		if got := mustRun(t, "", strings.Fields("consume t --until end -b "+address+" "+flags)...); got != want {
			t.Errorf("%s prints %q, not %q", flags, got, want)
		}
	}
}

// readValues returns the values that produce would write.
func readValues(options produceOptions, input io.Reader) (values []string, _ error) {
	options.partition = allPartitions
	err := recordReader{&options, produceTarget{partitions: 1, batchBytes: minBatchBytes}}.each(input, func(_ int, record *kgo.Record) bool {
		values = append(values, string(record.Value))
		return true
	})
	return values, err
}

func TestJSONInputIsReadExactlyOrRefused(t *testing.T) {
	checkParse(t, func(text string) ([]string, error) {
		return readValues(produceOptions{json: true}, strings.NewReader(text))
	}, map[string]string{
		"\ufeff{\"value\":\"a\"}\r\n \r\n\ufeff {\"value\":\"b\"}": "[a b]",
		`{"value":12345678901234567890.10}`:                        "[12345678901234567890.10]",
		`{"value":"\ud83d\ude00"}`:                                 "[😀]",

		"{\"value\":1}\n\n{\"vaule\":1}":           `!line 3: the field "vaule" is unknown`,
		`{"Value":1}`:                              `!"Value" is unknown`,
		`{"value":1,"value":2}`:                    `!"value" appears twice`,
		`{"value":1,"headers":{"a":1,"a":2}}`:      `!"a" appears twice`,
		`{"value":"a","value_base64":"YQ=="}`:      "!has both",
		`{"value_base64":"YQ"}`:                    "!not a string in base64",
		`{"value_base64":1234}`:                    "!not a string in base64",
		`{"key":"k"}`:                              "!for a tombstone",
		`{"value":"\ud83d"}`:                       "!surrogate",
		"{\"value\":\"caf\xe9\"}":                  "!not UTF-8",
		"\xff\xfe{\x00}\x00":                       "!UTF-16",
		"{\x00}\x00":                               "!UTF-16",
		"{\n\"value\":1}":                          "!jq -c puts each on one",
		`[{"value":1}]`:                            "!makes lines of an array",
		"{\"value\":1}\r{\"value\":2}":             "!a line of its own",
		`{"value":1,}`:                             "!not JSON at byte",
		`{"value":1,"timestamp":1772375400}`:       "!milliseconds from 1973",
		`{"value":1,"timestamp":1772375400000000}`: "!milliseconds from 1973",
		`{"value":1,"timestamp":"2026-03-01"}`:     "!must have a zone",
		`{"value":1,"partition":4294967296}`:       "!a whole number from 0",
		`{"value":1,"partition":1}`:                "!--ignore partition",
		`{"value":1,"headers":[{"key":"a"}]}`:      `!"headers" must be like`,
		`{"value":1,"headers":["a=1"]}`:            `!"headers" must be like`,

		`{"value":"` + strings.Repeat("x", minBatchBytes) + `"}`: "!line 1: it is too long",
		strings.Repeat(" ", 20*minBatchBytes):                    "!line 1: it is too long",
	})
}

func TestLinesAreText(t *testing.T) {
	checkParse(t, func(text string) ([]string, error) { return readValues(produceOptions{}, strings.NewReader(text)) }, map[string]string{
		"\ufeffa\r\n\n b\xff\x00": "[a   b\xff\x00]", "\xff\xfea\x00\n\x00": "!UTF-16",
	})
	values, err := readValues(produceOptions{}, io.MultiReader(strings.NewReader("whole\nhal"), iotest.ErrReader(io.ErrClosedPipe)))
	if len(values) != 1 || !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("after a failed read, the values are %q and the error is %v", values, err)
	}
}

func TestProduceGivesUpOnASilentBroker(t *testing.T) {
	var sender recordSender
	sender.sent.Store(2)
	sender.acknowledged.Store(1)
	if err := sender.wait(t.Context(), nil, time.Millisecond); err == nil || !strings.Contains(err.Error(), "not acknowledged within --timeout") {
		t.Errorf("got %v", err)
	}
	if got := sender.describeProgress(); got != "1 record had been acknowledged, of 2 sent" {
		t.Error(got)
	}
}

func TestRecordsCannotSteerATerminal(t *testing.T) {
	record := &kgo.Record{Key: []byte("\x1b[2J"), Value: []byte("é\t\u009b\u202e\xff\n")}
	if got, want := string(recordFormat{terminal: true, keySeparator: "="}.append(nil, record)), `\x1b[2J=é`+"\t"+`\u009b\u202e\xff\n`+"\n"; got != want {
		t.Errorf("got %q, not %q", got, want)
	}
}
