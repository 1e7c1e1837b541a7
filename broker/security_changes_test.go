package broker

import (
	"cmp"
	"errors"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

func TestCredentialThatIsDeletedDuringASignInFailsIt(t *testing.T) {
	t.Parallel()
	s := startSecured(t, nil)
	s.admitAlice()
	l := s.dial("SASL_PLAINTEXT")
	must(t, l.handshake(1, "SCRAM-SHA-256"))
	session, first, err := scram.Auth{User: "alice", Pass: alicePassword}.AsSha256Mechanism().Authenticate(t.Context(), "")
	must(t, err)
	_, final, err := session.Challenge(l.ask(&kmsg.SASLAuthenticateRequest{SASLAuthBytes: first}).(*kmsg.SASLAuthenticateResponse).SASLAuthBytes)
	must(t, err)

	altered, err := s.admin.AlterUserSCRAMs(bounded(t), []kadm.DeleteSCRAM{{User: "alice", Mechanism: kadm.ScramSha256}}, nil)
	must(t, cmp.Or(err, altered.Error()))
	if _, err := l.authenticate(string(final)); !errors.Is(err, kerr.SaslAuthenticationFailed) {
		t.Errorf("got %v", err)
	}
}

func TestChangesToACLsAreLoggedAndUnenforcedOnesWarn(t *testing.T) {
	t.Parallel()
	s := startSecured(t, nil)
	s.admitAlice()
	_, err := s.admin.DeleteACLs(bounded(t), kadm.NewACLs().Allow().AllowHosts().Topics("alices").
		ResourcePatternType(kadm.ACLPatternLiteral).Operations(kadm.OpWrite))
	must(t, err)
	must(t, s.Close())
	delete(s.options.Settings, "authorizer.class.name")
	s.run(t)
	for _, want := range []string{
		`"created an ACL" by=User:admin`, `"deleted an ACL" by=User:admin`, "ACLs are stored but not enforced",
		"permission=ALLOW principal=User:alice host=127.0.0.1 operation=READ resource_type=TOPIC pattern=LITERAL resource=alices",
	} {
		if !strings.Contains(s.log.String(), want) {
			t.Errorf("want %s in\n%s", want, s.log)
		}
	}
}

func TestReloadOfAControllerListenerThatTheNodeLacksIsRefused(t *testing.T) {
	t.Parallel()
	c := planCluster(t, 1, nil)
	c.add(2, "broker")
	c.start(1, 2)
	answers, err := c.admin().AlterBrokerConfigs(bounded(t), []kadm.AlterConfig{{Name: "listener.name.controller.ssl.keystore.type", Value: new("PEM")}}, 2)
	if must(t, err); !strings.Contains(answers[0].ErrMessage, "has no listener") {
		t.Errorf("got %+v", answers)
	}
}
