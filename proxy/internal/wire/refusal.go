package wire

import (
	"encoding/json"
	"fmt"
	"net/http"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Refusal is Gatehouse's own negative answer.
type Refusal struct {
	Code int
	// Message is for the caller, and Cause for the operator's log.
	Message string
	Cause   error
	Details *metav1.StatusDetails
	// Retry invites the client to send the request again in a second. Clients
	// repeat writes too, so it is set only if nothing can have been stored.
	Retry bool
	// Denied marks a refusal by policy that is not a 403, such as the 404 for
	// another tenant's object. The caller's answer does not show it.
	Denied bool
	// Warnings are the apiserver's, as values of its Warning header.
	Warnings []string
}

// Refuse returns a refusal with a formatted message.
func Refuse(code int, format string, args ...any) *Refusal {
	return &Refusal{Code: code, Message: fmt.Sprintf(format, args...)}
}

// Because adds the cause.
func (r *Refusal) Because(cause error) *Refusal {
	r.Cause = cause
	return r
}

// Retryable invites a retry.
func (r *Refusal) Retryable() *Refusal {
	r.Retry = true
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

// Write sends the refusal. Every client reads a Status in JSON, whatever it accepts.
func (r *Refusal) Write(w http.ResponseWriter) {
	if r.Retry {
		w.Header().Set("Retry-After", "1")
	}
	for _, warning := range r.Warnings {
		w.Header().Add("Warning", warning)
	}
	if r.Code == http.StatusUnauthorized {
		w.Header().Set("WWW-Authenticate", `Bearer realm="gatehouse"`)
	}
	WriteJSON(w, r.Code, r.Status())
}

// WriteJSON sends one of Gatehouse's own answers.
func WriteJSON[T any](w http.ResponseWriter, code int, value *T) {
	w.Header().Set("Content-Type", JSON)
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(code)
	_ = json.NewEncoder(w).Encode(value) // only a client that has left can fail this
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

// Unreadable is the refusal for an answer from upstream that makes no sense.
func Unreadable(cause error) *Refusal {
	return Refuse(http.StatusBadGateway, "Gatehouse could not read the apiserver's answer").Because(cause)
}

// NoResource is the apiserver's answer to a URL that it does not serve.
func NoResource() *Refusal {
	return &Refusal{Code: http.StatusNotFound, Message: "the server could not find the requested resource", Details: &metav1.StatusDetails{}}
}

// NoMethod is its answer to a method that a URL does not take.
func NoMethod() *Refusal {
	return &Refusal{Code: http.StatusMethodNotAllowed, Message: "the server does not allow this method on the requested resource", Details: &metav1.StatusDetails{}}
}
