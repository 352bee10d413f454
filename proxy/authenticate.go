package proxy

import (
	"encoding/base64"
	"errors"
	"net/http"
	"strings"
	"unicode/utf8"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

const (
	subprotocolHeader = "Sec-Websocket-Protocol"
	// tokenSubprotocol is how a browser, which cannot set headers on a
	// WebSocket, sends a bearer token.
	tokenSubprotocol = "base64url.bearer.authorization.k8s.io."
)

func (x *exchange) authenticate() error {
	var caller *authn.Identity
	failure := x.takeSubprotocolToken()
	if failure == nil {
		caller, failure = x.snapshot.verify(x.credentials)
	}
	if failure == nil && x.snapshot.revoked(caller) {
		x.record.SetUser(caller)
		failure = &authn.Error{Reason: authn.ReasonRevoked, Message: "the access of " + caller.String() + " has been revoked; ask an administrator"}
	}
	if failure == nil {
		x.caller = caller
		x.record.SetUser(caller)
		return nil
	}

	x.proxy.metrics.authFailures.WithLabelValues(string(failure.Reason)).Inc()
	x.record.Annotate("gatehouse.dev/authentication-failure", string(failure.Reason))
	if failure.Reason == authn.ReasonUnavailable {
		return wire.Refuse(http.StatusServiceUnavailable, "%s", failure.Message).Because(failure.Cause).Retryable()
	}
	// Only a 401 makes a client fetch a new token, so an expired one always gets that.
	if !x.proxy.failures.allow(x.record.ClientAddr(), x.snapshot.AuthFailuresPerMinute) && failure.Reason != authn.ReasonExpired {
		return wire.Refuse(http.StatusTooManyRequests, "too many failed authentications from this address; the latest: %s", failure.Message).Retryable()
	}
	return wire.Refuse(http.StatusUnauthorized, "%s", failure.Message).Because(failure.Cause)
}

// claimConnection counts the connection against the first caller that uses it.
func (x *exchange) claimConnection() error {
	if x.connection == nil || x.connection.Claimed() || x.connection.Claim(x.caller.String()) {
		return nil
	}
	x.Header().Set("Connection", "close")
	return wire.Refuse(http.StatusTooManyRequests,
		"%s has its share of Gatehouse's connections open; close some, or an administrator can raise limits.connections and the memory limit", x.caller).Retryable()
}

// nameCaller puts whoever sent a malformed request into its record. The answer
// is the same either way, so it tells nothing about the credential.
func (x *exchange) nameCaller() {
	if x.snapshot != nil && x.takeSubprotocolToken() == nil {
		caller, _ := x.snapshot.verify(x.credentials)
		x.record.SetUser(caller)
	}
}

// verify returns exactly one of a caller and a failure.
func (s *snapshot) verify(r *http.Request) (*authn.Identity, *authn.Error) {
	// A chain checks the names that an embedder's Authenticator returns, and
	// says why when nothing recognised the credential.
	caller, err := authn.Chain{s.Authenticator}.Authenticate(r)
	if failure, ok := errors.AsType[*authn.Error](err); ok {
		return nil, failure
	}
	if err != nil || caller == nil {
		return nil, &authn.Error{Reason: authn.ReasonUnavailable, Message: "the credential could not be verified; try again", Cause: err}
	}
	return caller, nil
}

func (s *snapshot) revoked(caller *authn.Identity) bool { return s.Revoked != nil && s.Revoked(caller) }

// takeSubprotocolToken shows the Authenticator such a token as an ordinary one.
func (x *exchange) takeSubprotocolToken() *authn.Error {
	x.credentials = x.in
	others, tokens := splitSubprotocols(x.in.Header[subprotocolHeader])
	if len(tokens) == 0 || !strings.EqualFold(x.upgrade, "websocket") {
		return nil
	}
	token, err := base64.RawURLEncoding.DecodeString(tokens[0])
	if err != nil || len(token) == 0 || !utf8.Valid(token) || len(tokens) > 1 || len(others) == 0 || x.in.Header["Authorization"] != nil {
		return &authn.Error{
			Reason:  authn.ReasonMalformed,
			Message: "a token sent as a WebSocket subprotocol must be unpadded base64url, be the only token, and come with another subprotocol",
		}
	}
	x.credentials = x.in.Clone(x.ctx)
	x.credentials.Header.Set("Authorization", "Bearer "+string(token))
	return nil
}

func splitSubprotocols(lines []string) (others, tokens []string) {
	for _, offered := range wire.Tokens(lines) {
		if token, ok := strings.CutPrefix(offered, tokenSubprotocol); ok {
			tokens = append(tokens, token)
		} else {
			others = append(others, offered)
		}
	}
	return others, tokens
}
