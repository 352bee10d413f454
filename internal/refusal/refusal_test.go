package refusal

import (
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

func TestClientsRecogniseARefusalAndNeverSeeItsCause(t *testing.T) {
	for code, recognises := range map[int]func(error) bool{
		http.StatusBadRequest:            apierrors.IsBadRequest,
		http.StatusUnauthorized:          apierrors.IsUnauthorized,
		http.StatusForbidden:             apierrors.IsForbidden,
		http.StatusNotFound:              apierrors.IsNotFound,
		http.StatusRequestTimeout:        apierrors.IsTimeout,
		http.StatusConflict:              apierrors.IsConflict,
		http.StatusGone:                  apierrors.IsResourceExpired,
		http.StatusRequestEntityTooLarge: apierrors.IsRequestEntityTooLargeError,
		http.StatusTooManyRequests:       apierrors.IsTooManyRequests,
		http.StatusBadGateway:            apierrors.IsInternalError,
		http.StatusServiceUnavailable:    apierrors.IsServiceUnavailable,
	} {
		w := httptest.NewRecorder()
		New(code, "for the caller").Because(errors.New("for the operator")).Write(w)
		var seen apierrors.StatusError
		if err := json.Unmarshal(w.Body.Bytes(), &seen.ErrStatus); err != nil {
			t.Fatal(err)
		}
		if w.Code != code || !recognises(&seen) || seen.Error() != "for the caller" || strings.Contains(w.Body.String(), "operator") {
			t.Errorf("%d: got %d %s", code, w.Code, w.Body)
		}
		challenged := w.Header().Get("WWW-Authenticate") != ""
		if challenged != (code == http.StatusUnauthorized) || w.Header().Get("Retry-After") != "" {
			t.Errorf("%d: got the headers %v", code, w.Header())
		}
	}
}

func TestARetryableRefusalInvitesARetry(t *testing.T) {
	w := httptest.NewRecorder()
	New(http.StatusServiceUnavailable, "try again").Retryable().Write(w)
	if got := w.Header().Get("Retry-After"); got != "1" {
		t.Errorf("got Retry-After %q", got)
	}
}
