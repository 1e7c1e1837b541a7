package e2e

import (
	"strings"
	"testing"
	"time"

	"github.com/cordwood/cordwood/internal/e2e/client"
	"github.com/cordwood/cordwood/internal/e2e/server"
)

// A stop that waited for the quorum would never end in these cases, since nothing brings one about.
func TestNodesStopCleanlyWithoutAQuorum(t *testing.T) {
	t.Parallel()
	c := newCluster(t, *binary, "controller.quorum.election.timeout.ms=200")
	stop := func(when string, nodes ...*server.Server) {
		t.Helper()
		for _, node := range nodes {
			if err := node.Stop(); err != nil {
				t.Fatalf("%s: %v", when, err)
			}
		}
	}
	launchAlone(t, c.Node(1))
	stop("before the cluster has formed", c.Node(1))

	check(t, c.Start())
	check(t, c.CreateTopic("orders", 3, nil))
	stop("one after the other", c.Nodes...)

	launchAlone(t, c.Node(2))
	stop("while waiting for the others", c.Node(2))

	check(t, c.Start())
	check(t, c.Node(1).Freeze())
	check(t, c.Node(2).Freeze())
	stop("while the others hang", c.Node(3))
	check(t, c.Node(1).Thaw())
	check(t, c.Node(2).Thaw())

	check(t, c.Start())
	check(t, c.AwaitInSync("orders"))
	check(t, c.Stop())
	for _, node := range c.Nodes {
		requireVerified(t, node.Dir)
		requireNoErrorsLogged(t, node)
		if strings.Contains(node.Log(), "unclean stop") {
			t.Errorf("the node at %s had to recover", node.Addr)
		}
	}
}

// launchAlone returns once the node has opened its ports, by when it handles signals.
func launchAlone(t *testing.T, node *server.Server) {
	t.Helper()
	check(t, node.Launch())
	check(t, node.Await(func(*client.Conn) error { return nil }))
	time.Sleep(200 * time.Millisecond)
}
