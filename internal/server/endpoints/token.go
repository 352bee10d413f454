package endpoints

import (
	"net/http"
	"time"

	"gatehouse.dev/gatehouse/internal/protocol"
	"gatehouse.dev/gatehouse/internal/refusal"
)

// parseTokenForm reads the body, and refuses all but the client credentials grant.
func parseTokenForm(r *http.Request) error {
	const form = "send grant_type=client_credentials as application/x-www-form-urlencoded"
	if err := r.ParseForm(); err != nil {
		return unreadableBody(err, form)
	}
	grants := r.PostForm["grant_type"]
	switch {
	case r.URL.Query().Has("client_secret"):
		return badRequest("a password in the URL ends up in logs; change it, and send it as Basic auth")
	case len(grants) != 1:
		return badRequest("the body needs one grant_type; %s", form)
	case grants[0] != "client_credentials":
		return &refusal.Refusal{Code: http.StatusBadRequest, OAuthCode: codeUnsupportedGrant, Message: "the grant type is not supported; " + form}
	}
	return nil
}

// token issues a bearer token to a caller who has a password, or for whom a gateway vouches.
func (h *Handler) token(r *request) (*protocol.TokenResponse, error) {
	id := r.caller.Identity
	if err := h.limitTokens(id.String()); err != nil {
		return nil, err
	}
	h.tokens.Charge(id.String())
	h.sources.NoteCaller(id)

	now := time.Now()
	// Rounded up, since a token's expiry is in whole seconds.
	expires := now.Add(r.set.Lifetimes().TokenLifetime + time.Second - 1)
	if id.Expires.Before(expires) {
		expires = id.Expires
	}
	token, issued, err := h.sources.Authority().Exchange(id, r.caller.exchangedFor, expires)
	if err != nil {
		return nil, err
	}
	r.record.SetUser(issued)
	if err := r.commit(); err != nil {
		return nil, err
	}
	if r.caller.hasPassword {
		h.metrics.passwordUsed(id)
	}
	// To OAuth clients, an expires_in of zero means never.
	return &protocol.TokenResponse{AccessToken: token, TokenType: "Bearer", ExpiresIn: max(1, int64(issued.Expires.Sub(now)/time.Second))}, nil
}

// limitTokens keeps one user's loop from taking the hashing and the audit log.
func (h *Handler) limitTokens(user string) error {
	if wait := h.tokens.Wait(user); wait > 0 {
		return tooMany("this user asks for tokens too often, and should keep a token until it expires", wait)
	}
	return nil
}
