package checkpoint

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/cordwood/cordwood/internal/fuzzing"
)

const idText = "AQIDBAUGBwgJCgsMDQ4PEA"

var id = [16]byte{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16}

// expectMalformed checks that each text is refused with an error that has the given words in it.
func expectMalformed[T any](t *testing.T, parse func([]byte) (T, error), cases map[string]string) {
	t.Helper()
	for text, words := range cases {
		if _, err := parse([]byte(text)); !errors.Is(err, ErrMalformed) || !strings.Contains(err.Error(), words) {
			t.Errorf("%q gives %v, want an error with %q", text, err, words)
		}
	}
}

func TestEncodingIsKafkas(t *testing.T) {
	offsets := map[Partition]int64{{"b", 10}: 1, {"b", 9}: 1 << 40, {"a.b-c", 0}: 0}
	for want, got := range map[string][]byte{
		"0\n0\n": EncodeOffsets(nil),
		"0\n3\na.b-c 0 0\nb 9 1099511627776\nb 10 1\n":                      EncodeOffsets(offsets),
		"0\n2\n0 0\n3 70\n":                                                 EncodeEpochs([]Epoch{{0, 0}, {3, 70}}),
		"version: 0\ntopic_id: " + idText:                                   EncodePartitionMetadata(id),
		`{"version":0,"brokerEpoch":-1}`:                                    EncodeCleanShutdown(-1),
		"cluster.id=c\ndirectory.id=" + idText + "\nnode.id=1\nversion=1\n": EncodeMeta(Meta{"c", 1, id}),
	} {
		if string(got) != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestParseOffsets(t *testing.T) {
	want := map[Partition]int64{{"a", 1}: 5, {"b", 0}: 7}
	for _, text := range []string{
		"0\n2\nb 0 7\na 1 5\n",
		"0\r\n2\r\na 1 5\r\nb 0 7\r\n",
		"0 \n 2\na  1\t5\nb 0 7 \n",
		"\ufeff0\n2\na 1 5\nb 0 7\n",
		"0\n2\na 1 5\nb 0 7\n\n",
	} {
		if got, err := ParseOffsets([]byte(text)); err != nil || !maps.Equal(got, want) {
			t.Errorf("%q gives %v and %v", text, got, err)
		}
	}
	if got, err := ParseOffsets(nil); err != nil || len(got) != 0 {
		t.Errorf("an empty file gives %v and %v", got, err)
	}
	expectMalformed(t, ParseOffsets, map[string]string{
		"1\n0\n":                            "line 1: version",
		"\n":                                "line 1: version",
		"0\n":                               "line 2: the count of entries is missing",
		"0\nmany\n":                         "line 2",
		"0\n-1\n":                           "line 2",
		"0\n2\na 1 5\n":                     "counts 2 entries and 1 follow",
		"0\n0\na 1 5\n":                     "counts 0 entries and 1 follow",
		"0\n1\na 1\n":                       "line 3: 2 fields",
		"0\n1\na -1 5\n":                    "valid partition",
		"0\n1\na 2147483648 5\n":            "valid partition",
		"0\n1\na 1 9223372036854775808\n":   "valid offset",
		"0\n2\na 1 5\na 1 6\n":              "line 4: \"a-1\" is listed twice",
		strings.Repeat("\x00", 4096) + "\n": "line 1",
	})
}

// A file that a crash has cut short must never pass for one with other offsets.
func TestEveryTruncationIsNoticed(t *testing.T) {
	data := EncodeOffsets(map[Partition]int64{{"a", 1}: 12345, {"b", 0}: 67890})
	for size := 1; size < len(data); size++ {
		if got, err := ParseOffsets(data[:size]); err == nil {
			t.Errorf("%q gives %v", data[:size], got)
		}
	}
}

func TestParseEpochs(t *testing.T) {
	if got, err := ParseEpochs([]byte("0\n2\n0 0\n3 70\n")); err != nil || !slices.Equal(got, []Epoch{{0, 0}, {3, 70}}) {
		t.Errorf("got %v and %v", got, err)
	}
	expectMalformed(t, ParseEpochs, map[string]string{
		"0\n2\n1 0\n1 70\n": "line 4: epoch 1 at offset 70 does not follow",
		"0\n2\n1 7\n2 7\n":  "does not follow",
		"0\n1\n-1 0\n":      "valid epoch",
		"0\n1\n0 -1\n":      "valid offset",
	})
}

func TestParsePartitionMetadata(t *testing.T) {
	for _, text := range []string{
		"version: 0\ntopic_id: " + idText,
		"\ufeffversion: 0\r\ntopic_id: " + idText + "\r\n",
		"version: 1\ntopic_id: " + idText + "\nnew_field: 1\n",
	} {
		if got, err := ParsePartitionMetadata([]byte(text)); err != nil || got != id {
			t.Errorf("%q gives %x and %v", text, got, err)
		}
	}
	expectMalformed(t, ParsePartitionMetadata, map[string]string{
		"":                                     "line 1",
		"version: x\ntopic_id: " + idText:      "valid version",
		"version: 0\n":                         "line 2",
		"version: 0\ntopic_id: " + idText[:21]: "is not an id",
		"version: 0\ntopic_id: AAAAAAAAAAAAAAAAAAAAAA": "zero",
	})
}

func TestParseMeta(t *testing.T) {
	odd := Meta{ClusterID: "a b\\c=${d}\n#é", NodeID: 1}
	for text, want := range map[string]Meta{
		"#\n#Thu Jan 01 00:00:00 UTC 2026\nnode.id=3\ndirectory.id=" + idText + "\nversion=1\ncluster.id=c\n": {"c", 3, id},
		"\ufeffversion : 1 \r\nnode.id : 3 \r\ncluster.id : c \r\n":                                           {ClusterID: "c", NodeID: 3},
		"broker.id=4\n":         {NodeID: 4},
		string(EncodeMeta(odd)): odd,
	} {
		if got, err := ParseMeta([]byte(text)); err != nil || got != want {
			t.Errorf("%q gives %+v and %v, want %+v", text, got, err, want)
		}
	}
	expectMalformed(t, ParseMeta, map[string]string{
		"":                                      "broker.id",
		"version=2\nnode.id=1\ncluster.id=c\n":  "version",
		"version=1\nnode.id=1\n":                "cluster.id",
		"version=1\nnode.id=-1\ncluster.id=c\n": "node.id",
		"version=1\nnode.id=1\ncluster.id=c\ndirectory.id=x\n": "directory.id",
	})
}

// FuzzParse checks that whatever parses can be written and read back unchanged.
func FuzzParse(f *testing.F) {
	f.Add(EncodeOffsets(map[Partition]int64{{"a", 1}: 5}))
	f.Add(EncodeEpochs([]Epoch{{0, 0}, {3, 70}}))
	f.Add(EncodePartitionMetadata(id))
	f.Add(EncodeMeta(Meta{"c", 1, id}))
	f.Fuzz(func(t *testing.T, data []byte) {
		fuzzing.Bound(t, fuzzing.SmallBytes, data)
		if offsets, err := ParseOffsets(data); err == nil {
			if again, err := ParseOffsets(EncodeOffsets(offsets)); err != nil || !maps.Equal(again, offsets) {
				t.Errorf("%v comes back as %v: %v", offsets, again, err)
			}
		}
		if epochs, err := ParseEpochs(data); err == nil {
			if again, err := ParseEpochs(EncodeEpochs(epochs)); err != nil || !slices.Equal(again, epochs) {
				t.Errorf("%v comes back as %v: %v", epochs, again, err)
			}
		}
		if topicID, err := ParsePartitionMetadata(data); err == nil {
			if again, err := ParsePartitionMetadata(EncodePartitionMetadata(topicID)); err != nil || again != topicID {
				t.Errorf("%x comes back as %x: %v", topicID, again, err)
			}
		}
		if meta, err := ParseMeta(data); err == nil && meta.ClusterID != "" {
			if again, err := ParseMeta(EncodeMeta(meta)); err != nil || again != meta {
				t.Errorf("%+v comes back as %+v: %v", meta, again, err)
			}
		}
	})
}
