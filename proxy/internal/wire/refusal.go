package wire

import (
	"net/http"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gatehouse.dev/gatehouse/internal/refusal"
)

// Refusal is Gatehouse's own negative answer.
type Refusal = refusal.Refusal

// Refuse returns a refusal with a formatted message.
func Refuse(code int, format string, args ...any) *Refusal { return refusal.New(code, format, args...) }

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
