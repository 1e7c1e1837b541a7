package clients

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cordwood/cordwood/interop/internal/cache"
	"github.com/cordwood/cordwood/interop/internal/kafka"
	"github.com/cordwood/cordwood/interop/internal/rig"
)

// program makes the round trip, and returns what it printed.
type program func(t *testing.T, addr, protocol string) string

func runJava(release string) program {
	return func(t *testing.T, addr, protocol string) string {
		jars, err := kafka.InstallArtifacts(release, "kafka-clients")
		rig.Check(t, err)
		jars, err = jars.Compile(t.TempDir(), filepath.Join("testdata", "RoundTrip.java"))
		rig.Check(t, err)
		return run(t, nil, jars.Command("-Xmx256m", "RoundTrip", addr, protocol)...)
	}
}

func runPython(name, release, script string) program {
	return func(t *testing.T, addr, protocol string) string {
		// A wheel fits one version of Python.
		python := strings.TrimSpace(run(t, nil, "python3", "-c", "import sys; print(sys.implementation.cache_tag)"))
		dir, err := cache.Install(name+"-"+release+"-"+python, cache.Installer{
			Command: []string{"python3", "-m", "pip", "install", "--only-binary=:all:", "--target=packages", name + "==" + release},
		})
		rig.Check(t, err)
		return run(t, []string{"PYTHONPATH=" + filepath.Join(dir, "packages")}, "python3", filepath.Join("testdata", script), addr, protocol)
	}
}

func runKafkaJS(release string) program {
	return func(t *testing.T, addr, _ string) string {
		dir, err := cache.Install("kafkajs-"+release, cache.Installer{
			Files:   map[string][]byte{"package.json": []byte(`{"dependencies": {"kafkajs": "` + release + `"}}`)},
			Command: []string{"npm", "install", "--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier"},
		})
		rig.Check(t, err)
		return run(t, []string{"NODE_PATH=" + filepath.Join(dir, "node_modules")}, "node", filepath.Join("testdata", "round_trip.js"), addr)
	}
}

// run returns a command's standard output, and logs its complaints.
func run(t *testing.T, environment []string, line ...string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), tripTimeout)
	defer cancel()
	var stderr strings.Builder
	command := exec.CommandContext(ctx, line[0], line[1:]...)
	command.Env, command.Stderr = append(os.Environ(), environment...), &stderr
	stdout, err := command.Output()
	if stderr.Len() > 0 {
		t.Log(stderr.String())
	}
	if err != nil {
		t.Fatalf("%s: %v, after printing:\n%s", command, err, stdout)
	}
	return string(stdout)
}
