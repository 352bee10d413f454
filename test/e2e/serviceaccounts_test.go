package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gatehouse.dev/gatehouse/test/testbed"
)

// builderTokens creates the account builder in a namespace, and returns a token for each audience.
func builderTokens(t *testing.T, namespace string, audiences ...string) (tokens []string) {
	t.Helper()
	accounts := bed.Cluster.Client.CoreV1().ServiceAccounts(namespace)
	_, err := accounts.Create(t.Context(), &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: "builder"}}, metav1.CreateOptions{})
	testbed.Check(t, err)
	for _, audience := range audiences {
		request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{Audiences: strings.Fields(audience)}}
		issued, err := accounts.CreateToken(t.Context(), "builder", request, metav1.CreateOptions{})
		testbed.Check(t, err)
		tokens = append(tokens, issued.Status.Token)
	}
	return tokens
}

func isTokenReview(path string) bool { return strings.HasSuffix(path, "/tokenreviews") }

func reviewsOf(g *testbed.Gatehouse, token string) (reviews int) {
	for _, r := range g.Relay.Requests() {
		if isTokenReview(r.URL.Path) && strings.Contains(string(r.Body), token) {
			reviews++
		}
	}
	return reviews
}

// wantSharedReviews requires one review of token for each 10 s in which it was used.
func wantSharedReviews(t *testing.T, g *testbed.Gatehouse, token string, since time.Time) {
	t.Helper()
	if got, most := reviewsOf(g, token), 1+int(time.Since(since)/(10*time.Second)); got < 1 || got > most {
		t.Errorf("%d reviews, want 1 to %d", got, most)
	}
}

func TestServiceAccountsAreReviewed(t *testing.T) {
	t.Parallel()
	red, blue := testbed.Name("red"), testbed.Name("blue")
	member := func(namespace string) string {
		return fmt.Sprintf(`source: pods, user: "system:serviceaccount:%s:builder"`, namespace)
	}
	g := bed.Gatehouse(t, testbed.GatehouseOptions{
		Documents: tenantWith(red, member(red)) + "  limits: {requestsPerSecond: 1000, burst: 1000, inFlight: 1000}\n" + tenantWith(blue, member(blue)),
		Sources:   "[{name: pods, serviceAccounts: {audiences: [gatehouse]}}]",
		Relay:     true,
	})
	configMaps := func(namespace string) string { return "/api/v1/namespaces/" + namespace + "/configmaps" }
	reds, blues := builderTokens(t, red, "gatehouse", "gatehouse", "vault", ""), builderTokens(t, blue, "gatehouse", "gatehouse")

	t.Run("500 concurrent requests share a review", func(t *testing.T) {
		get := func(connection *http.Transport, token, path string) {
			response, err := connection.RoundTrip(g.Request(t, token, http.MethodGet, path, ""))
			if err != nil {
				t.Error(err)
				return
			}
			response.Body.Close()
			if response.StatusCode != http.StatusOK {
				t.Error(response.Status)
			}
		}
		// A hundred requests for each open connection: 500 handshakes would only test the machine.
		connections := make([]*http.Transport, 5)
		for i := range connections {
			connections[i] = bed.CA.Transport()
			defer connections[i].CloseIdleConnections()
			get(connections[i], "", "/.well-known/gatehouse")
		}
		start := time.Now()
		var callers sync.WaitGroup
		for i := range 500 {
			callers.Go(func() { get(connections[i%len(connections)], reds[0], "/version") })
		}
		callers.Wait()
		wantSharedReviews(t, g, reds[0], start)
	})

	t.Run("namesakes in two namespaces share nothing", func(t *testing.T) {
		g.Get(t, reds[0], configMaps(red)).Want(t, http.StatusOK)
		g.Get(t, blues[0], configMaps(blue)).Want(t, http.StatusOK)
		g.Get(t, reds[0], configMaps(blue)).Want(t, http.StatusForbidden, "pods:system:serviceaccount:"+red+":builder")
		g.Get(t, blues[0], configMaps(red)).Want(t, http.StatusForbidden, "pods:system:serviceaccount:"+blue+":builder")
	})

	t.Run("other tokens get 401 and forward nothing", func(t *testing.T) {
		forwarded := len(g.Relay.Impersonated())
		expired, own := bed.Provider.Mint(testbed.Claims{"sub": "system:serviceaccount:a:b", "exp": 1}), "gatehouse_token_0123456789abcdef_X"
		g.Get(t, reds[2], "/api").Want(t, http.StatusUnauthorized, "audience")
		g.Get(t, reds[3], "/api").Want(t, http.StatusUnauthorized, "audience")
		for token, want := range map[string]int{"opaque-token": 1, expired: 0, own: 0} {
			g.Get(t, token, "/api").Want(t, http.StatusUnauthorized)
			if got := reviewsOf(g, token); got != want {
				t.Errorf("%.20s had %d reviews, want %d", token, got, want)
			}
		}
		if len(g.Relay.Impersonated()) != forwarded {
			t.Error("a refused request went upstream")
		}
	})

	t.Run("an outage is not a refusal", func(t *testing.T) {
		g.Relay.Intercept(func(w http.ResponseWriter, r *http.Request, apiserver http.Handler) {
			if isTokenReview(r.URL.Path) {
				w.WriteHeader(http.StatusInternalServerError)
				return
			}
			apiserver.ServeHTTP(w, r)
		})
		g.Get(t, reds[1], configMaps(red)).Want(t, http.StatusServiceUnavailable)
		g.Relay.Intercept(nil)
		g.Get(t, reds[1], configMaps(red)).Want(t, http.StatusOK)
	})

	t.Run("a loop with a deleted account's token causes few reviews", func(t *testing.T) {
		testbed.Check(t, bed.Cluster.Client.CoreV1().ServiceAccounts(blue).Delete(t.Context(), "builder", metav1.DeleteOptions{}))
		awaitStatus(t, g, blues[0], configMaps(blue), http.StatusUnauthorized)
		start := time.Now()
		for range 100 {
			g.Get(t, blues[1], configMaps(blue)).Want(t, http.StatusUnauthorized, "still exist")
		}
		wantSharedReviews(t, g, blues[1], start)
	})
}
