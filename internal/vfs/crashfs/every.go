package crashfs

import (
	"fmt"
	"iter"
)

// Aftermath is a machine after a crash.
type Aftermath struct {
	FS *FS
	// Finished says that the action had returned before the crash.
	Finished bool
	// Name says where and how the crash came.
	Name string
}

// EveryCrash yields what a crash leaves, for a crash before each operation of an action that changes the
// disk, and for one after the last. At each it tries a kill, a power cut that loses all that it may, and
// seeded ones. For every crash, prepare sets up a new file system and returns the action, which must do
// the same each time, on one goroutine.
func EveryCrash(seeds uint64, prepare func(*FS) (action func())) iter.Seq[Aftermath] {
	return func(yield func(Aftermath) bool) {
		for step, finished := 0, false; !finished; step++ {
			for seed := range seeds + 2 {
				disk := New(seed)
				crash, how := disk.PowerCut, fmt.Sprintf("power cut with seed %d", seed)
				switch seed {
				case 0:
					crash, how = disk.Kill, "kill"
				case 1:
					crash, how = disk.PowerCutLosingAll, "total power cut"
				}
				after := disk.CrashAt(step, crash, prepare(disk))
				finished, after.Name = after.Finished, how+" "+after.Name
				if !yield(after) {
					return
				}
			}
		}
	}
}

// CrashAt runs an action, and crashes after the given number of its operations that change the disk, or
// else when it has returned. It replaces the hook.
func (f *FS) CrashAt(step int, crash func() *FS, action func()) (after Aftermath) {
	count := 0
	f.SetHook(func(op Op) error {
		if after.FS == nil && op.Kind.Mutates() {
			if count++; count > step {
				after = Aftermath{FS: crash(), Name: fmt.Sprintf("before step %d, %s %s", step, op.Kind, op.Path)}
			}
		}
		return nil
	})
	if action(); after.FS == nil {
		return Aftermath{FS: crash(), Finished: true, Name: "at the end"}
	}
	return after
}
