package vfs_test

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"testing"
	"time"
)

// sendBytes is far more than the sockets below can buffer, so a sender has to wait for its peer.
const sendBytes = 4 << 20

func socketPair(t *testing.T) (sender, receiver *net.TCPConn) {
	t.Helper()
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	check(t, err)
	defer func() { check(t, listener.Close()) }()
	receiver, err = net.DialTCP("tcp", nil, listener.Addr().(*net.TCPAddr))
	check(t, err)
	t.Cleanup(func() { _ = receiver.Close() })
	sender, err = listener.AcceptTCP()
	check(t, err)
	t.Cleanup(func() { _ = sender.Close() })
	deadline := time.Now().Add(time.Minute)
	check(t, sender.SetWriteBuffer(128<<10), receiver.SetReadBuffer(128<<10))
	check(t, sender.SetDeadline(deadline), receiver.SetDeadline(deadline))
	return sender, receiver
}

func randomBytes() []byte {
	data := make([]byte, sendBytes)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

func TestSendToSocket(t *testing.T) {
	data := randomBytes()
	onBothDisks(t, func(t *testing.T, d disk) {
		file := d.create("f", string(data))
		sender, receiver := socketPair(t)
		received := make(chan []byte, 1)
		go func() {
			got, _ := io.ReadAll(receiver)
			received <- got
		}()
		if n, err := file.SendTo(sender, 7, sendBytes-10); n != sendBytes-10 || err != nil {
			t.Errorf("SendTo = %d, %v", n, err)
		}
		if n, err := file.SendTo(sender, sendBytes-3, 10); n != 3 || !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Errorf("SendTo across the end = %d, %v", n, err)
		}
		check(t, sender.Close())
		if got := <-received; !bytes.Equal(got, data[7:]) {
			t.Errorf("the peer received %d bytes that differ from the %d sent", len(got), sendBytes-7)
		}
	})
}

func TestSendToStalledPeerEndsAtTheDeadline(t *testing.T) {
	data := randomBytes()
	onBothDisks(t, func(t *testing.T, d disk) {
		file := d.create("f", string(data))
		sender, receiver := socketPair(t)
		check(t, sender.SetWriteDeadline(time.Now().Add(50*time.Millisecond)))
		n, err := file.SendTo(sender, 0, sendBytes)
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Fatalf("SendTo = %d, %v", n, err)
		}
		check(t, sender.Close())
		if got, err := io.ReadAll(receiver); err != nil || !bytes.Equal(got, data[:n]) {
			t.Errorf("SendTo counted %d bytes; the peer received %d, %v", n, len(got), err)
		}
	})
}
