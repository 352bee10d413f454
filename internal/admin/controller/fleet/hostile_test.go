package fleet

import (
	"context"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"testing"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"gatehouse.dev/gatehouse/internal/kube/manifest"
	"gatehouse.dev/gatehouse/internal/testkit/authtest"
	"gatehouse.dev/gatehouse/internal/workload"
)

func loopback() workload.Servers { return authtest.Must(workload.ParseServers([]string{"127.0.0.1"})) }

func standIn(t *testing.T, answer http.HandlerFunc) *rest.Config {
	server := httptest.NewUnstartedServer(answer)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)
	connection := &rest.Config{Host: server.URL, BearerToken: "admin", Dial: loopback().Dial}
	connection.CAData = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	return connection
}

func listOver(t *testing.T, connection *rest.Config) error {
	ctx, cancel := context.WithCancel(klog.NewContext(t.Context(), klog.Logger{}))
	defer cancel()
	l := newLine(ctx, baseAllowance)
	_, err := manifest.List(l.open, authtest.Must(l.client(connection)), "", "/roles")
	return errors.Join(context.Cause(l.open), err)
}

func TestEndlessAnswersCutTheLine(t *testing.T) {
	endless := func(code int, text string) http.HandlerFunc {
		chunk := []byte(strings.Repeat(text, 1000))
		return func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(code)
			for err := error(nil); err == nil; {
				_, err = w.Write(chunk)
			}
		}
	}
	pages := func(item string) http.HandlerFunc {
		page := []byte(`{"kind": "List", "metadata": {"continue": "more"}, "items": [{"kind": "Role", "x": [` + strings.Repeat(item, 300) + `0]}]}`)
		return func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(page) }
	}
	for name, answer := range map[string]http.HandlerFunc{
		"spaces": endless(http.StatusOK, " "), "an error": endless(http.StatusInternalServerError, "x"),
		"empty pages": pages(""), "pages of maps": pages(`{"a":0},`), "pages of lists": pages("[[]],"), "pages of numbers": pages("1e3,"),
	} {
		var before, after runtime.MemStats
		connection := standIn(t, answer)
		runtime.ReadMemStats(&before)
		err := listOver(t, connection)
		runtime.ReadMemStats(&after)
		// That counts the garbage too, and the stand-in's.
		if allocated := after.TotalAlloc - before.TotalAlloc; !errors.Is(err, errTooMuch) || allocated > 8*baseAllowance {
			t.Errorf("%s: allocated %d KiB, and got %v", name, allocated>>10, err)
		}
	}
}

func TestAStatusHasOnlyAShortCause(t *testing.T) {
	const said = "PRIVATE"
	says := func(code int, body string) *rest.Config {
		return standIn(t, func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path != "/roles" {
				t.Error("a redirect was followed")
			}
			w.Header().Set("Location", "/"+said)
			w.WriteHeader(code)
			_, _ = io.WriteString(w, body)
		})
	}
	status := fmt.Sprintf(`{"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": 403, "reason": %[1]q, "message": "%[1]s\n\u001b%s"}`, said, strings.Repeat("x", 10000))
	otherName := says(http.StatusOK, "")
	otherName.ServerName = "elsewhere.test"
	for name, connection := range map[string]*rest.Config{
		"text": says(http.StatusOK, said), "JSON": says(http.StatusOK, `{"a": "`+said+`"}`), "error": says(http.StatusTeapot, said),
		"Status": says(http.StatusForbidden, status), "redirect": says(http.StatusFound, said), "certificate": otherName,
	} {
		err := listOver(t, connection)
		_, text := explain(err)
		if len(text) > 120 || strings.Contains(text, said) || strings.Contains(text, "example.com") || strings.Contains(text, "418") {
			t.Errorf("%s: the status says %q", name, text)
		}
		if logged := shorten(err.Error()); len(logged) > 500 || strings.ContainsAny(logged, "\n\x1b") {
			t.Errorf("%s: the log says %q", name, logged)
		}
	}
}

func TestATokenIsHostileInput(t *testing.T) {
	admin := &rest.Config{Host: "https://127.0.0.1:6443", BearerToken: "ADMIN"}
	given := func(token string, life time.Duration) authenticationv1.TokenRequestStatus {
		return authenticationv1.TokenRequestStatus{Token: token, ExpirationTimestamp: metav1.NewTime(time.Now().Add(life))}
	}
	for name, answer := range map[string]authenticationv1.TokenRequestStatus{
		"empty": given("", time.Hour), "blank": given(" ", time.Hour), "long": given(strings.Repeat("x", maxTokenBytes+1), time.Hour),
		"header": given("x\r\nImpersonate-User: a", time.Hour), "YAML": given("x\n    tokenFile: /none", time.Hour), "not ASCII": given("é", time.Hour),
		"ended": given("x", -time.Hour), "brief": given("x", time.Second), "no end": {Token: "x"},
	} {
		_, _, err := newCredential(admin, answer, loopback())
		if p, _ := errors.AsType[*problem](err); p == nil || p.reason != ReasonBadToken {
			t.Errorf("%s: got %v", name, err)
		}
	}
	const token = `*a{exec:"'#`
	for life, want := range map[time.Duration]time.Duration{time.Hour: time.Hour, 100 * askedLife: askedLife} {
		c, kubeconfig, err := newCredential(admin, given(token, life), loopback())
		if err != nil {
			t.Fatal(err)
		}
		onTime := (time.Until(c.expires)-want).Abs() < time.Minute && (time.Until(c.renewAfter)-want/3).Abs() < time.Minute
		if !onTime || c.connection.BearerToken != token || strings.Contains(string(kubeconfig), "ADMIN") {
			t.Errorf("%s: got %+v in\n%s", life, c, kubeconfig)
		}
	}
}
