package workload

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/e2e/client"
)

const (
	// stampSetting carries a number that tells one change from another. It is too large to have an effect.
	stampSetting = "retention.bytes"
	firstStamp   = 1 << 40
)

// topicState is what can be seen of a short-lived topic. The zero value is a topic that does not exist.
type topicState struct {
	Stamp    string
	Contents string // The values of its records, joined. Each is a stamp, so none fits another life of the name.
	Records  int64
}

// administrator creates, fills, changes and deletes topics, and uses their names again and again.
type administrator struct {
	report *Report
	stamps int64
	// confirmed differs from asked only for the change that is still unanswered.
	confirmed, asked [3]topicState
}

func shortLivedTopic(i int) string { return fmt.Sprintf("short-lived.%d", i) }

func (a *administrator) run(conn *client.Conn) error {
	for {
		time.Sleep(rand.N(20 * time.Millisecond))
		i := rand.IntN(len(a.asked))
		if err := a.change(conn, shortLivedTopic(i), &a.asked[i]); err != nil {
			return err
		}
		a.confirmed[i] = a.asked[i]
		a.report.TopicChanges.Add(1)
	}
}

// change makes one random change, to the state first and then to the topic.
func (a *administrator) change(conn *client.Conn, topic string, state *topicState) error {
	a.stamps++
	stamp := strconv.FormatInt(firstStamp+a.stamps, 10)
	switch choice := rand.IntN(4); {
	case state.Stamp == "":
		state.Stamp = stamp
		return conn.CreateTopic(topic, 1, map[string]string{stampSetting: stamp})
	case choice == 0:
		*state = topicState{}
		return conn.DeleteTopic(topic)
	case choice == 1:
		state.Stamp = stamp
		return conn.Set(topic, stampSetting, stamp)
	default:
		state.Contents += stamp + " "
		state.Records++
		batch := client.Batch{Records: []kmsg.Record{{Value: []byte(stamp + " ")}}}.Encode()
		offset, err := conn.Produce(topic, 0, batch)
		// Kafka confirms a new topic a moment before it serves it.
		for errors.Is(err, kerr.NotLeaderForPartition) || errors.Is(err, kerr.UnknownTopicOrPartition) {
			time.Sleep(time.Millisecond)
			offset, err = conn.Produce(topic, 0, batch)
		}
		if err == nil && offset != state.Records-1 {
			a.report.add(Moved, "%s: record %d of the topic was given offset %d", topic, state.Records-1, offset)
		}
		return err
	}
}

func (a *administrator) audit(conn *client.Conn) error {
	for i := range a.asked {
		found, err := observe(conn, shortLivedTopic(i))
		if err != nil {
			return err
		}
		if found != a.confirmed[i] && found != a.asked[i] {
			a.report.add(LostChange, "%s is %+v, but %+v was confirmed and %+v asked for", shortLivedTopic(i), found, a.confirmed[i], a.asked[i])
		}
		a.confirmed[i], a.asked[i] = found, found
	}
	return nil
}

func observe(conn *client.Conn, topic string) (state topicState, err error) {
	if state.Stamp, err = conn.Setting(topic, stampSetting); errors.Is(err, kerr.UnknownTopicOrPartition) {
		return topicState{}, nil
	} else if err != nil {
		return state, err
	}
	for {
		fetched, err := conn.FetchOne(topic, 0, state.Records)
		if err != nil {
			return state, err
		}
		records, next, err := fetched.Records(state.Records)
		if err != nil || len(records) == 0 {
			return state, err
		}
		for _, record := range records {
			state.Contents += string(record.Value)
		}
		state.Records = next
	}
}
