package kube

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// handler is a transport that needs no network.
type handler http.HandlerFunc

func (h handler) RoundTrip(r *http.Request) (*http.Response, error) {
	w := httptest.NewRecorder()
	w.Header().Set("Content-Type", "application/json")
	h(w, r)
	return w.Result(), nil
}

func clientFor(t *testing.T, transport http.RoundTripper) *Client {
	t.Helper()
	client, err := ForTransport(transport)
	if err != nil {
		t.Fatal(err)
	}
	return client
}

func TestCallsSendAndReadJSON(t *testing.T) {
	var seen []string
	client := clientFor(t, handler(func(w http.ResponseWriter, r *http.Request) {
		var body []byte
		if r.Body != nil {
			body, _ = io.ReadAll(r.Body)
		}
		seen = append(seen, strings.TrimSpace(fmt.Sprintf("%s %s %s %s %s", r.Method, r.URL.RequestURI(), r.Header.Get("Accept"), r.Header.Get("Content-Type"), body)))
		fmt.Fprint(w, object("answer", "1"))
	}))
	ctx, sent := t.Context(), &corev1.ConfigMap{Data: map[string]string{"a": "b"}}
	check := func(got *corev1.ConfigMap, err error) {
		t.Helper()
		if err != nil || got.Name != "answer" {
			t.Errorf("got %v, %v", got, err)
		}
	}
	check(Get[corev1.ConfigMap](ctx, client, "/x", url.Values{"limit": {"1"}}))
	check(Create(ctx, client, "/x", sent))
	check(Update(ctx, client, "/x", sent))
	check(Apply(ctx, client, "/x", url.Values{"dryRun": {"All"}}, sent))
	if err := Delete(ctx, client, "/x", metav1.DeleteOptions{DryRun: []string{"All"}}); err != nil {
		t.Error(err)
	}
	const want = `GET /x?limit=1 application/json
POST /x application/json application/json {"metadata":{},"data":{"a":"b"}}
PUT /x application/json application/json {"metadata":{},"data":{"a":"b"}}
PATCH /x?dryRun=All&fieldManager=gatehouse&force=true application/json application/apply-patch+yaml {"metadata":{},"data":{"a":"b"}}
DELETE /x application/json application/json {"dryRun":["All"]}`
	if got := strings.Join(seen, "\n"); got != want {
		t.Errorf("the server saw\n%s", got)
	}
}

func TestRefusalsAreAPIErrors(t *testing.T) {
	client := clientFor(t, handler(func(w http.ResponseWriter, r *http.Request) {
		w.WriteHeader(http.StatusNotFound)
		if r.URL.Path == "/apiserver" {
			fmt.Fprint(w, status(http.StatusNotFound, "NotFound"))
		}
	}))
	for path, foreign := range map[string]bool{"/apiserver": false, "/balancer": true} {
		_, err := Get[corev1.ConfigMap](t.Context(), client, path, nil)
		if !apierrors.IsNotFound(err) || apierrors.IsUnexpectedServerError(err) != foreign {
			t.Errorf("%s: got %#v", path, err)
		}
	}
}

func TestRedirectIsNotFollowed(t *testing.T) {
	requests := 0
	client := clientFor(t, handler(func(w http.ResponseWriter, r *http.Request) {
		requests++
		http.Redirect(w, r, "/elsewhere", http.StatusTemporaryRedirect)
	}))
	_, err := Get[corev1.ConfigMap](t.Context(), client, "/x", nil)
	if err == nil || requests != 1 {
		t.Errorf("got %v after %d requests", err, requests)
	}
}

// client-go writes out each alias of a YAML error, so that a short one can fill the memory.
func TestNoAnswerIsDecodedAsYAML(t *testing.T) {
	client := clientFor(t, handler(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/yaml")
		w.WriteHeader(http.StatusInternalServerError)
		fmt.Fprint(w, "{apiVersion: v1, kind: Status, status: Failure, reason: &a decoded, message: *a}")
	}))
	_, getErr := Get[corev1.ConfigMap](t.Context(), client, "/x", nil)
	_, _, listErr := Collection[*corev1.ConfigMap]{Client: client, Path: "/x"}.List(t.Context())
	for _, err := range []error{getErr, listErr} {
		if err == nil || apierrors.ReasonForError(err) == "decoded" {
			t.Errorf("got %v", err)
		}
	}
}
