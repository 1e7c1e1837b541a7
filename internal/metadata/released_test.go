package metadata

import (
	"cmp"
	"encoding"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
)

// The files in testdata belong to released format versions, and are never changed.

func TestReleasedEditsAreReadAsTheyWereMeant(t *testing.T) {
	stored, err := os.ReadFile("testdata/format-1-edits.jsonl")
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(string(stored)) {
		edits, err := DecodeEdits([]byte(line))
		if got := string(mustEncode(t, edits...)) + "\n"; err != nil || got != line {
			t.Errorf("%s was read as %s: %v", line, got, err)
		}
	}
}

// Decoding is strict, so an earlier release would take a new field for damage, not for a newer format.
func TestFieldsChangeOnlyWithTheFormatVersion(t *testing.T) {
	fields := fieldsOf("snapshot", reflect.TypeFor[snapshot]())
	for _, kind := range slices.Sorted(maps.Keys(editDecoders)) {
		edit, _ := editDecoders[kind]([]byte("{}"))
		fields = append(fields, fieldsOf(kind, reflect.TypeOf(edit))...)
	}
	slices.Sort(fields)
	name, got := fmt.Sprintf("testdata/format-%d-fields.txt", formatVersion), strings.Join(fields, "\n")+"\n"
	if want, err := os.ReadFile(name); err != nil || got != string(want) {
		t.Errorf("the fields are not those in %s (%v); raise formatVersion, and store these under the new number:\n%s", name, err, got)
	}
}

// fieldsOf lists the path and the kind of each value in a type's JSON.
func fieldsOf(path string, of reflect.Type) (fields []string) {
	switch kind := of.Kind(); {
	case of.Implements(reflect.TypeFor[encoding.TextMarshaler]()), of.Implements(reflect.TypeFor[json.Marshaler]()):
		return []string{path + " custom"}
	case kind == reflect.Pointer:
		return fieldsOf(path, of.Elem())
	case kind == reflect.Slice, kind == reflect.Array:
		return fieldsOf(path+"[]", of.Elem())
	case kind == reflect.Map:
		return fieldsOf(path+".*", of.Elem())
	case kind != reflect.Struct || of.NumField() == 0:
		return []string{path + " " + kind.String()}
	}
	for field := range of.Fields() {
		switch name, _, _ := strings.Cut(field.Tag.Get("json"), ","); {
		case field.Anonymous && name == "":
			fields = append(fields, fieldsOf(path, field.Type)...)
		case field.IsExported() && name != "-":
			fields = append(fields, fieldsOf(path+"."+cmp.Or(name, field.Name), field.Type)...)
		}
	}
	return fields
}
