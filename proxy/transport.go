package proxy

import (
	"context"
	"errors"
	"log/slog"
	"net/http"

	"k8s.io/client-go/rest"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/internal/kube/transport"
)

// NewTransport returns a transport for Options, to the server and with the
// credential of config. Until ctx ends it follows the files that config names.
func NewTransport(ctx context.Context, config *rest.Config, logger *slog.Logger) (http.RoundTripper, error) {
	connection, err := transport.New(transport.Options{Config: config, Logger: logger})
	if err != nil {
		return nil, err
	}
	go connection.Run(ctx)
	return connection, nil
}

var errNoIdentity = errors.New("refusing to send a request without an impersonated identity")

// impersonatingOnly is the only way to the apiserver for a caller's request. The
// apiserver runs a request whose Impersonate-User is missing or blank as
// Gatehouse itself, so no mistake in an earlier step may get past here.
type impersonatingOnly struct{ next http.RoundTripper }

func (t impersonatingOnly) RoundTrip(r *http.Request) (*http.Response, error) {
	if users := r.Header[userHeader]; len(users) != 1 || authn.CheckName(users[0]) != nil || r.Header["Authorization"] != nil {
		return nil, errNoIdentity
	}
	return t.next.RoundTrip(r)
}
