package endpoints

import (
	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/internal/state/credentials"
)

// authentication is how a route's caller proves who it is.
type authentication int

const (
	nobody authentication = iota // unset means refused
	// anybody needs no credential, and gets no identity.
	anybody
	// byPasswordOrGateway takes no token, so that a token cannot prolong itself.
	byPasswordOrGateway
	byJoinToken
	// byAnySource takes what the API does.
	byAnySource
)

// caller is who a route's authentication found.
type caller struct {
	*authn.Identity
	// exchangedFor and hasPassword are set by byPasswordOrGateway.
	exchangedFor string
	hasPassword  bool
	// enrollee is set by byJoinToken.
	enrollee credentials.Enrollee
}

// authenticate names the verified caller in the audit record, and refuses a revoked one.
func (h *Handler) authenticate(r *request, by authentication) (caller, error) {
	var (
		found caller
		err   error
	)
	switch by {
	case anybody:
		return caller{}, nil
	case byPasswordOrGateway:
		found, err = h.passwordOrGateway(r)
	case byJoinToken:
		found, err = h.joinToken(r)
	case byAnySource:
		found.Identity, err = r.set.Authenticate(r.Request)
	default:
		err = unauthorized("this route admits nobody")
	}
	if err != nil {
		return caller{}, err
	}
	r.record.SetUser(found.Identity)
	if h.sources.Revoked(found.Identity) {
		return caller{}, unauthorized("%s, or this credential, has been revoked; ask an administrator", found.Identity)
	}
	return found, nil
}

func (h *Handler) passwordOrGateway(r *request) (caller, error) {
	// The form can hold the password, and a bad one is refused before any hashing.
	if err := parseTokenForm(r.Request); err != nil {
		return caller{}, err
	}
	if !r.set.ClaimsGateway(r.Request) {
		r.record.Annotate("gatehouse.dev/exchange", "password")
		return h.password(r)
	}
	r.record.Annotate("gatehouse.dev/exchange", "gateway")
	id, exchangedFor, err := r.set.AuthenticateGateway(r.Request)
	return caller{Identity: id, exchangedFor: exchangedFor}, err
}

func (h *Handler) joinToken(r *request) (caller, error) {
	secret := authn.BearerToken(r.Request)
	if secret == "" {
		return caller{}, unauthorized("the request has no join token; send one from `gatehouse token create --join` as the bearer token")
	}
	enrollee, err := h.sources.Authority().Join(r.Context(), secret)
	if err != nil {
		return caller{}, err
	}
	return caller{Identity: enrollee.Identity(), enrollee: enrollee}, nil
}
