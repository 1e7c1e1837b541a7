package config

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/magiconair/properties"
)

const (
	maxFileBytes      = 1 << 20
	environmentPrefix = "KAFKA_"
)

// launcherVariables are read by Kafka's start scripts, not by Kafka, as is any that ends in _OPTS.
var launcherVariables = []string{
	"KAFKA_VERSION", "KAFKA_HOME", "KAFKA_JMX_HOSTNAME",
	"KAFKA_LOG4J_LOGGERS", "KAFKA_LOG4J_ROOT_LOGLEVEL", "KAFKA_TOOLS_LOG4J_LOGLEVEL",
}

// isServiceVariable recognises what Kubernetes adds to every pod for a service whose name starts with
// "kafka", such as KAFKA_SERVICE_HOST and KAFKA_PORT_9092_TCP. No key of Kafka's has such a word.
func isServiceVariable(variable string) bool {
	return strings.HasSuffix(variable, "_SERVICE_HOST") || slices.Contains(strings.Split(variable, "_"), "PORT")
}

// Sources are the places that static settings come from, weakest first. All are optional.
type Sources struct {
	// File is the path of a server.properties.
	File string
	// Environment holds NAME=VALUE entries, of which those that start with KAFKA_ count.
	Environment []string
	// Overrides were written for this broker, so a key that nobody knows is an error, where in the
	// file or the environment it is a warning.
	Overrides map[string]string
	// Listen is a HOST:PORT that replaces the addresses in listeners. It never weakens their protection.
	Listen string
}

// input is a setting as it was given.
type input struct {
	text   string
	origin string
	strict bool
	// strength decides between two spellings of one key.
	strength int
}

// read returns the strongest input for each key, and the file's path if it is empty.
func (s Sources) read() (inputs map[string]input, emptyFile string, _ error) {
	inputs = map[string]input{}
	if s.File != "" {
		entries, err := ReadProperties(s.File)
		if err != nil {
			return nil, "", fmt.Errorf("cannot read the settings file: %w", err)
		}
		if len(entries) == 0 {
			emptyFile = s.File
		}
		for name, text := range entries {
			inputs[name] = input{text: text, origin: s.File}
		}
	}
	for _, entry := range s.Environment {
		variable, text, _ := strings.Cut(entry, "=")
		if name, ok := keyOfVariable(variable); ok {
			inputs[name] = input{text: text, origin: variable, strength: 1}
		}
	}
	for name, text := range s.Overrides {
		inputs[name] = input{text: text, origin: "bad setting", strict: true, strength: 2}
	}
	return inputs, emptyFile, s.expand(inputs)
}

// keyOfVariable follows Kafka's container image: one underscore is a dot, two are an underscore and
// three are a dash.
func keyOfVariable(variable string) (string, bool) {
	name, ok := strings.CutPrefix(variable, environmentPrefix)
	if !ok || strings.HasSuffix(variable, "_OPTS") || slices.Contains(launcherVariables, variable) || isServiceVariable(variable) {
		return "", false
	}
	return strings.NewReplacer("___", "-", "__", "_", "_", ".").Replace(strings.ToLower(name)), true
}

// ReadProperties reads a file in Java's format for properties.
func ReadProperties(path string) (map[string]string, error) {
	data, err := readSmallFile(path)
	if err != nil {
		return nil, err
	}
	entries, err := parseProperties(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return entries, nil
}

func parseProperties(data []byte) (map[string]string, error) {
	text := decodeText(data)
	if strings.ContainsRune(text, 0) {
		return nil, errors.New("it is not text; save it as UTF-8")
	}
	// Blanks at the end of a line would hide the backslash that continues it. A byte order mark is
	// dropped wherever it is, since files get concatenated.
	var clean strings.Builder
	tidy := strings.NewReplacer("\r\n", "\n", "\r", "\n", "\ufeff", "", "\x1a", "", "\u00a0", " ")
	for line := range strings.Lines(tidy.Replace(text)) {
		clean.WriteString(strings.TrimRightFunc(line, unicode.IsSpace) + "\n")
	}
	loader := properties.Loader{Encoding: properties.UTF8, DisableExpansion: true}
	parsed, err := loader.LoadBytes([]byte(clean.String()))
	if err != nil {
		return nil, err
	}
	return parsed.Map(), nil
}

// decodeText reads UTF-16, which shows by its byte order mark or by the zero half of the first
// character; else UTF-8; else ISO 8859-1, which is what Java assumes.
func decodeText(data []byte) string {
	switch {
	case bytes.HasPrefix(data, []byte{0xfe, 0xff}) || len(data) > 1 && data[0] == 0:
		return decodeUTF16(data, binary.BigEndian)
	case bytes.HasPrefix(data, []byte{0xff, 0xfe}) || len(data) > 1 && data[1] == 0:
		return decodeUTF16(data, binary.LittleEndian)
	case utf8.Valid(data):
		return string(data)
	}
	var text strings.Builder
	for _, character := range bytes.TrimPrefix(data, []byte("\ufeff")) {
		text.WriteRune(rune(character))
	}
	return text.String()
}

func decodeUTF16(data []byte, order binary.ByteOrder) string {
	units := make([]uint16, len(data)/2)
	for i := range units {
		units[i] = order.Uint16(data[2*i:])
	}
	return string(utf16.Decode(units))
}
