package broker

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/cordwood/cordwood/internal/clientconfig"
	"github.com/cordwood/cordwood/internal/config"
	"github.com/cordwood/cordwood/internal/e2e/authority"
	"github.com/cordwood/cordwood/internal/extension"
	"github.com/cordwood/cordwood/internal/jaas"
	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/internal/peer"
	"github.com/cordwood/cordwood/internal/replica"
)

const nodeLogin = ` required username="node" password="` + planted + `"`

// planSecured has the authorizer on, and User:node as its one super user. The listener PLAINTEXT is so only in name.
func planSecured(t *testing.T, ca *authority.Authority, protocol, controllers, brokers string) *testCluster {
	dir := t.TempDir()
	return planCluster(t, 3, map[string]string{
		"listener.security.protocol.map": fmt.Sprintf("PLAINTEXT:%s,CONTROLLER:%[1]s", protocol),
		"authorizer.class.name":          config.StandardAuthorizer, "super.users": "User:node",

		"ssl.keystore.location":       writeFile(t, filepath.Join(dir, "keys.pem"), ca.Issue("node", time.Hour)),
		"ssl.truststore.certificates": ca.PEM(), "ssl.client.auth": "required", "ssl.principal.mapping.rules": "RULE:^CN=([a-z]+),O=Tests$/$1/",

		"sasl.enabled.mechanisms":            "PLAIN,SCRAM-SHA-512,OAUTHBEARER",
		"sasl.mechanism.controller.protocol": controllers, "sasl.mechanism.inter.broker.protocol": brokers,
		"sasl.jaas.config": jaas.PlainModule + nodeLogin + ` user_node="` + planted + `" user_alice="` + alicePassword + `";`,
		"listener.name.plaintext.scram-sha-512.sasl.jaas.config": "org.apache.kafka.common.security.scram.ScramLoginModule" + nodeLogin + ";",
		"sasl.scram.initial.users":                               "SCRAM-SHA-512=[name=node,password=" + planted + "]",

		"listener.name.plaintext.oauthbearer.sasl.jaas.config":  bearerModule,
		"listener.name.controller.oauthbearer.sasl.jaas.config": bearerModule,
		"sasl.oauthbearer.token.endpoint.url":                   "file://" + writeFile(t, filepath.Join(dir, "token"), ca.Token("node", nil)),
		"sasl.oauthbearer.jwks.endpoint.url":                    "file:" + writeFile(t, filepath.Join(dir, "jwks"), ca.KeySet()),
		"sasl.oauthbearer.expected.audience":                    authority.Audience, "sasl.oauthbearer.expected.issuer": authority.Issuer,
	})
}

const bearerModule = "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required;"

func TestNodesSignInToEachOtherAndOthersAreRefused(t *testing.T) {
	t.Parallel()
	for _, of := range [][3]string{{"SSL", "PLAIN", "PLAIN"}, {"SASL_PLAINTEXT", "PLAIN", "PLAIN"}, {"SASL_SSL", "PLAIN", "SCRAM-SHA-512"}, {"SASL_SSL", "OAUTHBEARER", "OAUTHBEARER"}} {
		t.Run(fmt.Sprint(of), func(t *testing.T) {
			t.Parallel()
			ca := authority.New("ca")
			c := planSecured(t, ca, of[0], of[1], of[2])
			c.start(1, 2, 3)
			as := func(user, password string) (security clientconfig.Config) {
				if strings.HasSuffix(of[0], "SSL") {
					security.TLS = ca.Client(ca.Issue(user, time.Hour))
				}
				if strings.HasPrefix(of[0], "SASL") {
					security.SASL = plain.Auth{User: user, Pass: password}.AsMechanism()
				}
				return security
			}
			client := c.client(append(as("node", planted).Options(), kgo.Dialer(nil))...)
			_, err := kadm.NewClient(client).CreateTopic(bounded(t), 1, 3, nil, "t")
			must(t, errors.Join(err, client.ProduceSync(bounded(t), &kgo.Record{Topic: "t", Value: []byte("a")}).FirstErr()))
			c.awaitValues("t", []string{"a"}, 1, 2, 3)

			alice := peer.NewPool(peer.Options{Security: func() (clientconfig.Config, error) { return as("alice", alicePassword), nil }})
			defer alice.Close()
			ctx, n := bounded(t), c.nodes[1]
			markers, err := peer.Ask[*kmsg.WriteTxnMarkersResponse](ctx, alice, n.addr, &kmsg.WriteTxnMarkersRequest{Version: 1, Markers: []kmsg.WriteTxnMarkersRequestMarker{
				{Topics: []kmsg.WriteTxnMarkersRequestMarkerTopic{{Topic: "t", Partitions: []int32{0}}}},
			}})
			must(t, err)
			for i, err := range []error{
				kerr.ErrorForCode(markers.Markers[0].Topics[0].Partitions[0].ErrorCode),
				errorOf(peer.Call(ctx, alice, n.controllerAddr, extension.Greet, extension.Greeting{})),
				errorOf(peer.Call(ctx, alice, n.controllerAddr, extension.Deliver, extension.Envelope{})),
				errorOf(peer.Call(ctx, alice, n.controllerAddr, extension.QuorumProgress, struct{}{})),
				errorOf(peer.Call(ctx, alice, n.addr, extension.Replicate, extension.ReplicateRequest{})),
				errorOf(peer.Call(ctx, alice, n.addr, extension.Introduce, struct{}{})),
			} {
				if !errors.Is(err, kerr.ClusterAuthorizationFailed) {
					t.Errorf("request %d gave %v", i, err)
				}
			}
			wantEqual(t, "a password in the log", strings.Contains(n.said.String(), planted), false)
		})
	}
}

func errorOf[T any](_ T, err error) error { return err }

func TestANodeThatCannotSignInSaysWhy(t *testing.T) {
	t.Parallel()
	wrong := jaas.PlainModule + ` required username="node" password="wrong" user_node="` + planted + `";`
	alice := jaas.PlainModule + ` required username="alice" password="` + alicePassword + `" user_node="` + planted + `";`
	c := planSecured(t, authority.New("ca"), "SASL_PLAINTEXT", "PLAIN", "PLAIN")
	c.nodes[2].settings["listener.name.plaintext.plain.sasl.jaas.config"] = wrong
	c.nodes[3].settings["listener.name.plaintext.plain.sasl.jaas.config"] = alice
	c.start(1, 2, 3)
	must(t, c.nodes[1].replicas.CreateTopics([]replica.NewTopic{{Name: "t", Assignment: [][]int32{{1, 2, 3}}}}, false)[0].Err)
	want := map[int32]string{
		2: "it refused the PLAIN credentials", 3: "User:alice lacks CLUSTER_ACTION", 4: "it refused the PLAIN credentials", 5: "security.protocol",
	}
	maps.Copy(c.add(4, "broker").settings, map[string]string{"sasl.jaas.config": wrong})
	maps.Copy(c.add(5, "broker").settings, map[string]string{"listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:SSL"})
	ctx, giveUp := context.WithCancel(t.Context())
	failed := make(chan error, 2)
	for _, id := range []int32{4, 5} {
		go func() { failed <- c.tryStart(ctx, id) }()
	}
	for id, text := range want {
		eventually(t, fmt.Sprintf("node %d says %q", id, text), func() bool { return strings.Contains(c.nodes[id].said.String(), text) })
	}
	giveUp()
	for range 2 {
		wantEqual(t, "whether a start was given up", errors.Is(<-failed, context.Canceled), true)
	}
	wantEqual(t, "lines about it", strings.Count(c.nodes[2].said.String(), want[2]), 1)

	scram := planSecured(t, authority.New("ca"), "SASL_PLAINTEXT", "SCRAM-SHA-512", "PLAIN")
	if err := scram.tryStart(t.Context(), 1); err == nil || !strings.Contains(err.Error(), "cannot be SCRAM") {
		t.Errorf("SCRAM for the controller listener gave %v", err)
	}
}

func TestClientsCannotCrowdAFollowerOut(t *testing.T) {
	t.Parallel()
	c := startCluster(t, map[string]string{"max.connections": "4"})
	c.createWith("t", []int32{1, 2})
	c.stop(2)
	c.produce("t", "a")
	// Clients take every seat.
	var seats []line
	eventually(t, "a client is turned away", func() bool {
		conn, err := net.Dial("tcp", c.nodes[1].addr)
		must(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		if l := (line{Conn: conn, t: t}); l.isServed() {
			seats = append(seats, l)
			return false
		}
		return len(seats) == 4
	})
	_, err := c.nodes[1].replicas.Commit(metadata.SetQuota{Entity: everyClient(t), Key: metadata.ConsumerByteRate, Value: 1})
	must(t, err)
	c.start(2)
	c.awaitValues("t", []string{"a"}, 2)
	c.awaitInSync("t", 2)
}

func everyClient(t *testing.T) (entity metadata.QuotaEntity) {
	must(t, entity.Add("client-id", nil))
	return entity
}
