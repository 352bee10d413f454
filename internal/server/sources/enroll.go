package sources

import (
	"context"
	"encoding/json"
	"net/http"
	"time"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/internal/audit"
	"gatehouse.dev/gatehouse/internal/protocol"
	"gatehouse.dev/gatehouse/internal/state/credentials"
)

const storeTimeout = 30 * time.Second

func (m *Manager) enroll(set *Set, r *http.Request) (*protocol.EnrollResponse, error) {
	secret := authn.BearerToken(r)
	if secret == "" {
		return nil, unauthorized("the request has no join token; send one from `gatehouse token create --join` as the bearer token")
	}
	admission, err := m.authority.Join(r.Context(), secret)
	if err != nil {
		return nil, err
	}
	if err := m.admitMachine(r, admission.Identity()); err != nil {
		return nil, err
	}
	return issue(set, r, admission)
}

func (m *Manager) renew(set *Set, r *http.Request) (*protocol.EnrollResponse, error) {
	// Through the whole Set: were a gateway's own certificate an enrolled one,
	// anybody behind it could otherwise have it renewed for their key.
	id, err := set.Authenticate(r)
	if err != nil {
		return nil, err
	}
	if err := m.admitMachine(r, id); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(r.Context(), storeTimeout)
	defer cancel()
	admission, err := m.authority.Renew(ctx, id)
	if err != nil {
		return nil, err
	}
	return issue(set, r, admission)
}

// admitMachine also keeps one machine's loop from wearing out the store.
func (m *Manager) admitMachine(r *http.Request, id *authn.Identity) error {
	if err := m.admit(r, id); err != nil {
		return err
	}
	if wait := m.renewals.Wait(id.CredentialID); wait > 0 {
		return tooMany("this credential is being presented too often", wait)
	}
	m.renewals.Charge(id.CredentialID)
	return nil
}

func issue(set *Set, r *http.Request, admission credentials.Admission) (*protocol.EnrollResponse, error) {
	var request protocol.EnrollRequest
	decoder := json.NewDecoder(r.Body)
	// A misspelt csr would otherwise spend the join token on a bearer token.
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&request); err != nil {
		return nil, unreadableBody(err, `send {"csr": "PEM"} for a certificate, or {} for a token`)
	}
	kind := "certificate"
	if request.CSR == "" {
		kind = "token"
	}
	audit.FromContext(r.Context()).Annotate("gatehouse.dev/enrollment", kind)

	ctx, cancel := context.WithTimeout(r.Context(), storeTimeout)
	defer cancel()
	return admission.Issue(ctx, request, set.spec.Credentials.EnrollmentLifetime, func() error { return commit(r) })
}
