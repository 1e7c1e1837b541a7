package loopdisk

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"testing"
)

var root = flag.Bool("root", false, "run the tests, which need root")

func TestMain(m *testing.M) {
	if flag.Parse(); *root {
		if err := Isolate(); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
	}
	m.Run()
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newDisk(t *testing.T, kind string) *Disk {
	t.Helper()
	if !*root {
		t.Skip("needs root and the flag -root")
	}
	disk, err := New(t.TempDir(), kind, 320<<20)
	check(t, err)
	t.Cleanup(func() { check(t, disk.Close()) })
	return disk
}

func TestCutKeepsOnlyWhatWasSynced(t *testing.T) {
	for _, kind := range Kinds {
		t.Run(kind, func(t *testing.T) {
			disk := newDisk(t, kind)
			file, err := os.Create(filepath.Join(disk.Dir(), "file"))
			check(t, err)
			_, err = file.WriteString("synced")
			check(t, errors.Join(err, file.Sync()))
			_, err = file.WriteAt([]byte("cached"), 0)
			check(t, errors.Join(err, file.Close()))

			check(t, disk.Cut())
			check(t, disk.Remount())
			if contents, err := os.ReadFile(file.Name()); string(contents) != "synced" {
				t.Fatalf("the file holds %q (%v)", contents, err)
			}
		})
	}
}

// The stranger is a second image, so even a broken check could shut down nothing that matters.
func TestCutRefusesAnotherFileSystem(t *testing.T) {
	disk, stranger := newDisk(t, "ext4"), newDisk(t, "ext4")
	misled := *disk
	misled.dir = stranger.Dir()
	if err := misled.Cut(); !errors.Is(err, ErrNotOurs) {
		t.Fatalf("got %v, want ErrNotOurs", err)
	}
	check(t, os.WriteFile(filepath.Join(stranger.Dir(), "alive"), nil, 0o644))
}
