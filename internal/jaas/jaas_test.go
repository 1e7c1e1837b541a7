package jaas

import (
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/cordwood/cordwood/internal/fuzzing"
)

func TestLinesAsPeopleWriteThem(t *testing.T) {
	for line, want := range map[string]map[string]string{
		`M required;`: {},
		`M required username="admin" password="a b;c=d" user_bob='it"s';`:       {"username": "admin", "password": "a b;c=d", "user_bob": `it"s`},
		"M REQUIRED\n\tuser_a = \"x\" // note\n /* old=\"y\" */ debug=true ;\n": {"user_a": "x", "debug": "true"},
		`M optional "user_a@b.c"="q\"\\\n\101é" user_x-1="";`:                   {"user_a@b.c": "q\"\\\nAé", "user_x-1": ""},
		`M required a="1"b="//2";`:                                              {"a": "1", "b": "//2"},
	} {
		if got, err := Parse(line); err != nil || got.Module != "M" || !maps.Equal(got.Options, want) {
			t.Errorf("%s: got %q, %v", line, got, err)
		}
	}
}

func TestErrorsNameTheCauseAndQuoteNothing(t *testing.T) {
	for line, want := range map[string]string{
		``:                                    "must start with",
		`hunter2`:                             "must start with",
		`M password="hunter2";`:               "must start with",
		`M required password="hunter2"`:       "end with a semicolon",
		`M required password="hunter2;`:       "not closed",
		`M required a="b" hunter2;`:           "option number 2",
		`M required password=“hunter2”;`:      "typographic",
		`M required a="b"; hunter2 required;`: "only one login module",
	} {
		if _, err := Parse(line); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v, want %q", line, err, want)
		}
	}
}

// FuzzParse checks that whatever is read can be written out and read again.
func FuzzParse(f *testing.F) {
	f.Add(`M required a="b\"\101" /* c */ d='e' f=g; // h`)
	escape := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`).Replace
	f.Fuzz(func(t *testing.T, line string) {
		fuzzing.Bound(t, fuzzing.SmallBytes, []byte(line))
		login, err := Parse(line)
		if err != nil {
			return
		}
		again := `"` + escape(login.Module) + `" required`
		for name, value := range login.Options {
			again += fmt.Sprintf(` "%s"="%s"`, escape(name), escape(value))
		}
		if got, err := Parse(again + ";"); err != nil || got.Module != login.Module || !maps.Equal(got.Options, login.Options) {
			t.Errorf("%q became %q, %v", login, got, err)
		}
	})
}
