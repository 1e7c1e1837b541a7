package releases

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/cordwood/cordwood/broker"
	"github.com/cordwood/cordwood/brokertest"
	"github.com/cordwood/cordwood/internal/backup"
	"github.com/cordwood/cordwood/internal/e2e/client"
	"github.com/cordwood/cordwood/internal/extension"
	"github.com/cordwood/cordwood/internal/inspect"
	"github.com/cordwood/cordwood/internal/testkit"
	"github.com/cordwood/cordwood/internal/vfs"
)

const password = "of every user"

var quiet = backup.Reporter{Progress: func(int64, int64) {}, Note: func(string) {}}

// timeless settings keep a broker from acting on the age of what it holds.
var timeless = map[string]string{
	"log.initial.task.delay.ms": "86400000", "log.cleaner.enable": "false", "offsets.retention.minutes": "52560000",
	"group.consumer.max.session.timeout.ms": "1800000", "log.journal.bytes": "1048576", "log.retention.ms": "-1",
	"authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer", "super.users": "User:ANONYMOUS",
}

// voter settings make a cluster of one node, which has Raft's state and nobody to connect to.
var voter = map[string]string{
	"node.id": "1", "controller.listener.names": "CONTROLLER", "controller.quorum.voters": "1@voter.invalid:9093",
	"listeners": "PLAINTEXT://127.0.0.1:0,CONTROLLER://127.0.0.1:0", "advertised.listeners": "PLAINTEXT://voter.invalid:9092",
}

// roomyDisk keeps a broker from freeing what is detached or deleted, however full the real disk is.
type roomyDisk struct{ vfs.OS }

func (roomyDisk) Usage(string) (vfs.Usage, error) {
	return vfs.Usage{TotalBytes: 1 << 40, FreeBytes: 1 << 39}, nil
}

func start(t *testing.T, dir string, settings map[string]string) (*broker.Broker, error) {
	settings = with(timeless, map[string]string{"listeners": "PLAINTEXT://127.0.0.1:0"}, settings)
	b, err := broker.Start(t.Context(), broker.Options{DataDir: dir, Settings: settings, FS: roomyDisk{}})
	if err == nil {
		t.Cleanup(func() { must(t, b.Close()) })
	}
	return b, err
}

func eachSet(t *testing.T, test func(t *testing.T, set string)) {
	sets, err := filepath.Glob("testdata/*")
	if err != nil || len(sets) == 0 {
		t.Fatalf("found no sets: %v", err)
	}
	for _, set := range sets {
		t.Run(filepath.Base(set), func(t *testing.T) { test(t, set) })
	}
}

func expected(t *testing.T, set, name string) listing {
	text, err := os.ReadFile(filepath.Join(set, name+".txt"))
	must(t, err)
	return strings.Split(strings.TrimSpace(string(text)), "\n")
}

func without(l listing, kinds ...string) listing {
	return slices.DeleteFunc(l, func(line string) bool { return slices.Contains(kinds, strings.Fields(line)[0]) })
}

func same(t *testing.T, got, want listing) {
	t.Helper()
	for _, line := range want {
		if !slices.Contains(got, line) {
			t.Errorf("missing: %s", line)
		}
	}
	for _, line := range got {
		if !slices.Contains(want, line) {
			t.Errorf("unexpected: %s", line)
		}
	}
	if !t.Failed() && !slices.Equal(got, want) {
		t.Error("lines are repeated or out of order")
	}
}

func verify(t *testing.T, dir string) {
	t.Helper()
	summary, err := inspect.Verify(t.Context(), dir, inspect.Options{Report: func(f inspect.Finding) {
		if f.IsProblem() {
			t.Error(f)
		}
	}})
	if err != nil || summary.Segments == 0 {
		t.Errorf("verified %d segments: %v", summary.Segments, err)
	}
}

// expect gives the broker time to elect leaders and load its coordinators. It then compares all but some
// kinds of line, and checks the outcome of each transaction.
func (s *session) expect(lines listing, except ...string) {
	testkit.Eventually(s.t, "the partitions have a leader", func() bool { return s.conn.Leads(payments, 0) == nil })
	lines = without(lines, except...)
	seen := without(s.describe(), except...)
	for deadline := time.Now().Add(patience); !slices.Equal(seen, lines) && time.Now().Before(deadline); {
		time.Sleep(100 * time.Millisecond)
		seen = without(s.describe(), except...)
	}
	same(s.t, seen, lines)

	testkit.Eventually(s.t, "the open transaction is aborted", func() bool { return !s.isOpen(payments, 0) })
	var got, want listing
	must(s.t, s.conn.ReadCommitted(payments, 0, func(r *kgo.Record) { got.add("committed %s", r.Value) }))
	must(s.t, s.conn.ReadAll(payments, 0, 0, func(r *kgo.Record) {
		if !strings.HasPrefix(string(r.Value), "void") {
			want.add("committed %s", r.Value)
		}
	}))
	same(s.t, got, want)
}

// bringBack attaches and undeletes, and returns the records of those topics.
func (s *session) bringBack() listing {
	_, err := extension.Attach.Send(s.ctx, s.client, extension.CutRequest{Topic: "archive"})
	must(s.t, err)
	deleted, err := extension.ListDeleted.Send(s.ctx, s.client, struct{}{})
	must(s.t, err)
	for _, topic := range deleted.Topics {
		_, err := extension.Undelete.Send(s.ctx, s.client, extension.DeletedTopicRequest{ID: topic.ID})
		must(s.t, err)
	}
	return slices.Concat(s.records("hidden", "archive", 0), s.records("hidden", "mistake", 0))
}

// takesWrites checks that no offset and no producer id is given out again.
func (s *session) takesWrites() {
	end := s.offset("codecs", 0, client.Latest)
	written := &kgo.Record{Topic: "codecs", Value: []byte("new")}
	must(s.t, s.client.ProduceSync(s.ctx, written).FirstErr())
	if written.Offset != end {
		s.t.Errorf("a record got offset %d, want %d", written.Offset, end)
	}
	must(s.t, s.conn.ReadAll(payments, 0, 0, func(old *kgo.Record) {
		if old.ProducerID >= written.ProducerID {
			s.t.Errorf("a producer got id %d, after one had %d", written.ProducerID, old.ProducerID)
		}
	}))
}

// signsIn checks the stored password hashes, and that the ACLs have their effect.
func signsIn(t *testing.T, dir string) {
	secured := map[string]string{"listeners": "SASL_PLAINTEXT://:0", "sasl.enabled.mechanisms": "SCRAM-SHA-256,SCRAM-SHA-512"}
	s := &session{t: t, addr: brokertest.Start(t, brokertest.Options{DataDir: dir, Settings: with(timeless, secured)}).Addr()}
	for want, user := range map[string]kgo.Opt{
		"orders": kgo.SASL(scram.Auth{User: "alice", Pass: password}.AsSha256Mechanism()),
		"":       kgo.SASL(scram.Auth{User: "bob", Pass: password}.AsSha512Mechanism()),
	} {
		topics, err := kadm.NewClient(s.newClient(user)).ListTopics(t.Context())
		if got := strings.Join(topics.Names(), ","); err != nil || got != want {
			t.Errorf("a user sees %q, want %q: %v", got, want, err)
		}
	}
}

func TestLogDirectoriesOpenWithAllThatTheyHeld(t *testing.T) {
	eachSet(t, func(t *testing.T, set string) {
		for name, settings := range map[string]map[string]string{"stopped": nil, "crashed": nil, "voter": voter} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				dir := unpack(t, set, name)
				verify(t, dir)
				b, err := start(t, dir, settings)
				must(t, err)
				s := connect(t, b.Addr())
				s.expect(expected(t, set, name), "hidden")
				same(t, s.bringBack(), slices.DeleteFunc(expected(t, set, name), func(line string) bool { return !strings.HasPrefix(line, "hidden ") }))
				s.takesWrites()
				must(t, b.Close())
				verify(t, dir)
				for _, pattern := range []string{"unknown-0.*-stray/*.log", "scratched-0/cordwood-damaged-*", "scratched-0/cordwood-original-*"} {
					if found, _ := filepath.Glob(filepath.Join(dir, pattern)); len(found) == 0 {
						t.Errorf("%s has not been kept", pattern)
					}
				}
				if name == "stopped" {
					signsIn(t, dir)
				}
			})
		}
	})
}

func TestTheCrashedDirectoryNeedsItsJournal(t *testing.T) {
	eachSet(t, func(t *testing.T, set string) {
		var holders []string
		for name, data := range contents(t, unpack(t, set, "crashed")) {
			if strings.Contains(data, "newer than the snapshot 1") {
				holders = append(holders, name)
			}
		}
		if len(holders) != 1 || !strings.HasPrefix(holders[0], "cordwood-journal-") {
			t.Errorf("the newest record is in %v", holders)
		}
	})
}

func TestEachGenerationOfABackupIsRestored(t *testing.T) {
	eachSet(t, func(t *testing.T, set string) {
		for generation, name := range map[int64]string{1: "backup-1", 2: "backup"} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				store, dir := backup.NewDirStore(vfs.OS{}, unpack(t, set, "backup")), t.TempDir()
				if v, err := backup.Verify(t.Context(), store, generation, quiet); err != nil || len(v.Problems) > 0 {
					t.Errorf("the backup has problems: %v, %v", v.Problems, err)
				}
				_, err := backup.Restore(t.Context(), backup.RestoreOptions{Store: store, Reporter: quiet, Dir: dir, Generation: generation, FS: roomyDisk{}})
				must(t, err)
				verify(t, dir)
				b, err := start(t, dir, nil)
				must(t, err)
				s := connect(t, b.Addr())
				s.expect(expected(t, set, name), "cluster", "detached", "deleted")
				s.takesWrites()
				if generation == 2 {
					must(t, b.Close())
					signsIn(t, dir)
				}
			})
		}
	})
}

// raise returns an edit that gives a binary file a later format version, and the checksum to match.
func raise(versionAt int, checksumAt func(data []byte) int) func([]byte) []byte {
	return func(data []byte) []byte {
		binary.BigEndian.PutUint32(data[versionAt:], 1000)
		at := checksumAt(data)
		binary.BigEndian.PutUint32(data[at:], crc32.Checksum(data[:at], crc32.MakeTable(crc32.Castagnoli)))
		return data
	}
}

// change applies edit to the last file that matches a pattern, and returns what the directory then holds.
func change(t *testing.T, dir, pattern string, edit func([]byte) []byte) map[string]string {
	paths, err := filepath.Glob(filepath.Join(dir, pattern))
	if err != nil || len(paths) == 0 {
		t.Fatalf("nothing matches %s: %v", pattern, err)
	}
	data, err := os.ReadFile(paths[len(paths)-1])
	must(t, errors.Join(err, os.WriteFile(paths[len(paths)-1], edit(data), 0o600)))
	return contents(t, dir)
}

func TestANewerFileKeepsTheWholeDirectoryUntouched(t *testing.T) {
	metadata := raise(8, func([]byte) int { return 20 })
	for pattern, edit := range map[string]func([]byte) []byte{
		"cordwood-metadata-*.snapshot": metadata,
		"cordwood-metadata-*.journal":  metadata,
		"cordwood-snapshot":            raise(4, func(data []byte) int { return len(data) - 4 }),
		"cordwood-journal-*":           raise(4, func([]byte) int { return 28 }),
		"cordwood-scrub":               func([]byte) []byte { return []byte("version 1000\n") },
	} {
		t.Run(strings.ReplaceAll(pattern, "*", "N"), func(t *testing.T) {
			t.Parallel()
			dir := unpack(t, "testdata/1", "crashed")
			before := change(t, dir, pattern, edit)
			if _, err := start(t, dir, nil); err == nil || !strings.Contains(err.Error(), "newer") {
				t.Errorf("a start gave %v", err)
			}
			if repaired, err := inspect.Repair(t.Context(), dir, inspect.Options{}); err == nil && len(repaired.Remaining) == 0 {
				t.Error("a repair found nothing to object to")
			}
			after := contents(t, dir)
			for name := range with(before, after) {
				if data, found := before[name]; !found || after[name] != data {
					t.Errorf("%s has changed", name)
				} else if _, found := after[name]; !found {
					t.Errorf("%s has gone", name)
				}
			}
		})
	}
}

func TestANewerBackupIsLeftUntouched(t *testing.T) {
	storeDir, dir := unpack(t, "testdata/1", "backup"), t.TempDir()
	before := change(t, storeDir, "generations/*", func(data []byte) []byte {
		return []byte(strings.Replace(string(data), "cordwood-backup 1 ", "cordwood-backup 1000 ", 1))
	})
	store := backup.NewDirStore(vfs.OS{}, storeDir)
	_, restoreErr := backup.Restore(t.Context(), backup.RestoreOptions{Store: store, Reporter: quiet, Dir: dir})
	b, err := start(t, unpack(t, "testdata/1", "stopped"), nil)
	must(t, err)
	for _, err := range []error{restoreErr, connect(t, b.Addr()).backUp(store)} {
		if err == nil || !strings.Contains(err.Error(), "later release") {
			t.Errorf("got %v", err)
		}
	}
	if !maps.Equal(contents(t, storeDir), before) || len(contents(t, dir)) > 1 {
		t.Error("files have been written")
	}
}
