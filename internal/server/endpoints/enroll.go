package endpoints

import (
	"context"
	"encoding/json"
	"time"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/internal/protocol"
	"gatehouse.dev/gatehouse/internal/state/credentials"
)

const storeTimeout = 30 * time.Second

func (h *Handler) enroll(r *request) (*protocol.EnrollResponse, error) {
	if err := h.limitMachine(r.caller); err != nil {
		return nil, err
	}
	body, err := readEnrollRequest(r)
	if err != nil {
		return nil, err
	}
	return issue(r, r.caller.enrollee, body, r.commit)
}

// renew's caller has passed through every source, and not only Gatehouse's own.
// Were a gateway's certificate an enrolled one, anybody behind that gateway
// could otherwise have it renewed for their key.
func (h *Handler) renew(r *request) (*protocol.EnrollResponse, error) {
	if err := h.limitMachine(r.caller); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(r.Context(), storeTimeout)
	defer cancel()
	enrollee, err := h.sources.Authority().Renew(ctx, r.caller.Identity)
	if err != nil {
		return nil, err
	}
	body, err := readEnrollRequest(r)
	if err != nil {
		return nil, err
	}
	// Tokens and certificates have a key each. With one stolen key, a thief could
	// otherwise outlast its rotation under the other.
	hasToken, wantsToken := authn.BearerToken(r.Request) != "", body.CSR == ""
	if hasToken != wantsToken {
		return nil, badRequest("a certificate renews to a certificate, and a token to a token; to change, enroll with a new join token")
	}
	// The caller chooses how long its body takes. A credential whose key has
	// ended meanwhile must not be exchanged for one from the next key.
	return issue(r, enrollee, body, func() error {
		if _, err := h.authenticate(r, byAnySource); err != nil {
			return err
		}
		return r.commit()
	})
}

// limitMachine keeps one machine's loop from wearing out the store.
func (h *Handler) limitMachine(machine caller) error {
	if wait := h.renewals.Wait(machine.CredentialID); wait > 0 {
		return tooMany("this credential is being presented too often", wait)
	}
	h.renewals.Charge(machine.CredentialID)
	return nil
}

func readEnrollRequest(r *request) (protocol.EnrollRequest, error) {
	var body protocol.EnrollRequest
	decoder := json.NewDecoder(r.Body)
	// A misspelt csr would otherwise spend the join token on a bearer token.
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&body); err != nil {
		return body, unreadableBody(err, `send {"csr": "PEM"} for a certificate, or {} for a token`)
	}
	return body, nil
}

func issue(r *request, enrollee credentials.Enrollee, body protocol.EnrollRequest, commit func() error) (*protocol.EnrollResponse, error) {
	kind := "certificate"
	if body.CSR == "" {
		kind = "token"
	}
	r.record.Annotate("gatehouse.dev/enrollment", kind)

	ctx, cancel := context.WithTimeout(r.Context(), storeTimeout)
	defer cancel()
	return enrollee.Issue(ctx, body, r.set.Lifetimes().EnrollmentLifetime, commit)
}
