package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/e2e/client"
	"github.com/cordwood/cordwood/internal/e2e/server"
)

// account is what Kafka told clients about a partition.
type account struct {
	Taken                  time.Time
	Start, LastStable, End int64
	Producers              []producer
	Aborted                []aborted
	// Records has "OFFSET EPOCH TIMESTAMP KEY VALUE" for each, with key and value quoted. Markers are left out.
	Records []string
}

type producer struct {
	ID                  int64
	Epoch, LastSequence int32
	TransactionStart    int64
}

type aborted struct{ ProducerID, FirstOffset int64 }

func saveAccount(broker *server.Server, topic, path string) error {
	conn, err := client.Dial(broker.Addr)
	if err != nil {
		return err
	}
	defer conn.Close()
	first, err := conn.FetchOne(topic, 0, 0)
	if err != nil {
		return err
	}
	a := account{Taken: time.Now().UTC(), Start: first.LogStartOffset, LastStable: first.LastStableOffset, End: first.HighWatermark}
	err = conn.ReadAll(topic, 0, a.Start, func(r *kgo.Record) {
		a.Records = append(a.Records, fmt.Sprintf("%d %d %d %#q %#q", r.Offset, r.LeaderEpoch, r.Timestamp.UnixMilli(), r.Key, r.Value))
	})
	if err := errors.Join(err, a.askProducers(conn, topic), a.askAborted(conn, topic)); err != nil {
		return err
	}
	encoded, err := json.MarshalIndent(a, "", " ")
	if err != nil {
		return err
	}
	return os.WriteFile(path, append(encoded, '\n'), 0o644)
}

func (a *account) askProducers(conn *client.Conn, topic string) error {
	var response kmsg.DescribeProducersResponse
	request := &kmsg.DescribeProducersRequest{Topics: []kmsg.DescribeProducersRequestTopic{{Topic: topic, Partitions: []int32{0}}}}
	if err := conn.Call(request, &response); err != nil {
		return err
	}
	answer := response.Topics[0].Partitions[0]
	for _, p := range answer.ActiveProducers {
		a.Producers = append(a.Producers, producer{p.ProducerID, p.ProducerEpoch, p.LastSequence, p.CurrentTxnStartOffset})
	}
	slices.SortFunc(a.Producers, func(x, y producer) int { return cmp.Compare(x.ID, y.ID) })
	return kerr.ErrorForCode(answer.ErrorCode)
}

// askAborted gathers the aborted transactions that a read_committed consumer is told of.
func (a *account) askAborted(conn *client.Conn, topic string) error {
	for offset := a.Start; offset < a.LastStable; {
		request := client.FetchRequest(topic, map[int32]int64{0: offset}, 0)
		request.IsolationLevel = 1
		if err := conn.Send(client.Encode(request)); err != nil {
			return err
		}
		fetched, err := conn.ReceiveFetch()
		if err != nil {
			return err
		}
		for _, t := range fetched[0].AbortedTransactions {
			if found := (aborted{t.ProducerID, t.FirstOffset}); !slices.Contains(a.Aborted, found) {
				a.Aborted = append(a.Aborted, found)
			}
		}
		_, next, _, err := fetched[0].Span()
		if err != nil || next <= offset {
			return errors.Join(fmt.Errorf("no batch at offset %d", offset), err)
		}
		offset = next
	}
	return nil
}
