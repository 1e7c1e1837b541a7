package applications

import (
	"bufio"
	"context"
	"fmt"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/cordwood/cordwood/interop/internal/rig"
)

const rollingTopic = "rolling"

func TestRollingRestartFailsNoWrite(t *testing.T) {
	t.Parallel()
	cluster := rig.NewCluster(t)
	rig.Check(t, cluster.Start())
	rig.Check(t, cluster.CreateTopic(rollingTopic, 6, map[string]string{"min.insync.replicas": "2"}))
	client, err := kgo.NewClient(kgo.SeedBrokers(cluster.Addrs()...))
	rig.Check(t, err)
	defer client.Close()
	finishers := map[string]func() int{"java": produceInJava(t, cluster.Addrs()), "go": produceInGo(t, client)}

	for _, node := range cluster.Nodes {
		time.Sleep(300 * time.Millisecond)
		rig.Check(t, node.Stop())
		rig.Check(t, cluster.Start())
		rig.Check(t, cluster.AwaitInSync())
	}

	unread := map[string]bool{}
	for producer, finish := range finishers {
		sent := finish()
		t.Logf("%s wrote %d records", producer, sent)
		for i := range sent {
			unread[fmt.Sprintf("%s-%d", producer, i)] = true
		}
	}
	requireEachOnce(t, cluster.Addrs(), unread)
}

// produceInGo writes until the function that it returns is called, which fails the test if any write has failed.
func produceInGo(t *testing.T, client *kgo.Client) (finish func() (sent int)) {
	ctx, stop := context.WithCancel(t.Context())
	t.Cleanup(stop)
	var failure atomic.Pointer[error]
	count := make(chan int, 1)
	go func() {
		sent := 0
		for ; ctx.Err() == nil; sent++ {
			client.Produce(t.Context(), &kgo.Record{Topic: rollingTopic, Key: fmt.Appendf(nil, "go-%d", sent)}, func(_ *kgo.Record, err error) {
				if err != nil {
					failure.Store(&err)
				}
			})
			time.Sleep(2 * time.Millisecond)
		}
		count <- sent
	}()
	return func() int {
		stop()
		sent := <-count
		flushing, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		rig.Check(t, client.Flush(flushing))
		if err := failure.Load(); err != nil {
			t.Fatalf("franz-go failed a write: %v", *err)
		}
		return sent
	}
}

// produceInJava is like produceInGo, and returns once the first write is acknowledged.
func produceInJava(t *testing.T, addrs []string) (finish func() (sent int)) {
	line := rig.Apache(t).Command("testdata/ProduceUntilTold.java", strings.Join(addrs, ","), rollingTopic)
	command := exec.CommandContext(t.Context(), line[0], line[1:]...)
	var stderr strings.Builder
	command.Stderr = &stderr
	stdin, err := command.StdinPipe()
	rig.Check(t, err)
	stdout, err := command.StdoutPipe()
	rig.Check(t, err)
	rig.Check(t, command.Start())
	output := bufio.NewReader(stdout)
	if _, err := output.ReadString('\n'); err != nil {
		t.Fatalf("the Java producer did not begin: %v\n%s", command.Wait(), &stderr)
	}
	return func() (sent int) {
		_, _ = stdin.Write([]byte("\n")) // If it has ended, Wait says why.
		_, err := fmt.Fscan(output, &sent)
		if exit := command.Wait(); exit != nil || err != nil {
			t.Fatalf("the Java producer failed: %v, %v\n%s", exit, err, &stderr)
		}
		return sent
	}
}

func requireEachOnce(t *testing.T, addrs []string, unread map[string]bool) {
	client, err := kgo.NewClient(kgo.SeedBrokers(addrs...), kgo.ConsumeTopics(rollingTopic))
	rig.Check(t, err)
	defer client.Close()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	sent := int64(len(unread))
	for len(unread) > 0 {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			t.Fatalf("with %d records unread: %v", len(unread), err)
		}
		for _, record := range fetches.Records() {
			if !unread[string(record.Key)] {
				t.Fatalf("%s is in the topic twice", record.Key)
			}
			delete(unread, string(record.Key))
		}
	}
	ends, err := kadm.NewClient(client).ListEndOffsets(ctx, rollingTopic)
	rig.Check(t, err)
	var stored int64
	ends.Each(func(end kadm.ListedOffset) { stored += end.Offset })
	if stored != sent {
		t.Errorf("the topic has %d records, and %d were sent", stored, sent)
	}
}
