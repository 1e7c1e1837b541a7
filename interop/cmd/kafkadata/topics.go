package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/e2e/client"
	"github.com/cordwood/cordwood/internal/e2e/server"
)

const (
	segmentBytes = 2048
	timeout      = time.Minute
)

type topic struct {
	name     string
	settings map[string]string
	write    func(w *writer) error
}

var topics = []topic{
	{"codecs", nil, writeCodecs},
	{"preallocated", map[string]string{"preallocate": "true", "message.timestamp.type": "LogAppendTime"}, writePlain},
	{"compacted", map[string]string{"cleanup.policy": "compact", "min.cleanable.dirty.ratio": "0.001"}, writeCompacted},
	{"transactions", nil, writeTransactions},
}

// writer writes to one topic in one life of the broker.
type writer struct {
	broker  *server.Server
	conn    *client.Conn
	topic   string
	life    int
	records int
}

func (t topic) fill(broker *server.Server, life int) (err error) {
	if life == 0 {
		settings := map[string]string{"internal.segment.bytes": fmt.Sprint(segmentBytes)}
		maps.Copy(settings, t.settings)
		err = broker.CreateTopic(t.name, 1, settings)
	} else {
		_, err = broker.AwaitTopic(t.name, 1)
	}
	if err != nil {
		return err
	}
	conn, err := client.Dial(broker.Addr)
	if err != nil {
		return err
	}
	defer conn.Close()
	return t.write(&writer{broker: broker, conn: conn, topic: t.name, life: life})
}

func (w *writer) record(key string) kmsg.Record {
	w.records++
	return kmsg.Record{
		Key: []byte(key), Value: []byte(strings.Repeat(fmt.Sprintf("%d.%d ", w.life, w.records), 6)),
		Headers: []kmsg.Header{{Key: "life", Value: fmt.Append(nil, w.life)}},
	}
}

func (w *writer) send(batch client.Batch) error {
	time.Sleep(2 * time.Millisecond) // Each batch gets a timestamp of its own.
	_, err := w.conn.Produce(w.topic, 0, batch.Encode())
	return err
}

func writePlain(w *writer) (err error) {
	for i := 0; i < 8 && err == nil; i++ {
		err = w.send(client.Batch{Records: []kmsg.Record{w.record("a"), w.record("b")}})
	}
	return err
}

// writeCodecs has Kafka compress the batches, so they are in the framing of its own libraries.
func writeCodecs(w *writer) error {
	for _, codec := range []string{"uncompressed", "gzip", "snappy", "lz4", "zstd"} {
		if err := w.conn.Set(w.topic, "compression.type", codec); err != nil {
			return err
		}
		time.Sleep(time.Second) // Kafka confirms a setting before it applies it.
		for range 3 {
			if err := w.send(client.Batch{Records: []kmsg.Record{w.record(codec), w.record(codec), {}}}); err != nil {
				return err
			}
		}
	}
	return nil
}

// writeCompacted leaves gaps within and between batches, a tombstone with a delete horizon, and the bare
// header that stands for an idle producer's last batch.
func writeCompacted(w *writer) error {
	idle := client.Batch{Idempotent: true, Records: []kmsg.Record{w.record("hot")}}
	err := w.broker.Await(func(conn *client.Conn) (err error) {
		idle.ProducerID, err = conn.NewProducerID()
		return err
	})
	if err != nil {
		return err
	}
	err = errors.Join(w.send(idle), w.send(client.Batch{Records: []kmsg.Record{w.record("hot"), {Key: []byte("cold-0-0")}}}))
	for i := 0; i < 18 && err == nil; i++ {
		batch := client.Batch{Codec: kgo.CompressionCodecType(i % client.Codecs), Records: []kmsg.Record{w.record("hot"), w.record("warm")}}
		if i%3 == 0 {
			batch.Records = append(batch.Records, w.record(fmt.Sprintf("cold-%d-%d", w.life, i)), w.record("hot"))
		}
		err = w.send(batch)
	}
	time.Sleep(5 * time.Second) // Many times what the cleaner needs.
	return err
}

// writeTransactions commits and aborts in turn. The second life leaves its last transaction open.
func writeTransactions(w *writer) error {
	producer, err := kgo.NewClient(kgo.SeedBrokers(w.broker.Addr), kgo.DefaultProduceTopic(w.topic),
		kgo.TransactionalID("kafkadata"), kgo.TransactionTimeout(10*time.Minute))
	if err != nil {
		return err
	}
	defer producer.Close()
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	const count = 9
	for i := range count {
		record := w.record("transactional")
		if err := producer.BeginTransaction(); err != nil {
			return err
		}
		if err := producer.ProduceSync(ctx, kgo.KeySliceRecord(record.Key, record.Value)).FirstErr(); err != nil {
			return err
		}
		if err := w.send(client.Batch{Records: []kmsg.Record{w.record("between")}}); err != nil || w.life == 1 && i == count-1 {
			return err
		}
		if err := producer.EndTransaction(ctx, i%2 == 0); err != nil {
			return err
		}
	}
	time.Sleep(time.Second) // The last marker is written after the reply.
	return nil
}
