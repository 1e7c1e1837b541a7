// Package simulation holds the seeded crash tests of the whole storage engine: the metadata store, the
// log manager and all below them, on a file system that crashes and fails. It has no code but its tests.
// docs/testing.md describes them.
package simulation
