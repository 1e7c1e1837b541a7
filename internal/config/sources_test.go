package config

import (
	"encoding/binary"
	"maps"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/cordwood/cordwood/internal/fuzzing"
)

const cleanFile = "log.dirs=/données/a,/b\n# A comment.\nnum.partitions=3\n"

func asUTF16(text string, order binary.AppendByteOrder) string {
	var data []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		data = order.AppendUint16(data, unit)
	}
	return string(data)
}

func TestUntidyFileReadsAsACleanOne(t *testing.T) {
	replace := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(cleanFile) }
	want := pairs("log.dirs=/données/a,/b", "num.partitions=3")
	for name, text := range map[string]string{
		"clean":               cleanFile,
		"CRLF":                replace("\n", "\r\n"),
		"CR":                  replace("\n", "\r"),
		"BOM":                 "\ufeff" + cleanFile,
		"BOM in the middle":   replace("num", "\ufeffnum"),
		"colons":              replace("=", ": "),
		"spaces for equals":   replace("=", " "),
		"spaces around":       "  " + replace("=", " = ", "\n", " \t\n  "),
		"no-break spaces":     replace("=", "\u00a0=\u00a0"),
		"no final newline":    strings.TrimSpace(cleanFile),
		"continued line":      replace(",", ",\\ \r\n    "),
		"escape":              replace("é", `\u00e9`),
		"bang comment":        replace("#", "!"),
		"repeated key":        "num.partitions=1\n" + cleanFile,
		"ISO 8859-1":          replace("é", "\xe9"),
		"UTF-16 with BOM":     asUTF16("\ufeff"+cleanFile, binary.LittleEndian),
		"UTF-16 BE":           asUTF16(cleanFile, binary.BigEndian),
		"end-of-file control": cleanFile + "\x1a",
	} {
		if got, err := parseProperties([]byte(text)); err != nil || !maps.Equal(got, want) {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
}

func TestWhatIsNoSettingsFileIsRefused(t *testing.T) {
	for want, path := range map[string]string{
		"it is not text": fileOf(t, "\x7fELF\x00\x00"),
		"larger than":    fileOf(t, strings.Repeat("#", maxFileBytes+1)),
		"is a directory": t.TempDir(),
		"Line 2":         fileOf(t, "a=b", `log.dirs=C:\users`),
	} {
		if _, err := Load(Sources{File: path}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

// FuzzLoad checks that any file gives settings that a broker can start on, or a one-line error.
func FuzzLoad(f *testing.F) {
	f.Add([]byte(cleanFile))
	f.Add([]byte("listeners=A://[::1]:1\nlistener.security.protocol.map=A:PLAINTEXT\nlog.roll.hours=9\\"))
	f.Fuzz(func(t *testing.T, data []byte) {
		fuzzing.Bound(t, fuzzing.SmallBytes, data)
		b, err := Load(Sources{File: fileOf(t, string(data))})
		if err != nil {
			if strings.ContainsAny(err.Error(), "\n\x1b") {
				t.Errorf("the error is not one line of text: %q", err)
			}
		} else if _, err := (Layers{Static: b}).LogConfig(nil); err != nil || len(b.Listeners) == 0 || len(b.Storage.Dirs) == 0 {
			t.Errorf("got %+v, %v", b, err)
		}
	})
}
