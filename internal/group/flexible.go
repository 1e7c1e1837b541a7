package group

import "github.com/twmb/franz-go/pkg/kbin"

// encoder builds a value in Kafka's flexible encoding, for the records that kmsg does not have.
type encoder []byte

// newValue starts with the version, which is 0 for every record of a consumer group.
func newValue() *encoder { return &encoder{0, 0} }

func (e *encoder) int32(v int32)            { *e = kbin.AppendInt32(*e, v) }
func (e *encoder) int64(v int64)            { *e = kbin.AppendInt64(*e, v) }
func (e *encoder) length(n int)             { *e = kbin.AppendCompactArrayLen(*e, n) }
func (e *encoder) raw(b ...byte)            { *e = append(*e, b...) }
func (e *encoder) bytes(b []byte)           { *e = kbin.AppendCompactBytes(*e, b) }
func (e *encoder) string(s string)          { *e = kbin.AppendCompactString(*e, s) }
func (e *encoder) nullableString(s *string) { *e = kbin.AppendCompactNullableString(*e, s) }

func encodeList[Item any](e *encoder, items []Item, encode func(*encoder, Item)) {
	e.length(len(items))
	for _, item := range items {
		encode(e, item)
	}
}

// end closes a structure, with the field of tag 0 unless that is empty. No structure has another.
func (e *encoder) end(tagged encoder) []byte {
	if len(tagged) == 0 {
		e.raw(0)
	} else {
		e.raw(1, 0)
		*e = append(kbin.AppendUvarint(*e, uint32(len(tagged))), tagged...)
	}
	return *e
}

// taggedInt64 is empty for 0, the default of every such field.
func taggedInt64(v int64) (field encoder) {
	if v != 0 {
		field.int64(v)
	}
	return field
}

// decoder reads what encoder writes. After a fault it returns zeros, and Ok reports false.
type decoder struct{ kbin.Reader }

func (d *decoder) fail() { d.Span(-1) }

// decodeList allocates only for the items that are really there.
func decodeList[Item any](d *decoder, decode func(*decoder) Item) (items []Item) {
	for left := d.CompactArrayLen(); left > 0 && d.Ok(); left-- {
		items = append(items, decode(d))
	}
	return items
}

// end reads a structure's tagged fields, and passes that of tag 0 to readTagged unless it is nil.
func (d *decoder) end(readTagged func(*decoder)) {
	for left := d.Uvarint(); left > 0 && d.Ok(); left-- {
		tag := d.Uvarint()
		field := decoder{kbin.Reader{Src: d.Span(int(d.Uvarint()))}}
		if tag == 0 && readTagged != nil {
			if readTagged(&field); !field.Ok() {
				d.fail()
			}
		}
	}
}
