package wire

import (
	"context"
	"errors"
	"io"
	"testing"
	"time"
)

// signIn is a Handler whose clients start unauthenticated, and obeys the commands in their requests.
type signIn struct{}

func (signIn) Connect(client *Client) (Session, error) {
	client.Unauthenticated = true
	return handlerFunc(func(ctx context.Context, request *Request, reply *Reply) error {
		switch command := string(request.Body); {
		case command == "raw":
			client.RawFrames = true
		case command == "token" && request.Key == RawKey:
			client.RawFrames, client.Unauthenticated = false, false
		case command == "close":
			reply.ThenClose = errors.New("as asked")
		case command == "throttle":
			reply.Throttle = time.Hour
		}
		return echo(ctx, request, reply)
	}), nil
}

func (p peer) signIn() {
	p.t.Helper()
	const token = "\x00\x00\x00\x05token"
	p.send(frame(barrierKey, 1, []byte("raw")), []byte(token))
	p.expect(1, []byte("raw"))
	got := make([]byte, len(token))
	if _, err := io.ReadFull(p, got); err != nil || string(got) != token {
		p.t.Fatalf("got %q and error %v", got, err)
	}
}

func TestRequestsAreSmallUntilAuthentication(t *testing.T) {
	server, body := serveOver(t, nil, signIn{}, Options{MaxUnauthenticatedBytes: 1000}), make([]byte, 1000)
	stranger, member := dial(t, server), dial(t, server)
	stranger.send(frame(barrierKey, 1, body)[:sizeBytes])
	stranger.expectClosed()
	expectDropped(t, server, "too_large")
	member.signIn()
	member.send(frame(barrierKey, 2, body))
	member.expect(2, body)
}

func TestAuthenticationHasADeadline(t *testing.T) {
	t.Parallel()
	server := serveOver(t, nil, signIn{}, Options{AuthenticationTimeout: time.Second})
	member := dial(t, server)
	member.signIn()
	stranger := dial(t, server)
	stranger.ping()
	stranger.expectClosed()
	expectDropped(t, server, "unauthenticated")
	member.ping()
}

func TestReplyIsWrittenBeforeACloseOrAThrottle(t *testing.T) {
	for _, command := range []string{"close", "throttle"} {
		server := serveOver(t, nil, signIn{}, Options{})
		client := dial(t, server)
		client.send(frame(overlappingKey, 1, []byte(command)), frame(overlappingKey, 2, nil))
		client.expect(1, []byte(command))
		if command == "throttle" {
			settle()
			server.Close()
		}
		client.expectClosed()
	}
}

func TestThrottledClientThatHasGoneGivesUpItsPlace(t *testing.T) {
	server := serveOver(t, nil, signIn{}, Options{IdleTimeout: 500 * time.Millisecond, AuthenticationTimeout: time.Hour})
	client := dial(t, server)
	client.send(frame(overlappingKey, 1, []byte("throttle")))
	client.expect(1, []byte("throttle"))
	_ = client.Close()
	expectDropped(t, server, "idle")
}
