package api

import "github.com/cordwood/cordwood/internal/wire"

// session is what is known of one connection. Only its goroutine uses it.
type session struct {
	handler *Handler
	client  *wire.Client
}

// Connect implements wire.Handler.
func (h *Handler) Connect(client *wire.Client) (wire.Session, error) {
	return &session{handler: h, client: client}, nil
}
