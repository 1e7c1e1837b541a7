package console

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/cordwood/cordwood/internal/replica"
	"github.com/cordwood/cordwood/interop/internal/cache"
	"github.com/cordwood/cordwood/interop/internal/rig"
)

const (
	playwright = "1.64.1"
	// patience bounds a whole script.
	patience = 8 * time.Minute
)

var (
	update      = flag.Bool("update", false, "rewrite docs/console.png")
	screenshots = flag.String("screenshots", "", "a directory for pictures of every page: light, dark and narrow")
	scale       = flag.Bool("scale", false, "measure the pages with 10,000 partitions")
	hold        = flag.Duration("hold", 0, "keep the test's broker up for so long, to look at it")
)

// drive runs a script from testdata against a site.
func (s *site) drive(script string, arguments ...string) {
	s.t.Helper()
	chromium, err := exec.LookPath("chromium")
	rig.Check(s.t, err)
	driver, err := cache.Install("playwright-core-"+playwright, cache.Installer{
		Files:   map[string][]byte{"package.json": []byte(`{"dependencies": {"playwright-core": "` + playwright + `"}}`)},
		Command: []string{"npm", "install", "--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier"},
	})
	rig.Check(s.t, err)
	ctx, cancel := context.WithTimeout(s.t.Context(), patience)
	defer cancel()
	command := exec.CommandContext(ctx, "node", append([]string{filepath.Join("testdata", script)}, arguments...)...)
	command.Env = append(os.Environ(), "NODE_PATH="+filepath.Join(driver, "node_modules"), "CHROMIUM="+chromium, "CONSOLE=http://"+s.HTTPAddr())
	command.Stdout, command.Stderr = s.t.Output(), s.t.Output()
	command.Cancel = func() error { return command.Process.Signal(os.Interrupt) } // The driver then ends the browser.
	command.WaitDelay = 10 * time.Second
	rig.Check(s.t, command.Run())
}

func TestConsoleInChromium(t *testing.T) {
	s := startSite(t)
	s.openShop()
	s.addOddities()
	if *hold > 0 {
		t.Logf("the console is at http://%s/", s.HTTPAddr())
		time.Sleep(*hold)
	}
	s.drive("console.test.mjs")
	if *screenshots != "" {
		s.drive("screenshots.mjs", "all", *screenshots)
	}
}

func TestPictureForTheManual(t *testing.T) {
	if !*update {
		t.Skip("-update takes it")
	}
	const path, maxBytes = "../../docs/console.png", 200_000
	s := startSite(t)
	s.openShop()
	s.drive("screenshots.mjs", "manual", path)
	info, err := os.Stat(path)
	if rig.Check(t, err); info.Size() > maxBytes {
		t.Errorf("the picture has %d bytes", info.Size())
	}
}

// Half of the partitions are in one topic, which a group has read, and the others in 1,000 topics.
func TestTenThousandPartitions(t *testing.T) {
	if !*scale {
		t.Skip("-scale runs it")
	}
	s := startSite(t)
	s.createTopic("wide", 5000)
	topics, offsets := make([]replica.NewTopic, 1000), kadm.Offsets{}
	for i := range topics {
		topics[i] = replica.NewTopic{Name: fmt.Sprintf("tenant-%04d", i), Partitions: 5, ReplicationFactor: 1}
	}
	for _, outcome := range s.replicas.CreateTopics(topics, false) {
		rig.Check(t, outcome.Err)
	}
	for index := range int32(5000) {
		offsets.AddOffset("wide", index, 0, -1)
		if index < 500 {
			s.append("wide", index, 100, time.Now(), order)
		}
	}
	rig.Check(t, s.admin.CommitAllOffsets(t.Context(), "reader", offsets))
	s.drive("scale.mjs")
}
