package adopt_test

import (
	"path"
	"strings"
	"testing"

	"github.com/cordwood/cordwood/internal/adopt"
	"github.com/cordwood/cordwood/internal/vfs"
)

func TestAdoptionAfterKafkaHasRunAgain(t *testing.T) {
	for _, release := range releases {
		t.Run(release, func(t *testing.T) {
			s := newSite(t, release, "returned")
			lastProducerID := s.image().NextProducerID()
			s.refusesToServe("used by Kafka since")
			s.expectSaid(s.adopt(), `retention.bytes was "2000000000" in Cordwood`, "topic ours, which was created in Cordwood, is back",
				"topic orders gets back its partitions from 3 on", "Kafka has another topic of that name", "-stray belongs to no topic")
			_, conn := s.serve()
			s.expectRecords(conn, "orders", 0, "a", "b", "c", "d", "e")
			s.expectRecords(conn, "ledger", 0, "committed", "begun in Kafka", "committed in Cordwood", "committed in Kafka")
			s.expectRecords(conn, "orders", 3, "added")
			s.expectRecords(conn, "ours", 1, "ours")
			s.expectRecords(conn, "clash", 0, "Kafka's")
			s.find("/*/clash-0.*-stray/*.log")
			s.expectSettings(conn, "orders", map[string]string{"retention.bytes": "1000000000", "max.producer.ids": "77"})
			s.expectSettings(conn, "ours", map[string]string{"durability": "page-cache"})
			if id, err := conn.NewProducerID(); err != nil || id < lastProducerID {
				t.Errorf("got producer id %d, %v; those below %d may have been used", id, err, lastProducerID)
			}
		})
	}
}

func TestProducerIDsStayFreshWhenCordwoodsMetadataWasDeleted(t *testing.T) {
	s := newSite(t, newKafka, "returned")
	used := s.image().NextProducerID()
	s.check(s.disk.Remove(s.find("/one/cordwood-metadata-*")), s.disk.Remove(s.find("/two/cordwood-metadata-*")))
	if s.adopt(); s.image().NextProducerID() < used {
		t.Errorf("ids start at %d, but those below %d may have been used", s.image().NextProducerID(), used)
	}
}

func TestATopicComesBackWholeOrNotAtAll(t *testing.T) {
	s := newSite(t, newKafka, "returned")
	s.check(vfs.RemoveAll(s.disk, s.partitionDir("ours-0.*")))
	s.expectSaid(s.adopt(), "topic ours is left out from partition 0 on", path.Base(s.partitionDir("ours-1.*"))+" belongs to no topic")
	if _, found := s.image().Topic("ours"); found {
		t.Error("the topic is back")
	}
}

func TestATransactionThatKafkaCouldNotEndIsPointedOut(t *testing.T) {
	const advice = "has an open transaction"
	s := newSite(t, newKafka, "returned")
	report, err := s.run(adopt.Options{DryRun: true, Without: lacking})
	if s.check(err); strings.Contains(strings.Join(report.Notes, " "), advice) {
		t.Errorf("got %q", report.Notes)
	}
	// The older of these two is from Cordwood's stop, with a transaction open.
	files := s.files("/")
	delete(files, s.find("/*/ledger-0/*.snapshot"))
	for name, data := range files {
		if matches, _ := path.Match("/*/ledger-0/*.snapshot", name); matches {
			s.write(s.find("/*/ours-1.*/*.snapshot"), data)
		}
	}
	s.expectSaid(s.adopt(), "ours-1 "+advice)
}

func TestAdoptingTwiceKeepsCordwoodsChangesAndListsThem(t *testing.T) {
	s := newSite(t, newKafka, "killed")
	s.adopt()
	b, conn := s.serve()
	s.check(conn.CreateTopic("ours", 1, nil), conn.DeleteTopic("reborn"), conn.Set("orders", "retention.ms", "9000000000"), b.Close())
	before := s.image().Sequence()
	report, err := s.run(adopt.Options{})
	if s.check(err); !report.Adopted || len(report.Notes) != 4 || s.image().Sequence() != before {
		t.Errorf("got %+v", report)
	}
	s.expectSaid(report, "topic ours is unknown to Kafka", "topic reborn was deleted", "topic reborn can still be undeleted",
		`retention.ms is "9000000000", and in Kafka not set`)
}

func TestAKafkaThatWasKeptOutDoesNotCount(t *testing.T) {
	s := newSite(t, newKafka, "killed")
	s.adopt()
	s.serve()
	s.disk = s.disk.Kill()
	s.write(s.log+"/quorum-state", `{"leaderEpoch":9}`)
	for range 2 { // With the guard in place, and then after a clean stop.
		b, _ := s.serve()
		s.check(b.Close())
	}
	if !s.adopt().Adopted {
		t.Error("it was adopted anew")
	}
	s.check(s.disk.Remove("/two/.kafka_cleanshutdown")) // As Kafka does when it opens the logs.
	s.refusesToServe("used by Kafka since")
	s.check(vfs.RemoveAll(s.disk, s.log))
	s.serve()
}
