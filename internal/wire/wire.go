// Package wire carries Kafka requests and replies over TCP or TLS. It knows frames and headers; what a
// request means is the business of a Handler.
//
// Each connection has one goroutine that reads requests and hands them to the Handler, in order and
// in place. A request that overlaps (Produce) may leave its reply pending, and the reader goes on to
// the next one meanwhile. Any other request is a barrier: it starts only when every earlier reply
// has been written. Replies always leave in request order. The reader writes them itself when they
// are ready, and otherwise a second goroutine waits for them.
package wire

import (
	"context"
	"crypto/x509"
	"net/netip"
)

// Handler is called from many connections at once.
type Handler interface {
	// Connect is called once for each connection, after any TLS handshake. An error closes it.
	Connect(client *Client) (Session, error)
}

// Session answers the requests of one connection. Its methods are called from one goroutine.
type Session interface {
	// Route is called as soon as a request's key and version have arrived, before room is made for
	// the rest. An error closes the connection.
	Route(key, version int16) (Route, error)

	// Handle appends the answer to reply. The request is valid only until it returns. An error
	// discards the reply, and closes the connection after the earlier replies have been written.
	//
	// ctx ends when the server stops or the client is found to have gone. A handler that is waiting
	// should then answer with what it has.
	Handle(ctx context.Context, request *Request, reply *Reply) error
}

// Route says how requests of one key and version are carried.
type Route struct {
	// MaxBytes lowers Options.MaxRequestBytes for these requests.
	MaxBytes int
	// Overlaps lets the request be handled while earlier replies are pending.
	Overlaps bool
	// Parks says that the client chooses how long Handle waits. If memory is short, such a wait counts
	// against the connection as a stall does.
	Parks bool
	// Introduces says that another broker sends the request before it is known to be one. See Client.IsPeer.
	Introduces bool
	// TaggedRequestHeader and TaggedReplyHeader say which headers end in tagged fields.
	TaggedRequestHeader, TaggedReplyHeader bool
}

// RawKey is the Key of a frame that has no header. See Client.RawFrames. Route is not asked about it.
const RawKey = -1

// Request is one request, without its framing.
type Request struct {
	Key, Version int16
	// Body lies in the connection's read buffer. The handler may modify it, and must copy what it keeps.
	Body   []byte
	Client *Client
}

// Anonymous is the principal of a client that has not said who it is.
const Anonymous = "User:ANONYMOUS"

// Client describes the connection that a request came by.
type Client struct {
	// Listener is the name of the listener that accepted the connection.
	Listener      string
	Local, Remote netip.AddrPort
	// Certificates is the verified chain of a TLS client, its own first, or nil if it showed none.
	Certificates []*x509.Certificate
	// Unauthenticated is set and cleared by Connect and Handle. While it is set, requests are small
	// and the connection has Options.AuthenticationTimeout to live.
	Unauthenticated bool
	// RawFrames is set and cleared by Handle. While it is set, requests and replies are a size and
	// a body with no header, as SASL tokens are after SaslHandshake version 0.
	RawFrames bool
	// Principal is who the client has shown itself to be, such as User:alice. Only Handle may use it.
	Principal string
	// ID is the client id of the request being handled, so only Handle may read it.
	ID string
	// IsPeer is set by Handle, in a request that does not overlap, when the client has shown itself to be another broker.
	IsPeer bool

	seat          seat
	account       *account // nil in a Client that no Server made
	reservedBytes int
}

// freeWorkBytes is the memory that a handler may use without regard for the budget.
const freeWorkBytes = 32 << 10

// Reserve has Handle wait until the budget has room for the memory that it is about to use, which is
// sizeBytes in all. The reservation ends when Handle returns. After an error the connection is closing.
func (c *Client) Reserve(sizeBytes int) error {
	extra := sizeBytes - c.reservedBytes
	if sizeBytes <= freeWorkBytes || extra <= 0 || c.account == nil {
		return nil
	}
	taken, err := c.account.take(extra, extra)
	c.reservedBytes += taken
	return err
}

func (c *Client) endReservation() {
	c.account.giveBack(c.reservedBytes)
	c.reservedBytes = 0
}
