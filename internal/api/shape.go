package api

import (
	"bytes"
	"reflect"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// shape is the layout of a value on the wire, in just enough detail to pass over it. kmsg allocates for
// every element that a request lists and cannot be told to stop, so they are counted first.
type shape struct {
	kind       shapeKind
	fixedBytes int
	// parts holds the fields of a struct, or the one item of an array or of an optional struct.
	parts []shape
}

type shapeKind int8

const (
	fixedShape shapeKind = iota
	stringShape
	bytesShape
	arrayShape
	structShape
	optionalShape
)

// shapeOf learns a request's layout from kmsg itself, which declares fields in their order on the wire: it
// changes each in turn, and sees what that does to the encoding.
func shapeOf(key kmsg.Key, version int16) shape {
	request := key.Request()
	request.SetVersion(version)
	return prober{request}.structure(reflect.ValueOf(request).Elem(), 1) // The first field is the version.
}

type prober struct{ request kmsg.Request }

func (p prober) structure(value reflect.Value, firstField int) shape {
	found := shape{kind: structShape}
	for i := firstField; i < value.NumField(); i++ {
		if field := value.Field(i); field.Type() != reflect.TypeFor[kmsg.Tags]() {
			if part, present := p.field(field); present {
				found.parts = append(found.parts, part)
			}
		}
	}
	return found
}

// field reports false for one that the version lacks, or that travels among the tags.
func (p prober) field(value reflect.Value) (_ shape, present bool) {
	kind := value.Type()
	// growth sets the field, and returns how much that lengthens the encoding.
	growth := func(to reflect.Value) int {
		before := len(p.request.AppendTo(nil))
		value.Set(to)
		return len(p.request.AppendTo(nil)) - before
	}
	switch {
	case kind.Kind() == reflect.String:
		return shape{kind: stringShape}, growth(reflect.ValueOf("x").Convert(kind)) == 1
	case kind == reflect.TypeFor[*string]():
		return shape{kind: stringShape}, growth(reflect.ValueOf(new("x"))) == 1
	case kind == reflect.TypeFor[[]byte]():
		return shape{kind: bytesShape}, growth(reflect.ValueOf([]byte{0})) == 1
	case kind.Kind() == reflect.Slice:
		one := reflect.Append(reflect.Zero(kind), defaultOf(kind.Elem()))
		if first := growth(one); first == 0 || growth(reflect.AppendSlice(one, one)) != first {
			return shape{}, false
		}
		item, _ := p.field(value.Index(0))
		return shape{kind: arrayShape, parts: []shape{item}}, true
	case kind.Kind() == reflect.Pointer:
		present = growth(defaultOf(kind.Elem()).Addr()) > 0
		return shape{kind: optionalShape, parts: []shape{p.structure(value.Elem(), 0)}}, present
	case kind.Kind() == reflect.Struct:
		found := p.structure(value, 0)
		return found, len(found.parts) > 0
	}
	before := p.request.AppendTo(nil)
	alter(value)
	after := p.request.AppendTo(nil)
	return shape{fixedBytes: int(kind.Size())}, len(after) == len(before) && !bytes.Equal(after, before)
}

func defaultOf(kind reflect.Type) reflect.Value {
	value := reflect.New(kind)
	if defaulter, ok := value.Interface().(interface{ Default() }); ok {
		defaulter.Default()
	}
	return value.Elem()
}

// alter changes a value of fixed size.
func alter(value reflect.Value) {
	switch {
	case value.CanInt():
		value.SetInt(value.Int() + 1)
	case value.CanUint():
		value.SetUint(value.Uint() + 1)
	case value.CanFloat():
		value.SetFloat(value.Float() + 1)
	case value.Kind() == reflect.Bool:
		value.SetBool(!value.Bool())
	default:
		alter(value.Index(0))
	}
}

// census counts what decoding a body would allocate. It stops at a fault, which kmsg then finds too, and
// at more than maxEntries elements.
type census struct {
	kbin.Reader
	flexible            bool
	elements, textBytes int
}

// tagElements is what an unknown tag counts for: kmsg makes a map to keep it in.
const tagElements = 2

func (c *census) counting() bool { return c.Ok() && c.elements <= maxEntries }

func (c *census) pass(s *shape) {
	switch s.kind {
	case fixedShape:
		c.Span(s.fixedBytes)
	case stringShape:
		c.textBytes += len(c.Span(c.length(s.kind)))
	case bytesShape:
		c.Span(c.length(s.kind))
	case arrayShape:
		count := c.length(s.kind)
		for c.elements += count; count > 0 && c.counting(); count-- {
			c.pass(&s.parts[0])
		}
	case optionalShape:
		if c.Int8() != -1 {
			c.pass(&s.parts[0])
		}
	case structShape:
		for i := range s.parts {
			c.pass(&s.parts[i])
		}
		c.passTags()
	}
}

// length takes null for empty.
func (c *census) length(of shapeKind) int {
	switch {
	case c.flexible:
		return max(int(c.Uvarint())-1, 0)
	case of == stringShape:
		return max(int(c.Int16()), 0)
	}
	return max(int(c.Int32()), 0)
}

func (c *census) passTags() {
	if !c.flexible {
		return
	}
	count := int(c.Uvarint())
	for c.elements += tagElements * count; count > 0 && c.counting(); count-- {
		c.Uvarint()
		c.Span(int(c.Uvarint()))
	}
}
