package api_test

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"reflect"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

var formatter = kmsg.NewRequestFormatter(kmsg.FormatterClientID("test"))

// conn sends requests exactly as it is given them, at the newest version unless at says otherwise.
type conn struct {
	t      testing.TB
	addr   string
	socket net.Conn
	reader *bufio.Reader
	served map[kmsg.Key]kmsg.ApiVersionsResponseApiKey
	chosen map[kmsg.Key]int16
}

func dial(t testing.TB, addr string) *conn {
	t.Helper()
	socket, err := net.Dial("tcp", addr)
	must(t, err)
	t.Cleanup(func() { _ = socket.Close() })
	c := &conn{t: t, addr: addr, socket: socket, reader: bufio.NewReader(socket), served: map[kmsg.Key]kmsg.ApiVersionsResponseApiKey{}}
	for _, versions := range ask(c, kmsg.NewPtrApiVersionsRequest()).ApiKeys {
		c.served[kmsg.Key(versions.ApiKey)] = versions
	}
	return c
}

// again opens another connection to the same broker.
func (c *conn) again() *conn { return dial(c.t, c.addr) }

// at returns a view of the connection that sends one kind of request at the given version.
func (c *conn) at(key kmsg.Key, version int16) *conn {
	view := *c
	view.chosen = map[kmsg.Key]int16{key: version}
	return &view
}

// eachVersion runs a subtest for every version of a request that the broker advertises.
func (c *conn) eachVersion(key kmsg.Key, test func(t *testing.T, c *conn, version int16)) {
	versions, served := c.served[key]
	if !served {
		c.t.Fatalf("%s is not advertised", key.Name())
	}
	if key == kmsg.Produce {
		versions.MinVersion = 3
	}
	for version := versions.MinVersion; version <= versions.MaxVersion; version++ {
		c.t.(*testing.T).Run(fmt.Sprint("v", version), func(t *testing.T) {
			test(t, dial(t, c.addr).at(key, version), version)
		})
	}
}

func (c *conn) frame(request kmsg.Request) []byte {
	version, chosen := c.chosen[kmsg.Key(request.Key())]
	if !chosen {
		version = c.served[kmsg.Key(request.Key())].MaxVersion
	}
	request.SetVersion(version)
	return formatter.AppendRequest(nil, request, int32(request.Key()))
}

func (c *conn) write(data []byte) {
	c.t.Helper()
	must(c.t, c.socket.SetDeadline(time.Now().Add(testTimeout)))
	_, err := c.socket.Write(data)
	must(c.t, err)
}

func (c *conn) send(request kmsg.Request) {
	c.t.Helper()
	c.write(c.frame(request))
}

// read returns the next reply, after its size.
func (c *conn) read() ([]byte, error) {
	var size [4]byte
	if _, err := io.ReadFull(c.reader, size[:]); err != nil {
		return nil, err
	}
	reply := make([]byte, binary.BigEndian.Uint32(size[:]))
	_, err := io.ReadFull(c.reader, reply)
	return reply, err
}

// Request implements kmsg.Requestor for a request that has been sent. It requires that the reply is,
// byte for byte, what kmsg would encode, which checks the encoders that are written by hand.
func (c *conn) Request(_ context.Context, request kmsg.Request) (kmsg.Response, error) {
	reply, err := c.read()
	if err != nil {
		return nil, err
	}
	in, response := kbin.Reader{Src: reply}, request.ResponseKind()
	if id := in.Int32(); id != int32(request.Key()) {
		return nil, fmt.Errorf("got the reply to %s", kmsg.NameForKey(int16(id)))
	}
	if response.IsFlexible() && request.Key() != kmsg.ApiVersions.Int16() {
		kmsg.SkipTags(&in)
	}
	if err := response.ReadFrom(in.Src); err != nil {
		return nil, err
	}
	if again := response.AppendTo(nil); !bytes.Equal(again, in.Src) && *kafkaAddr == "" {
		return nil, fmt.Errorf("the reply is %.200x, which kmsg encodes as %.200x", in.Src, again)
	}
	return response, nil
}

type typedRequest[Response kmsg.Response] interface {
	kmsg.Request
	RequestWith(context.Context, kmsg.Requestor) (Response, error)
}

func ask[Response kmsg.Response](c *conn, request typedRequest[Response]) Response {
	c.t.Helper()
	c.send(request)
	return receive(c, request)
}

func receive[Response kmsg.Response](c *conn, request typedRequest[Response]) Response {
	c.t.Helper()
	response, err := request.RequestWith(context.Background(), c)
	if err != nil {
		c.t.Fatalf("%s v%d: %v", kmsg.NameForKey(request.Key()), request.GetVersion(), err)
	}
	return response
}

func (c *conn) expectClosed() {
	c.t.Helper()
	if rest, err := io.ReadAll(c.reader); len(rest) > 0 || errors.Is(err, os.ErrDeadlineExceeded) {
		c.t.Errorf("got %d bytes and error %v, want a closed connection", len(rest), err)
	}
}

// expectSilence requires that no reply is on its way. It cannot fail because a machine is slow.
func (c *conn) expectSilence() {
	c.t.Helper()
	must(c.t, c.socket.SetReadDeadline(time.Now().Add(20*time.Millisecond)))
	if _, err := c.reader.Peek(1); !errors.Is(err, os.ErrDeadlineExceeded) {
		c.t.Fatalf("got a reply or %v, want the broker to wait", err)
	}
	must(c.t, c.socket.SetReadDeadline(time.Now().Add(testTimeout)))
}

// expectCode takes nil for no error.
func expectCode(t testing.TB, what string, got int16, want *kerr.Error) {
	t.Helper()
	if found := kerr.TypedErrorForCode(got); found != want {
		t.Errorf("%s: got %v, want %v", what, found, want)
	}
}

func expect[Value any](t testing.TB, what string, got, want Value) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s: got %+v, want %+v", what, got, want)
	}
}

// since returns the value that a field has from version first on, or else the one it has before.
func since[Value any](version, first int16, value, before Value) Value {
	if version < first {
		return before
	}
	return value
}
