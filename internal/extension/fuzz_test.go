package extension

import (
	"bytes"
	"testing"
	"time"

	"github.com/cordwood/cordwood/internal/fuzzing"
)

// rereads requires that what either side accepts of an operation is accepted again once it is written.
func rereads[Request, Response any](operation Operation[Request, Response]) func(*testing.T, []byte) {
	return func(t *testing.T, data []byte) {
		if request, err := operation.ReadRequest(data); err == nil {
			again, err := appendMessage(nil, &request)
			if err == nil {
				_, err = operation.ReadRequest(again)
			}
			if err != nil {
				t.Errorf("%s: %q is written back as %q: %v", operation.Name, data, again, err)
			}
		}
		var response Response
		if readMessage(data, &response, false) == nil {
			if _, err := operation.AppendResponse(nil, response); err != nil {
				t.Errorf("%s: %q cannot be written back: %v", operation.Name, data, err)
			}
		}
	}
}

func FuzzMessages(f *testing.F) {
	operations := []func(*testing.T, []byte){
		rereads(Lease), rereads(RecordBackup), rereads(PlanRetention), rereads(Detach), rereads(Attach), rereads(Purge),
		rereads(ListDeleted), rereads(Undelete), rereads(PurgeDeleted), rereads(BackupCut), rereads(BackupRead),
		rereads(PauseCompaction), rereads(MirrorAppend), rereads(MirrorPromote), rereads(GroupPositions), rereads(LeaderCut),
		rereads(EndMirrored), rereads(ShareCut), rereads(BackupLocate),
	}
	f.Add([]byte(`{"topic_id":"AAAAAAAAAAAAAAAAAAAAAQ","partition":1,"stamp":"2"}`))
	f.Add([]byte(`{"name":"n","positions":[{"partition":1,"offset":2}],"topics":[]}`))
	f.Add(AppendRefusal(nil, 1, "no"))
	f.Add(AppendWait(nil, time.Second))
	f.Fuzz(func(t *testing.T, data []byte) {
		fuzzing.Bound(t, fuzzing.SmallBytes, data)
		for _, check := range operations {
			check(t, data)
		}
		if result, err := splitResponse(data); err == nil && !bytes.HasSuffix(data, result) {
			t.Errorf("%q is not the end of %q", result, data)
		}
	})
}

func FuzzReplicate(f *testing.F) {
	seed, _ := (&ReplicateRequest{ClusterID: "id", Node: 2, Positions: []ReplicaPosition{{LeaderEpoch: 1, End: 7}}}).AppendBinary(nil)
	f.Add(seed)
	news := ReplicaNews{DivergedEpoch: -1, HighWatermark: 3, Batches: []byte("batches")}
	f.Add(append(news.AppendHead(nil), news.Batches...))
	f.Fuzz(func(t *testing.T, data []byte) {
		fuzzing.Bound(t, fuzzing.SmallBytes, data)
		var request ReplicateRequest
		if request.UnmarshalBinary(data) == nil {
			if again, _ := request.AppendBinary(nil); !bytes.Equal(again, data) {
				t.Errorf("the request %q is written back as %q", data, again)
			}
		}
		var response ReplicateResponse
		if response.UnmarshalBinary(data) == nil {
			var again []byte
			for _, news := range response.Partitions {
				again = append(news.AppendHead(again), news.Batches...)
			}
			if !bytes.Equal(again, data) {
				t.Errorf("the answer %q is written back as %q", data, again)
			}
		}
	})
}
