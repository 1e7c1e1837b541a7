// Package uuid makes and spells Kafka's 16-byte ids for clusters, topics and log directories. Their
// text is 22 characters of unpadded URL-safe base64.
package uuid

import (
	"crypto/rand"
	"encoding/base64"
	"fmt"
)

const textBytes = 22

// New returns a random version 4 id. The version bits keep it apart from the ids that Kafka
// reserves, whose first half is zero. Its text never starts with '-', so it cannot pass for a flag.
func New() [16]byte {
	for {
		var id [16]byte
		_, _ = rand.Read(id[:]) // It never returns an error.
		id[6] = id[6]&0x0f | 0x40
		id[8] = id[8]&0x3f | 0x80
		if String(id)[0] != '-' {
			return id
		}
	}
}

// String returns the text of id.
func String(id [16]byte) string { return base64.RawURLEncoding.EncodeToString(id[:]) }

// Parse is the reverse of String.
func Parse(text string) ([16]byte, error) {
	if len(text) == textBytes {
		if id, err := base64.RawURLEncoding.DecodeString(text); err == nil && len(id) == 16 {
			return [16]byte(id), nil
		}
	}
	return [16]byte{}, fmt.Errorf("%.40q is not an id: expected %d characters of URL-safe base64", text, textBytes)
}
