package e2e

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/e2e/client"
)

// TestBackupAndRestoreSurviveKills kills a backup, the broker under a backup, and a restore.
func TestBackupAndRestoreSurviveKills(t *testing.T) {
	t.Parallel()
	source, store, dir := newBroker(t, t.TempDir()), filepath.Join(t.TempDir(), "store"), filepath.Join(t.TempDir(), "data")
	check(t, source.Start())
	check(t, source.CreateTopic("events", 1, nil))
	var want []string
	produce := func(count int) {
		conn := dial(t, source)
		for range count {
			want = append(want, fmt.Sprintf("%-60000d", len(want)))
			_, err := conn.Produce("events", 0, client.Batch{Records: []kmsg.Record{{Value: []byte(want[len(want)-1])}}}.Encode())
			check(t, err)
		}
	}
	launch := func(arguments ...string) (kill func()) {
		command := exec.Command(*binary, arguments...)
		check(t, command.Start())
		kill = func() {
			_ = command.Process.Kill() // It may have been killed already.
			_ = command.Wait()         // It reports the kill.
		}
		t.Cleanup(kill)
		return kill
	}
	run := func(wantStatus int, wantText string, arguments ...string) {
		t.Helper()
		command := exec.Command(*binary, arguments...)
		if output, _ := command.CombinedOutput(); command.ProcessState.ExitCode() != wantStatus || !bytes.Contains(output, []byte(wantText)) {
			t.Fatalf("%v ended with %v, want status %d and %q:\n%s", arguments, command.ProcessState, wantStatus, wantText, output)
		}
	}
	await := func(pattern string, count int) (found []string) {
		t.Helper()
		for deadline := time.Now().Add(time.Minute); len(found) < count; time.Sleep(5 * time.Millisecond) {
			found, _ = filepath.Glob(pattern) // The patterns are well formed.
			if found = slices.DeleteFunc(found, func(name string) bool { return strings.HasSuffix(name, ".tmp") }); time.Now().After(deadline) {
				t.Fatalf("gave up waiting for %s", pattern)
			}
		}
		return found
	}

	produce(100)
	kill := launch("backup", "-b", source.Addr, "--to", store, "--throttle", "64KiB")
	copied := await(filepath.Join(store, "records", "*"), 1)
	run(1, "another backup is writing to it", "backup", "-b", source.Addr, "--to", store)
	kill()
	run(1, "holds no complete backup", "restore", "--from", store, "--data-dir", dir)

	kill = launch("backup", "-b", source.Addr, "--to", store, "--follow", "--interval", "100ms")
	await(filepath.Join(store, "generations", "*"), 1)
	source.Kill()
	check(t, source.Start())
	produce(10)
	await(filepath.Join(store, "generations", "*"), len(await(filepath.Join(store, "generations", "*"), 1))+2)
	kill()
	run(0, "0 problems", "backup", "verify", "--from", store)

	// The killed backup's chunk is in use, and a pipe in its place holds the restore up in the middle.
	check(t, os.Rename(copied[0], copied[0]+".aside"))
	check(t, syscall.Mkfifo(copied[0], 0o600))
	kill = launch("restore", "--from", store, "--data-dir", dir)
	await(filepath.Join(dir, "events-0", "*.log"), 1)
	kill()
	check(t, os.Rename(copied[0]+".aside", copied[0]))
	run(1, "a restore into it did not finish", "serve", "--data-dir", dir, "--listen", "127.0.0.1:0", "--http", "off")
	run(1, "a restore into this directory did not finish", "verify", dir)
	run(0, "beginning again", "restore", "--from", store, "--data-dir", dir)

	restored := newBroker(t, dir)
	check(t, restored.Start())
	var got []string
	check(t, dial(t, restored).ReadAll("events", 0, 0, func(record *kgo.Record) { got = append(got, string(record.Value)) }))
	if !slices.Equal(got, want) {
		t.Fatalf("the %d restored records are not the source's %d", len(got), len(want))
	}
	stopAndVerify(t, restored)
}
