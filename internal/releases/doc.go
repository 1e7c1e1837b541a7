// Package releases keeps files that each release has written, and tests that this version opens them.
//
// A directory in testdata is one release's set. Each NAME.tar.gz in it has a NAME.txt, which is what clients
// saw of the broker that wrote it. A set is never changed: if a test fails, it is the code that has to. A release
// that changes a format adds its own:
//
//	go test ./internal/releases -run Record -record NAME
//
// The tests pass on any later date. Nothing in a set ages, except for the open transactions, which have timed
// out by the time they are read. Nor does a set hold an address or a path that could be in use.
package releases
