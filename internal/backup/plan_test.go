package backup

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/cordwood/cordwood/internal/extension"
	"github.com/cordwood/cordwood/internal/fuzzing"
)

func TestFrequentBackupsLeaveFewChunksAndCopyLittleAgain(t *testing.T) {
	const backups, stepBytes = 20_000, 1000
	var chunks []chunk
	var copied int64
	for i := range int64(backups) {
		size := (i + 1) * stepBytes
		chunks = choose(chunks, size, maxChunkBytes)
		end := totalBytes(chunks)
		chunks, copied = append(chunks, chunk{position: end, length: size - end}), copied+size-end
		if len(chunks) > 24 || size-end > maxChunkBytes {
			t.Fatalf("backup %d has %d chunks, and its last has %d bytes", i, len(chunks), size-end)
		}
	}
	if times := copied / (backups * stepBytes); times > 12 {
		t.Fatalf("each byte was copied %d times", times)
	}
}

func TestWhichGenerationsExpire(t *testing.T) {
	var generations []Generation
	for i, minutes := range []int{0, 30, 60, 90, 120, 150, 170, 180, 190} {
		generations = append(generations, Generation{Number: int64(i + 1), Taken: time.Unix(int64(minutes)*60, 0)})
	}
	for keep, want := range map[Keep][]int64{
		{}:                       {1, 2, 3, 4, 5, 6, 7},
		{Last: 8}:                {1},
		{Last: 10}:               nil,
		{For: 30 * time.Minute}:  {1, 2, 3, 4, 5, 6},
		{For: 150 * time.Minute}: {1, 2, 4},
		{For: 24 * time.Hour}:    {2, 4},
	} {
		if got := keep.expired(generations); !slices.Equal(got, want) {
			t.Errorf("%+v expires %v, want %v", keep, got, want)
		}
	}
}

func sampleManifest() *manifest {
	id := extension.TopicID{1}
	return &manifest{
		Generation: 1,
		Cut: extension.Cut{Topics: []extension.CutTopic{{Name: "events", ID: id, Partitions: []extension.CutPartition{
			{End: 9, Segments: []extension.CutSegment{{Bytes: 300}}},
		}}}},
		Chunks: []chunk{{segmentKey: segmentKey{topic: id}, length: 100}, {segmentKey: segmentKey{topic: id}, position: 100, length: 200}},
	}
}

func TestManifestsThatAreRefused(t *testing.T) {
	for words, spoil := range map[string]func(*manifest){
		"cannot be a partition":         func(m *manifest) { m.Cut.Topics[0].Name = "../events" },
		"has chunks for 0 of its 300":   func(m *manifest) { m.Chunks = m.Chunks[1:] },
		"has chunks for 100 of its 300": func(m *manifest) { m.Chunks[1].position++ },
		"belongs to no segment":         func(m *manifest) { m.Cut.Topics = nil },
		"does not name a chunk":         func(m *manifest) { m.Chunks[0].length = 1 << 30 },
		"the next producer id is -1":    func(m *manifest) { m.Cut.NextProducerID = -1 },
	} {
		m := sampleManifest()
		spoil(m)
		data, err := m.encode()
		check(t, err)
		_, err = parseManifest(data)
		refused(t, err, words)
	}
	_, err := parseManifest([]byte("cordwood-backup 2 00000000\n"))
	refused(t, err, "a later release")
}

func FuzzParseManifest(f *testing.F) {
	data, err := sampleManifest().encode()
	check(f, err)
	f.Add(data[slices.Index(data, '\n')+1:])
	f.Fuzz(func(t *testing.T, body []byte) {
		fuzzing.Bound(t, fuzzing.SmallBytes, body)
		_, _ = parseManifest(body) // It must not panic.
		m, err := parseManifest(append(fmt.Appendf(nil, headerFormat+"\n", formatVersion, checksum(body)), body...))
		if err != nil {
			return
		}
		again, err := m.encode()
		if err == nil {
			_, err = parseManifest(again)
		}
		check(t, err)
	})
}
