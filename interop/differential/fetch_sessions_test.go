package differential

import (
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/e2e/client"
)

// sessionPlay opens, continues and closes a fetch session, at one version.
type sessionPlay struct {
	*scene
	from         topic
	fetchVersion int16
	id, epoch    int32
	ends         [3]int64
}

func playFetchSessions(s *scene) {
	const firstWithSessions = 7
	p := &sessionPlay{scene: s, fetchVersion: s.versionIn(kmsg.Fetch, firstWithSessions, newest)}
	p.from = s.newTopic(int32(len(p.ends)))
	s.improvise(32, p.write, p.fetch, p.fetch, p.fetch)
}

func (p *sessionPlay) write() {
	index, batch := p.random.Int32N(p.from.partitions), p.batch(kgo.CodecNone)
	p.ends[index] = p.produce(firstProduce, newest, production(p.from, index, client.Seal(batch))).BaseOffset + int64(batch.NumRecords)
}

func (p *sessionPlay) fetch() {
	request := fetching(p.from, 0, 0)
	request.Topics = nil
	request.SessionID, request.SessionEpoch = mostly(p.scene, p.id, p.id, p.id, 12345), mostly(p.scene, p.epoch, 0, -1, p.epoch+1)
	least := 0
	if request.SessionEpoch == 0 {
		least = 1
	}
	for i, index := range some[int32](p.scene, least, 3, 0, 1, 2) {
		if i == 0 && request.SessionEpoch > 0 && p.oneIn(3) {
			request.ForgottenTopics = []kmsg.FetchRequestForgottenTopic{{Topic: p.from.name, TopicID: p.from.id, Partitions: []int32{index}}}
		} else if more := fetching(p.from, index, mostly(p.scene, p.ends[index], 0, p.ends[index]+1)).Topics; request.Topics == nil {
			request.Topics = more
		} else {
			request.Topics[0].Partitions = append(request.Topics[0].Partitions, more[0].Partitions...)
		}
	}
	switch answer := askAt(p.scene, p.fetchVersion, request); {
	case answer.ErrorCode != 0:
	case answer.SessionID == 0:
		p.id, p.epoch = 0, 0
	default:
		p.id, p.epoch = answer.SessionID, request.SessionEpoch+1
	}
}
