// Package netns gives each node of a test a network namespace of its own, and cuts the paths between them. It
// needs Linux, root, and the programs ip and nsenter.
//
// The test itself runs in one more namespace, which holds the bridge that joins them. None has a name or a path to
// the machine's network, so they all vanish with their processes, however those end.
package netns
