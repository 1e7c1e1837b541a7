package wire

import (
	"bytes"
	"context"
	"encoding/binary"
	"io"
	"net"
	"runtime/debug"
	"slices"
	"testing"

	"github.com/cordwood/cordwood/internal/fuzzing"
)

func TestBuffersFitTheLargestRecentRequestAndThenShrink(t *testing.T) {
	const largeBytes = 300 << 10
	held := make(chan int64, 1)
	var server *Server
	started := make(chan struct{})
	server = serve(t, func(context.Context, *Request, *Reply) error {
		<-started
		held <- server.budget.used()
		return nil
	}, Options{})
	close(started)
	client := dial(t, server)
	heldFor := func(bodyBytes int) int64 {
		client.send(frame(barrierKey, 1, make([]byte, bodyBytes)))
		client.expect(1, nil)
		return <-held
	}
	large := heldFor(largeBytes)
	for n := range shrinkAfterFrames {
		if got := heldFor(10); got != large {
			t.Fatalf("small request %d has a buffer of %d bytes, want %d", n, got, large)
		}
	}
	if got := heldFor(10); got != 0 {
		t.Errorf("a run of small requests still takes %d bytes of the budget", got)
	}
}

func TestSteadyRequestsAllocateNothing(t *testing.T) {
	if info, _ := debug.ReadBuildInfo(); slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		t.Skip("the race detector makes pools drop what they are given")
	}
	for _, key := range []int16{overlappingKey, barrierKey} {
		client := dial(t, serve(t, func(context.Context, *Request, *Reply) error { return nil }, Options{}))
		request, reply := frame(key, 1, make([]byte, 100<<10)), make([]byte, 8)
		allocations := testing.AllocsPerRun(200, func() {
			if _, err := client.Write(request); err != nil {
				t.Fatal(err)
			}
			if _, err := io.ReadFull(client.Conn, reply); err != nil {
				t.Fatal(err)
			}
		})
		if allocations > 0 {
			t.Errorf("key %d: %v allocations for each request", key, allocations)
		}
	}
}

// FuzzStream requires that any bytes get whole replies and then a closed connection, and leak no memory.
func FuzzStream(f *testing.F) {
	f.Add(slices.Concat(frame(overlappingKey, 1, []byte("a")), frame(barrierKey, 2, make([]byte, 5000)), frame(cappedKey, 3, nil)[:9]))
	f.Add([]byte("\x00\x00\x00\x10\x00\x01\x00\x01\x00\x00\x00\x07\x00\x01c\x01\x05\x01xy"))
	server := serve(f, echo, Options{MaxRequestBytes: 1 << 20})
	f.Fuzz(func(t *testing.T, stream []byte) {
		fuzzing.Bound(t, fuzzing.SmallBytes, stream)
		client := dial(t, server)
		go func() {
			_, _ = io.Copy(client, bytes.NewReader(stream)) // The server may hang up first.
			_ = client.Conn.(*net.TCPConn).CloseWrite()
		}()
		replies, err := io.ReadAll(client)
		if err != nil && !isHangup(err) {
			t.Fatal(err)
		}
		for err == nil && len(replies) > 0 {
			if len(replies) < sizeBytes || len(replies) < sizeBytes+int(binary.BigEndian.Uint32(replies)) {
				t.Fatalf("the last reply is cut short: %.40x", replies)
			}
			replies = replies[sizeBytes+binary.BigEndian.Uint32(replies):]
		}
		if used := server.budget.used(); used != 0 {
			t.Fatalf("%d bytes of the budget are still held", used)
		}
	})
}
