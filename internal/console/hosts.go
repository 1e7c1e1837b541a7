package console

import (
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"slices"
	"strings"
)

// hosts are the names that a request may have in its Host header. Any web page can point a name of its own at this
// port (DNS rebinding) and then read from it, but its requests still carry that name.
type hosts []string

func newHosts(names []string) (h hosts) {
	machine, _ := os.Hostname() // Without one, there is one name fewer.
	for _, name := range append([]string{machine, "localhost"}, names...) {
		h = append(h, hostOf(name))
	}
	return h
}

// hostOf takes a name with or without a port.
func hostOf(authority string) string {
	if host, _, err := net.SplitHostPort(authority); err == nil {
		authority = host
	}
	return strings.ToLower(strings.TrimSuffix(strings.Trim(authority, "[]"), "."))
}

func (h hosts) guard(next http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, request *http.Request) {
		host := hostOf(request.Host)
		if _, err := netip.ParseAddr(host); err == nil || host == "" || slices.Contains(h, host) || slices.Contains(h, "*") {
			next.ServeHTTP(w, request)
			return
		}
		writeLines(w, http.StatusForbidden, fmt.Sprintf(
			"This broker does not answer to the name %.255q, which guards it against DNS rebinding. Use its address, or add the name to http.allowed.hosts.", host))
	}
}

// isLoopback reports whether only this machine can reach a listener.
func isLoopback(listener net.Listener) bool {
	address, err := netip.ParseAddrPort(listener.Addr().String())
	return err == nil && address.Addr().IsLoopback()
}
