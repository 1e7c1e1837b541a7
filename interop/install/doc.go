// Package install tests each way of getting Cordwood as a user would, outside the checkout: the archive, the Debian
// package, go install, a module that imports it, the Compose file and the README's first commands.
//
// It needs Linux, git, curl, dpkg and iproute2, and the package's test needs root. Nothing is left on the machine but entries
// in Go's build cache, which other builds share if they have -trimpath and CGO_ENABLED=0.
package install
