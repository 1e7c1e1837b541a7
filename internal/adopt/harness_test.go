package adopt_test

import (
	"archive/zip"
	"cmp"
	"errors"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/cordwood/cordwood/broker"
	"github.com/cordwood/cordwood/internal/adopt"
	"github.com/cordwood/cordwood/internal/config"
	"github.com/cordwood/cordwood/internal/e2e/client"
	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/internal/vfs"
	"github.com/cordwood/cordwood/internal/vfs/crashfs"
)

// The zip files in testdata are from the interop module's package adoption, which says what is in them.
// "killed" is Kafka's first life, and "returned" its second, which followed one of Cordwood's.
const (
	newKafka = "4.4.0"
	oldKafka = "3.9.2"
)

var (
	releases = []string{newKafka, oldKafka}
	// lacking is what every fixture has and Cordwood lacks.
	lacking = []adopt.Kind{adopt.Settings}
)

// site is a disk with Kafka's directories.
type site struct {
	*testing.T
	disk     *crashfs.FS
	settings map[string]string
	// log is the directory of Kafka's metadata log.
	log string
}

func newSite(t *testing.T, release, stage string) *site {
	return unpack(t, crashfs.New(1), release, stage)
}

func unpack(t *testing.T, disk *crashfs.FS, release, stage string) *site {
	s := &site{T: t, disk: disk, log: "/one/__cluster_metadata-0", settings: map[string]string{
		"log.dirs": "/one,/two", "node.id": "1", "log.retention.hours": "-1", "listeners": "PLAINTEXT://127.0.0.1:0",
		"authorizer.class.name": config.StandardAuthorizer, "super.users": "User:ANONYMOUS",
		"offsets.retention.minutes": "100000000", // The fixtures grow older.
	}}
	if release == oldKafka {
		s.log, s.settings["metadata.log.dir"] = "/metadata/__cluster_metadata-0", "/metadata"
	}
	archive, err := zip.OpenReader("testdata/kafka-" + release + "-" + stage + ".zip")
	s.check(err)
	for _, file := range archive.File {
		data, err := fs.ReadFile(archive, file.Name)
		s.check(err)
		s.write("/"+file.Name, string(data))
	}
	s.check(archive.Close())
	return s
}

func (s *site) check(errs ...error) {
	s.Helper()
	if err := errors.Join(errs...); err != nil {
		s.Fatal(err)
	}
}

func (s *site) write(name, data string) {
	s.Helper()
	s.check(vfs.MkdirAll(s.disk, path.Dir(name)), vfs.ReplaceFile(s.disk, name, []byte(data)))
}

// files returns the contents of all files below a directory, by path.
func (s *site) files(dir string) map[string]string {
	contents := map[string]string{}
	entries, err := s.disk.List(dir)
	s.check(err)
	for _, entry := range entries {
		name := path.Join(dir, entry.Name)
		if entry.IsDir {
			maps.Copy(contents, s.files(name))
		} else if entry.Name != ".lock" {
			data, err := vfs.ReadFile(s.disk, name, 1<<30)
			s.check(err)
			contents[name] = string(data)
		}
	}
	return contents
}

// find returns the last of the files whose paths match a pattern.
func (s *site) find(pattern string) (found string) {
	s.Helper()
	for name := range s.files("/") {
		if matches, _ := path.Match(pattern, name); matches {
			found = max(found, name)
		}
	}
	if found == "" {
		s.Fatalf("there is no %s", pattern)
	}
	return found
}

// partitionDir returns the path of a directory, whichever log directory Kafka chose.
func (s *site) partitionDir(pattern string) string {
	return path.Dir(s.find("/*/" + pattern + "/partition.metadata"))
}

func (s *site) run(options adopt.Options) (_ adopt.Report, err error) {
	options.FS = s.disk
	options.Settings, err = config.Load(config.Sources{Overrides: s.settings})
	s.check(err)
	return adopt.Run(options)
}

func (s *site) adopt(without ...adopt.Kind) adopt.Report {
	s.Helper()
	report, err := s.run(adopt.Options{Without: append(without, lacking...)})
	s.check(err)
	return report
}

// image returns Cordwood's metadata, which must be the same in both log directories.
func (s *site) image() *metadata.Image {
	s.Helper()
	first, problems := metadata.Verify(s.disk, "/one")
	second, more := metadata.Verify(s.disk, "/two")
	if s.check(append(problems, more...)...); first.Sequence() != second.Sequence() {
		s.Fatalf("the copies of the metadata have %d and %d commits", first.Sequence(), second.Sequence())
	}
	return first
}

func (s *site) tryServe() (*broker.Broker, error) {
	b, err := broker.Start(s.Context(), broker.Options{Settings: s.settings, FS: s.disk})
	if err == nil {
		s.Cleanup(func() { _ = b.Close() }) // The disk may have crashed.
	}
	return b, err
}

func (s *site) serve() (*broker.Broker, *client.Conn) {
	s.Helper()
	b, err := s.tryServe()
	s.check(err)
	conn, err := client.Dial(b.Addr())
	s.check(err)
	s.Cleanup(conn.Close)
	return b, conn
}

// refuses checks that an action fails, says a text, and changes nothing.
func (s *site) refuses(text string, action func() error) {
	s.Helper()
	before := s.files("/")
	if err := action(); err == nil || !strings.Contains(err.Error(), text) {
		s.Fatalf("got %v, want an error with %q", err, text)
	}
	if !maps.Equal(before, s.files("/")) {
		s.Fatal("files have changed")
	}
}

func (s *site) refusesToServe(text string) {
	s.Helper()
	s.refuses(text, func() error {
		_, err := s.tryServe()
		return err
	})
}

func (s *site) expectRecords(conn *client.Conn, topic string, partition int32, wanted ...string) {
	s.Helper()
	var got []string
	s.check(conn.ReadCommitted(topic, partition, func(r *kgo.Record) { got = append(got, string(r.Value)) }))
	if !slices.Equal(got, wanted) {
		s.Fatalf("%s-%d has %q, want %q", topic, partition, got, wanted)
	}
}

func (s *site) expectSettings(conn *client.Conn, topic string, wanted map[string]string) {
	s.Helper()
	for name, value := range wanted {
		if got, err := conn.Setting(topic, name); err != nil || got != value {
			s.Errorf("%s of %s is %v, want %s", name, topic, cmp.Or(err, errors.New(got)), value)
		}
	}
}

// expectSaid checks that each text is part of a note or a loss.
func (s *site) expectSaid(report adopt.Report, texts ...string) {
	s.Helper()
	all := strings.Join(report.Notes, "\n")
	for _, loss := range report.Losses {
		all += "\n" + string(loss.Kind) + ": " + loss.Text
	}
	for _, text := range texts {
		if !strings.Contains(all, text) {
			s.Errorf("%q is missing from:\n%s", text, all)
		}
	}
}
