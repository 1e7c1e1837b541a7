package broker

import (
	"errors"
	"io"
	"net"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// These tests follow settings from their names to their effects, at least one for each part that
// takes any.

func startWith(t *testing.T, settings ...string) fixture {
	options := inMemory(Options{Settings: map[string]string{}})
	for _, setting := range settings {
		key, value, _ := strings.Cut(setting, "=")
		options.Settings[key] = value
	}
	return start(t, options)
}

func TestIdentityReachesClients(t *testing.T) {
	f := startWith(t, "node.id=7", "broker.rack=r2", "advertised.listeners=PLAINTEXT://localhost:0")
	reply, err := kmsg.NewPtrMetadataRequest().RequestWith(bounded(t), f.client)
	must(t, err)
	got := reply.Brokers[0]
	if got.NodeID != 7 || *got.Rack != "r2" || got.Host != "localhost" || !strings.HasSuffix(f.Addr(), ":"+strconv.Itoa(int(got.Port))) {
		t.Errorf("got %+v from %s", got, f.Addr())
	}
}

func TestTopicPoliciesApply(t *testing.T) {
	f := startWith(t, "num.partitions=3", "delete.topic.enable=false", "auto.create.topics.enable=false")
	if created, err := f.admin.CreateTopic(bounded(t), -1, -1, nil, "t"); err != nil || created.NumPartitions != 3 {
		t.Errorf("got %+v, %v", created, err)
	}
	if _, err := f.admin.DeleteTopic(bounded(t), "t"); !errors.Is(err, kerr.TopicDeletionDisabled) {
		t.Errorf("deleting gave %v", err)
	}
	request := kmsg.NewPtrMetadataRequest()
	request.Topics, request.AllowAutoTopicCreation = []kmsg.MetadataRequestTopic{{Topic: new("other")}}, true
	if reply, err := request.RequestWith(bounded(t), f.client); err != nil || reply.Topics[0].ErrorCode != kerr.UnknownTopicOrPartition.Code {
		t.Errorf("asking for a new topic gave %+v, %v", reply, err)
	}
}

func TestConnectionLimitsApply(t *testing.T) {
	for setting, sent := range map[string]string{
		"socket.request.max.bytes=100": "\x00\x00\x00\x65",
		"connections.max.idle.ms=1":    "",
	} {
		conn, err := net.Dial("tcp", startWith(t, setting).Addr())
		must(t, err)
		must(t, conn.SetDeadline(time.Now().Add(patience)))
		_, err = io.WriteString(conn, sent)
		must(t, err)
		if _, err := conn.Read(make([]byte, 1)); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("%s left the connection open: %v", setting, err)
		}
		must(t, conn.Close())
	}
}

func TestRetentionAndCompactionRunOnTheirIntervals(t *testing.T) {
	for _, settings := range [][]string{
		{"log.retention.bytes=100", "log.retention.check.interval.ms=5"},
		{"log.cleanup.policy=compact", "log.cleaner.backoff.ms=5", "log.cleaner.min.cleanable.ratio=0"},
	} {
		f := startWith(t, append(settings, "log.initial.task.delay.ms=0", "log.roll.ms=1")...)
		f.createTopic("t", 1)
		eventually(t, "the first record is gone with "+settings[0], func() bool {
			f.produce("t", 0, "value")
			return f.first("t", 0).Offset > 0
		})
	}
}
