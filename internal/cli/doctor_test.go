package cli

import (
	"context"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/cordwood/cordwood/internal/doctor"
)

// awkward is a name that a shell and a parser of flags could each take for something else.
const awkward = `-it's "$HOME" *`

func TestDoctorFindsNothingOnABusyBroker(t *testing.T) {
	t.Parallel()
	p := admitPatient(t, "log.retention.check.interval.ms=20")
	p.createTopic("busy", "internal.segment.bytes=65536", "cleanup.policy=compact,delete")
	producer := p.newClient(kgo.TransactionalID("busy"), kgo.TransactionTimeout(10*time.Minute))
	consumer := p.newClient(kgo.ConsumerGroup("busy"), kgo.ConsumeTopics("busy"), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	ctx, stop := context.WithCancel(p.ctx())
	var working sync.WaitGroup
	defer working.Wait()
	defer stop()
	working.Go(func() {
		for ctx.Err() == nil && producer.BeginTransaction() == nil {
			producer.ProduceSync(ctx, &kgo.Record{Topic: "busy", Key: []byte("key"), Value: make([]byte, 500)})
			_ = producer.EndTransaction(ctx, kgo.TryCommit) // The commits below show that it works.
		}
	})
	for range 20 {
		p.must(consumer.PollFetches(ctx).Err())
		p.must(consumer.CommitUncommittedOffsets(ctx))
		if output, status := p.run("doctor"); status != exitOK || !strings.HasPrefix(output, "No problems found.\nChecked: brokers, ") {
			t.Fatal(output)
		}
	}
}

func TestDoctorNamesALongTransaction(t *testing.T) {
	t.Parallel()
	p := admitPatient(t)
	p.createTopic("orders", "cleanup.policy=compact")
	p.write(p.client, "orders", 2, 0)
	producer := p.newClient(kgo.TransactionalID(awkward), kgo.TransactionTimeout(10*time.Minute))
	p.must(producer.BeginTransaction())
	p.write(producer, "orders", 3, 48*time.Hour) // Its age is not that of its records.
	p.flags = []string{"--transaction-age", "5m"}
	p.recovers()
	p.flags = []string{"--transaction-age", "1ms"}
	f := p.finds(doctor.TransactionLong, `^Transaction "-it's .*" \(producer \d+\) has been open .* in orders-0 .*offset 2, which keeps 3 offsets .*compaction.*does not hang`)
	p.findsAsOnKafka(doctor.TransactionLong, "-it's")
	p.treat(f, "transaction abort", true)
	p.recovers()
}

// findsAsOnKafka makes the checks that need only Kafka's requests.
func (p *patient) findsAsOnKafka(kind doctor.Kind, text string) {
	p.Helper()
	p.until("Kafka's requests show "+string(kind), func() bool {
		for _, f := range doctor.Diagnose(observeKafka(p.ctx(), p.client, patience), time.Now(), time.Millisecond).Findings {
			if f.Kind == kind && strings.Contains(f.Summary, text) {
				return true
			}
		}
		return false
	})
}

func TestDoctorNamesAHangingTransaction(t *testing.T) {
	t.Parallel()
	p := admitPatient(t, "transaction.partition.verification.enable=false", "log.retention.check.interval.ms=20")
	p.createTopic("orders", "internal.segment.bytes=1024", "retention.bytes=0")
	init, err := (&kmsg.InitProducerIDRequest{TransactionalID: new("late"), TransactionTimeoutMillis: 60_000, ProducerID: -1, ProducerEpoch: -1}).RequestWith(p.ctx(), p.client)
	p.must(err)
	p.must(kerr.ErrorForCode(init.ErrorCode))

	// A write that no AddPartitionsToTxn has announced, in a version from before KIP-890.
	const transactional, checksumAt, checkedFrom = 0x10, 17, 21
	record, now := kmsg.Record{Length: 6}, time.Now().UnixMilli()
	batch := kmsg.RecordBatch{
		Length: 56, Magic: 2, Attributes: transactional, FirstTimestamp: now, MaxTimestamp: now,
		ProducerID: init.ProducerID, ProducerEpoch: init.ProducerEpoch, NumRecords: 1, Records: record.AppendTo(nil),
	}
	data := batch.AppendTo(nil)
	binary.BigEndian.PutUint32(data[checksumAt:], crc32.Checksum(data[checkedFrom:], crc32.MakeTable(crc32.Castagnoli)))
	produced, err := (&kmsg.ProduceRequest{TransactionID: new("late"), Acks: -1, TimeoutMillis: 60_000, Topics: []kmsg.ProduceRequestTopic{
		{Topic: "orders", Partitions: []kmsg.ProduceRequestTopicPartition{{Records: data}}},
	}}).RequestWith(p.ctx(), p.newClient(kgo.MaxVersions(kversion.V3_0_0())).SeedBrokers()[0])
	p.must(err)
	p.must(kerr.ErrorForCode(produced.Topics[0].Partitions[0].ErrorCode))
	p.write(p.client, "orders", 4, 0)

	f := p.finds(doctor.TransactionHanging, fmt.Sprintf(`producer %d hangs in orders-0 .* keeps 5 offsets`, init.ProducerID))
	p.treat(p.finds(doctor.RetentionHeld, `^An open transaction keeps retention from freeing .* of orders`), "transaction list", false)
	p.findsAsOnKafka(doctor.TransactionHanging, "orders-0")
	p.treat(f, "transaction abort", true)
	p.recovers()
}

func TestDoctorNamesTheMemberThatKeepsLeaving(t *testing.T) {
	t.Parallel()
	p := admitPatient(t)
	p.createTopic("orders")
	join := func(clientID string) *kgo.Client {
		joined := make(chan struct{})
		note := sync.OnceFunc(func() { close(joined) })
		client := p.newClient(kgo.ClientID(clientID), kgo.ConsumerGroup("billing"), kgo.ConsumeTopics("orders"), kgo.HeartbeatInterval(20*time.Millisecond),
			kgo.Balancers(kgo.RangeBalancer()), kgo.OnPartitionsAssigned(func(context.Context, *kgo.Client, map[string][]int32) { note() }))
		select {
		case <-joined:
		case <-time.After(patience):
			t.Fatal(clientID, "has not joined")
		}
		return client
	}
	steady := join("steady")
	for range 3 {
		if report := p.diagnose(); len(report.Findings) > 0 {
			t.Fatalf("too soon: %+v", report)
		}
		join("restless").Close()
	}
	p.finds(doctor.GroupRebalancing, `^Group billing keeps rebalancing because of client restless on 127.0.0.1: 3 times .* left the group`)
	steady.Close()
	p.do("group", "delete", "billing", "--yes")
	p.recovers()
}

func TestDoctorNamesTheMemberThatKeepsTimingOut(t *testing.T) {
	t.Parallel()
	p := admitPatient(t, "group.consumer.min.session.timeout.ms=30", "group.consumer.session.timeout.ms=30",
		"group.consumer.min.heartbeat.interval.ms=10", "group.consumer.heartbeat.interval.ms=10")
	p.createTopic("orders")
	for i := range 3 {
		response, err := (&kmsg.ConsumerGroupHeartbeatRequest{
			Group: awkward, MemberID: fmt.Sprint("member-", i), InstanceID: new("pod-7"), RebalanceTimeoutMillis: 60_000,
			SubscribedTopicNames: []string{"orders"}, Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
		}).RequestWith(p.ctx(), p.client)
		p.must(err)
		p.must(kerr.ErrorForCode(response.ErrorCode))
		p.until("its session has timed out", func() bool {
			groups, err := p.admin.ListGroups(p.ctx())
			return err == nil && groups[awkward].State == "Empty"
		})
	}
	p.treat(p.finds(doctor.GroupRebalancing, `because of instance pod-7: 3 times .* sent no heartbeat`), "group alter", false)
}

func TestDoctorNamesGroupsThatLoseRecords(t *testing.T) {
	t.Parallel()
	p := admitPatient(t)
	p.createTopic("aging", "retention.ms=10h")
	p.write(p.client, "aging", 2, 8*time.Hour)
	p.commit("current", "aging", 2)
	p.commit(awkward, "aging", 0)
	p.treat(p.finds(doctor.GroupLosingRecords, `^Group "-it's.* of aging in (2 hours|1\d\d minutes), at about .*2 offsets behind.*retention.ms`), "topic alter", false)
	p.recovers()

	p.createTopic("crowded", "retention.bytes=6000", "internal.segment.bytes=1024")
	p.write(p.client, "crowded", 10, time.Hour)
	p.commit(awkward, "crowded", 0)
	p.treat(p.finds(doctor.GroupLosingRecords, `of crowded in \d+ minutes.*retention.bytes is about to take offset 0`), "topic alter", false)
	p.recovers()

	trim := func(before int64) doctor.Finding {
		var offsets kadm.Offsets
		offsets.AddOffset("crowded", 0, before, -1)
		_, err := p.admin.DeleteRecords(p.ctx(), offsets)
		p.must(err)
		return p.finds(doctor.GroupLostRecords, fmt.Sprintf(`has lost 4 offsets of crowded .* starts at %d`, before))
	}
	f := trim(4)
	p.findsAsOnKafka(doctor.GroupLostRecords, "4 offsets of crowded")
	if output, _ := p.run("doctor"); !strings.Contains(output, "THIS LOSES DATA.\n      broker group delete --topic crowded -b "+p.Addr()+` -- '-it'\''s "$HOME" *'`+"\n") {
		t.Error(output)
	}
	p.treat(f, "group reset", false)
	p.recovers()
	p.treat(trim(8), "group delete", true)
	p.recovers()
}

func TestDoctorTakesNoMarkerForAnUnreadRecord(t *testing.T) {
	t.Parallel()
	p := admitPatient(t, "log.initial.task.delay.ms=3600000")
	p.createTopic("orders", "retention.ms=1")
	producer := p.newClient(kgo.TransactionalID("once"))
	p.must(producer.BeginTransaction())
	p.write(producer, "orders", 1, 0)
	p.must(producer.EndTransaction(p.ctx(), kgo.TryCommit))
	p.commit("behind", "orders", 0)
	p.commit("done", "orders", 1)
	p.until("the marker is written", func() bool {
		ends, err := p.admin.ListCommittedOffsets(p.ctx(), "orders")
		return err == nil && ends["orders"][0].Offset == 2
	})
	p.finds(doctor.GroupLosingRecords, `^Group behind .* next check`)
	if report := p.diagnose(); len(report.Findings) != 1 {
		t.Errorf("%+v", report)
	}
}
