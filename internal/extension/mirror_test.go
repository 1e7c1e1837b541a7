package extension

import (
	"bytes"
	"testing"

	"github.com/cordwood/cordwood/internal/fuzzing"
)

func FuzzMirrorAppendRequest(f *testing.F) {
	request := MirrorAppendRequest{Partitions: []MirrorBatches{{TopicID: TopicID{1}, Partition: 2, End: 3, From: 4, Batches: []byte("batches")}, {}}}
	whole, _ := request.AppendBinary(nil) // It cannot fail.
	if err := request.UnmarshalBinary(whole); err != nil {
		f.Fatal(err)
	}
	for _, seed := range [][]byte{whole, whole[:len(whole)-1], append(bytes.Clone(whole[:len(whole)-4]), 0xff, 0xff, 0xff, 0xff), {0x7f, 0, 0, 0}, nil} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		fuzzing.Bound(t, fuzzing.SmallBytes, data)
		var request MirrorAppendRequest
		if request.UnmarshalBinary(data) != nil {
			return
		}
		if again, err := request.AppendBinary(nil); err != nil || !bytes.Equal(again, data) {
			t.Errorf("%x was accepted, and is written as %x: %v", data, again, err)
		}
	})
}
