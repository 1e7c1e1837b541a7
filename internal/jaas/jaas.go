// Package jaas reads the value of sasl.jaas.config.
package jaas

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
)

// Kafka's login modules.
const (
	PlainModule       = "org.apache.kafka.common.security.plain.PlainLoginModule"
	ScramModule       = "org.apache.kafka.common.security.scram.ScramLoginModule"
	OAuthBearerModule = "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule"
)

// Login is one login module with its options, whose values are secrets.
type Login struct {
	Module  string
	Options map[string]string
}

// Parse reads `MODULE required NAME="VALUE" ...;` as Kafka does. Its errors quote nothing of the
// line, since after a misplaced quote any part of it may be a password.
func Parse(line string) (Login, error) {
	tokens, err := split(line)
	if err != nil {
		return Login{}, err
	}
	if len(tokens) < 2 || tokens[0].sign != 0 ||
		!slices.Contains([]string{"required", "requisite", "sufficient", "optional"}, strings.ToLower(tokens[1].text)) {
		return Login{}, errors.New(`it must start with a login module and "required", as in ` + PlainModule + " required")
	}
	login := Login{Module: tokens[0].text, Options: map[string]string{}}
	tokens = tokens[2:]
	for number := 1; len(tokens) > 0 && tokens[0].sign != ';'; number++ {
		if len(tokens) < 3 || tokens[0].sign != 0 || tokens[1].sign != '=' || tokens[2].sign != 0 {
			return Login{}, fmt.Errorf(`its option number %d is not NAME="VALUE"`, number)
		}
		login.Options[tokens[0].text], tokens = tokens[2].text, tokens[3:]
	}
	switch {
	case len(tokens) == 0:
		return Login{}, errors.New("it must end with a semicolon; in a file, end each line before the last with a backslash")
	case len(tokens) > 1:
		return Login{}, errors.New("something follows its semicolon, and only one login module is allowed")
	}
	return login, nil
}

// token is a sign, which is = or ;, or else a word or a quoted string.
type token struct {
	sign byte
	text string
}

func split(line string) (tokens []token, err error) {
	for {
		line = strings.TrimLeftFunc(line, unicode.IsSpace)
		var next token
		switch {
		case line == "":
			return tokens, nil
		case strings.HasPrefix(line, "//"):
			_, line, _ = strings.Cut(line, "\n")
			continue
		case strings.HasPrefix(line, "/*"):
			_, line, _ = strings.Cut(line[2:], "*/")
			continue
		case line[0] == '=' || line[0] == ';':
			next.sign, line = line[0], line[1:]
		case line[0] == '"' || line[0] == '\'':
			if next.text, line, err = unquote(line); err != nil {
				return nil, err
			}
		default:
			end := strings.IndexFunc(line+" ", func(r rune) bool { return unicode.IsSpace(r) || strings.ContainsRune(`=;"'`, r) })
			if next.text, line = line[:end], line[end:]; strings.ContainsAny(next.text, "“”‘’") {
				return nil, errors.New(`it has typographic quotes: write " instead`)
			}
		}
		tokens = append(tokens, next)
	}
}

// unquote reads the string that line starts with. The escapes are those of Java's StreamTokenizer.
func unquote(line string) (text, rest string, err error) {
	var out strings.Builder
	for i := 1; i < len(line) && line[i] != '\n'; i++ {
		switch {
		case line[i] == line[0]:
			return out.String(), line[i+1:], nil
		case line[i] != '\\' || i+1 == len(line):
			out.WriteByte(line[i])
		case isOctal(line[i+1]):
			var code rune
			for digits := 0; digits < 3 && code < 0o40 && i+1 < len(line) && isOctal(line[i+1]); digits++ {
				i++
				code = code<<3 | rune(line[i]-'0')
			}
			out.WriteRune(code)
		default:
			i++
			if control := strings.IndexByte("abfnrtv", line[i]); control >= 0 {
				out.WriteByte("\a\b\f\n\r\t\v"[control])
			} else {
				out.WriteByte(line[i])
			}
		}
	}
	return "", "", errors.New("one of its quotes is not closed")
}

func isOctal(b byte) bool { return '0' <= b && b <= '7' }
