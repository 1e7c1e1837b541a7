// Package cache keeps other people's programs in the user's cache directory, so that each is fetched once.
package cache

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const installTimeout = 10 * time.Minute

// Installer is a package manager's command, and the files that tell it what to install.
type Installer struct {
	Files   map[string][]byte // By name. They are put in the directory that the command runs in.
	Command []string
}

// Install returns the directory in which the installer has run, and runs it unless that is cached. The name
// is for people: a change of the files or the command makes another directory. The directory appears whole
// or not at all, so what is installed must bear being moved. Several processes may call Install at once.
func Install(name string, installer Installer) (dir string, err error) {
	root, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	root = filepath.Join(root, "cordwood")
	dir = filepath.Join(root, fmt.Sprintf("%s-%08x", name, crc32.ChecksumIEEE(fmt.Append(nil, installer))))
	if _, err := os.Stat(dir); err == nil {
		return dir, nil
	}
	if err := os.MkdirAll(root, 0o755); err != nil {
		return "", err
	}
	// The lock is per package manager, because Maven's own repository is not safe for two at once.
	lock, err := os.Create(filepath.Join(root, installer.Command[0]+".lock"))
	if err != nil {
		return "", err
	}
	defer func() { err = errors.Join(err, lock.Close()) }()
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX); err != nil {
		return "", fmt.Errorf("lock %s: %w", lock.Name(), err)
	}
	if _, err := os.Stat(dir); err == nil {
		return dir, nil
	}
	if err := installer.run(dir + ".partial"); err != nil {
		return "", fmt.Errorf("install %s: %w", name, err)
	}
	return dir, os.Rename(dir+".partial", dir)
}

func (i Installer) run(dir string) error {
	if err := errors.Join(os.RemoveAll(dir), os.Mkdir(dir, 0o755)); err != nil {
		return err
	}
	for name, contents := range i.Files {
		if err := os.WriteFile(filepath.Join(dir, name), contents, 0o644); err != nil {
			return err
		}
	}
	ctx, cancel := context.WithTimeout(context.Background(), installTimeout)
	defer cancel()
	command := exec.CommandContext(ctx, i.Command[0], i.Command[1:]...)
	command.Dir = dir
	if output, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", strings.Join(i.Command, " "), err, output)
	}
	return nil
}
