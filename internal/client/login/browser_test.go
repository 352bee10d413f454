package login

import (
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"gatehouse.dev/gatehouse/internal/protocol"
)

// pageFinder passes on the sign-in address that login prints.
type pageFinder chan string

func (c pageFinder) Write(p []byte) (int, error) {
	if page := regexp.MustCompile(`https://\S+/authorize\S+`).Find(p); page != nil {
		c <- string(page)
	}
	return len(p), nil
}

// startBrowserLogin returns the authorization request, a way to return to the
// callback with a query, and the login's result.
func startBrowserLogin(t *testing.T, f *fake) (request url.Values, back func(query string) string, result <-chan error) {
	t.Setenv("BROWSER", filepath.Join(f.home, "no-browser"))
	pages, done := make(pageFinder, 1), make(chan error, 1)
	options := f.options(Method{})
	options.Terminal.Err = pages
	go func() {
		_, err := Login(t.Context(), options, Destination{})
		done <- err
	}()
	select {
	case page := <-pages:
		parsed, err := url.Parse(page)
		check(t, err)
		request = parsed.Query()
	case err := <-done:
		t.Fatal(err)
	}
	return request, func(query string) string {
		response, err := http.Get(request.Get("redirect_uri") + "?" + query)
		check(t, err)
		defer response.Body.Close()
		page, err := io.ReadAll(response.Body)
		check(t, err)
		return string(page)
	}, done
}

func TestCallbackWithoutTheStateNeitherFinishesNorEndsALogin(t *testing.T) {
	f := newFake(t)
	request, back, result := startBrowserLogin(t, f)
	if request.Get("code_challenge_method") != "S256" || !strings.HasPrefix(request.Get("redirect_uri"), "http://127.0.0.1:") {
		t.Errorf("the request is %v", request)
	}
	f.set(func(f *faults) { f.nonce, f.user = request.Get("nonce"), "<b>alice" })
	for _, query := range []string{"code=x", "code=x&state=other", "error=access_denied"} {
		if page := back(query); !strings.Contains(page, "another sign-in") {
			t.Errorf("%s gave\n%s", query, page)
		}
	}
	if page := back("code=x&state=" + request.Get("state")); !strings.Contains(page, "&lt;b&gt;alice") {
		t.Errorf("the last page is\n%s", page)
	}
	check(t, <-result)
}

func TestTheLastPageSendsAStrangerToTheHelpURL(t *testing.T) {
	for helpURL, want := range map[string]string{"": "Ask an administrator to add you", "https://help/?a=<b>": "Ask at https://help/?a=&lt;b&gt; to add you"} {
		c, err := listenForCallback(t.Context(), "", "state")
		check(t, err)
		c.finish(t.Context(), nil, nil)
		page := httptest.NewRecorder()
		c.show(page, outcome{Who: &protocol.WhoAmI{User: "alice", HelpURL: helpURL}})
		if !strings.Contains(page.Body.String(), want) {
			t.Errorf("the page is\n%s", page.Body)
		}
	}
}

func TestBadAnswersEndALoginAndWriteNothing(t *testing.T) {
	for want, query := range map[string]string{
		"its nonce differs":        "code=x",
		"the answer came from":     "code=x&iss=https://other.example.com",
		"login.scopes":             "error=invalid_scope",
		"sent no code":             "",
		"access_denied (<script> ": "error=access_denied&error_description=%3Cscript%3E%1B",
	} {
		f := newFake(t)
		request, back, result := startBrowserLogin(t, f)
		if page := back(query + "&state=" + request.Get("state")); !strings.Contains(page, "Sign-in failed") || strings.Contains(page, "<script>") {
			t.Errorf("%s gave\n%s", query, page)
		}
		wantError(t, <-result, want)
		if _, err := os.Stat(filepath.Join(f.home, ".kube")); err == nil {
			t.Errorf("%s left files behind", query)
		}
	}
}

func TestCallbackListensOnLoopbackOnly(t *testing.T) {
	for _, address := range []string{"http://0.0.0.0:8000", "http://:8000", "http://example.com", "https://localhost:8000", "localhost:8000"} {
		_, err := listenForCallback(t.Context(), address, "state")
		wantError(t, err, "on this machine")
	}
}

func TestBrowserVariableIsSplitWithoutAShell(t *testing.T) {
	const page = "https://id.example.com/?a=%s&b=$(c) d"
	got := browserCommands("firefox --private-window"+string(filepath.ListSeparator)+"chrome --app=%s --new", page)
	want := [][]string{{"firefox", "--private-window", page}, {"chrome", "--app=" + page, "--new"}}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}
