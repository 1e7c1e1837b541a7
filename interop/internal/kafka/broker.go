package kafka

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cordwood/cordwood/internal/e2e/server"
)

// QuickRejoin shortens the time for which a killed broker's successor must wait for the old
// registration to lapse. The default is 9 s.
var QuickRejoin = []string{"broker.session.timeout.ms=2000", "broker.heartbeat.interval.ms=500"}

// serverFlags are the heap and collector settings of Kafka's own start script.
var serverFlags = []string{
	"-server", "-Xms1G", "-Xmx1G", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20", "-XX:InitiatingHeapOccupancyPercent=35",
	"-XX:+ExplicitGCInvokesConcurrent", "-XX:MaxInlineLevel=15", "-Djava.awt.headless=true",
}

// Options describe a broker that is its own controller.
type Options struct {
	Release   string   // For package rig: the release to install, if not the constant Release.
	Addr      string   // Optional.
	Listeners []string // Further ones, each NAME://HOST:PORT.
	Dir       string   // The log directory.
	WorkDir   string   // Takes the settings file and the broker's output.
	ClusterID string   // Optional.
	Settings  []string // Each key=value. All else is Kafka's default, or what a single node needs.
	JavaFlags []string
}

// Broker formats the directories that are not formatted yet, and describes a broker, by default on free
// loopback ports. It does not start it.
func (k Kafka) Broker(options Options) (*server.Server, error) {
	addr, err := server.FreeAddr()
	addr = cmp.Or(options.Addr, addr)
	controller := addr
	for err == nil && controller == addr {
		controller, err = server.FreeAddr()
	}
	if err != nil {
		return nil, err
	}
	listeners := strings.Join(append([]string{"PLAINTEXT://" + addr}, options.Listeners...), ",")
	settings := append([]string{
		"process.roles=broker,controller",
		"node.id=1",
		"listeners=" + listeners + ",CONTROLLER://" + controller,
		"advertised.listeners=" + listeners,
		"controller.listener.names=CONTROLLER",
		"controller.quorum.voters=1@" + controller,
		"log.dirs=" + options.Dir,
		"offsets.topic.replication.factor=1",
		"transaction.state.log.replication.factor=1",
		"transaction.state.log.min.isr=1",
		"share.coordinator.state.topic.replication.factor=1",
		"share.coordinator.state.topic.min.isr=1",
	}, options.Settings...)
	file := filepath.Join(options.WorkDir, "kafka.properties")
	if err := os.WriteFile(file, []byte(strings.Join(settings, "\n")+"\n"), 0o644); err != nil {
		return nil, err
	}
	_, err = k.Tool("", "kafka.tools.StorageTool", "format", "--ignore-formatted", "--config", file,
		"--cluster-id="+cmp.Or(options.ClusterID, "Y29yZHdvb2QtaW50ZXJvcA"))
	if err != nil {
		return nil, err
	}
	return &server.Server{
		Addr: addr, Dir: options.Dir, LogPath: filepath.Join(options.WorkDir, "kafka.log"),
		Command: k.java(slices.Concat(serverFlags, options.JavaFlags, []string{"kafka.Kafka", file})...),
	}, nil
}
