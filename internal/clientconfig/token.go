package clientconfig

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"
)

const (
	maxTokenBytes = 64 << 10
	tokenTimeout  = 10 * time.Second
)

// TokenSource returns an access token that is valid now. It may be called from several goroutines.
type TokenSource func(context.Context) (string, error)

// tokenError does not unwrap, so that a fault on the way to the issuer is not taken for the broker's.
type tokenError struct{ cause error }

func (e tokenError) Error() string { return "cannot get a token: " + e.cause.Error() }

// TokenFile reads the file each time, so that whoever writes it can renew the token.
func TokenFile(path string) TokenSource {
	return func(context.Context) (string, error) {
		file, err := os.Open(path)
		if err != nil {
			return "", err
		}
		data, err := io.ReadAll(io.LimitReader(file, maxTokenBytes+1))
		token := strings.TrimSpace(string(data))
		if err = errors.Join(err, file.Close()); err == nil && (token == "" || len(data) > maxTokenBytes) {
			err = fmt.Errorf("%s must hold a token of at most %d bytes", path, maxTokenBytes)
		}
		return token, err
	}
}

// ClientCredentials is OAuth's grant of that name.
type ClientCredentials struct {
	// URL is the issuer's token endpoint.
	URL, ID, Secret string
	// Scope and TLS are optional.
	Scope string
	TLS   *tls.Config
}

// Tokens returns a source that keeps each token until shortly before it expires.
func (c ClientCredentials) Tokens() TokenSource {
	grant := clientcredentials.Config{TokenURL: c.URL, ClientID: c.ID, ClientSecret: c.Secret, Scopes: strings.Fields(c.Scope)}
	client := &http.Client{
		Transport: &http.Transport{TLSClientConfig: c.TLS, Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true},
		// A redirect would take the secret elsewhere.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	var mu sync.Mutex
	var last *oauth2.Token
	return func(ctx context.Context) (string, error) {
		ctx, cancel := context.WithTimeout(context.WithValue(ctx, oauth2.HTTPClient, client), tokenTimeout)
		defer cancel()
		mu.Lock()
		defer mu.Unlock()
		if !last.Valid() || last.Expiry.IsZero() {
			token, err := grant.Token(ctx)
			if err != nil {
				return "", explainGrant(err)
			}
			last = token
		}
		return last.AccessToken, nil
	}
}

// explainGrant leaves out the endpoint's address and the body of its answer, either of which may hold a secret.
func explainGrant(err error) error {
	if refusal, refused := errors.AsType[*oauth2.RetrieveError](err); refused {
		return fmt.Errorf("the token endpoint answered with status %d and error %.40q; check its URL, the client's id and secret, and the scope",
			refusal.Response.StatusCode, refusal.ErrorCode)
	}
	if failure, failed := errors.AsType[*url.Error](err); failed {
		return fmt.Errorf("the token endpoint cannot be reached: %w", failure.Err)
	}
	return errors.New("the token endpoint's answer holds no access token; check its URL")
}
