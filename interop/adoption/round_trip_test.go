package adoption

import (
	"errors"
	"maps"
	"path/filepath"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/cordwood/cordwood/internal/e2e/client"
	"github.com/cordwood/cordwood/interop/internal/kafka"
)

const without = " --without settings"

func TestRoundTrip(t *testing.T) {
	for release, metadataDir := range map[string]string{kafka.Release: "one", kafka.OldRelease: "metadata"} {
		t.Run(release, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, release, metadataDir)
			s.check(s.kafka.Start())
			s.fillKafka()
			s.addAccess()
			open := s.begin("open", "begun in Kafka")
			id, epoch := s.describe("orders")
			s.run(1, "adopt"+without, "is in use")
			s.run(0, "adopt --dry-run"+without, "Would adopt node 1")
			s.kafka.Kill()
			s.save("killed")

			metadataLog := filepath.Join(s.path(metadataDir), "__cluster_metadata-0")
			before := s.files(metadataLog)
			s.run(1, "serve --http off", "broker adopt")
			s.run(1, "adopt", "log.cleaner.threads", "add"+without)
			s.run(0, "adopt --dry-run --json"+without, `"dry_run": true`, `"node": 1`, `"topics": 5`, `"partitions": 9`)
			s.run(0, "adopt"+without, "Adopted node 1", "5 topics, 9 partitions, 1 ACL, 1 SCRAM credential and 1 quota")
			s.check(s.cordwood.Start())
			s.check(open.EndTransaction(s.ctx, kgo.TryCommit))
			if gotID, gotEpoch := s.describe("orders"); gotID != id || gotEpoch != epoch {
				t.Fatalf("orders has id %s and epoch %d, and in Kafka had %s and %d", gotID, gotEpoch, id, epoch)
			}
			s.useCordwood()
			s.expectAlice()
			s.check(s.cordwood.Stop())
			if !maps.Equal(before, s.files(metadataLog)) {
				t.Fatal("Kafka's metadata log has changed")
			}

			// Not for the first life, in which a late heartbeat would raise the leader epochs.
			for _, setting := range kafka.QuickRejoin {
				s.kafka.Command = append(s.kafka.Command, "--override", setting)
			}
			s.check(s.kafka.Start())
			s.useKafkaAgain()
			_ = s.kafka.Stop() // The JVM's status tells of the signal.
			s.save("returned")

			s.run(1, "serve --http off", "used by Kafka since")
			s.run(0, "adopt"+without, "topic ours, which was created in Cordwood, is back")
			s.check(s.cordwood.Start())
			s.useCordwoodAgain()
			s.check(s.cordwood.Stop())
		})
	}
}

func (s *site) fillKafka() {
	s.check(s.kafka.CreateTopic("reborn", 2, map[string]string{"retention.ms": "7200000"}))
	s.produce(s.connect(), "reborn", 0, "first life")
	s.check(s.kafka.Await(func(conn *client.Conn) error { return conn.DeleteTopic("reborn") }),
		s.kafka.CreateTopic("orders", 2, map[string]string{"retention.bytes": "1000000000", "segment.ms": "86400000"}),
		s.kafka.CreateTopic("ledger", 1, nil), s.kafka.CreateTopic("reborn", 1, nil))
	s.produce(s.client, "orders", 0, "a")
	s.produce(s.client, "orders", 0, "b")
	s.resume("a")
	s.check(s.begin("settled", "committed").EndTransaction(s.ctx, kgo.TryCommit))
	s.check(s.begin("settled", "aborted").EndTransaction(s.ctx, kgo.TryAbort))
	s.grow("orders")
	s.expect("orders", 2)
	s.altered(s.admin.AlterTopicConfigs(s.ctx, []kadm.AlterConfig{{Op: kadm.DeleteConfig, Name: "segment.ms"}}, "orders"))
	s.altered(s.admin.AlterBrokerConfigs(s.ctx, []kadm.AlterConfig{{Name: "message.max.bytes", Value: new("2000000")}}))
	s.altered(s.admin.AlterBrokerConfigs(s.ctx, []kadm.AlterConfig{
		{Name: "log.cleaner.delete.retention.ms", Value: new("5000")}, {Name: "log.cleaner.threads", Value: new("2")},
	}, 1))
}

// addAccess gives two users an ACL, a credential and a quota each, and takes those of one away.
func (s *site) addAccess() {
	acl := func(user string) *kadm.ACLBuilder {
		return kadm.NewACLs().Allow("User:" + user).AllowHosts().Topics("orders").ResourcePatternType(kadm.ACLPatternLiteral).Operations(kadm.OpRead)
	}
	setQuota := func(user string, remove bool) {
		results, err := s.admin.AlterClientQuotas(s.ctx, []kadm.AlterClientQuotaEntry{{
			Entity: kadm.ClientQuotaEntity{{Type: "user", Name: &user}},
			Ops:    []kadm.AlterClientQuotaOp{{Key: "producer_byte_rate", Value: 1e6, Remove: remove}},
		}})
		s.check(err)
		s.check(results[0].Err)
	}
	for _, user := range []string{"alice", "bob"} {
		_, aclErr := s.admin.CreateACLs(s.ctx, acl(user))
		users, err := s.admin.AlterUserSCRAMs(s.ctx, nil, []kadm.UpsertSCRAM{{User: user, Mechanism: kadm.ScramSha256, Iterations: 4096, Password: "test"}})
		s.check(aclErr, err, users.Error())
		setQuota(user, false)
	}
	_, aclErr := s.admin.DeleteACLs(s.ctx, acl("bob"))
	users, err := s.admin.AlterUserSCRAMs(s.ctx, []kadm.DeleteSCRAM{{User: "bob", Mechanism: kadm.ScramSha256}}, nil)
	s.check(aclErr, err, users.Error())
	setQuota("bob", true)
}

// expectAlice signs in to Cordwood with the password that Kafka was given, and finds the rights and the quota.
func (s *site) expectAlice() {
	signIn := func(user string) *kgo.Client {
		c, err := kgo.NewClient(kgo.SeedBrokers(s.saslAddr), kgo.SASL(scram.Auth{User: user, Pass: "test"}.AsSha256Mechanism()))
		s.check(err)
		s.Cleanup(c.Close)
		return c
	}
	topics, err := kadm.NewClient(signIn("alice")).ListTopics(s.ctx)
	if s.check(err); !slices.Equal(topics.Names(), []string{"orders"}) {
		s.Errorf("alice sees %v", topics.Names())
	}
	if err := signIn("bob").Ping(s.ctx); !errors.Is(err, kerr.SaslAuthenticationFailed) {
		s.Errorf("bob, who was removed, signs in with %v", err)
	}
	quotas, err := s.admin.DescribeClientQuotas(s.ctx, false, nil)
	if s.check(err); len(quotas) != 1 || *quotas[0].Entity[0].Name != "alice" || quotas[0].Values[0].Value != 1e6 {
		s.Errorf("the quotas are %v", quotas)
	}
}

func (s *site) useCordwood() {
	s.expect("ledger", 0, "committed", "begun in Kafka")
	s.expect("reborn", 0)
	s.expectSetting(s.cordwood, "orders", "retention.bytes", "1000000000")
	s.expectSetting(s.cordwood, "orders", "max.message.bytes", "2000000")
	s.expectSetting(s.cordwood, "reborn", "retention.ms", "-1")
	s.produce(s.client, "orders", 0, "c") // With Kafka's producer id, and the next sequence number.
	s.produce(s.connect(), "orders", 0, "d")
	s.resume("b")
	s.resume("c")
	s.check(s.begin("settled", "committed in Cordwood").EndTransaction(s.ctx, kgo.TryCommit))
	s.check(s.begin("new", "aborted in Cordwood").EndTransaction(s.ctx, kgo.TryAbort))
	s.begin("left", "left open in Cordwood")

	s.check(s.cordwood.CreateTopic("ours", 2, map[string]string{"durability": "page-cache"}), s.cordwood.CreateTopic("clash", 1, nil))
	s.grow("orders")
	s.produce(s.connect(), "ours", 1, "ours")
	s.produce(s.connect(), "orders", 3, "added")
	s.produce(s.connect(), "clash", 0, "Cordwood's")
	s.altered(s.admin.AlterTopicConfigs(s.ctx, []kadm.AlterConfig{
		{Name: "retention.bytes", Value: new("2000000000")}, {Name: "max.producer.ids", Value: new("77")},
	}, "orders"))
	s.check(s.cordwood.Await(func(conn *client.Conn) error { return conn.DeleteTopic("reborn") }))
	s.run(0, "adopt --dry-run", "Adopted already", "topic ours is unknown to Kafka", `retention.bytes is "2000000000", and in Kafka "1000000000"`)
}

func (s *site) useKafkaAgain() {
	s.expect("orders", 0, "a", "b", "c", "d")
	s.expect("reborn", 0)
	s.resume("d")
	s.produce(s.connect(), "orders", 0, "e")
	s.check(s.begin("left", "committed in Kafka").EndTransaction(s.ctx, kgo.TryCommit))
	s.expect("ledger", 0, "committed", "begun in Kafka", "committed in Cordwood", "committed in Kafka")
	s.check(s.kafka.CreateTopic("clash", 1, nil))
	s.produce(s.connect(), "clash", 0, "Kafka's")
}

func (s *site) useCordwoodAgain() {
	s.produce(s.connect(), "orders", 0, "f")
	s.expect("orders", 0, "a", "b", "c", "d", "e", "f")
	s.resume("e")
	s.check(s.begin("left", "last").EndTransaction(s.ctx, kgo.TryCommit))
	s.expect("ledger", 0, "committed", "begun in Kafka", "committed in Cordwood", "committed in Kafka", "last")
	s.expect("orders", 3, "added")
	s.expect("ours", 1, "ours")
	s.expect("clash", 0, "Kafka's")
	s.expect("reborn", 0)
	s.expectSetting(s.cordwood, "orders", "retention.bytes", "1000000000")
	s.expectSetting(s.cordwood, "orders", "max.producer.ids", "77")
}

func (s *site) grow(topic string) {
	s.Helper()
	results, err := s.admin.CreatePartitions(s.ctx, 1, topic)
	s.check(err, results.Error())
}

func (s *site) altered(results kadm.AlterConfigsResponses, err error) {
	s.Helper()
	s.check(err)
	for _, result := range results {
		s.check(result.Err)
	}
}
