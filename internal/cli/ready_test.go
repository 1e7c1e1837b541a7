package cli

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
)

func TestReadySaysWhyNotAndWaits(t *testing.T) {
	var asked atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if asked.Add(1) <= 2 {
			http.Error(w, "catching up\nreplicas \x1b[2J behind", http.StatusServiceUnavailable)
		}
	}))
	defer server.Close()
	var output strings.Builder
	status := Run(t.Context(), []string{"ready", "--http", server.URL}, nil, &output, &output)
	if status != exitFailed || !strings.Contains(output.String(), "not ready: catching up; replicas") || strings.Contains(output.String(), "\x1b") {
		t.Errorf("while catching up, the status is %d and the output %q", status, output.String())
	}
	if status := Run(t.Context(), []string{"ready", "--http", server.URL, "--wait", "1m"}, nil, &output, &output); status != exitOK || asked.Load() != 3 {
		t.Errorf("with --wait, the status is %d after %d requests", status, asked.Load())
	}
}
