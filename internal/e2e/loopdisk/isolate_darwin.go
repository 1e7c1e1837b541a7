package loopdisk

import "errors"

// Isolate fails: there are no loop devices on macOS.
func Isolate() error { return errors.New("tests on real disks need Linux") }
