package server

import "syscall"

// dieWithParent cannot be had on macOS.
func dieWithParent() *syscall.SysProcAttr { return nil }
