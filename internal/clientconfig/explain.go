package clientconfig

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"syscall"

	"github.com/twmb/franz-go/pkg/kerr"
)

// Explain words a failure to connect that these settings may be the cause of, with the setting to look
// at. For any other failure, such as an address at which nothing listens, it returns nil.
func (c Config) Explain(err error) error {
	if failure, failed := errors.AsType[tokenError](err); failed {
		return failure
	}
	if failure, failed := errors.AsType[*tls.CertificateVerificationError](err); failed {
		return explainCertificate(failure.Err)
	}
	_, notTLS := errors.AsType[tls.RecordHeaderError](err)
	operation, _ := errors.AsType[*net.OpError](err)
	closed := errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
	switch {
	case c.SASL != nil && errors.Is(err, kerr.SaslAuthenticationFailed):
		return fmt.Errorf("it refused the %s credentials: %s", c.SASL.Name(), brokersWords(err, kerr.SaslAuthenticationFailed))
	case c.SASL != nil && errors.Is(err, kerr.UnsupportedSaslMechanism):
		return fmt.Errorf("the listener does not offer %s; check sasl.mechanism", c.SASL.Name())
	case errors.Is(err, kerr.IllegalSaslState):
		return errors.New("the listener does not use SASL; check the port and security.protocol")
	case operation != nil && operation.Op == "remote error":
		return fmt.Errorf("it refused the TLS connection (%w); it may need a client certificate from an authority that it trusts, "+
			"in ssl.keystore.location", operation.Err)
	case notTLS:
		return errors.New("the listener does not use TLS; check the port and security.protocol")
	case c.TLS == nil && strings.Contains(err.Error(), "tls alert record"): // kgo has no type for it.
		return errors.New("the listener uses TLS; check the port and security.protocol")
	case closed:
		return fmt.Errorf("it closed the connection, as it does if the listener %s; check the port and security.protocol", c.mismatch())
	}
	return nil
}

func (c Config) mismatch() string {
	switch {
	case c.TLS == nil && c.SASL == nil:
		return "needs TLS or SASL"
	case c.TLS == nil:
		return "needs TLS"
	case c.SASL == nil:
		return "has no TLS, or needs SASL or a client certificate"
	}
	return "has no TLS, or needs a client certificate"
}

func explainCertificate(err error) error {
	if _, unknown := errors.AsType[x509.UnknownAuthorityError](err); unknown {
		return errors.New("its certificate is from an unknown authority; give that authority's certificate in ssl.truststore.location")
	}
	if _, misnamed := errors.AsType[x509.HostnameError](err); misnamed {
		return fmt.Errorf("%w; connect by a name that it has, or set ssl.endpoint.identification.algorithm to nothing", err)
	}
	return fmt.Errorf("its certificate is not valid: %w", err)
}

// brokersWords returns the message that came with an error code, or else the code's own.
func brokersWords(err error, code *kerr.Error) string {
	words := strings.Trim(strings.Replace(err.Error(), code.Error(), "", 1), ": ")
	if words == "" {
		return code.Description
	}
	return words
}
