package adopt_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/cordwood/cordwood/internal/adopt"
	"github.com/cordwood/cordwood/internal/batch"
	"github.com/cordwood/cordwood/internal/e2e/client"
	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/internal/vfs"
	"github.com/cordwood/cordwood/internal/vfs/crashfs"
)

func TestCrashedKafkaIsServed(t *testing.T) {
	for _, release := range releases {
		t.Run(release, func(t *testing.T) {
			s := newSite(t, release, "killed")
			log, before := s.files(s.log), s.files("/")
			s.refusesToServe("take it over with `broker adopt")
			planned, err := s.run(adopt.Options{DryRun: true, Without: lacking})
			if s.check(err); !maps.Equal(before, s.files("/")) {
				t.Fatal("the dry run has changed files")
			}
			report := s.adopt()
			if !reflect.DeepEqual(report, planned) || report.Topics != 5 || report.Partitions != 9 || len(report.Notes) > 0 {
				t.Fatalf("planned %+v, and did %+v", planned, report)
			}

			b, conn := s.serve()
			s.expectRecords(conn, "orders", 0, "a", "b")
			s.expectRecords(conn, "reborn", 0)
			s.expectSettings(conn, "orders", map[string]string{
				"retention.bytes": "1000000000", "segment.ms": "604800000", "max.message.bytes": "2000000", "delete.retention.ms": "5000",
			})
			s.expectSettings(conn, "reborn", map[string]string{"retention.ms": "-1"})
			if id, err := conn.NewProducerID(); err != nil || id < 1<<48 {
				t.Errorf("got producer id %d, %v", id, err)
			}

			// A new producer with the id of the transaction that Kafka left open ends it.
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			c, err := kgo.NewClient(kgo.SeedBrokers(b.Addr()), kgo.TransactionalID("open"))
			s.check(err)
			defer c.Close()
			s.check(c.BeginTransaction(), c.ProduceSync(ctx, &kgo.Record{Topic: "ledger", Value: []byte("new")}).FirstErr(), c.EndTransaction(ctx, kgo.TryCommit))
			for errors.Is(conn.ReadCommitted("ledger", 0, func(*kgo.Record) {}), client.ErrOpenTransaction) && ctx.Err() == nil {
				time.Sleep(time.Millisecond)
			}
			s.expectRecords(conn, "ledger", 0, "committed", "new")
			offsets, err := kadm.NewClient(c).FetchOffsets(ctx, "readers")
			if s.check(err); offsets["orders"][0].At != 1 {
				t.Errorf("the group has %+v", offsets)
			}
			if s.check(b.Close()); !maps.Equal(log, s.files(s.log)) {
				t.Error("Kafka's metadata log has changed")
			}
		})
	}
}

func TestALossNeedsConsentToItsOwnKind(t *testing.T) {
	s := newSite(t, newKafka, "killed")
	s.refuses("add --without settings", func() error {
		report, err := s.run(adopt.Options{Without: []adopt.Kind{adopt.ACLs, adopt.Users, adopt.Quotas, adopt.Partitions}})
		if s.expectSaid(report, "settings: broker 1: log.cleaner.threads"); len(report.Losses) != 1 {
			t.Errorf("the losses are %v", report.Losses)
		}
		return err
	})
}

// summarise returns all that an image says about topics and producers.
func summarise(image *metadata.Image) string {
	text := fmt.Sprint(image.NextProducerID())
	for topic := range image.Topics() {
		text += fmt.Sprintln(topic, slices.Collect(image.Partitions(topic.ID)))
	}
	return text
}

func TestTheLogAloneGivesWhatItsSnapshotDoes(t *testing.T) {
	for _, release := range releases {
		for _, stage := range []string{"killed", "returned"} {
			with, without := newSite(t, release, stage), newSite(t, release, stage)
			without.find(without.log + "/*1.checkpoint")
			for name := range without.files(without.log) {
				if strings.HasSuffix(name, ".checkpoint") {
					without.check(without.disk.Remove(name))
				}
			}
			with.adopt()
			without.adopt()
			if a, b := summarise(with.image()), summarise(without.image()); a != b {
				t.Errorf("%s, %s: with the snapshot:\n%s\nand without:\n%s", release, stage, a, b)
			}
		}
	}
}

func TestRefusals(t *testing.T) {
	const segment = "/00000000000000000000.log"
	for text, spoil := range map[string]func(*site){
		"is not one of Kafka's directories": func(s *site) { s.settings["log.dirs"] += ",/unmounted" },
		"listed twice":                      func(s *site) { s.settings["log.dirs"] += ",/two/" },
		"belongs to node 1, not 2":          func(s *site) { s.settings["node.id"] = "2" },
		"belongs to cluster":                func(s *site) { s.write("/two/meta.properties", "version=1\nnode.id=1\ncluster.id=other\n") },
		"no KRaft Kafka has run":            func(s *site) { s.settings["log.dirs"] = "/two,/one" },
		"quorum-state is damaged":           func(s *site) { s.write(s.log+"/quorum-state", "{}") },
		"whose controller is node 7":        func(s *site) { s.write(s.log+"/quorum-state", `{"leaderId":7,"leaderEpoch":1}`) },
		"with 2 controllers": func(s *site) {
			s.write(s.log+"/quorum-state", `{"leaderId":1,"leaderEpoch":1,"currentVoters":[{"voterId":1},{"voterId":2}]}`)
		},
		"with 3 controllers": func(s *site) { // A dynamic quorum is only in the log.
			data := s.files(s.log)[s.log+segment]
			var next int64
			for b := range batch.Whole([]byte(data)) {
				next = b.LastOffset() + 1
			}
			builder := batch.NewBuilder(batch.Fields{BaseOffset: next, ProducerID: -1})
			builder.Add(0, []byte{0, 0, 0, 6}, []byte{0, 0, 4, 0, 0, 0})
			voters, err := builder.Build()
			s.check(err)
			voters[22] |= 0x20       // It is a control batch.
			voters.SetProducerID(-1) // This renews the checksum.
			s.write(s.log+segment, data+string(voters))
		},
		"has no log":                    func(s *site) { s.check(s.disk.Remove(s.log + segment)) },
		"--without settings,partitions": func(s *site) { s.settings["log.dirs"] = "/one" },
		"is in use": func(s *site) {
			_, err := s.disk.Lock("/two/.lock")
			s.check(err)
		},
		"is in both": func(s *site) {
			identity := s.files("/")[s.partitionDir("ledger-0")+"/partition.metadata"]
			s.write("/one/ledger-0/partition.metadata", identity)
			s.write("/two/ledger-0/partition.metadata", identity)
		},
		"were never adopted": func(s *site) { s.check(metadata.WriteSeed(s.disk, []string{"/one", "/two"}, metadata.Seed{})) },
		segment + ": ":       func(s *site) { s.check(s.disk.Corrupt(s.log+segment, 4000, []byte("damage"))) },
		"snapshot is cut short": func(s *site) {
			name := s.find(s.log + "/*.checkpoint")
			const footerBytes = 75
			data := s.files(s.log)[name]
			s.write(name, data[:len(data)-footerBytes])
		},
		"are missing": func(s *site) { s.write(s.log+"/00000000000000009999.log", "") },
	} {
		t.Run(text, func(t *testing.T) {
			s := newSite(t, newKafka, "killed")
			spoil(s)
			s.refuses(text, func() error {
				_, err := s.run(adopt.Options{Without: lacking})
				return err
			})
		})
	}
}

func TestWhatACrashOfKafkaLeaves(t *testing.T) {
	s := newSite(t, newKafka, "killed")
	segment := s.find(s.log + "/*.log")
	whole := s.files(s.log)[segment]
	s.write(segment, whole+whole[:50])
	s.check(s.disk.Remove(s.partitionDir("orders-2") + "/partition.metadata")) // It has no records.
	s.write(s.partitionDir("ledger-0")+"/leader-epoch-checkpoint", "0\n2\n0 0\n7 5\n")
	s.write("/two/deleted-0/00000000000000000000.log", whole)
	s.expectSaid(s.adopt(), "ends in 50 bytes", "/two/deleted-0 belongs to no topic", "ledger-0 has had leader epoch 7")
	_, conn := s.serve()
	s.expectRecords(conn, "orders", 2)
	_, err := conn.Offsets("ledger", 1, client.Latest)
	s.check(err)
	if s.files("/two")[s.find("/two/deleted-0.*-stray/*.log")] != whole {
		t.Error("the stray has changed")
	}
}

func TestMissingPartitionsStartEmptyOnlyWithConsent(t *testing.T) {
	s := newSite(t, oldKafka, "killed")
	moving := s.partitionDir("orders-0")
	s.check(vfs.RemoveAll(s.disk, s.partitionDir("reborn-0")), s.disk.Rename(moving, moving+".0123456789abcdef0123456789abcdef-future"))
	s.expectSaid(s.adopt(adopt.Partitions), "partitions: reborn-0 has no directory", "partitions: orders-0 has only")
	_, conn := s.serve()
	s.expectRecords(conn, "reborn", 0)
	s.expectRecords(conn, "orders", 0, "a", "b")
}

func TestAStartWithoutKafkasRetentionIsRefused(t *testing.T) {
	s := newSite(t, newKafka, "killed")
	s.adopt()
	delete(s.settings, "log.retention.hours")
	s.refusesToServe("set log.retention.ms")
	s.settings["log.retention.ms"] = "604800000"
	s.serve()
}

func TestKafkasSettingsServeOtherDirectories(t *testing.T) {
	s := newSite(t, oldKafka, "killed")
	s.settings["log.dirs"] = "/new"
	_, conn := s.serve()
	s.check(conn.CreateTopic("orders", 1, nil))
}

func TestCrashAtEveryStep(t *testing.T) {
	for stage, refusal := range map[string]string{"killed": "is Kafka's", "returned": "used by Kafka since"} {
		t.Run(stage, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, newKafka, stage)
			log := s.files(s.log)
			s.adopt()
			wanted, crashes, served := summarise(s.image()), 0, 0
			for after := range crashfs.EveryCrash(1, func(disk *crashfs.FS) func() {
				victim := unpack(t, disk, newKafka, stage)
				return func() { _, _ = victim.run(adopt.Options{Without: lacking}) }
			}) {
				s.disk, crashes = after.FS, crashes+1
				if b, err := s.tryServe(); err == nil {
					served++
					s.check(b.Close())
				} else if after.Finished || !strings.Contains(err.Error(), refusal) {
					t.Fatalf("%s: %v", after.Name, err)
				}
				s.adopt()
				s.disk = s.disk.PowerCutLosingAll()
				if got := summarise(s.image()); got != wanted || !maps.Equal(log, s.files(s.log)) {
					t.Fatalf("%s: Kafka's log has changed, or the metadata is\n%s\nand not\n%s", after.Name, got, wanted)
				}
				if stage == "returned" {
					s.find("/*/ours-1/*.log")
					s.find("/*/orders-3/*.log")
				}
			}
			if t.Logf("%d crashes, of which %d left it adopted", crashes, served); served == 0 || served == crashes {
				t.Error("the crashes should have fallen on both sides of the commit")
			}
		})
	}
}

func TestWhatKafkaLeftUnsyncedIsDurableBeforeTheAdoptionIs(t *testing.T) {
	s := newSite(t, newKafka, "killed")
	log, segment := s.files(s.log), s.find(s.log+"/*.log")
	partition := path.Dir(s.find("/two/orders-*/partition.metadata"))
	adopted := 0
	for after := range crashfs.EveryCrash(1, func(disk *crashfs.FS) func() {
		victim := unpack(t, disk, newKafka, "killed")
		s.check(disk.Remove(segment), disk.SyncDir(s.log))
		file, err := disk.Open(segment, vfs.Create)
		s.check(err)
		_, err = file.WriteAt([]byte(log[segment]), 0)
		s.check(err, file.Close(), disk.Rename(partition, "/two/unborn"), disk.SyncDir("/two"), disk.Rename("/two/unborn", partition))
		return func() { _, _ = victim.run(adopt.Options{Without: lacking}) }
	}) {
		s.disk = after.FS.PowerCutLosingAll()
		if image, _ := metadata.Verify(s.disk, "/one"); image == nil || image.Sequence() == 0 {
			continue
		}
		adopted++
		if _, err := s.disk.Stat(partition); err != nil || !maps.Equal(log, s.files(s.log)) {
			t.Fatalf("%s: it is adopted, but Kafka's metadata log is not whole, or %v", after.Name, err)
		}
	}
	if adopted == 0 {
		t.Error("no crash came after the commit")
	}
}
