package proxy

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"strings"

	"k8s.io/client-go/rest"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/kube/transport"
	"gatehouse.dev/gatehouse/proxy/internal/wire"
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

// impersonatingOnly is the only way upstream for a caller's request. The
// apiserver runs a request whose Impersonate-User is missing or blank as
// Gatehouse itself, so no mistake in an earlier step may get past here.
type impersonatingOnly struct{ next http.RoundTripper }

func (t impersonatingOnly) RoundTrip(r *http.Request) (*http.Response, error) {
	if users := r.Header[userHeader]; len(users) != 1 || authn.CheckName(users[0]) != nil || r.Header["Authorization"] != nil {
		return nil, errNoIdentity
	}
	return t.next.RoundTrip(r)
}

// send is the wire.Sender for the calls that stand in for the caller's request.
func (x *exchange) send(ctx context.Context, call wire.Call) (*http.Response, error) {
	header := http.Header{}
	for key, value := range map[string]string{"Accept": call.Accept, "Content-Type": call.ContentType} {
		if value != "" {
			header[key] = []string{value}
		}
	}
	for _, key := range [...]string{"Kubectl-Command", "Kubectl-Session", "Traceparent", "Tracestate"} {
		if values := x.in.Header[key]; values != nil {
			header[key] = values
		}
	}
	as := x.upstream(call.As)
	if call.Lookup && call.As.Passthrough() {
		as = authz.Upstream{User: authz.PassthroughLookupUser}
	}
	x.identify(header, as)
	return x.roundTrip(newRequest(ctx, call.Method, &url.URL{Path: call.Path, RawQuery: call.Query.Encode()}, header, call.Body))
}

func newRequest(ctx context.Context, method string, u *url.URL, header http.Header, body []byte) *http.Request {
	r := http.Request{Method: method, URL: u, Header: header, ContentLength: int64(len(body))}
	if len(body) > 0 {
		r.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(body)), nil }
		r.Body = io.NopCloser(bytes.NewReader(body))
	}
	return r.WithContext(ctx)
}

// roundTrip returns an answer that is the caller's to have, or a refusal.
func (x *exchange) roundTrip(r *http.Request) (*http.Response, error) {
	response, err := x.proxy.transport.RoundTrip(r)
	if err != nil {
		return nil, x.unreachable(r, err)
	}
	var refusal *wire.Refusal
	switch code := response.StatusCode; {
	case code == http.StatusUnauthorized && !x.proxies():
		// Relayed, this would make the client throw away a good credential.
		refusal = wire.Refuse(http.StatusServiceUnavailable, "the apiserver does not accept Gatehouse's own credential; tell its operator").
			Because(errors.New("the upstream credential got 401; `gatehouse check --live` says why"))
	case code == http.StatusSwitchingProtocols && (x.upgrade == "" || !strings.EqualFold(response.Header.Get("Upgrade"), x.upgrade)):
		refusal = wire.Refuse(http.StatusBadGateway, "the apiserver switched to a protocol that was not asked for")
	case code/100 == 3 && response.Header["Location"] != nil && !x.keepRedirectLocal(response):
		// client-go would follow it, and take the caller's token along.
		refusal = wire.Refuse(http.StatusBadGateway, "the upstream redirected to another origin, which Gatehouse does not pass on")
	default:
		return response, nil
	}
	response.Body.Close()
	return nil, refusal
}

func (x *exchange) unreachable(r *http.Request, cause error) error {
	// Of a collection's deletes, some may have landed before this one failed.
	onlyReads := r.Method == http.MethodGet && !x.request.RunsCommands() && !x.proxies()
	harmless := (onlyReads || transport.NotSent(cause)) && x.request.Verb != "deletecollection"
	if harmless && (r.Method != http.MethodGet || x.in.Method == http.MethodGet) {
		return wire.Refuse(http.StatusServiceUnavailable, "Gatehouse cannot reach the apiserver; try again").Because(cause).Retryable()
	}
	return wire.Refuse(http.StatusServiceUnavailable, "the connection to the apiserver failed, so the request may or may not have taken effect; check before sending it again").Because(cause)
}

// keepRedirectLocal reports whether the redirect stays on Gatehouse, and gives
// it Gatehouse's address and public path prefix in place of the apiserver's.
func (x *exchange) keepRedirectLocal(response *http.Response) bool {
	location := response.Header.Get("Location")
	target, err := url.Parse(location)
	if err != nil || len(response.Header["Location"]) > 1 || target.User != nil || strings.Contains(location, `\`) {
		return false
	}
	relative := target.Scheme == "" && !strings.HasPrefix(location, "//")
	switch {
	case relative:
		if strings.HasPrefix(location, "/") {
			response.Header.Set("Location", x.snapshot.PathPrefix+location)
		}
		return true
	case target.Host == "" || strings.HasPrefix(target.Path, "//"):
		return false
	case namesUpstream(target, response):
		// A pod builds this from the Host that the apiserver was asked for.
		target.Scheme, target.Host, target.Path = "", "", cmp.Or(target.Path, "/")
		response.Header.Set("Location", x.ownOrigin()+x.snapshot.PathPrefix+target.String())
		return true
	}
	return target.Scheme == "https" && strings.EqualFold(target.Host, x.in.Host)
}

func namesUpstream(target *url.URL, response *http.Response) bool {
	web := target.Scheme == "https" || target.Scheme == "http" || target.Scheme == ""
	return web && response.Request != nil && strings.EqualFold(target.Host, response.Request.URL.Host)
}

// ownOrigin returns the origin that the caller used. Behind a gateway, which may
// have changed Host, it is empty, and the client resolves the path by itself.
func (x *exchange) ownOrigin() string {
	if x.in.TLS == nil || x.in.Host == "" || x.in.Header["X-Forwarded-For"] != nil {
		return ""
	}
	return "https://" + x.in.Host
}
