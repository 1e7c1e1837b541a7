package auth

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"sync/atomic"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/cordwood/cordwood/internal/config"
	"github.com/cordwood/cordwood/internal/keystore"
)

const (
	maxKeySetBytes = 1 << 20
	// fetchTimeout leaves a client that waits for a fetch the time to finish its sign-in.
	fetchTimeout = 5 * time.Second
)

// keySet holds an issuer's public keys. While they cannot be read again, the old ones stay in use.
type keySet struct {
	settings config.Tokens
	client   *http.Client
	logger   *slog.Logger
	failures prometheus.Counter

	keys atomic.Pointer[[]jose.JSONWebKey]
	// asks takes a channel from each client with an unknown key, to close once the keys are as fresh as they may be.
	asks chan chan struct{}
}

// newKeySet reads a file at once. An issuer that is down does not keep the broker down.
func (m *Manager) newKeySet(listener string, mechanism config.Mechanism) (*keySet, error) {
	// As in Kafka, the options of the JAAS line say how to reach the issuer.
	stores := keystore.FromSettings(func(key string) string { return mechanism.Login[key] }).Read()
	roots, trustErr := stores.Trust()
	identity, identityErr := stores.Identity()
	if err := cmp.Or(trustErr, identityErr); err != nil {
		return nil, fmt.Errorf("the sasl.jaas.config of OAUTHBEARER: %w", err)
	}
	security := &tls.Config{RootCAs: roots}
	if identity != nil {
		security.Certificates = []tls.Certificate{*identity}
	}
	s := &keySet{
		settings: *mechanism.Tokens,
		client: &http.Client{
			Transport: &http.Transport{TLSClientConfig: security, Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true},
			Timeout:   fetchTimeout, CheckRedirect: stayOnHost,
		},
		logger:   m.logger.With("listener", listener),
		failures: m.metrics.loadFailures.WithLabelValues("jwks", listener),
		asks:     make(chan chan struct{}),
	}
	s.keys.Store(new([]jose.JSONWebKey))
	if s.settings.KeysURL.Scheme == "file" {
		return s, s.load(context.Background())
	}
	return s, nil
}

func stayOnHost(next *http.Request, earlier []*http.Request) error {
	if first := earlier[0].URL; len(earlier) > 3 || next.URL.Scheme != first.Scheme || next.URL.Host != first.Host {
		return http.ErrUseLastResponse
	}
	return nil
}

// find returns the keys with an id, or all for a token that names none. An unknown id may be that of a
// new key, so the set is read again.
func (s *keySet) find(ctx context.Context, id string) []jose.JSONWebKey {
	if keys := s.known(id); len(keys) > 0 {
		return keys
	}
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	done := make(chan struct{})
	select {
	case s.asks <- done:
	case <-ctx.Done():
	}
	select {
	case <-done:
	case <-ctx.Done():
	}
	return s.known(id)
}

func (s *keySet) known(id string) (keys []jose.JSONWebKey) {
	for _, key := range *s.keys.Load() {
		if id == "" || key.KeyID == id {
			keys = append(keys, key)
		}
	}
	return keys
}

// keepFresh does all the reading, so clients cannot make it happen more often than once in MaxBackoff.
func (s *keySet) keepFresh(ctx context.Context) {
	timer := time.NewTimer(0)
	defer timer.Stop()
	var lastAsked time.Time
	backoff, lastProblem := s.settings.MinBackoff, ""
	refresh := func() {
		err := s.load(ctx)
		if err == nil || ctx.Err() != nil {
			backoff, lastProblem = s.settings.MinBackoff, ""
			timer.Reset(s.settings.Refresh)
			return
		}
		if s.failures.Inc(); err.Error() != lastProblem {
			s.logger.Error("cannot read the keys that sign tokens; trying again", "keys_in_use", len(*s.keys.Load()), "error", err)
		}
		timer.Reset(backoff)
		backoff, lastProblem = min(backoff, s.settings.MaxBackoff/2)*2, err.Error()
	}
	for {
		select {
		case <-ctx.Done():
			return
		case <-timer.C:
			refresh()
		case done := <-s.asks:
			if time.Since(lastAsked) >= s.settings.MaxBackoff {
				refresh()
				lastAsked = time.Now()
			}
			close(done)
		}
	}
}

func (s *keySet) load(ctx context.Context) error {
	data, err := s.fetch(ctx)
	var keys []jose.JSONWebKey
	if err == nil {
		keys, err = parseKeySet(data)
	}
	if err != nil {
		return fmt.Errorf("sasl.oauthbearer.jwks.endpoint.url %q: %w", s.settings.KeysURL, err)
	}
	s.keys.Store(&keys)
	return nil
}

func (s *keySet) fetch(ctx context.Context) ([]byte, error) {
	body, err := s.open(ctx)
	if err != nil {
		return nil, cmp.Or(errors.Unwrap(err), err) // Without the address, which load adds.
	}
	data, err := io.ReadAll(io.LimitReader(body, maxKeySetBytes+1))
	if err = errors.Join(err, body.Close()); err == nil && len(data) > maxKeySetBytes {
		err = fmt.Errorf("it is larger than %d bytes", maxKeySetBytes)
	}
	return data, err
}

func (s *keySet) open(ctx context.Context) (io.ReadCloser, error) {
	address := s.settings.KeysURL
	if address.Scheme == "file" {
		return os.Open(cmp.Or(address.Opaque, address.Path))
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address.String(), nil)
	if err != nil {
		return nil, err
	}
	response, err := s.client.Do(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		return nil, errors.Join(fmt.Errorf("the answer has status %d", response.StatusCode), response.Body.Close())
	}
	return response.Body, nil
}

// parseKeySet passes over keys that cannot check a signature, which issuers publish beside the others.
func parseKeySet(data []byte) (keys []jose.JSONWebKey, _ error) {
	var set struct {
		Keys []json.RawMessage `json:"keys"`
	}
	if json.Unmarshal(data, &set) != nil || set.Keys == nil {
		return nil, errors.New(`it is not a JSON web key set, which has a list named "keys"`)
	}
	for _, raw := range set.Keys {
		var key jose.JSONWebKey
		if key.UnmarshalJSON(raw) != nil || key.Use == "enc" {
			continue
		}
		if public := key.Public(); public.Valid() {
			keys = append(keys, public)
		}
	}
	if len(keys) == 0 {
		return nil, errors.New("it holds no RSA, ECDSA or Ed25519 key for signatures")
	}
	return keys, nil
}
