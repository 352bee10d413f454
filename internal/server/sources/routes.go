package sources

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/http"
	"strconv"
	"time"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/internal/audit"
	"gatehouse.dev/gatehouse/internal/protocol"
	"gatehouse.dev/gatehouse/internal/state/credentials"
)

const maxBodyBytes = 64 << 10

// The error codes of RFC 6749.
const (
	codeInvalidRequest   = "invalid_request"
	codeInvalidClient    = "invalid_client"
	codeUnsupportedGrant = "unsupported_grant_type"
	codeUnavailable      = "temporarily_unavailable"
)

// refusal is an answer other than 200.
type refusal struct {
	status      int
	code        string
	description string
	retryAfter  time.Duration
	cause       error // for the log only
}

func (r *refusal) Error() string { return r.description }

func badRequest(format string, args ...any) *refusal {
	return &refusal{status: http.StatusBadRequest, code: codeInvalidRequest, description: fmt.Sprintf(format, args...)}
}

func unauthorized(format string, args ...any) *refusal {
	return &refusal{status: http.StatusUnauthorized, code: codeInvalidClient, description: fmt.Sprintf(format, args...)}
}

func tooMany(what string, wait time.Duration) *refusal {
	wait = time.Duration(math.Ceil(wait.Seconds())) * time.Second
	return &refusal{status: http.StatusTooManyRequests, code: codeUnavailable, retryAfter: wait,
		description: fmt.Sprintf("%s; try again in %s", what, wait)}
}

func unavailable(description string, cause error) *refusal {
	return &refusal{status: http.StatusServiceUnavailable, code: codeUnavailable, description: description, cause: cause}
}

// ServeHTTP serves the well-known document and the token, enroll and renew
// routes. It expects an audit record in the request's context.
func (m *Manager) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("Pragma", "no-cache")
	r.Body = http.MaxBytesReader(w, r.Body, maxBodyBytes)
	switch r.URL.Path {
	case protocol.WellKnownPath:
		serve(m, w, r, http.MethodGet, func(set *Set, _ *http.Request) (protocol.WellKnown, error) { return set.wellKnown(time.Now()), nil })
	case protocol.TokenPath:
		m.metrics.count("token", serve(m, w, r, http.MethodPost, m.token))
	case protocol.EnrollPath:
		m.metrics.count("enroll", serve(m, w, r, http.MethodPost, m.enroll))
	case protocol.RenewPath:
		m.metrics.count("renew", serve(m, w, r, http.MethodPost, m.renew))
	default:
		m.refuse(w, r, &refusal{status: http.StatusNotFound, code: codeInvalidRequest,
			description: "Gatehouse has no such route; check the address, and that the client is not newer than the server"})
	}
}

// serve answers r with what handle returns, and returns the status.
func serve[T any](m *Manager, w http.ResponseWriter, r *http.Request, method string, handle func(*Set, *http.Request) (T, error)) int {
	switch {
	case r.Method != method && (r.Method != http.MethodHead || method != http.MethodGet):
		w.Header().Set("Allow", method)
		return m.refuse(w, r, &refusal{status: http.StatusMethodNotAllowed, code: codeInvalidRequest, description: "use " + method + " on this route"})
	case !m.Ready():
		return m.refuse(w, r, notReady())
	case len(r.Header["Authorization"]) > 1:
		return m.refuse(w, r, badRequest("the request has more than one Authorization header; send one"))
	}
	answer, err := handle(m.active.Load(), r)
	if err != nil {
		return m.refuse(w, r, err)
	}
	writeJSON(w, http.StatusOK, answer)
	return http.StatusOK
}

// refuse sends no Basic challenge: a browser would ask for the password, keep
// it, and send it to the API.
func (m *Manager) refuse(w http.ResponseWriter, r *http.Request, err error) int {
	answer := asRefusal(err)
	if answer.status == http.StatusServiceUnavailable && answer.cause != nil {
		m.outageLog.Do(func() {
			m.options.Logger.Error("cannot issue a credential", "route", r.URL.Path, "error", answer.cause)
		})
	}
	if answer.retryAfter > 0 {
		w.Header().Set("Retry-After", strconv.Itoa(int(answer.retryAfter/time.Second)))
	}
	if record := audit.FromContext(r.Context()); record != nil {
		record.Refusal = answer.description
	}
	writeJSON(w, answer.status, protocol.Error{Code: answer.code, Description: answer.description})
	return answer.status
}

func asRefusal(err error) *refusal {
	if answer, ok := errors.AsType[*refusal](err); ok {
		return answer
	}
	if failure, ok := errors.AsType[*authn.Error](err); ok {
		if failure.Reason == authn.ReasonUnavailable {
			return unavailable(failure.Message, failure.Cause)
		}
		return unauthorized("%s", failure.Message)
	}
	if errors.Is(err, credentials.ErrBadRequest) {
		return badRequest("%v", err)
	}
	return unavailable("Gatehouse cannot issue a credential now; its log says why", err)
}

func writeJSON[T any](w http.ResponseWriter, status int, body T) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // it fails only when the client has gone
}

func unreadableBody(err error, remedy string) *refusal {
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return &refusal{status: http.StatusRequestEntityTooLarge, code: codeInvalidRequest, description: "the body is larger than 64 KiB; " + remedy}
	}
	// The parser's error is left out, since it may quote a password.
	return badRequest("the body cannot be read; %s", remedy)
}

// admit names the verified caller in the audit record, and refuses a revoked one.
func (m *Manager) admit(r *http.Request, id *authn.Identity) error {
	audit.FromContext(r.Context()).SetUser(id)
	if m.Revoked(id) {
		return unauthorized("%s, or this credential, has been revoked; ask an administrator", id)
	}
	return nil
}

// commit writes the audit record ahead of the credential that it describes.
func commit(r *http.Request) error {
	if err := audit.FromContext(r.Context()).Commit(); err != nil {
		return unavailable("the audit log cannot be written, so nothing is issued; try again later", err)
	}
	return nil
}
