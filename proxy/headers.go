package proxy

import (
	"maps"
	"net/http"
	"strings"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

const (
	userHeader  = "Impersonate-User"
	groupHeader = "Impersonate-Group"
	// callerHeader is the extra authz.UserExtra, escaped and in canonical case.
	callerHeader = "Impersonate-Extra-Gatehouse.dev%2fuser"
)

// forwardedHeader returns the headers for the caller's own request. The
// apiserver gets only those that it is known to need, so no header that a
// later Kubernetes gives a meaning can pass unexamined.
func (s *sender) forwardedHeader(grant *authz.Grant) http.Header {
	// identify sets six, in place of the caller's Authorization and User-Agent.
	header := make(http.Header, len(s.request.in.Header)+4)
	if s.request.proxies() {
		copyProxiedHeader(header, s.request.in.Header)
	} else {
		for key, values := range s.request.in.Header {
			switch key {
			case "Accept", "Accept-Encoding", "Content-Type", "Cache-Control", "If-None-Match", "If-Modified-Since",
				"Kubectl-Command", "Kubectl-Session", "Traceparent", "Tracestate":
				header[key] = values
			case "Sec-Websocket-Key", "Sec-Websocket-Version", "Sec-Websocket-Extensions", "X-Stream-Protocol-Version", "Origin":
				if s.request.upgrade != "" {
					header[key] = values
				}
			}
		}
	}
	if s.request.proxies() && s.request.cluster != "" {
		maps.DeleteFunc(header, func(name string, _ []string) bool { return !mayEnterCluster(name) })
	}
	if s.request.discoversCluster() {
		askForPlainJSON(header)
	}
	if s.request.upgrade != "" {
		header["Connection"], header["Upgrade"] = []string{"Upgrade"}, []string{s.request.upgrade}
		if others, _ := splitSubprotocols(s.request.in.Header[subprotocolHeader]); len(others) > 0 {
			header[subprotocolHeader] = []string{strings.Join(others, ", ")}
		}
	}
	s.identify(header, s.identityOf(grant))
	return header
}

// copyProxiedHeader passes on everything for a pod or service but what could
// be taken for a credential, an identity or an address.
func copyProxiedHeader(to, from http.Header) {
	wire.CopyHeader(to, from)
	for key := range to {
		name := strings.ReplaceAll(strings.ToLower(key), "_", "-")
		switch name {
		case "authorization", "audit-id", "forwarded", "x-real-ip", "sec-websocket-protocol", "content-length", "expect":
			delete(to, key)
		}
		if strings.HasPrefix(name, "impersonate-") || strings.HasPrefix(name, "x-remote-") || strings.HasPrefix(name, "x-forwarded-") {
			delete(to, key)
		}
	}
}

// identify sets the headers that are Gatehouse's word. It comes last, so that
// nothing that a caller sent can remove or change them.
func (s *sender) identify(header http.Header, as authz.Upstream) {
	addresses := make([]byte, 0, 64)
	for i, addr := range s.addresses {
		if i > 0 {
			addresses = append(addresses, ", "...)
		}
		addresses = addr.AppendTo(addresses)
	}
	// One allocation serves all of these. An empty User-Agent stops Go's own.
	values := []string{as.User, s.caller.String(), s.auditID, s.request.in.Header.Get("User-Agent"), string(addresses)}
	for i, key := range [...]string{userHeader, callerHeader, "Audit-Id", "User-Agent", "X-Forwarded-For"} {
		header[key] = values[i : i+1 : i+1]
	}
	if len(as.Groups) > 0 {
		header[groupHeader] = as.Groups
	}
}
