// Package refusal is Gatehouse's own negative answer, in the proxy and on the
// routes that issue credentials.
//
// It trusts the message to be fit for the caller, and guarantees that the cause
// never reaches the caller.
package refusal

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Refusal is an error that carries its answer.
type Refusal struct {
	Code int
	// Message is for the caller, and Cause for the operator's log.
	Message string
	Cause   error
	Details *metav1.StatusDetails
	// RetryAfter, in whole seconds, invites the client to send the request again.
	// Clients repeat writes too, so it is set only if nothing can have been stored.
	RetryAfter time.Duration
	// OAuthCode is the error code of RFC 6749, on the routes that issue credentials.
	OAuthCode string
	// Denied marks a refusal by policy that is not a 403, such as the 404 for
	// another tenant's object. The caller's answer does not show it.
	Denied bool
	// Warnings are the apiserver's, as values of its Warning header.
	Warnings []string
}

// New returns a refusal with a formatted message.
func New(code int, format string, args ...any) *Refusal {
	return &Refusal{Code: code, Message: fmt.Sprintf(format, args...)}
}

// Because adds the cause.
func (r *Refusal) Because(cause error) *Refusal {
	r.Cause = cause
	return r
}

// Retryable invites a retry in a second.
func (r *Refusal) Retryable() *Refusal {
	r.RetryAfter = time.Second
	return r
}

func (r *Refusal) Error() string { return r.Message }
func (r *Refusal) Unwrap() error { return r.Cause }

// Status returns the refusal as Kubernetes clients expect it.
func (r *Refusal) Status() *metav1.Status {
	return &metav1.Status{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Status"},
		Status:   metav1.StatusFailure, Code: int32(r.Code), Reason: reason(r.Code), Message: r.Message, Details: r.Details,
	}
}

// SetRetryAfter adds the invitation to retry, if there is one.
func (r *Refusal) SetRetryAfter(header http.Header) {
	if r.RetryAfter > 0 {
		header.Set("Retry-After", strconv.Itoa(int(r.RetryAfter/time.Second)))
	}
}

// Write sends the refusal. Every client reads a Status in JSON, whatever it accepts.
func (r *Refusal) Write(w http.ResponseWriter) {
	r.SetRetryAfter(w.Header())
	for _, warning := range r.Warnings {
		w.Header().Add("Warning", warning)
	}
	if r.Code == http.StatusUnauthorized {
		w.Header().Set("WWW-Authenticate", `Bearer realm="gatehouse"`)
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(r.Code)
	_ = json.NewEncoder(w).Encode(r.Status()) // only a client that has left can fail this
}

func reason(code int) metav1.StatusReason {
	switch code {
	case http.StatusBadRequest:
		return metav1.StatusReasonBadRequest
	case http.StatusUnauthorized:
		return metav1.StatusReasonUnauthorized
	case http.StatusForbidden:
		return metav1.StatusReasonForbidden
	case http.StatusNotFound:
		return metav1.StatusReasonNotFound
	case http.StatusMethodNotAllowed:
		return metav1.StatusReasonMethodNotAllowed
	case http.StatusNotAcceptable:
		return metav1.StatusReasonNotAcceptable
	case http.StatusRequestTimeout, http.StatusGatewayTimeout:
		return metav1.StatusReasonTimeout
	case http.StatusConflict:
		return metav1.StatusReasonConflict
	case http.StatusGone:
		return metav1.StatusReasonExpired
	case http.StatusRequestEntityTooLarge:
		return metav1.StatusReasonRequestEntityTooLarge
	case http.StatusUnsupportedMediaType:
		return metav1.StatusReasonUnsupportedMediaType
	case http.StatusUnprocessableEntity:
		return metav1.StatusReasonInvalid
	case http.StatusTooManyRequests:
		return metav1.StatusReasonTooManyRequests
	case http.StatusServiceUnavailable:
		return metav1.StatusReasonServiceUnavailable
	}
	return metav1.StatusReasonInternalError
}
