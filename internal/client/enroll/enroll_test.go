package enroll

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	certutil "k8s.io/client-go/util/cert"

	"gatehouse.dev/gatehouse/internal/client"
	"gatehouse.dev/gatehouse/internal/protocol"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got the error %v, want one with %q", err, text)
	}
}

// fake issues bearer tokens named token-1, token-2 and so on, and fails on request.
type fake struct {
	dir      Dir
	options  Options
	lifetime time.Duration
	// failures is how many requests will still get 503.
	failures, requests atomic.Int32
	mu                 sync.Mutex
	issued             int
	spent              map[string]bool
}

func newFake(t *testing.T, lifetime time.Duration) *fake {
	f := &fake{dir: Dir(filepath.Join(t.TempDir(), "agent")), lifetime: lifetime, spent: map[string]bool{}}
	server := httptest.NewTLSServer(f)
	t.Cleanup(server.Close)
	roots, err := certutil.EncodeCertificates(server.Certificate())
	check(t, err)
	ca := filepath.Join(t.TempDir(), "ca.crt")
	check(t, os.WriteFile(ca, roots, 0o600))
	f.options = Options{
		URL: server.URL, Trust: client.Trust{CAFile: ca}, JoinToken: "join", Bearer: true,
		Store: f.dir, Logger: slog.New(slog.DiscardHandler),
	}
	return f
}

func (f *fake) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path == protocol.WellKnownPath {
		fmt.Fprint(w, "{}")
		return
	}
	f.requests.Add(1)
	f.mu.Lock()
	defer f.mu.Unlock()
	presented := r.Header.Get("Authorization")
	switch {
	case f.failures.Add(-1) >= 0:
		w.WriteHeader(http.StatusServiceUnavailable)
	case r.URL.Path == protocol.EnrollPath && f.spent[presented]:
		w.WriteHeader(http.StatusUnauthorized)
	default:
		f.spent[presented] = true
		f.issued++
		_ = json.NewEncoder(w).Encode(protocol.EnrollResponse{User: "agent", Token: fmt.Sprint("token-", f.issued), Expires: time.Now().Add(f.lifetime)})
	}
}

func (f *fake) token() string {
	token, _ := os.ReadFile(f.dir.path(tokenFile))
	return string(token)
}

// keepUntil runs Keep until the condition holds.
func keepUntil(t *testing.T, options Options, condition func() bool) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	ended := make(chan error)
	go func() {
		err := Keep(ctx, options)
		cancel()
		ended <- err
	}()
	err := wait.PollUntilContextTimeout(ctx, 5*time.Millisecond, time.Minute, true, func(context.Context) (bool, error) { return condition(), nil })
	cancel()
	check(t, errors.Join(<-ended, err))
}

// age makes the stored enrollment due for renewal, with this long left.
func (f *fake) age(t *testing.T, left time.Duration) {
	stored, err := f.dir.load(t.Context())
	check(t, err)
	stored.Issued, stored.Expires = time.Now().Add(-max(left, time.Second)), time.Now().Add(left)
	check(t, f.dir.save(t.Context(), stored))
}

func enrolled(t *testing.T) *fake {
	f := newFake(t, time.Hour)
	_, err := Once(t.Context(), f.options)
	check(t, err)
	return f
}

func TestJoinTokenIsNotSpentOnAnEnrollmentThatCannotWork(t *testing.T) {
	for want, spoil := range map[string]func(*fake){
		"below-a-file": func(f *fake) { f.options.Store = Dir(filepath.Join(f.options.Trust.CAFile, "below-a-file")) },
		"add --bearer": func(f *fake) { f.options.Bearer = false },
		"not part of an enrollment": func(f *fake) {
			check(t, os.MkdirAll(string(f.dir), 0o700))
			check(t, os.WriteFile(f.dir.path(KubeconfigFile), []byte("mine"), 0o600))
		},
	} {
		f := newFake(t, time.Hour)
		spoil(f)
		_, err := Once(t.Context(), f.options)
		wantError(t, err, want)
		if f.requests.Load() > 0 {
			t.Errorf("%s: the join token was sent", want)
		}
	}
}

func TestRestartNeedsNeitherJoinTokenNorCAAndRepairsFiles(t *testing.T) {
	for _, joinToken := range []string{"", "join"} {
		f := enrolled(t)
		check(t, os.Remove(f.dir.path(KubeconfigFile)))
		f.options.JoinToken, f.options.Trust = joinToken, client.Trust{}
		_, err := Once(t.Context(), f.options)
		check(t, err)
		if _, err := os.Stat(f.dir.path(KubeconfigFile)); err != nil || f.token() != "token-2" {
			t.Errorf("the token is %q; %v", f.token(), err)
		}
	}
}

func TestStaleJoinTokenDoesNotStopRenewal(t *testing.T) {
	f := enrolled(t)
	byHand := f.options
	byHand.JoinToken = "second"
	_, err := Once(t.Context(), byHand)
	check(t, err)
	_, err = Once(t.Context(), f.options)
	wantError(t, err, "401")
	f.age(t, time.Hour)
	keepUntil(t, f.options, func() bool { return f.token() == "token-3" })
}

func TestRenewalOutlastsAnOutage(t *testing.T) {
	f := enrolled(t)
	f.age(t, time.Minute)
	f.failures.Store(2)
	keepUntil(t, f.options, func() bool { return f.token() == "token-2" })
}

// failingStore refuses its second and third saves.
type failingStore struct {
	Dir
	saves atomic.Int32
}

func (s *failingStore) save(ctx context.Context, enrollment *Enrollment) error {
	if n := s.saves.Add(1); n == 2 || n == 3 {
		return errors.New("the disk is full")
	}
	return s.Dir.save(ctx, enrollment)
}

func TestRenewedCredentialIsKeptUntilItCanBeStored(t *testing.T) {
	f := enrolled(t)
	f.age(t, time.Minute)
	f.options.Store = &failingStore{Dir: f.dir}
	keepUntil(t, f.options, func() bool { return f.token() == "token-2" })
}

func TestRenewalEndsWhenTheCredentialExpires(t *testing.T) {
	f := enrolled(t)
	f.age(t, 300*time.Millisecond)
	f.failures.Store(1 << 20)
	wantError(t, Keep(t.Context(), f.options), "give a join token")
}

func TestWrongClockDoesNotCauseARenewalLoop(t *testing.T) {
	f := newFake(t, -time.Minute)
	wantError(t, Keep(t.Context(), f.options), "correct the clock")
}

func TestStoredCredentialIsNotSentToAnotherServer(t *testing.T) {
	f, other := enrolled(t), newFake(t, time.Hour)
	f.options.URL, f.options.JoinToken = other.options.URL, ""
	_, err := Once(t.Context(), f.options)
	wantError(t, err, "holds an enrollment with")
	if other.requests.Load() > 0 {
		t.Error("the other server got a request")
	}
}

func TestDamagedOrNewerRecordIsNotTakenForNone(t *testing.T) {
	for record, want := range map[string]string{`{"version": 1, "tok`: "is damaged", `{}`: "is damaged", `{"version": 2}`: "newer gatehouse"} {
		f := enrolled(t)
		check(t, os.WriteFile(f.dir.path(recordFile), []byte(record), 0o600))
		_, err := Once(t.Context(), f.options)
		wantError(t, err, want)
	}
}
