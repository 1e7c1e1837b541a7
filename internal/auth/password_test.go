package auth

import (
	"crypto/hmac"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/base64"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/xdg-go/scram"

	"github.com/cordwood/cordwood/internal/config"
	"github.com/cordwood/cordwood/internal/e2e/authority"
	"github.com/cordwood/cordwood/internal/fuzzing"
	"github.com/cordwood/cordwood/internal/jaas"
)

var passwordUsers = []string{
	"sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
	"sasl.jaas.config=" + jaas.PlainModule + ` required username="broker" password="own" user_alice="pencil" user_empty="";`,
	`sasl.scram.initial.users=SCRAM-SHA-256=[name=alice,password=pencil,iterations=8192], SCRAM-SHA-256=[name="a,=b",password="x],y"],` +
		// The example of RFC 7677, whose password is pencil.
		`SCRAM-SHA-256=[name=user,salt="W22ZaJ0SNY7soEsUEjb6gQ==",saltedpassword="xKSVEDI6tPlSysH6mUQZOeeOp01r6B3fcJbodRPcYV0="]`,
}

const invalidPassword = "Invalid username or password"

func TestPlain(t *testing.T) {
	f := open(t, "SASL_PLAINTEXT", passwordUsers...)
	for message, want := range map[string]string{
		"|alice|pencil": "User:alice", "alice|alice|pencil": "User:alice", "bob|alice|pencil": "act as another user",
		"|alice|penci": invalidPassword, "|alice|": invalidPassword, "|hunter2|pencil": invalidPassword, "||": invalidPassword,
		"|broker|own": invalidPassword, "|empty|": invalidPassword, "alice|pencil": "not one of PLAIN", "|alice|pencil|": "not one of PLAIN",
	} {
		if got := f.send(t, config.Plain, strings.ReplaceAll(message, "|", "\x00")); !strings.Contains(got, want) {
			t.Errorf("%s: got %s, want %s", message, got, want)
		}
	}
	if f.logged(`user=alice reason="wrong password"`) != 2 || f.logged("hunter2")+f.logged("penci") > 0 {
		t.Errorf("the log is\n%s", &f.log)
	}
}

func TestFailuresAreLoggedSparingly(t *testing.T) {
	f := open(t, "SASL_PLAINTEXT", passwordUsers...)
	const attempts = 2000
	for range attempts {
		f.send(t, config.Plain, "")
	}
	if lines := f.logged("a sign-in failed"); lines == 0 || lines > attempts/10 {
		t.Errorf("%d lines", lines)
	}
}

// scramSignIn returns the server's first message, and the principal or the error.
func (f *fixture) scramSignIn(t *testing.T, user, password, actAs string) (serverFirst, outcome string) {
	client, err := scram.SHA256.NewClientUnprepped(user, password, actAs)
	must(t, err)
	conversation, exchange := client.NewConversation(), f.begin(t, config.ScramSHA256)
	message, err := conversation.Step("")
	must(t, err)
	first, _, err := exchange.Step(t.Context(), []byte(message))
	must(t, err)
	message, err = conversation.Step(string(first))
	must(t, err)
	final, identity, err := exchange.Step(t.Context(), []byte(message))
	if err != nil {
		return string(first), err.Error()
	}
	_, err = conversation.Step(string(final))
	must(t, err)
	return string(first), identity.Principal
}

func TestScram(t *testing.T) {
	f := open(t, "SASL_PLAINTEXT", passwordUsers...)
	for _, test := range [][4]string{
		{"alice", "pencil", "", "User:alice"}, {"a,=b", "x],y", "", "User:a,=b"}, {"user", "pencil", "", "User:user"},
		{"alice", "pen", "", invalidPassword}, {"alice", "pencil", "a=user", "act as another user"},
	} {
		if _, got := f.scramSignIn(t, test[0], test[1], test[2]); !strings.Contains(got, test[3]) {
			t.Errorf("%q: got %s", test, got)
		}
	}
}

func TestScramDoesNotTellWhoExists(t *testing.T) {
	f := open(t, "SASL_PLAINTEXT", passwordUsers[0], passwordUsers[1], "sasl.scram.initial.users=SCRAM-SHA-256=[name=alice,password=p,iterations=5000]")
	salts := map[string]string{}
	_, wantOutcome := f.scramSignIn(t, "alice", "wrong", "")
	for _, user := range []string{"alice", "nobody", "nobody", "another"} {
		first, outcome := f.scramSignIn(t, user, "wrong", "")
		fields := strings.Split(first, ",")
		salt, err := base64.StdEncoding.DecodeString(fields[1][2:])
		if err != nil || outcome != wantOutcome || fields[2] != "i=5000" || !regexp.MustCompile(`^[0-9a-z]{25}$`).Match(salt) {
			t.Errorf("%s got %s, and then %s", user, first, outcome)
		}
		salts[string(salt)] = user
	}
	if len(salts) != 3 {
		t.Errorf("each name should keep a salt of its own: %v", salts)
	}
}

func TestScramOfOldLibrdkafka(t *testing.T) {
	f := open(t, "SASL_PLAINTEXT", passwordUsers...)
	credential, _ := f.image.Credential("alice", config.ScramSHA256)
	sign := func(key []byte, text string) []byte {
		mac := hmac.New(sha256.New, key)
		mac.Write([]byte(text))
		return mac.Sum(nil)
	}
	for _, test := range []struct {
		before, password string
		accepted         bool
	}{{"mine", "pencil", true}, {"mine", "pen", false}, {"other", "pencil", false}} {
		exchange := f.begin(t, config.ScramSHA256)
		first, _, err := exchange.Step(t.Context(), []byte("n,,n=alice,r=mine"))
		must(t, err)
		final := "c=biws,r=" + test.before + strings.Split(string(first), ",")[0][2:]
		transcript := "n=alice,r=mine," + string(first) + "," + final
		proof := sign(saltPassword(config.ScramSHA256, test.password, credential.Salt, credential.Iterations), "Client Key")
		subtle.XORBytes(proof, proof, sign(credential.StoredKey, transcript))
		reply, _, err := exchange.Step(t.Context(), []byte(final+",p="+base64.StdEncoding.EncodeToString(proof)))
		if accepted := string(reply) == "v="+base64.StdEncoding.EncodeToString(sign(credential.ServerKey, transcript)); accepted != test.accepted {
			t.Errorf("%+v: got %q, %v", test, reply, err)
		}
	}
}

func TestBadInitialUsersAreNotQuoted(t *testing.T) {
	for text, want := range map[string]string{
		"hunter2": "entry 1 is not like",
		"SCRAM-SHA-256=[name=a,password=b],PLAIN=[hunter2]":        "entry 2 is not like",
		"SCRAM-SHA-256=[name=a,password=x,hunter2]":                "in quotes",
		"SCRAM-SHA-256=[password=hunter2]":                         "needs a name",
		"SCRAM-SHA-256=[name=a,password=hunter2,iterations=1]":     "from 4096 to 16384",
		"SCRAM-SHA-256=[name=a,saltedpassword=hunter2]":            "base64",
		"SCRAM-SHA-256=[name=a,salt=AAAA,saltedpassword=hunter22]": "must be one of SCRAM-SHA-256",
	} {
		if _, err := parseInitialUsers(text); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}

func FuzzInitialUsers(f *testing.F) {
	f.Add(strings.TrimPrefix(passwordUsers[2], "sasl.scram.initial.users="))
	f.Fuzz(func(t *testing.T, text string) {
		fuzzing.Bound(t, fuzzing.SmallBytes, []byte(text))
		users, _ := parseInitialUsers(text)
		for _, user := range users {
			if user.name == "" || user.password == "" && len(user.saltedPassword) == 0 {
				t.Errorf("accepted %+v", user)
			}
		}
	})
}

// FuzzMessages checks that no two messages sign anyone in without a secret.
func FuzzMessages(f *testing.F) {
	keys := write(f, filepath.Join(f.TempDir(), "keys"), authority.New("real").KeySet())
	gate := open(f, "SASL_PLAINTEXT", append(tokenSettings("file:"+keys),
		"sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER",
		"sasl.jaas.config="+jaas.PlainModule+` required user_alice="`+authority.New("random").Token("password", nil)+`";`,
		"sasl.scram.initial.users=SCRAM-SHA-256=[name=alice,password=pencil]")...)
	f.Add("\x00alice\x00guess", "")
	f.Add("n,,n=alice,r=abc", "c=biws,r=abcabc,p=AAAA")
	f.Add(bearer(authority.New("real").Token("alice", nil)), "\x01")
	f.Fuzz(func(t *testing.T, first, second string) {
		fuzzing.Bound(t, fuzzing.SmallBytes, []byte(first), []byte(second))
		for _, mechanism := range gate.Mechanisms() {
			exchange := gate.begin(t, mechanism)
			_, identity, err := exchange.Step(t.Context(), []byte(first))
			if err == nil && identity == nil {
				_, identity, err = exchange.Step(t.Context(), []byte(second))
			}
			if err == nil {
				t.Errorf("%s let in %v", mechanism, identity)
			}
		}
	})
}
