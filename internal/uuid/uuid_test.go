package uuid

import (
	"strings"
	"testing"
)

func TestKafkasSpelling(t *testing.T) {
	for text, id := range map[string][16]byte{
		"AAAAAAAAAAAAAAAAAAAAAQ": {15: 1}, // The id of __cluster_metadata.
		"-_8AAAAAAAAAAAAAAAAAAA": {0xfb, 0xff},
	} {
		if got, err := Parse(text); err != nil || got != id || String(id) != text {
			t.Errorf("%s parses as %x (%v), and %x is spelled %s", text, got, err, id, String(id))
		}
	}
}

func TestNewIDsAreDistinctAndUsable(t *testing.T) {
	seen := map[[16]byte]bool{}
	for range 2000 {
		id := New()
		if seen[id] || [8]byte(id[:8]) == [8]byte{} || strings.HasPrefix(String(id), "-") {
			t.Fatalf("%s is repeated, reserved or like a flag", String(id))
		}
		seen[id] = true
	}
}

func TestParseRefusesOtherText(t *testing.T) {
	for _, text := range []string{
		"", "AAAAAAAAAAAAAAAAAAAAA", "AAAAAAAAAAAAAAAAAAAAAQ==", "+/8AAAAAAAAAAAAAAAAAAA", "AAAAAAAAAAAAAAAAAAAA\r\n",
		"123e4567-e89b-12d3-a456-426614174000", strings.Repeat("\x1b", 1000),
	} {
		if _, err := Parse(text); err == nil || len(err.Error()) > 300 || strings.ContainsAny(err.Error(), "\x1b\n") {
			t.Errorf("%.40q gives the error %q", text, err)
		}
	}
}
