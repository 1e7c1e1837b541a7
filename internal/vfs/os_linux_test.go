package vfs_test

import (
	"errors"
	"syscall"
	"testing"

	"github.com/cordwood/cordwood/internal/vfs"
)

// Only the kernel knows that these cannot be synced, so its refusal shows that it was asked.
func TestSyncsReachTheKernel(t *testing.T) {
	file, err := vfs.OS{}.Open("/dev/null", vfs.ReadOnly)
	if err != nil {
		t.Fatal(err)
	}
	if err := errors.Join(file.Sync(), file.Close()); !errors.Is(err, syscall.EINVAL) {
		t.Errorf("syncing a device that stores nothing gave %v", err)
	}
	if err := (vfs.OS{}).SyncDir("/proc/self"); !errors.Is(err, syscall.EINVAL) {
		t.Errorf("syncing a directory that is on no disk gave %v", err)
	}
}
