package auth

import (
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/cordwood/cordwood/internal/metadata"
)

// The syntax is that of kafka-storage's --add-scram. A value in quotes may hold commas and brackets.
var (
	initialEntry = regexp.MustCompile(`^\s*(SCRAM-SHA-(?:256|512))\s*=\s*\[((?:"[^"]*"|[^\]"])*)\]\s*(?:,|$)`)
	initialField = regexp.MustCompile(`^\s*(name|password|iterations|salt|saltedpassword)\s*=\s*(?:"([^"]*)"\s*|([^,"]*))(?:,|$)`)
)

// initialUser has a password or a saltedPassword.
type initialUser struct {
	name, mechanism, password string
	iterations                int32
	salt, saltedPassword      []byte
}

func parseInitialUsers(text string) (users []initialUser, _ error) {
	for strings.TrimSpace(text) != "" {
		entry := initialEntry.FindStringSubmatch(text)
		if entry == nil {
			return nil, fmt.Errorf("entry %d is not like SCRAM-SHA-512=[name=admin,password=secret]", len(users)+1)
		}
		user, err := parseInitialUser(entry[1], entry[2])
		if err != nil {
			return nil, fmt.Errorf("entry %d: %w", len(users)+1, err)
		}
		users, text = append(users, user), text[len(entry[0]):]
	}
	return users, nil
}

func parseInitialUser(mechanism, text string) (initialUser, error) {
	fields := map[string]string{"iterations": strconv.Itoa(metadata.MinIterations)}
	for text != "" {
		field := initialField.FindStringSubmatch(text)
		if field == nil {
			return initialUser{}, errors.New("it can have only name, password, iterations, salt and saltedpassword; put a value with a comma in quotes")
		}
		fields[field[1]], text = field[2]+strings.TrimSpace(field[3]), text[len(field[0]):]
	}
	iterations, err := strconv.ParseInt(fields["iterations"], 10, 32)
	salt, saltErr := base64.StdEncoding.DecodeString(fields["salt"])
	salted, saltedErr := base64.StdEncoding.DecodeString(fields["saltedpassword"])
	switch {
	case fields["name"] == "" || (fields["password"] == "") == (fields["saltedpassword"] == ""):
		return initialUser{}, errors.New("it needs a name, and either a password or a saltedpassword")
	case err != nil || iterations < metadata.MinIterations || iterations > metadata.MaxIterations:
		return initialUser{}, fmt.Errorf("the iterations must be from %d to %d", metadata.MinIterations, metadata.MaxIterations)
	case saltErr != nil || saltedErr != nil:
		return initialUser{}, errors.New("salt and saltedpassword must be base64")
	case len(salted) > 0 && (len(salt) == 0 || len(salted) != metadata.ScramHash(mechanism)().Size()):
		return initialUser{}, fmt.Errorf("a saltedpassword must be one of %s, and needs its salt", mechanism)
	}
	return initialUser{fields["name"], mechanism, fields["password"], int32(iterations), salt, salted}, nil
}

func (u initialUser) credential() metadata.SetCredential {
	if len(u.salt) == 0 {
		u.salt = make([]byte, saltBytes)
		rand.Read(u.salt)
		spell(u.salt)
	}
	if u.password != "" {
		u.saltedPassword = saltPassword(u.mechanism, u.password, u.salt, u.iterations)
	}
	return metadata.NewCredential(u.name, u.mechanism, u.iterations, u.salt, u.saltedPassword)
}
