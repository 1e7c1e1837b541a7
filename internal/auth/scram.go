package auth

import (
	"context"
	"crypto/hkdf"
	"crypto/hmac"
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/base64"
	"strings"

	"github.com/xdg-go/scram"

	"github.com/cordwood/cordwood/internal/metadata"
)

const (
	// maxScramBytes is far above a name, two nonces and a proof.
	maxScramBytes = 8 << 10
	// Kafka's tools make salts of these letters, and so does this package.
	saltLetters = "0123456789abcdefghijklmnopqrstuvwxyz"
	saltBytes   = 25
)

// scramExchange is the server's side of RFC 5802. An unknown user gets as far as a known one with a
// wrong password. The library's errors quote the client's messages, so they are dropped.
type scramExchange struct {
	mechanism    string
	image        func() *metadata.Image
	conversation *scram.ServerConversation
	credential   metadata.SetCredential
	known        bool
	// clientFirst and serverFirst are the messages so far.
	clientFirst, serverFirst string
}

func newScramExchange(mechanism string, image func() *metadata.Image) *scramExchange {
	e := &scramExchange{mechanism: mechanism, image: image}
	server, _ := scram.HashGeneratorFcn(metadata.ScramHash(mechanism)).NewServer(func(user string) (scram.StoredCredentials, error) {
		e.credential, e.known = credentialOrDecoy(image(), user, mechanism)
		return scram.StoredCredentials{
			KeyFactors: scram.KeyFactors{Salt: string(e.credential.Salt), Iters: int(e.credential.Iterations)},
			StoredKey:  e.credential.StoredKey, ServerKey: e.credential.ServerKey,
		}, nil
	}) // It has no way to fail.
	e.conversation = server.WithNonceGenerator(rand.Text).NewConversation()
	return e
}

func (e *scramExchange) step(_ context.Context, message string) (step, *failure) {
	if len(message) > maxScramBytes {
		return step{}, malformed(e.mechanism)
	}
	reply, err := e.conversation.Step(message)
	if e.serverFirst == "" {
		if err != nil {
			return step{}, malformed(e.mechanism)
		}
		e.clientFirst, e.serverFirst = message, reply
		return step{reply: reply}, nil
	}
	proven := err == nil && e.conversation.Valid()
	if !proven {
		reply, proven = e.finishWithRepeatedNonce(message)
	}
	user := e.conversation.Username()
	// A client can draw an exchange out until after its password has been changed or deleted.
	latest, _ := e.image().Credential(user, e.mechanism)
	if !proven || !e.known || !hmac.Equal(latest.StoredKey, e.credential.StoredKey) {
		return step{}, wrongPassword(user, e.known)
	}
	return step{reply: reply, user: user}, actingAs(user, e.conversation.AuthzID())
}

// finishWithRepeatedNonce serves librdkafka before 2.6.1, which writes its own nonce once more before
// the agreed one. The proof still covers the server's nonce, so it cannot be replayed.
func (e *scramExchange) finishWithRepeatedNonce(clientFinal string) (serverFinal string, proven bool) {
	bare, isPlain := strings.CutPrefix(e.clientFirst, "n,,")
	if !isPlain {
		return "", false
	}
	clientNonce := strings.Split(bare, ",")[1]
	agreedNonce, _, _ := strings.Cut(strings.TrimPrefix(e.serverFirst, "r="), ",")
	withoutProof := "c=biws," + clientNonce + agreedNonce
	encoded, matches := strings.CutPrefix(clientFinal, withoutProof+",p=")
	clientKey, err := base64.StdEncoding.DecodeString(encoded)
	if !matches || err != nil || len(clientKey) != len(e.credential.StoredKey) {
		return "", false
	}
	newHash := metadata.ScramHash(e.mechanism)
	sign := func(key []byte) []byte {
		mac := hmac.New(newHash, key)
		mac.Write([]byte(bare + "," + e.serverFirst + "," + withoutProof))
		return mac.Sum(nil)
	}
	subtle.XORBytes(clientKey, clientKey, sign(e.credential.StoredKey))
	storedKey := newHash()
	storedKey.Write(clientKey)
	if !hmac.Equal(storedKey.Sum(nil), e.credential.StoredKey) {
		return "", false
	}
	return "v=" + base64.StdEncoding.EncodeToString(sign(e.credential.ServerKey)), true
}

// credentialOrDecoy makes up a credential for a user who has none. Its salt and iterations look like
// those of the first real user, and stay the same from one attempt, start or broker to the next.
func credentialOrDecoy(image *metadata.Image, user, mechanism string) (_ metadata.SetCredential, known bool) {
	model := metadata.SetCredential{Iterations: metadata.MinIterations, Salt: []byte(saltLetters[:saltBytes])}
	for first := range image.Credentials() {
		model = first
		break
	}
	salt, _ := hkdf.Key(sha256.New, model.ServerKey, nil, mechanism+" "+user, len(model.Salt)) // No salt is too long for it.
	if strings.Trim(string(model.Salt), saltLetters) == "" {
		spell(salt)
	}
	decoy := metadata.NewCredential(user, mechanism, model.Iterations, salt, []byte(rand.Text()))
	if credential, known := image.Credential(user, mechanism); known {
		return credential, true
	}
	return decoy, false
}

func spell(salt []byte) {
	for i, b := range salt {
		salt[i] = saltLetters[int(b)%len(saltLetters)]
	}
}

// saltPassword takes the password as UTF-8 without SASLprep, as Kafka does.
func saltPassword(mechanism, password string, salt []byte, iterations int32) []byte {
	newHash := metadata.ScramHash(mechanism)
	salted, err := pbkdf2.Key(newHash, password, salt, int(iterations), newHash().Size())
	if err != nil {
		return []byte(rand.Text()) // Only FIPS mode refuses a salt, and then no password matches.
	}
	return salted
}

func checkScramPassword(image *metadata.Image, mechanism, user, password string) (known, right bool) {
	want, known := credentialOrDecoy(image, user, mechanism)
	got := metadata.NewCredential(user, mechanism, want.Iterations, want.Salt, saltPassword(mechanism, password, want.Salt, want.Iterations))
	return known, hmac.Equal(got.StoredKey, want.StoredKey) && known
}
