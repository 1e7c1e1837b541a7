package auth

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"strings"

	"github.com/cordwood/cordwood/internal/config"
)

// plainUsers holds the digest of each user's password, so that a comparison takes the same time
// whatever its length.
type plainUsers map[string][sha256.Size]byte

func newPlainUsers(login map[string]string) plainUsers {
	users := plainUsers{}
	for option, password := range login {
		if user, isUser := strings.CutPrefix(option, "user_"); isUser && user != "" && password != "" {
			users[user] = sha256.Sum256([]byte(password))
		}
	}
	return users
}

// step reads the one message of RFC 4616.
func (u plainUsers) step(_ context.Context, message string) (step, *failure) {
	if strings.Count(message, "\x00") != 2 {
		return step{}, malformed(config.Plain)
	}
	fields := strings.Split(message, "\x00")
	if known, right := u.check(fields[1], fields[2]); !right {
		return step{}, wrongPassword(fields[1], known)
	}
	return step{user: fields[1]}, actingAs(fields[1], fields[0])
}

func (u plainUsers) check(user, password string) (known, right bool) {
	want, known := u[user]
	got := sha256.Sum256([]byte(password))
	return known, subtle.ConstantTimeCompare(got[:], want[:]) == 1 && known
}
