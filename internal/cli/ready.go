package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/spf13/cobra"
)

const (
	probeTimeout  = 5 * time.Second
	probeInterval = 100 * time.Millisecond
	maxProbeBytes = 4 << 10
)

func newReadyCommand() *cobra.Command {
	var address string
	var wait time.Duration
	cmd := &cobra.Command{
		Use:   "ready",
		Short: "Exit with status 0 if a broker is ready for clients",
		Long: `Ask a broker's /readyz, print its state, and exit with status 0 if it is ready for clients.

A node of a cluster is ready once it is in sync and has its vote. No sign-in is needed. For HTTPS, give the address
as https://HOST:PORT; on Linux, SSL_CERT_FILE names an authority of your own.`,
		Example: `  broker ready
  systemctl restart cordwood && broker ready --wait 10m`,
		Args: wantArgs(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			target, err := readinessURL(address)
			if err != nil {
				return err
			}
			state, err := awaitReadiness(cmd.Context(), target, wait)
			if err != nil {
				return fmt.Errorf("the broker at %s is not ready: %w", address, err)
			}
			return printLine(cmd, "%s", state)
		},
	}
	cmd.Flags().StringVar(&address, "http", "127.0.0.1:9644", "the `HOST:PORT` that was given to serve --http")
	addDurationFlag(cmd, &wait, "wait", 0, "keep asking for up to `DURATION`")
	return cmd
}

func readinessURL(address string) (string, error) {
	base := address
	if !strings.Contains(base, "://") {
		base = "http://" + base
	}
	parsed, err := url.Parse(base)
	if err != nil || parsed.Port() == "" || base != "http://"+parsed.Host && base != "https://"+parsed.Host {
		return "", usagef("--http takes HOST:PORT or https://HOST:PORT")
	}
	return base + "/readyz", nil
}

func awaitReadiness(ctx context.Context, target string, wait time.Duration) (string, error) {
	for deadline := time.Now().Add(wait); ; {
		state, err := askReadiness(ctx, target)
		if err == nil || !time.Now().Before(deadline) {
			return state, err
		}
		select {
		case <-ctx.Done():
			return "", err
		case <-time.After(probeInterval):
		}
	}
}

// askReadiness follows no redirect and uses no proxy, since the answer must be the broker's own.
func askReadiness(ctx context.Context, target string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, target, nil)
	if err != nil {
		return "", err
	}
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close() //nolint:errcheck // It is only read.
	body, err := io.ReadAll(io.LimitReader(response.Body, maxProbeBytes))
	state := strings.TrimSpace(string(body))
	switch {
	case err != nil:
		return "", err
	case response.StatusCode == http.StatusOK:
		return state, nil
	case response.StatusCode == http.StatusServiceUnavailable && state != "":
		return "", errors.New(state)
	}
	return "", fmt.Errorf("the answer is %s: %.100s", response.Status, state)
}
