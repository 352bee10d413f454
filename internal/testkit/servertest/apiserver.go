// Package servertest holds what tests need to run a whole server without a
// cluster. Its servers listen on loopback, and no product code imports it.
package servertest

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"

	"gatehouse.dev/gatehouse/internal/testkit/authtest"
)

// PodToken passes a TokenReview for the audience gatehouse.
const PodToken = "a-projected-token"

// APIServer authorizes nothing, so every refusal is Gatehouse's, and stores
// only Secrets. It echoes any other POST, never finishes a watch, a log or a
// read of an object named slow, and answers the rest with what it saw.
type APIServer struct {
	*httptest.Server
	// SlowReads counts the reads of an object named slow that have arrived.
	SlowReads atomic.Int32
	name      string

	mu      sync.Mutex
	secrets []corev1.Secret
}

// NewAPIServer starts an APIServer, which gives its name in its answers.
func NewAPIServer(t testing.TB, name string) *APIServer {
	a := &APIServer{name: name}
	a.Server = httptest.NewUnstartedServer(http.HandlerFunc(a.serve))
	a.EnableHTTP2 = true
	a.StartTLS()
	t.Cleanup(func() {
		a.CloseClientConnections()
		a.Close()
	})
	return a
}

// Kubeconfig reaches the server with a token.
func (a *APIServer) Kubeconfig(token string) string {
	return fmt.Sprintf(`apiVersion: v1
kind: Config
current-context: c
contexts: [{name: c, context: {cluster: c, user: u}}]
clusters: [{name: c, cluster: {server: %q, certificate-authority-data: %q}}]
users: [{name: u, user: {token: %q}}]
`, a.URL, base64.StdEncoding.EncodeToString([]byte(authtest.PEM(a.Certificate()))), token)
}

func (a *APIServer) serve(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	if strings.HasSuffix(r.URL.Path, "/slow") {
		a.SlowReads.Add(1)
	}
	switch path := r.URL.Path; {
	case r.URL.Query().Has("watch"), strings.HasSuffix(path, "/log"), strings.HasSuffix(path, "/slow"):
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	case strings.HasSuffix(path, "/clusterroles"):
		_, _ = io.WriteString(w, `{"items": [
			{"metadata": {"name": "view"}, "rules": [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get", "list", "watch"]}]},
			{"metadata": {"name": "edit"}, "rules": [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]}]}`)
	case strings.Contains(path, "/secrets"):
		a.serveSecrets(w, r)
	case path == "/api/v1":
		_, _ = io.WriteString(w, `{"resources": [{"name": "pods", "namespaced": true}, {"name": "nodes"}]}`)
	case strings.Contains(path, "/apiservices/"):
		_, _ = io.WriteString(w, `{"spec": {"service": {}}}`) // every other group is aggregated
	case strings.HasSuffix(path, "/tokenreviews"):
		var review authenticationv1.TokenReview
		_ = json.NewDecoder(r.Body).Decode(&review)
		if review.Spec.Token == PodToken && slices.Contains(review.Spec.Audiences, "gatehouse") {
			review.Status.Authenticated, review.Status.Audiences = true, []string{"gatehouse"}
			review.Status.User.Username = "system:serviceaccount:a:robot"
		}
		_ = json.NewEncoder(w).Encode(review)
	case r.Method == http.MethodPost:
		body, _ := io.ReadAll(r.Body)
		w.WriteHeader(http.StatusCreated)
		_, _ = w.Write(body)
	default:
		_ = json.NewEncoder(w).Encode(map[string]string{"saw": fmt.Sprintf("server=%s credential=%s user=%s groups=%s from=%s path=%s labels=%s;",
			a.name, strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "), r.Header.Get("Impersonate-User"),
			r.Header["Impersonate-Group"], r.Header.Get("X-Forwarded-For"), path, r.URL.Query().Get("labelSelector"))})
	}
}
