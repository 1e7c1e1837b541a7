package auth

import (
	"crypto/x509"
	"iter"
	"maps"
	"slices"
)

// Certificates yields the one that each listener with TLS shows, in order of name. That of HTTP comes last, with no name,
// unless it is a listener's.
func (m *Manager) Certificates() iter.Seq2[string, *x509.Certificate] {
	return func(yield func(string, *x509.Certificate) bool) {
		var shown []*x509.Certificate
		for _, name := range slices.Sorted(maps.Keys(m.gates)) {
			if server := m.gates[name].tls; server != nil {
				if shown = append(shown, server.leaf()); !yield(name, server.leaf()) {
					return
				}
			}
		}
		if server := m.http.tls; server != nil && !slices.ContainsFunc(shown, server.leaf().Equal) {
			yield("", server.leaf())
		}
	}
}

func (s *tlsServer) leaf() *x509.Certificate { return s.current.Load().Certificates[0].Leaf }
