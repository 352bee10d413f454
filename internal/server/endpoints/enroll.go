package endpoints

import (
	"context"
	"encoding/json"
	"time"

	"gatehouse.dev/gatehouse/internal/protocol"
	"gatehouse.dev/gatehouse/internal/state/credentials"
)

const storeTimeout = 30 * time.Second

func (h *Handler) enroll(r *request) (*protocol.EnrollResponse, error) {
	if err := h.limitMachine(r.caller); err != nil {
		return nil, err
	}
	return issue(r, r.caller.enrollee)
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
	return issue(r, enrollee)
}

// limitMachine keeps one machine's loop from wearing out the store.
func (h *Handler) limitMachine(machine caller) error {
	if wait := h.renewals.Wait(machine.CredentialID); wait > 0 {
		return tooMany("this credential is being presented too often", wait)
	}
	h.renewals.Charge(machine.CredentialID)
	return nil
}

func issue(r *request, enrollee credentials.Enrollee) (*protocol.EnrollResponse, error) {
	var body protocol.EnrollRequest
	decoder := json.NewDecoder(r.Body)
	// A misspelt csr would otherwise spend the join token on a bearer token.
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&body); err != nil {
		return nil, unreadableBody(err, `send {"csr": "PEM"} for a certificate, or {} for a token`)
	}
	kind := "certificate"
	if body.CSR == "" {
		kind = "token"
	}
	r.record.Annotate("gatehouse.dev/enrollment", kind)

	ctx, cancel := context.WithTimeout(r.Context(), storeTimeout)
	defer cancel()
	return enrollee.Issue(ctx, body, r.set.Lifetimes().EnrollmentLifetime, r.commit)
}
