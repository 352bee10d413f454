package transport

import (
	"io"
	"maps"
	"net/http"
	"net/url"
	"strings"
	"time"
)

// trip is one request's attempts.
type trip struct {
	request *http.Request
	// body is the next attempt's. It is nil once an attempt has closed it.
	body             io.ReadCloser
	failed           []*server
	refusals, losses int
	dialFailures     int
}

// outgoing returns the request for a server. It shares the caller's headers
// unless the credential has to change them.
func (t *trip) outgoing(server *url.URL, authorization []string) *http.Request {
	out := &struct {
		http.Request
		address url.URL
	}{*t.request, *t.request.URL}
	out.URL, out.Host, out.RequestURI, out.Close, out.Body = &out.address, "", "", false, t.body
	out.address.Scheme, out.address.Host, out.address.User, out.address.Opaque = server.Scheme, server.Host, nil, ""
	if server.Path != "" {
		out.address.RawPath = server.EscapedPath() + t.request.URL.EscapedPath()
		out.address.Path = server.Path + t.request.URL.Path
	}

	rewrite := authorization != nil || out.Header == nil
	for name := range out.Header {
		rewrite = rewrite || withheld(name)
	}
	if rewrite {
		out.Header = make(http.Header, len(t.request.Header)+1)
		maps.Copy(out.Header, t.request.Header)
		maps.DeleteFunc(out.Header, func(name string, _ []string) bool { return withheld(name) })
		if authorization != nil {
			out.Header["Authorization"] = authorization
		}
	}
	return &out.Request
}

// withheld reports whether a header must not go upstream. An idempotency key
// means nothing to the apiserver, but would let net/http send a write twice.
func withheld(name string) bool {
	const authorization = "Authorization"
	return len(name) == len(authorization) && strings.EqualFold(name, authorization) ||
		name == "Idempotency-Key" || name == "X-Idempotency-Key"
}

// again records a failed attempt and, if another is safe and worthwhile, prepares it.
func (t *trip) again(server *server, outcome outcome, servers int) bool {
	hasBody := t.request.Body != nil && t.request.Body != http.NoBody
	if outcome != unreachable {
		t.body = nil
	}
	var allowed bool
	switch outcome {
	case refused:
		t.refusals++
		allowed = t.refusals <= maxRefusals
	case unreachable:
		t.dialFailures++
		t.failed = append(t.failed, server)
		allowed = t.dialFailures < servers
	case lost:
		t.losses++
		t.failed = append(t.failed, server)
		allowed = t.losses <= servers && !hasBody && isPlainRead(t.request)
	}
	ctx := t.request.Context()
	if !allowed || ctx.Err() != nil {
		return false
	}
	if outcome == refused && t.refusals > 3 {
		select {
		case <-time.After(time.Duration(t.refusals) * 2 * time.Millisecond):
		case <-ctx.Done():
			return false
		}
	}
	if !hasBody || t.body != nil {
		return true
	}
	if t.request.GetBody == nil {
		return false
	}
	body, err := t.request.GetBody()
	if err != nil {
		return false
	}
	t.body = body
	return true
}

// fail ends the trip with an error.
func (t *trip) fail(err error) error {
	if t.body != nil {
		_ = t.body.Close()
	}
	if t.losses == 0 {
		return &notSentError{err}
	}
	return err
}
