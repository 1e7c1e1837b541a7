package console

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/cordwood/cordwood/interop/internal/rig"
)

// markup would show as an element, and set a variable, if it were ever parsed.
const markup = `<img src=x onerror="window.parsed=1"><b>bold</b>`

// addOddities adds what a console might stumble over.
func (s *site) addOddities() {
	s.addOddRecords()
	s.addWornLog()

	s.createTopic("far", 1)
	rig.Check(s.t, s.log("far", 0).ResetTo(1<<60+1))
	s.append("far", 0, 3, time.Now(), order)
	s.commit("far-reader", "far", 0, 1<<60+2)

	s.createTopic(strings.Repeat("long-name.", 24), 1)
	s.createTopic("unused", 1)
	s.commit("bytes\xff/?#& %", "odd", 0, 1)
	member := s.newClient(kgo.ConsumerGroup(markup), kgo.ConsumeTopics("odd"), kgo.ClientID(markup), kgo.InstanceID("one"))
	rig.Check(s.t, member.PollFetches(s.t.Context()).Err())
	s.commit(markup+"\u202e", "odd", 0, 2)
}

// addOddRecords has the offsets that the checks name.
func (s *site) addOddRecords() {
	s.createTopic("odd", 1, "max.message.bytes=4000000")
	odd := func(key, value []byte, headers ...kgo.RecordHeader) *kgo.Record {
		return &kgo.Record{Topic: "odd", Key: key, Value: value, Headers: headers}
	}
	large := s.newClient(kgo.ProducerBatchMaxBytes(4_000_000))
	rig.Check(s.t, large.ProduceSync(s.t.Context(),
		odd([]byte(markup), []byte(markup), kgo.RecordHeader{Key: markup, Value: []byte(markup)}, kgo.RecordHeader{Key: "none"}),
		odd(nil, []byte{}),
		odd([]byte{}, nil),
		odd(nil, fmt.Appendf(nil, `{"big":12345678901234567890123,"exact":1.10,"big":[],"html":%q}`, markup)),
		odd([]byte{0, 0, 0, 7}, []byte("\x00\x01\xff\xfebinary\x80")),
		odd(nil, bytes.Repeat([]byte("wood "), 600_000)),
		odd(nil, []byte("left\u202eright\x1b[31m")),
		odd(nil, []byte(strings.Repeat("[", 4000)+strings.Repeat("]", 4000))),
	).FirstErr())
	rig.Check(s.t, s.transact("undone", odd(nil, []byte("taken back"))).EndTransaction(s.t.Context(), kgo.TryAbort))
	for deadline := time.Now().Add(patience); s.log("odd", 0).Offsets().LastStable < 10; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			s.t.Fatal("the abort's marker has not come")
		}
	}
	s.transact("undecided", odd(nil, []byte("still open")))
}

// addWornLog has more segments than are drawn singly, a lost range, and groups at nearly the same offset.
func (s *site) addWornLog() {
	s.createTopic("worn", 1, "durability=page-cache")
	l := s.log("worn", 0)
	for range 130 {
		s.append("worn", 0, 10, time.Now(), order)
		rig.Check(s.t, l.Roll())
	}
	rig.Check(s.t, l.Sync())
	path := filepath.Join(s.dir, "worn-0", fmt.Sprintf("%020d.log", 500))
	stored, err := os.ReadFile(path)
	rig.Check(s.t, err)
	stored[len(stored)/2] ^= 1
	rig.Check(s.t, os.WriteFile(path, stored, 0o644))
	if _, err := l.Verify(500, func(int64) error { return nil }); err == nil && len(l.Losses()) == 0 {
		s.t.Fatal("the damage was not found")
	}
	rig.Check(s.t, l.Repair(s.t.Context()))
	for i := range int64(8) {
		s.commit(fmt.Sprintf("crowd-%d", i), "worn", 0, 1290+i)
	}
}
