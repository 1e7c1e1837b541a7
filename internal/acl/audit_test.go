package acl

import (
	"bytes"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/cordwood/cordwood/internal/config"
	"github.com/cordwood/cordwood/internal/metadata"
)

type line struct {
	Msg, Log, Principal, Host, Request, Operation, Resource string
	ResourceType                                            string `json:"resource_type"`
	Count                                                   int
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func linesOf(t *testing.T, text []byte) (lines []line) {
	t.Helper()
	for encoded := range bytes.Lines(text) {
		var l line
		must(t, json.Unmarshal(encoded, &l))
		lines = append(lines, l)
	}
	return lines
}

func audited(t *testing.T, file string) (*Authorizer, *bytes.Buffer) {
	log := new(bytes.Buffer)
	a, err := Open(config.ACL{Enabled: true, AuditFile: file}, slog.New(slog.NewJSONHandler(log, nil)), nil)
	must(t, err)
	return a, log
}

var noACLs = metadata.NewImage()

func (a *Authorizer) refuse(caller Caller, name string) {
	a.Check(noACLs, caller, "Fetch", Action{read, topic, name})
}

func TestARefusalIsWrittenAtOnceAndItsRepeatsAreCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, log := audited(t, "")
		const name = "orders\nrefused"
		for range 5 {
			buffer := []byte(name)
			a.refuse(alice, kbin.UnsafeString(buffer))
			clear(buffer)
		}
		written := func() []line {
			a.audit.mu.Lock()
			defer a.audit.mu.Unlock()
			return linesOf(t, log.Bytes())
		}
		want := line{"refused", "audit", "User:alice", "10.1.2.3", "Fetch", "READ", name, "TOPIC", 1}
		if got := written(); len(got) != 1 || got[0] != want {
			t.Fatalf("got %+v", got)
		}
		time.Sleep(auditPeriod)
		synctest.Wait()
		want.Count = 4
		if got := written(); len(got) != 2 || got[1] != want {
			t.Fatalf("got %+v", got)
		}
	})
}

func TestAFloodIsBoundedAndCountedAndHidesNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, log := audited(t, "")
		var floods sync.WaitGroup
		for range 4 {
			floods.Go(func() {
				for i := range 1000 {
					a.refuse(alice, fmt.Sprint(i, strings.Repeat("x", 5000)))
				}
			})
		}
		floods.Wait()
		a.refuse(Caller{"User:bob", alice.Addr}, "payroll")
		for i := range 5000 {
			a.refuse(Caller{alice.Principal, netip.AddrFrom4([4]byte{10, 0, byte(i >> 8), byte(i)})}, "orders")
		}
		must(t, a.Close())
		lines, total := linesOf(t, log.Bytes()), 0
		for _, l := range lines {
			total += l.Count
		}
		if total != 9001 || len(lines) > 2*maxListed+1 || log.Len() > 1<<20 || !strings.Contains(log.String(), "payroll") {
			t.Errorf("%d lines of %d bytes count %d refusals", len(lines), log.Len(), total)
		}
	})
}

func TestTheAuditFileRotatesAndFallsBackOnTheLog(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "audit")
	path := filepath.Join(dir, "refusals")
	if _, err := Open(config.ACL{Enabled: true, AuditFile: path}, nil, nil); err == nil || !strings.Contains(err.Error(), "authorizer.audit.file") {
		t.Errorf("without its directory: %v", err)
	}
	must(t, os.Mkdir(dir, 0o700))
	a, log := audited(t, path)
	a.audit.file.maxBytes = 300
	expectOnly := func(file, name string) {
		t.Helper()
		text, err := os.ReadFile(file)
		must(t, err)
		if got := linesOf(t, text); len(got) != 1 || got[0].Resource != name {
			t.Errorf("%s has %+v, want %s", file, got, name)
		}
	}
	a.refuse(alice, "first")
	a.refuse(alice, "second")
	expectOnly(path+".1", "first")
	must(t, os.Rename(path, path+".old"))
	a.refuse(alice, "third")
	expectOnly(path+".old", "second")
	expectOnly(path, "third")
	must(t, os.RemoveAll(dir))
	a.refuse(alice, "fourth")
	must(t, a.Close())
	if got := linesOf(t, log.Bytes()); len(got) != 1 || got[0].Resource != "fourth" {
		t.Errorf("the log has %+v", got)
	}
}

func TestWarnings(t *testing.T) {
	for _, test := range []struct {
		authorizer *Authorizer
		image      *metadata.Image
		want       string
	}{
		{nil, imageOf(crowd(1)...), "not enforced"},
		{new(Authorizer), noACLs, "set super.users"},
		{nil, noACLs, ""},
		{&Authorizer{allowIfNoACL: true}, noACLs, ""},
	} {
		var log strings.Builder
		test.authorizer.Warn(test.image, slog.New(slog.NewTextHandler(&log, nil)))
		if !strings.Contains(log.String(), test.want) || test.want == "" && log.Len() > 0 {
			t.Errorf("got %q, want %q", &log, test.want)
		}
	}
}
