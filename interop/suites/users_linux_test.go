package suites

import (
	"crypto/pbkdf2"
	"crypto/sha256"
	"crypto/sha512"
	"hash"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/e2e/client"
)

// listenerSettings give both brokers the SASL listener and the PLAIN user that kafka-go's suite expects.
var listenerSettings = []string{
	"listeners=PLAINTEXT://" + brokerAddr + ",SASL_PLAINTEXT://" + saslAddr + ",CONTROLLER://127.0.0.1:9099",
	"advertised.listeners=PLAINTEXT://" + brokerAddr + ",SASL_PLAINTEXT://" + saslAddr,
	"listener.security.protocol.map=PLAINTEXT:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT",
	"node.id=1", "controller.listener.names=CONTROLLER", "controller.quorum.voters=1@127.0.0.1:9099",
	"sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
	jaasLine("plain", `plain.PlainLoginModule required user_adminplain="admin-secret";`),
	jaasLine("scram-sha-256", "scram.ScramLoginModule required;"),
	jaasLine("scram-sha-512", "scram.ScramLoginModule required;"),
}

func jaasLine(mechanism, login string) string {
	return "listener.name.sasl_plaintext." + mechanism + ".sasl.jaas.config=org.apache.kafka.common.security." + login
}

// createUsers makes the SCRAM users of kafka-go's suite. It cannot use kadm, whose goroutines would dial
// from outside the namespace.
func createUsers(conn *client.Conn) error {
	const iterations, salt = 4096, "salt"
	request, response := kmsg.NewPtrAlterUserSCRAMCredentialsRequest(), kmsg.NewPtrAlterUserSCRAMCredentialsResponse()
	for i, bits := range []string{"256", "512"} {
		newHash := []func() hash.Hash{sha256.New, sha512.New}[i]
		salted, err := pbkdf2.Key(newHash, "admin-secret-"+bits, []byte(salt), iterations, newHash().Size())
		if err != nil {
			return err
		}
		request.Upsertions = append(request.Upsertions, kmsg.AlterUserSCRAMCredentialsRequestUpsertion{
			Name: "adminscram" + bits, Mechanism: int8(i + 1), Iterations: iterations, Salt: []byte(salt), SaltedPassword: salted,
		})
	}
	if err := conn.Call(request, response); err != nil {
		return err
	}
	for _, result := range response.Results {
		if err := kerr.ErrorForCode(result.ErrorCode); err != nil {
			return err
		}
	}
	return nil
}
