package acl

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
)

// maxAuditFileBytes is the size at which the audit file replaces the one before it, whose name ends in .1.
const maxAuditFileBytes = 64 << 20

// auditFile appends to whatever file has its path, so other programs may rotate it too. Its methods must be
// called one at a time.
type auditFile struct {
	path     string
	maxBytes int64
	file     *os.File
}

func openAuditFile(path string, maxBytes int64) (*auditFile, error) {
	f := &auditFile{path: path, maxBytes: maxBytes}
	if err := f.reopen(); err != nil {
		return nil, fmt.Errorf("authorizer.audit.file must be a file that the broker can append to: %w", err)
	}
	return f, nil
}

func (f *auditFile) reopen() error {
	file, err := os.OpenFile(f.path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	if f.file != nil {
		err = f.file.Close()
	}
	f.file = file
	return err
}

func (f *auditFile) Write(line []byte) (int, error) {
	opened, err := f.file.Stat()
	if err != nil {
		return 0, err
	}
	if named, statErr := os.Stat(f.path); statErr != nil || !os.SameFile(opened, named) {
		err = f.reopen()
	} else if opened.Mode().IsRegular() && opened.Size()+int64(len(line)) > f.maxBytes {
		err = errors.Join(os.Rename(f.path, f.path+".1"), f.reopen())
	}
	if err != nil {
		return 0, err
	}
	return f.file.Write(line)
}

func (f *auditFile) Close() error { return f.file.Close() }

// withFallback gives the lines that a handler cannot write to another, with the reason.
type withFallback struct {
	slog.Handler
	fallback slog.Handler
}

func (h withFallback) Handle(ctx context.Context, record slog.Record) error {
	err := h.Handler.Handle(ctx, record)
	if err == nil {
		return nil
	}
	record = record.Clone()
	record.Add("audit_file_error", err)
	return h.fallback.Handle(ctx, record)
}
