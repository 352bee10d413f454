package transport

import (
	"io"
	"maps"
	"net/http"
	"net/url"
	"strings"
	"time"
)

// attempts holds what has been tried for one request.
type attempts struct {
	request *http.Request
	// body is the next attempt's. It is nil once an attempt has closed it.
	body             io.ReadCloser
	failed           []*server
	refusals, losses int
	dialFailures     int
}

// outgoing returns the request for a server. It shares the caller's headers
// unless the credential has to change them.
func (a *attempts) outgoing(server *url.URL, authorization []string) *http.Request {
	out := &struct {
		http.Request
		address url.URL
	}{*a.request, *a.request.URL}
	out.URL, out.Host, out.RequestURI, out.Close, out.Body = &out.address, "", "", false, a.body
	out.address.Scheme, out.address.Host, out.address.User, out.address.Opaque = server.Scheme, server.Host, nil, ""
	if server.Path != "" {
		out.address.RawPath = server.EscapedPath() + a.request.URL.EscapedPath()
		out.address.Path = server.Path + a.request.URL.Path
	}

	rewrite := authorization != nil || out.Header == nil
	for name := range out.Header {
		rewrite = rewrite || withheld(name)
	}
	if rewrite {
		out.Header = make(http.Header, len(a.request.Header)+1)
		maps.Copy(out.Header, a.request.Header)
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
	isAuthorization := len(name) == len(authorization) && strings.EqualFold(name, authorization)
	return isAuthorization || name == "Idempotency-Key" || name == "X-Idempotency-Key"
}

// again records a failed attempt and, if another is safe and worthwhile, prepares it.
func (a *attempts) again(server *server, outcome outcome, servers int) bool {
	hasBody := a.request.Body != nil && a.request.Body != http.NoBody
	if outcome != unreachable {
		a.body = nil
	}
	var allowed bool
	switch outcome {
	case refused:
		a.refusals++
		allowed = a.refusals <= maxRefusals
	case unreachable:
		a.dialFailures++
		a.failed = append(a.failed, server)
		allowed = a.dialFailures < servers
	case lost:
		a.losses++
		a.failed = append(a.failed, server)
		allowed = a.losses <= servers && !hasBody && isPlainRead(a.request)
	}
	ctx := a.request.Context()
	if !allowed || ctx.Err() != nil {
		return false
	}
	if outcome == refused && a.refusals > 3 {
		select {
		case <-time.After(time.Duration(a.refusals) * 2 * time.Millisecond):
		case <-ctx.Done():
			return false
		}
	}
	if !hasBody || a.body != nil {
		return true
	}
	if a.request.GetBody == nil {
		return false
	}
	body, err := a.request.GetBody()
	if err != nil {
		return false
	}
	a.body = body
	return true
}

// fail ends the attempts with an error.
func (a *attempts) fail(err error) error {
	if a.body != nil {
		_ = a.body.Close()
	}
	if a.losses == 0 {
		return &notSentError{err}
	}
	return err
}
