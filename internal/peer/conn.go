package peer

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"

	"github.com/cordwood/cordwood/internal/extension"
)

const (
	// maxAnswerBytes is above any batch and any snapshot. Memory is taken readStepBytes ahead of what has arrived.
	maxAnswerBytes = 1 << 30
	readStepBytes  = 8 << 20
	maxSASLSteps   = 8
)

type conn struct {
	socket        net.Conn
	in            *bufio.Reader
	clientID      string
	correlationID int32
	frame         []byte
	// expires is when its SASL session is about to end, or zero.
	used, expires time.Time
}

func dial(ctx context.Context, address string, options *Options) (_ *conn, err error) {
	c := &conn{clientID: options.ClientID}
	if c.socket, err = new(net.Dialer).DialContext(ctx, "tcp", address); err != nil {
		return nil, err
	}
	security, err := options.Security()
	if err == nil && security.TLS != nil {
		config := security.TLS.Clone()
		config.ServerName, _, _ = net.SplitHostPort(address)
		secured := tls.Client(c.socket, config)
		c.socket, err = secured, secured.HandshakeContext(ctx)
	}
	if c.in = bufio.NewReader(c.socket); err == nil && security.SASL != nil {
		err = c.authenticate(ctx, address, security.SASL)
	}
	if err == nil && options.Introduce {
		err = c.introduce(ctx)
	}
	if err != nil {
		c.close()
		return nil, cmp.Or(security.Explain(err), err)
	}
	return c, nil
}

func (c *conn) close() { _ = c.socket.Close() } // Nothing that was written matters any more.

func (c *conn) introduce(ctx context.Context) error {
	body, err := extension.Introduce.AppendRequest(nil, struct{}{})
	if err == nil {
		body, err = c.exchange(ctx, Request{Key: extension.Introduce.Key, Version: extension.Version, Body: body}, nil)
	}
	if err == nil {
		_, err = extension.Introduce.ReadResponse(body)
	}
	return err
}

func (c *conn) authenticate(ctx context.Context, address string, mechanism sasl.Mechanism) error {
	began := time.Now()
	exchange := func(request Request) ([]byte, error) { return c.exchange(ctx, request, nil) }
	greeted, err := ask[*kmsg.SASLHandshakeResponse](&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: mechanism.Name()}, exchange)
	if err = cmp.Or(err, kerr.ErrorForCode(greeted.ErrorCode)); err != nil {
		return err
	}
	session, token, err := mechanism.Authenticate(ctx, address)
	for done, steps := false, 0; err == nil && (!done || len(token) > 0); steps++ {
		if steps == maxSASLSteps {
			return errors.New("the exchange does not end")
		}
		var answer *kmsg.SASLAuthenticateResponse
		answer, err = ask[*kmsg.SASLAuthenticateResponse](&kmsg.SASLAuthenticateRequest{Version: 1, SASLAuthBytes: token}, exchange)
		if err = cmp.Or(err, kerr.ErrorForCode(answer.ErrorCode)); err != nil {
			return err
		}
		if answer.SessionLifetimeMillis > 0 {
			c.expires = began.Add(time.Duration(answer.SessionLifetimeMillis) * time.Millisecond * 3 / 4)
		}
		if token = nil; !done {
			done, token, err = session.Challenge(answer.SASLAuthBytes)
		}
	}
	return err
}

// exchange leaves the connection unusable after an error.
func (c *conn) exchange(ctx context.Context, request Request, buffer []byte) ([]byte, error) {
	stop := context.AfterFunc(ctx, c.close)
	err := c.write(request)
	if err == nil {
		buffer, err = c.read(request.Flexible, buffer[:0])
	}
	if !stop() {
		return nil, ctx.Err()
	}
	return buffer, err
}

func (c *conn) write(request Request) error {
	c.correlationID++
	frame := kbin.AppendInt16(kbin.AppendInt16(append(c.frame[:0], 0, 0, 0, 0), request.Key), request.Version)
	if frame = kbin.AppendString(kbin.AppendInt32(frame, c.correlationID), c.clientID); request.Flexible {
		frame = append(frame, 0)
	}
	binary.BigEndian.PutUint32(frame, uint32(len(frame)-4+len(request.Body)))
	c.frame = frame
	_, err := (&net.Buffers{frame, request.Body}).WriteTo(c.socket)
	return err
}

func (c *conn) read(flexible bool, buffer []byte) ([]byte, error) {
	header := c.frame[:8]
	if flexible {
		header = c.frame[:9] // Cordwood puts no tags in it.
	}
	if _, err := io.ReadFull(c.in, header); err != nil {
		return nil, fmt.Errorf("no answer, as from a node that is stopping or has another security protocol: %w", err)
	}
	size := int(binary.BigEndian.Uint32(header)) - len(header) + 4
	if size < 0 || size > maxAnswerBytes || int32(binary.BigEndian.Uint32(header[4:])) != c.correlationID {
		return nil, errors.New("the answer is not in Kafka's protocol; check the port and its security protocol")
	}
	for len(buffer) < size {
		have, step := len(buffer), min(size-len(buffer), max(readStepBytes, len(buffer)))
		buffer = slices.Grow(buffer, step)[:have+step]
		if _, err := io.ReadFull(c.in, buffer[have:]); err != nil {
			return nil, err
		}
	}
	return buffer, nil
}
