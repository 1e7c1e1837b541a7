package auth

import (
	"encoding/asn1"
	"encoding/hex"
	"slices"
	"strings"
)

// keywords are the only ones in RFC 2253. Java writes any other attribute, an email address too, as
// its number and its bytes.
var keywords = map[string]string{
	"2.5.4.3": "CN", "2.5.4.6": "C", "2.5.4.7": "L", "2.5.4.8": "ST", "2.5.4.9": "STREET", "2.5.4.10": "O", "2.5.4.11": "OU",
	"0.9.2342.19200300.100.1.25": "DC", "0.9.2342.19200300.100.1.1": "UID",
}

type attribute struct {
	Type  asn1.ObjectIdentifier
	Value asn1.RawValue
}

// attributeSET needs its suffix, by which package asn1 knows a set.
type attributeSET []attribute

// distinguishedName spells a certificate's subject as Java's X500Principal.getName does, since that is
// what Kafka's ACLs and mapping rules hold. Package pkix reorders attributes and escapes fewer signs.
func distinguishedName(rawSubject []byte) (string, error) {
	var sets []attributeSET
	if _, err := asn1.Unmarshal(rawSubject, &sets); err != nil {
		return "", err
	}
	var names []string
	for _, set := range slices.Backward(sets) {
		var parts []string
		for _, a := range set {
			parts = append(parts, a.String())
		}
		names = append(names, strings.Join(parts, "+"))
	}
	return strings.Join(names, ","), nil
}

func (a attribute) String() string {
	keyword, known := keywords[a.Type.String()]
	if !known {
		keyword = a.Type.String()
	}
	var text string
	if _, err := asn1.Unmarshal(a.Value.FullBytes, &text); err != nil || !known || a.Value.Tag == asn1.TagNumericString {
		return keyword + "=#" + hex.EncodeToString(a.Value.FullBytes)
	}
	const blanks = " \r"
	first, end := len(text)-len(strings.TrimLeft(text, blanks)), len(strings.TrimRight(text, blanks))
	escaped := []byte(keyword + "=")
	for i, b := range []byte(text) {
		switch {
		case b == 0:
			escaped = append(escaped, `\00`...)
		case i < first || i >= end || strings.IndexByte(`,=+<>#;"\`, b) >= 0:
			escaped = append(escaped, '\\', b)
		default:
			escaped = append(escaped, b)
		}
	}
	return string(escaped)
}
