package proxy

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/kube/transport"
	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

// sender sends one caller's request, and the calls that stand in for it, to a
// backend. A stream's other goroutines use it too.
type sender struct {
	backend *backend
	request *request
	caller  *authn.Identity
	// auditID and addresses go along, so that the apiserver's log has them.
	auditID    string
	addresses  []netip.Addr
	pathPrefix string
	// hasClusters says that paths can name workload clusters.
	hasClusters bool
	// impersonated is whom a passthrough member has been allowed to impersonate.
	impersonated atomic.Pointer[authz.Upstream]
}

func (s *sender) impersonate(target *authz.Upstream) { s.impersonated.Store(target) }

// identityOf returns who a grant's requests are to the apiserver.
func (s *sender) identityOf(grant *authz.Grant) authz.Upstream {
	if target := s.impersonated.Load(); target != nil {
		return *target
	}
	return grant.Upstream(s.caller)
}

func sameIdentity(a, b authz.Upstream) bool {
	return a.User == b.User && slices.Equal(a.Groups, b.Groups)
}

// send is the wire.Sender for the calls that stand in for the caller's request.
func (s *sender) send(ctx context.Context, call wire.Call) (*http.Response, error) {
	header := http.Header{}
	for key, value := range map[string]string{"Accept": call.Accept, "Content-Type": call.ContentType} {
		if value != "" {
			header[key] = []string{value}
		}
	}
	for _, key := range [...]string{"Kubectl-Command", "Kubectl-Session", "Traceparent", "Tracestate"} {
		if values := s.request.in.Header[key]; values != nil {
			header[key] = values
		}
	}
	as := s.identityOf(call.As)
	if call.Lookup && call.As.Passthrough() {
		as = authz.Upstream{User: authz.PassthroughLookupUser}
	}
	s.identify(header, as)
	response, err := s.roundTrip(newRequest(ctx, call.Method, &url.URL{Path: call.Path, RawQuery: call.Query.Encode()}, header, call.Body))
	if err == nil {
		s.backend.meterAnswer(&call, response)
	}
	return response, err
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
func (s *sender) roundTrip(r *http.Request) (*http.Response, error) {
	// A stream that has been ended must not open, whatever the transport makes of its context.
	if err := r.Context().Err(); err != nil {
		return nil, s.unreachable(r, err)
	}
	response, err := s.backend.transport.RoundTrip(r)
	if err != nil {
		return nil, s.unreachable(r, err)
	}
	var refusal *wire.Refusal
	code := response.StatusCode
	agreedProtocol := s.request.upgrade != "" && strings.EqualFold(response.Header.Get("Upgrade"), s.request.upgrade)
	switch {
	case code == http.StatusUnauthorized && !s.request.proxies():
		refusal = errOwnCredential()
	case code == http.StatusSwitchingProtocols && !agreedProtocol:
		refusal = wire.Refuse(http.StatusBadGateway, "the apiserver switched to a protocol that was not asked for")
	case code/100 == 3 && response.Header["Location"] != nil && !s.keepRedirectLocal(response):
		// client-go would follow it, and take the caller's token along.
		refusal = wire.Refuse(http.StatusBadGateway, "the upstream redirected to another origin or cluster, which Gatehouse does not pass on")
	default:
		return response, nil
	}
	response.Body.Close()
	return nil, refusal
}

func (s *sender) unreachable(r *http.Request, cause error) error {
	isGet := r.Method == http.MethodGet
	onlyReads := isGet && !s.request.RunsCommands() && !s.request.proxies()
	harmless := onlyReads || transport.NotSent(cause)
	// An earlier call for the same request may have landed before this one failed.
	partOfWrite := s.request.Verb == "deletecollection" || (isGet && s.request.in.Method != http.MethodGet)
	if harmless && !partOfWrite {
		return errUnreachable(cause)
	}
	return wire.Refuse(http.StatusServiceUnavailable, "the connection to the apiserver failed, so the request may or may not have taken effect; check before sending it again").Because(cause)
}
