package install

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/cordwood/cordwood/internal/e2e/client"
	"github.com/cordwood/cordwood/internal/e2e/server"
)

const (
	module = "github.com/cordwood/cordwood"
	tag    = "v0.1.0-rc.1"
	// The names of what a release of that tag holds.
	archiveName = "cordwood_0.1.0-rc.1_linux_" + runtime.GOARCH
	debName     = "cordwood_0.1.0~rc.1_" + runtime.GOARCH + ".deb"

	// patience bounds each command. It allows for a build from an empty cache on a busy machine.
	patience = 8 * time.Minute
)

// The tests share a directory, which has a git repository of the checkout as it is now, with the tag.
var root, shared, repository string

// goEnv gives the tests a module cache of their own, which Go fills from the user's and from the repository. Even a build
// in a clone writes the clone's version there.
var goEnv []string

func TestMain(m *testing.M) {
	var err error
	if shared, err = os.MkdirTemp("", "cordwood-install-"); err == nil {
		if err = publish(); err == nil {
			m.Run()
		}
		err = errors.Join(err, os.RemoveAll(shared))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func publish() (err error) {
	if root, err = filepath.Abs("../.."); err != nil {
		return err
	}
	repository = filepath.Join(shared, "cordwood.git")
	// The user's module cache is filled, so that no test needs the network.
	usersCache, err := shell{dir: root}.try(`
		git init -q --bare -b main "$1"
		alias snapshot='git --git-dir="$1" --work-tree=. -c user.name=Test -c user.email=test@example.com'
		snapshot add -A
		snapshot commit -q -m Release
		snapshot tag "$2"
		go mod download
		go mod graph >/dev/null
		go env GOMODCACHE`, repository, tag)
	goEnv = []string{
		"GOMODCACHE=" + filepath.Join(shared, "modules"), "GOPROXY=file://" + strings.TrimSpace(usersCache) + "/cache/download",
		"GOPRIVATE=" + module, "GONOPROXY=" + module, "GOSUMDB=off", "GOTOOLCHAIN=local", "GIT_ALLOW_PROTOCOL=file",
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://" + repository + ".insteadOf", "GIT_CONFIG_VALUE_0=https://" + module,
	}
	return err
}

// release returns the directory that the release command has filled.
var release = sync.OnceValues(func() (string, error) { return buildRelease(filepath.Join(shared, "clone")) })

func buildRelease(clone string, env ...string) (string, error) {
	_, err := shell{dir: shared, env: env}.try(`
		git clone -q "$1" "$2"
		go -C "$2/interop" run ./cmd/release -target "$3"`, repository, clone, "linux/"+runtime.GOARCH)
	return filepath.Join(clone, "dist"), err
}

func released(t *testing.T, name string) string {
	t.Helper()
	dist, err := release()
	must(t, err)
	return filepath.Join(dist, name)
}

// unpack returns the directory that the archive holds.
func unpack(t *testing.T) string {
	dir := t.TempDir()
	shell{dir: dir}.run(t, `tar xzf "$1"`, released(t, archiveName+".tar.gz"))
	return filepath.Join(dir, archiveName)
}

// shell runs scripts, which end at the first command that fails.
type shell struct {
	dir string
	env []string
	// apart gives the script its own network, mounts and process ids. It can then reach no broker but its own, and
	// whatever it starts or mounts ends with it.
	apart bool
}

func (s shell) try(script string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	command := exec.CommandContext(ctx, "sh", append([]string{"-eux", "-c", script, "sh"}, args...)...)
	command.Dir, command.WaitDelay = s.dir, 10*time.Second
	for _, variable := range command.Environ() {
		if !strings.HasPrefix(variable, "KAFKA_") && !strings.HasPrefix(variable, "GIT_") {
			command.Env = append(command.Env, variable)
		}
	}
	command.Env = append(command.Env, "GOFLAGS=-trimpath -modcacherw", "CGO_ENABLED=0", "GOWORK=off", "LC_ALL=C",
		"GIT_CONFIG_GLOBAL=/dev/null", "GIT_CONFIG_NOSYSTEM=1", "PATH="+os.Getenv("PATH")+":/usr/sbin:/sbin")
	command.Env = slices.Concat(command.Env, goEnv, s.env)
	command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	command.Cancel = func() error { return syscall.Kill(-command.Process.Pid, syscall.SIGKILL) }
	if s.apart {
		setApart(command.SysProcAttr)
	}
	var trace strings.Builder
	command.Stderr = &trace
	output, err := command.Output()
	if err != nil {
		return "", fmt.Errorf("%w\n%s\n%s", err, output, &trace)
	}
	return string(output), nil
}

func setApart(process *syscall.SysProcAttr) {
	process.Cloneflags, process.Unshareflags = syscall.CLONE_NEWNET|syscall.CLONE_NEWPID, syscall.CLONE_NEWNS
	if os.Geteuid() != 0 {
		process.Cloneflags |= syscall.CLONE_NEWUSER
		process.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		process.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	}
}

func (s shell) run(t *testing.T, script string, args ...string) string {
	t.Helper()
	output, err := s.try(script, args...)
	must(t, err)
	return output
}

// own starts a broker that ends with the test, and does not wait for it.
func own(t *testing.T, broker *server.Server) {
	t.Helper()
	must(t, broker.Launch())
	t.Cleanup(func() {
		broker.Kill()
		if t.Failed() {
			t.Log(broker.LogTail())
		}
	})
}

// requireServes has a program serve, produce and consume.
func requireServes(t *testing.T, binary string) {
	t.Helper()
	dir := t.TempDir()
	broker, err := server.Cordwood(binary, filepath.Join(dir, "data"), filepath.Join(dir, "log"))
	must(t, err)
	own(t, broker)
	must(t, broker.Await((*client.Conn).Ping))
	requireContains(t, shell{dir: dir}.run(t, `
		echo hello | "$1" produce greetings -b "$2" >&2
		"$1" consume greetings --until end -b "$2"`, binary, broker.Addr), "hello\n")
	must(t, broker.Stop())
}

func readFile(t *testing.T, path ...string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(path...))
	must(t, err)
	return string(data)
}

func requireContains(t *testing.T, text string, wanted ...string) {
	t.Helper()
	for _, part := range wanted {
		if !strings.Contains(text, part) {
			t.Fatalf("%q is missing from:\n%.4000s", part, text)
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
