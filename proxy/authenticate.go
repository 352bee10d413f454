package proxy

import (
	"encoding/base64"
	"errors"
	"net/http"
	"net/netip"
	"strings"
	"unicode/utf8"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/internal/ration"
	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

const subprotocolHeader = "Sec-Websocket-Protocol"

// caller is a verified identity.
type caller struct {
	*authn.Identity
	// credentials is the request as the Authenticator saw it, by which an open
	// stream's caller is verified again.
	credentials *http.Request
}

// authenticate returns the request's caller, or the refusal.
func (p *Proxy) authenticate(current *snapshot, req *request, record *recorder) (caller, error) {
	c, failure := current.identify(req)
	if failure == nil {
		record.SetUser(c.Identity)
		if !current.revoked(c.Identity) {
			return c, nil
		}
		failure = &authn.Error{Reason: authn.ReasonRevoked, Message: "the access of " + c.String() + " has been revoked; ask an administrator"}
	}
	p.metrics.authFailures.WithLabelValues(string(failure.Reason)).Inc()
	record.Annotate("gatehouse.dev/authentication-failure", string(failure.Reason))
	return caller{}, current.refuseFailure(failure, record.ClientAddr())
}

// refuseFailure counts a failed authentication against its address. A good
// credential is never turned away, so a neighbour at that address loses nothing.
func (s *snapshot) refuseFailure(failure *authn.Error, from netip.Addr) error {
	if failure.Reason == authn.ReasonUnavailable {
		return wire.Refuse(http.StatusServiceUnavailable, "%s", failure.Message).Because(failure.Cause).Retryable()
	}
	withinLimit := s.failures.Allow(ration.NetworkOf(from))
	// Only a 401 makes a client fetch a new token, so an expired one always gets that.
	if withinLimit || failure.Reason == authn.ReasonExpired {
		return wire.Refuse(http.StatusUnauthorized, "%s", failure.Message).Because(failure.Cause)
	}
	return wire.Refuse(http.StatusTooManyRequests, "too many failed authentications from this address; the latest: %s", failure.Message).Retryable()
}

// nameCaller puts whoever sent a malformed request into its record. The answer
// is the same either way, so it tells nothing about the credential.
func (s *snapshot) nameCaller(req *request, record *recorder) {
	if c, failure := s.identify(req); failure == nil {
		record.SetUser(c.Identity)
	}
}

func (s *snapshot) identify(req *request) (caller, *authn.Error) {
	credentials, failure := credentialsOf(req)
	if failure != nil {
		return caller{}, failure
	}
	identity, failure := s.verify(credentials)
	return caller{identity, credentials}, failure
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

// credentialsOf returns the request for the Authenticator, in which a token
// that came as a subprotocol is an ordinary one.
func credentialsOf(req *request) (*http.Request, *authn.Error) {
	others, tokens := splitSubprotocols(req.in.Header[subprotocolHeader])
	if len(tokens) == 0 || !strings.EqualFold(req.upgrade, "websocket") {
		return req.in, nil
	}
	token, err := base64.RawURLEncoding.DecodeString(tokens[0])
	readable := err == nil && len(token) > 0 && utf8.Valid(token)
	onlyToken := len(tokens) == 1 && req.in.Header["Authorization"] == nil
	if !readable || !onlyToken || len(others) == 0 {
		return nil, &authn.Error{
			Reason:  authn.ReasonMalformed,
			Message: "a token sent as a WebSocket subprotocol must be unpadded base64url, be the only token, and come with another subprotocol",
		}
	}
	credentials := req.in.Clone(req.in.Context())
	credentials.Header.Set("Authorization", "Bearer "+string(token))
	return credentials, nil
}

func splitSubprotocols(lines []string) (others, tokens []string) {
	for _, offered := range wire.Tokens(lines) {
		if token, ok := strings.CutPrefix(offered, wire.BearerSubprotocol); ok {
			tokens = append(tokens, token)
		} else {
			others = append(others, offered)
		}
	}
	return others, tokens
}
