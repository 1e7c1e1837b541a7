package rig

import (
	"testing"

	"github.com/cordwood/cordwood/internal/e2e/server"
)

// StartCluster starts three nodes of Cordwood that end with the test. Each setting is key=value.
func StartCluster(t *testing.T, settings ...string) *server.Cluster {
	t.Helper()
	path, err := binary()
	Check(t, err)
	cluster, err := server.NewCluster(path, t.TempDir(), 3, settings...)
	Check(t, err)
	for _, node := range cluster.Nodes {
		own(t, node)
	}
	Check(t, cluster.Start())
	return cluster
}
