package adoption

import (
	"archive/zip"
	"context"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/cordwood/cordwood/internal/e2e/client"
	"github.com/cordwood/cordwood/internal/e2e/server"
	"github.com/cordwood/cordwood/interop/internal/kafka"
	"github.com/cordwood/cordwood/interop/internal/rig"
)

const patience = 5 * time.Minute

var saveDir = flag.String("save", "", "save the directories as Kafka leaves them, as zip files in this directory")

func TestMain(m *testing.M) { rig.Main(m) }

// site is one address and one set of directories, on which two brokers take turns.
type site struct {
	*testing.T
	ctx             context.Context
	release, root   string
	kafka, cordwood *server.Server
	// settingFlags give Cordwood Kafka's own settings file, and a second listener at saslAddr.
	settingFlags []string
	saslAddr     string
	// client and admin outlive the brokers.
	client *kgo.Client
	admin  *kadm.Client
}

// newSite has two log directories, and Kafka's metadata log in the one named metadataDir, which may be a third.
func newSite(t *testing.T, release, metadataDir string) *site {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	s := &site{T: t, ctx: ctx, release: release, root: t.TempDir()}
	s.kafka = rig.NewKafka(t, kafka.Options{
		Release: release, Dir: s.path("one") + "," + s.path("two"), JavaFlags: []string{"-XX:TieredStopAtLevel=1"},
		Settings: []string{
			"metadata.log.dir=" + s.path(metadataDir), "metadata.log.max.record.bytes.between.snapshots=3000",
			"authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer", "super.users=User:ANONYMOUS",
			"offsets.topic.num.partitions=2", "transaction.state.log.num.partitions=2",
			"group.initial.rebalance.delay.ms=0", "log.retention.hours=-1", "log.index.size.max.bytes=1024",
		},
	})
	var err error
	s.saslAddr, err = server.FreeAddr()
	s.check(err)
	listeners := "listeners=PLAINTEXT://" + s.kafka.Addr + ",SASL_PLAINTEXT://" + s.saslAddr
	s.settingFlags = []string{
		"--config", s.kafka.Command[len(s.kafka.Command)-1],
		"--set", listeners, "--set", "advertised." + listeners, "--set", "sasl.enabled.mechanisms=SCRAM-SHA-256",
	}
	s.cordwood = rig.NewCordwood(t)
	s.cordwood.Addr, s.cordwood.Command = s.kafka.Addr, append([]string{s.cordwood.Command[0], "serve", "--http", "off"}, s.settingFlags...)
	s.client = s.connect()
	s.admin = kadm.NewClient(s.client)
	return s
}

func (s *site) path(name string) string { return filepath.Join(s.root, name) }

func (s *site) check(errs ...error) {
	s.Helper()
	rig.Check(s.T, errors.Join(errs...))
}

func (s *site) connect(options ...kgo.Opt) *kgo.Client {
	c, err := kgo.NewClient(append(options, kgo.SeedBrokers(s.kafka.Addr), kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.MetadataMinAge(10*time.Millisecond), kgo.RequestRetries(1000), kgo.RetryBackoffFn(func(int) time.Duration { return 50 * time.Millisecond }))...)
	s.check(err)
	s.Cleanup(c.Close)
	return c
}

// run runs one of Cordwood's commands, which must exit with a status and print each of some texts.
func (s *site) run(status int, arguments string, wanted ...string) {
	s.Helper()
	command := exec.CommandContext(s.ctx, s.cordwood.Command[0], slices.Concat(strings.Fields(arguments), s.settingFlags)...)
	output, err := command.CombinedOutput()
	s.Logf("broker %s:\n%s", arguments, output)
	if command.ProcessState.ExitCode() != status {
		s.Fatalf("it ended with %v, not status %d", err, status)
	}
	for _, text := range wanted {
		if !strings.Contains(string(output), text) {
			s.Fatalf("it did not say %q", text)
		}
	}
}

func (s *site) produce(c *kgo.Client, topic string, partition int32, value string) {
	s.Helper()
	s.check(c.ProduceSync(s.ctx, &kgo.Record{Topic: topic, Partition: partition, Value: []byte(value)}).FirstErr())
}

// begin opens a transaction that writes one value to the topic "ledger".
func (s *site) begin(id, value string) *kgo.Client {
	s.Helper()
	c := s.connect(kgo.TransactionalID(id), kgo.TransactionTimeout(15*time.Minute))
	s.check(c.BeginTransaction())
	s.produce(c, "ledger", 0, value)
	return c
}

// expect waits until no transaction is open in a partition, and checks what read_committed gives.
func (s *site) expect(topic string, partition int32, wanted ...string) {
	s.Helper()
	for ; ; time.Sleep(20 * time.Millisecond) {
		var got []string
		broker := s.kafka
		if s.cordwood.Running() {
			broker = s.cordwood
		}
		err := broker.Await(func(conn *client.Conn) error {
			got = nil
			return conn.ReadCommitted(topic, partition, func(r *kgo.Record) { got = append(got, string(r.Value)) })
		})
		if errors.Is(err, client.ErrOpenTransaction) && s.ctx.Err() == nil {
			continue
		}
		if s.check(err); !slices.Equal(got, wanted) {
			s.Fatalf("%s-%d has %q, want %q", topic, partition, got, wanted)
		}
		return
	}
}

// resume has a group read one record of the topic "orders", partition 0, and commit, with the leader epoch.
func (s *site) resume(wanted string) {
	s.Helper()
	c := s.connect(kgo.ConsumerGroup("readers"), kgo.ConsumeTopics("orders"), kgo.DisableAutoCommit())
	defer c.Close()
	for {
		fetches := c.PollRecords(s.ctx, 1)
		s.check(fetches.Err())
		if records := fetches.Records(); len(records) > 0 && records[0].Partition == 0 {
			if got := string(records[0].Value); got != wanted {
				s.Fatalf("the group goes on at %q, want %q", got, wanted)
			}
			s.check(c.CommitRecords(s.ctx, records[0]))
			return
		}
	}
}

// describe returns a topic's id and the leader epoch of its first partition.
func (s *site) describe(topic string) (kadm.TopicID, int32) {
	s.Helper()
	topics, err := kadm.NewClient(s.connect()).ListTopics(s.ctx, topic)
	s.check(err, topics.Error())
	return topics[topic].ID, topics[topic].Partitions[0].LeaderEpoch
}

func (s *site) expectSetting(broker *server.Server, topic, name, wanted string) {
	s.Helper()
	var got string
	s.check(broker.Await(func(conn *client.Conn) (err error) {
		got, err = conn.Setting(topic, name)
		return err
	}))
	if got != wanted {
		s.Fatalf("%s of %s is %s, want %s", name, topic, got, wanted)
	}
}

// files returns the contents of all files below a directory.
func (s *site) files(dir string) map[string]string {
	contents := map[string]string{}
	s.check(fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := os.ReadFile(filepath.Join(dir, name))
		contents[name] = string(data)
		return err
	}))
	return contents
}

// save leaves out the files that are megabytes of zeros: the indexes of the metadata log, and Cordwood's reserve.
func (s *site) save(stage string) {
	if *saveDir == "" {
		return
	}
	file, err := os.Create(filepath.Join(*saveDir, fmt.Sprintf("kafka-%s-%s.zip", s.release, stage)))
	s.check(err)
	archive := zip.NewWriter(file)
	for name, data := range s.files(s.root) {
		if len(data) < 1<<20 {
			entry, err := archive.Create(name)
			s.check(err)
			_, err = entry.Write([]byte(data))
			s.check(err)
		}
	}
	s.check(archive.Close(), file.Close())
}
