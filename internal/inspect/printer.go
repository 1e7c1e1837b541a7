package inspect

import (
	"bufio"
	"bytes"
	"context"
	"encoding/base64"
	"fmt"
	"io"
	"log/slog"
	"time"
	"unicode"
	"unicode/utf8"
)

// printer writes a line for each item: its type, then its fields. It leaves the encoding to slog's
// handlers, which also escape whatever a terminal might act on. After a failure it writes no more.
type printer struct {
	ctx     context.Context
	output  *bufio.Writer
	handler slog.Handler
	json    bool
	err     error
}

func newPrinter(ctx context.Context, output io.Writer, json bool) *printer {
	p := &printer{ctx: ctx, output: bufio.NewWriter(output), json: json}
	options := &slog.HandlerOptions{ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
		switch {
		case a.Key == slog.MessageKey && json:
			a.Key = "type"
		case a.Key == slog.MessageKey, a.Key == slog.LevelKey:
			return slog.Attr{}
		}
		return a
	}}
	if p.handler = slog.NewTextHandler(p.output, options); json {
		p.handler = slog.NewJSONHandler(jsonLines{p.output}, options)
	}
	return p
}

// jsonLines takes whole lines of JSON, and escapes the control characters that JSON allows as they are.
type jsonLines struct{ output io.Writer }

func (j jsonLines) Write(line []byte) (int, error) {
	isLeftOver := func(r rune) bool { return r != '\n' && unicode.IsControl(r) }
	rest := line
	for at := bytes.IndexFunc(rest, isLeftOver); at >= 0; at = bytes.IndexFunc(rest, isLeftOver) {
		r, size := utf8.DecodeRune(rest[at:])
		if _, err := fmt.Fprintf(j.output, `%s\u%04x`, rest[:at], r); err != nil {
			return 0, err
		}
		rest = rest[at+size:]
	}
	_, err := j.output.Write(rest)
	return len(line), err
}

func (p *printer) print(itemType string, fields ...slog.Attr) {
	if p.err == nil {
		p.err = p.ctx.Err()
	}
	if p.err == nil && !p.json {
		_, p.err = p.output.WriteString(itemType + " ")
	}
	if p.err == nil {
		item := slog.NewRecord(time.Time{}, slog.LevelInfo, itemType, 0)
		item.AddAttrs(fields...)
		p.err = p.handler.Handle(p.ctx, item)
	}
}

func (p *printer) flush() error {
	if p.err != nil {
		return p.err
	}
	return p.output.Flush()
}

// bytesField leaves out null, and gives bytes that are not UTF-8 under another name, in base64.
func bytesField(name string, data []byte) slog.Attr {
	switch {
	case data == nil:
		return slog.Attr{}
	case utf8.Valid(data):
		return slog.String(name, string(data))
	}
	return slog.String(name+"_base64", base64.StdEncoding.EncodeToString(data))
}

func number[T ~int | ~int8 | ~int16 | ~int32 | ~int64](name string, value T) slog.Attr {
	return slog.Int64(name, int64(value))
}

// whenSet leaves out false.
func whenSet(name string, set bool) slog.Attr {
	if !set {
		return slog.Attr{}
	}
	return slog.Bool(name, true)
}
