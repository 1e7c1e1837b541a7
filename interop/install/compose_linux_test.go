package install

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.yaml.in/yaml/v3"

	"github.com/cordwood/cordwood/internal/e2e/server"
)

type service struct {
	Build          struct{ Context, Dockerfile string }
	Environment    map[string]string
	Ports, Volumes []string
}

// image is the last stage of a Dockerfile.
type image struct {
	entrypoint, command, healthCheck []string
	user, volume                     string
	// files gives the source of each file that is copied from the checkout.
	files map[string]string
}

func readImage(t *testing.T, context, dockerfile string) image {
	text := strings.ReplaceAll(readFile(t, context, dockerfile), "\\\n", " ")
	found := image{files: map[string]string{}}
	for line := range strings.Lines(text[strings.LastIndex(text, "\nFROM "):]) {
		instruction, rest, _ := strings.Cut(strings.TrimSpace(line), " ")
		words := strings.Fields(rest)
		switch instruction {
		case "ENTRYPOINT":
			must(t, json.Unmarshal([]byte(rest), &found.entrypoint))
		case "CMD":
			must(t, json.Unmarshal([]byte(rest), &found.command))
		case "HEALTHCHECK": // Anything but a list would need a shell.
			_, command, _ := strings.Cut(rest, "CMD ")
			must(t, json.Unmarshal([]byte(command), &found.healthCheck))
		case "USER":
			found.user = rest
		case "VOLUME":
			found.volume = rest
		case "COPY":
			if source := words[len(words)-2]; !strings.Contains(rest, "--from=") {
				found.files[path.Join(words[len(words)-1], path.Base(source))] = filepath.Join(context, source)
			}
		}
	}
	if !regexp.MustCompile(`^[1-9]\d*:[1-9]\d*$`).MatchString(found.user) {
		t.Errorf("the user is %q; Kubernetes needs numbers to see that it is not root", found.user)
	}
	return found
}

// loopback stands in for Docker's network. It gives each port of each container a free one of this machine.
type loopback struct {
	t     *testing.T
	ports map[string]string // By SERVICE:PORT.
	// published gives the SERVICE:PORT behind each port of the host.
	published map[string]string
}

func (l *loopback) of(port string) string {
	if l.ports[port] == "" {
		addr, err := server.FreeAddr()
		must(l.t, err)
		l.ports[port] = addr
	}
	return l.ports[port]
}

var addressInText = regexp.MustCompile(`[\w.-]*:\d+`)

// translate rewrites the addresses in a setting or an argument of a service. "localhost" means the host.
func (l *loopback) translate(service, text string) string {
	return addressInText.ReplaceAllStringFunc(text, func(address string) string {
		switch host, port, _ := strings.Cut(address, ":"); host {
		case "", "0.0.0.0", "127.0.0.1":
			return l.of(service + ":" + port)
		case "localhost":
			if l.published[port] == "" {
				l.t.Fatalf("%s is not published", address)
			}
			return l.of(l.published[port])
		}
		return l.of(address)
	})
}

// startService runs what the container would, and returns it with its health check.
func startService(t *testing.T, name string, s service, network *loopback, binary string) (*server.Server, []string) {
	image, dir := readImage(t, filepath.Join(root, "packaging/docker", s.Build.Context), s.Build.Dockerfile), t.TempDir()
	if !slices.ContainsFunc(s.Volumes, func(mount string) bool { return strings.HasSuffix(mount, ":"+image.volume) }) {
		t.Errorf("%s mounts nothing on %s", name, image.volume)
	}
	paths := []string{"/usr/bin/broker", binary, image.volume, filepath.Join(dir, "volume")}
	translate := func(texts ...string) (translated []string) {
		for _, text := range texts {
			translated = append(translated, strings.NewReplacer(paths...).Replace(network.translate(name, text)))
		}
		return translated
	}
	for inImage, source := range image.files {
		copied := filepath.Join(dir, path.Base(inImage))
		must(t, os.WriteFile(copied, []byte(translate(readFile(t, source))[0]), 0o644))
		paths = append(paths, inImage, copied)
	}
	command := []string{"env", "--ignore-environment", "--chdir", dir}
	for key, value := range s.Environment {
		command = append(command, translate(key+"="+value)...)
	}
	node := &server.Server{Command: slices.Concat(command, translate(image.entrypoint...), translate(image.command...)), LogPath: filepath.Join(dir, "log")}
	own(t, node)
	return node, translate(image.healthCheck...)
}

// No container is started: each service is a process with the image's command and the Compose file's environment.
func TestTheComposeFileMakesACluster(t *testing.T) {
	t.Parallel()
	var compose struct{ Services map[string]service }
	must(t, yaml.Unmarshal([]byte(readFile(t, root, "packaging/docker/compose.yaml")), &compose))
	network := &loopback{t: t, ports: map[string]string{}, published: map[string]string{}}
	for name, s := range compose.Services {
		for _, mapping := range s.Ports {
			parts := strings.Split(mapping, ":")
			if len(parts) != 3 || parts[0] != "127.0.0.1" || network.published[parts[1]] != "" {
				t.Fatalf("%s publishes %s, which is taken or not on loopback", name, mapping)
			}
			network.published[parts[1]] = name + ":" + parts[2]
		}
	}
	binary, nodes, checks := filepath.Join(unpack(t), "broker"), map[string]*server.Server{}, map[string][]string{}
	for name, s := range compose.Services {
		nodes[name], checks[name] = startService(t, name, s, network, binary)
	}
	for _, check := range checks {
		shell{}.run(t, `"$@" --wait 3m`, check...)
	}

	fromHost, fromContainer := network.translate("", "localhost:9092"), network.of("broker-2:9092")
	// Each kind of client must be sent only to addresses that it can reach.
	requireAdvertises(t, network, fromHost, "localhost:9092", "localhost:9093", "localhost:9094")
	requireAdvertises(t, network, fromContainer, "broker-1:9092", "broker-2:9092", "broker-3:9092")

	requireContains(t, shell{}.run(t, `
		echo from the host | "$1" produce greetings -b "$2" >&2
		echo from a container | "$1" produce greetings -b "$3" >&2
		"$1" consume greetings --until end -b "$2"`, binary, fromHost, fromContainer), "from the host\nfrom a container\n")

	must(t, nodes["broker-1"].Stop())
	requireContains(t, shell{}.run(t, `
		echo with a node down | "$1" produce greetings -b "$2" >&2
		"$1" consume greetings --until end -b "$2"`, binary, fromContainer), "from a container\nwith a node down\n")
}

func requireAdvertises(t *testing.T, network *loopback, bootstrap string, addresses ...string) {
	t.Helper()
	want := map[string]bool{}
	for _, address := range addresses {
		want[network.translate("", address)] = true
	}
	client, err := kgo.NewClient(kgo.SeedBrokers(bootstrap))
	must(t, err)
	defer client.Close()
	// A broker may not yet have heard that another has registered.
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(20 * time.Millisecond) {
		metadata, err := kmsg.NewPtrMetadataRequest().RequestWith(t.Context(), client)
		must(t, err)
		got := map[string]bool{}
		for _, broker := range metadata.Brokers {
			got[fmt.Sprintf("%s:%d", broker.Host, broker.Port)] = true
		}
		if maps.Equal(got, want) {
			return
		} else if time.Now().After(deadline) {
			t.Fatalf("clients are sent to %v, want %v, which are %v", got, want, addresses)
		}
	}
}
