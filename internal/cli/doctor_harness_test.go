package cli

import (
	"bytes"
	"context"
	"encoding/json"
	"maps"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/cordwood/cordwood/broker"
	"github.com/cordwood/cordwood/internal/doctor"
	"github.com/cordwood/cordwood/internal/extension"
	"github.com/cordwood/cordwood/internal/vfs/crashfs"
)

// patient is a broker on a simulated disk, for the doctor to examine.
type patient struct {
	*testing.T
	*broker.Broker
	options broker.Options
	disk    *crashfs.FS
	client  *kgo.Client
	admin   *kadm.Client
	// flags are given to the doctor.
	flags []string
}

func planPatient(t *testing.T, settings ...string) *patient {
	p := &patient{T: t, disk: crashfs.New(1)}
	p.options = broker.Options{FS: p.disk, Settings: map[string]string{
		"listeners": "PLAINTEXT://127.0.0.1:0", "log.dirs": "/data", "log.journal.bytes": "1048576", "log.initial.task.delay.ms": "0",
		"offsets.topic.num.partitions": "2", "transaction.state.log.num.partitions": "2", "log.cleaner.backoff.ms": "20",
	}}
	own, err := parseSettings(settings)
	p.must(err)
	maps.Copy(p.options.Settings, own)
	return p
}

func admitPatient(t *testing.T, settings ...string) *patient {
	p := planPatient(t, settings...)
	p.must(p.start())
	return p
}

func (p *patient) start() error {
	b, err := broker.Start(p.ctx(), p.options)
	if err != nil {
		return err
	}
	p.Cleanup(func() { _ = b.Close() }) // Tests leave disks failed.
	p.Broker = b
	p.client = p.newClient()
	p.admin = kadm.NewClient(p.client)
	return nil
}

func (p *patient) must(err error) {
	p.Helper()
	if err != nil {
		p.Fatal(err)
	}
}

func (p *patient) ctx() context.Context {
	ctx, cancel := context.WithTimeout(p.Context(), patience)
	p.Cleanup(cancel)
	return ctx
}

func (p *patient) until(what string, done func() bool) {
	p.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			p.Fatalf("gave up waiting until %s; the doctor says %+v", what, p.diagnose())
		}
	}
}

func (p *patient) newClient(options ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(slices.Concat(extension.ClientOptions(), []kgo.Opt{
		kgo.SeedBrokers(p.Addr()), kgo.MetadataMinAge(10 * time.Millisecond), kgo.ProducerLinger(0), kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.RetryBackoffFn(func(int) time.Duration { return 10 * time.Millisecond }), kgo.RequestRetries(1000),
	}, options)...)
	p.must(err)
	p.Cleanup(client.Close)
	return client
}

// run runs a command in this process, and returns its output and status.
func (p *patient) run(args ...string) (string, int) {
	var stdout, stderr bytes.Buffer
	status := Run(p.Context(), slices.Concat(args, []string{"-b", p.Addr()}), strings.NewReader(""), &stdout, &stderr)
	if stdout.Len() == 0 {
		return stderr.String(), status
	}
	return stdout.String(), status
}

func (p *patient) do(args ...string) {
	p.Helper()
	if output, status := p.run(args...); status != exitOK {
		p.Fatalf("%q: %s", args, output)
	}
}

func (p *patient) createTopic(name string, settings ...string) {
	p.Helper()
	args := []string{"topic", "create", name}
	for _, setting := range settings {
		args = append(args, "--set", setting)
	}
	p.do(args...)
}

// write gives each record a batch of its own, of 600 bytes or so, with a timestamp that is age old.
func (p *patient) write(client *kgo.Client, topic string, records int, age time.Duration) {
	p.Helper()
	for range records {
		p.must(client.ProduceSync(p.ctx(), &kgo.Record{Topic: topic, Key: []byte("key"), Value: make([]byte, 530), Timestamp: time.Now().Add(-age)}).FirstErr())
	}
}

func (p *patient) commit(group, topic string, offset int64) {
	p.Helper()
	var offsets kadm.Offsets
	offsets.AddOffset(topic, 0, offset, -1)
	p.must(p.admin.CommitAllOffsets(p.ctx(), group, offsets))
}

func (p *patient) diagnose() (report doctor.Report) {
	p.Helper()
	output, status := p.run(append([]string{"doctor", "--json"}, p.flags...)...)
	if err := json.Unmarshal([]byte(output), &report); err != nil || status != min(len(report.Findings), exitFailed) {
		p.Fatalf("status %d: %s", status, output)
	}
	return report
}

// finds waits for a finding whose summary and details, on one line, match a pattern.
func (p *patient) finds(kind doctor.Kind, pattern string) (found doctor.Finding) {
	p.Helper()
	p.until(string(kind)+" matches "+pattern, func() bool {
		return slices.ContainsFunc(p.diagnose().Findings, func(f doctor.Finding) bool {
			found = f
			return f.Kind == kind && regexp.MustCompile(pattern).MatchString(f.Summary+" "+strings.Join(f.Details, " "))
		})
	})
	return found
}

// recovers waits until the findings of some kinds are gone, or without any, all.
func (p *patient) recovers(kinds ...doctor.Kind) {
	p.Helper()
	p.until("the findings are gone", func() bool {
		return !slices.ContainsFunc(p.diagnose().Findings, func(f doctor.Finding) bool { return len(kinds) == 0 || slices.Contains(kinds, f.Kind) })
	})
}

// treat has a shell run the finding's command that begins with some words, and answers its question if it has one.
func (p *patient) treat(f doctor.Finding, words string, losesData bool) {
	p.Helper()
	i := slices.IndexFunc(f.Fixes, func(fix doctor.Fix) bool { return strings.HasPrefix(fix.Command, "broker "+words+" ") })
	if i < 0 || f.Fixes[i].LosesData != losesData {
		p.Fatalf("no %q that loses data (%t) in %+v", words, losesData, f.Fixes)
	}
	line := f.Fixes[i].Command
	if cmd, _, _ := newRoot().Find(strings.Fields(words)); cmd.Flags().Lookup("yes") != nil {
		line = strings.Replace(line, words, words+" --yes", 1)
	}
	shell := exec.CommandContext(p.ctx(), "sh", "-c", line)
	shell.Env = append(shell.Environ(), "GORACE=atexit_sleep_ms=0")
	if output, err := shell.CombinedOutput(); err != nil {
		p.Fatalf("%s: %v: %s", line, err, output)
	}
}
