package kube

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// call is a request that waits for the test to answer it.
type call struct {
	*http.Request
	response chan *http.Response
	failure  chan error
}

func (c call) answer(code int, body io.Reader) {
	c.response <- &http.Response{StatusCode: code, Header: http.Header{"Content-Type": {"application/json"}}, Body: io.NopCloser(body)}
}

// scripted is an apiserver whose every answer the test gives, in a synctest bubble.
type scripted struct {
	t     *testing.T
	calls chan call

	mu      sync.Mutex
	results []string
}

func (s *scripted) RoundTrip(r *http.Request) (*http.Response, error) {
	c := call{r, make(chan *http.Response, 1), make(chan error, 1)}
	select {
	case s.calls <- c:
	case <-r.Context().Done():
	}
	select {
	case response := <-c.response:
		return response, nil
	case err := <-c.failure:
		return nil, err
	case <-r.Context().Done():
		return nil, r.Context().Err()
	}
}

// following follows ConfigMaps, of which one named damaged cannot be converted.
func following(t *testing.T) *scripted {
	s := &scripted{t: t, calls: make(chan call)}
	collection := Collection[*corev1.ConfigMap]{Client: clientFor(t, s), Path: "/api/v1/namespaces/a/configmaps", LabelSelector: "x=y", ListKind: "ConfigMapList"}
	convert := func(object *corev1.ConfigMap) (string, error) {
		if object.Name == "damaged" {
			return "", errors.New("an object is damaged")
		}
		return object.ResourceVersion, nil
	}
	var running sync.WaitGroup
	running.Go(func() {
		Follow(t.Context(), collection, convert, func(values map[string]string, err error) {
			s.mu.Lock()
			defer s.mu.Unlock()
			if err != nil {
				s.results = append(s.results, "error: "+err.Error())
			} else {
				s.results = append(s.results, fmt.Sprint(values))
			}
		})
	})
	t.Cleanup(running.Wait)
	return s
}

func object(name, version string) string {
	return fmt.Sprintf(`{"metadata": {"name": %q, "resourceVersion": %q}}`, name, version)
}

func event(kind, object string) string {
	return fmt.Sprintf(`{"type": %q, "object": %s}`, kind, object)
}

func status(code int, reason string) string {
	return fmt.Sprintf(`{"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": %d, "reason": %q, "message": %[2]q}`, code, reason)
}

// list answers the next request, which must be a consistent list.
func (s *scripted) list(version string, objects ...string) {
	s.t.Helper()
	c := <-s.calls
	if want := (url.Values{"labelSelector": {"x=y"}, "limit": {pageSize}}).Encode(); c.URL.RawQuery != want {
		s.t.Fatalf("got the query %s, want %s", c.URL.RawQuery, want)
	}
	c.answer(http.StatusOK, strings.NewReader(fmt.Sprintf(
		`{"kind": "ConfigMapList", "metadata": {"resourceVersion": %q}, "items": [%s]}`, version, strings.Join(objects, ","))))
}

// watch answers the next request, which must be a watch from version.
func (s *scripted) watch(version string) *io.PipeWriter {
	s.t.Helper()
	c := <-s.calls
	query := c.URL.Query()
	if !query.Has("watch") || query.Get("resourceVersion") != version || query.Get("labelSelector") != "x=y" || query.Has("sendInitialEvents") {
		s.t.Fatalf("got the query %s, want a watch from %s", c.URL.RawQuery, version)
	}
	body, events := io.Pipe()
	context.AfterFunc(c.Context(), func() { events.CloseWithError(c.Context().Err()) })
	c.answer(http.StatusOK, body)
	return events
}

// want lets a batch pass, and compares what Follow has said since the last call.
func (s *scripted) want(results ...string) {
	s.t.Helper()
	<-time.After(2 * batchDelay)
	synctest.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	if !slices.EqualFunc(s.results, results, strings.Contains) {
		s.t.Fatalf("got %q, want %q", s.results, results)
	}
	s.results = nil
}

func TestFollowAppliesEventsAndResumesWithoutAList(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := following(t)
		s.list("5", object("a", "1"))
		events := s.watch("5")
		s.want("map[a:1]")
		fmt.Fprint(events, event("ADDED", object("b", "6")))
		s.want("map[a:1 b:6]")
		fmt.Fprint(events, event("MODIFIED", object("b", "7")))
		s.want("map[a:1 b:7]")
		fmt.Fprint(events, event("DELETED", object("a", "8")), event("BOOKMARK", object("", "9")))
		s.want("map[b:7]")
		events.Close()
		s.watch("9")
		s.want()
	})
}

func TestFollowDoesNotRestOnWatchesThatHang(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := following(t)
		s.list("5", object("a", "1"))
		s.watch("5") // the server sends nothing, and never ends it
		s.list("9")
		s.want("map[a:1]", "map[]")
	})
}

func TestFollowReportsAListThatIsGone(t *testing.T) {
	for _, reason := range []string{"Gone", "Expired"} {
		synctest.Test(t, func(t *testing.T) {
			s := following(t)
			(<-s.calls).answer(http.StatusGone, strings.NewReader(status(http.StatusGone, reason)))
			s.want("error: " + reason)
		})
	}
}

func TestFollowListsAgainInSilenceWhenItsVersionIsTooOld(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := following(t)
		s.list("5", object("a", "1"))
		fmt.Fprint(s.watch("5"), event("ERROR", status(http.StatusGone, "Expired")))
		s.list("9", object("b", "8"))
		s.want("map[a:1]", "map[b:8]")
	})
}

func TestFollowReportsEveryFailureAndThenRecovers(t *testing.T) {
	inWatch := func(text string) func(*scripted) {
		return func(s *scripted) { fmt.Fprint(s.watch("5"), text) }
	}
	failing := func(err error) func(*scripted) {
		return func(s *scripted) { (<-s.calls).failure <- err }
	}
	refusing := func(code int, reason string) func(*scripted) {
		return func(s *scripted) { (<-s.calls).answer(code, strings.NewReader(status(code, reason))) }
	}
	for want, fault := range map[string]func(*scripted){
		"connection refused": failing(syscall.ECONNREFUSED),
		"EOF":                failing(io.EOF),
		"Forbidden":          refusing(http.StatusForbidden, "Forbidden"),
		"TooManyRequests":    refusing(http.StatusTooManyRequests, "TooManyRequests"),
		"no answer":          func(s *scripted) { <-(<-s.calls).Context().Done() },
		"InternalError":      inWatch(event("ERROR", status(http.StatusInternalServerError, "InternalError"))),
		"invalid character":  inWatch("<html>"),
		"decode":             inWatch(event("ADDED", "null")),
		"damaged":            inWatch(event("ADDED", object("damaged", "6")) + event("ADDED", object("later", "7"))),
	} {
		t.Run(want, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := following(t)
				s.list("5", object("a", "1"))
				s.want("map[a:1]")
				fault(s)
				s.want(want)
				s.list("9", object("a", "1"))
				s.want("map[a:1]")
			})
		})
	}
}

func TestFollowNeverTakesABadListForAShortOne(t *testing.T) {
	for body, want := range map[string]string{
		`{}`: "not a ConfigMapList",
		`{"kind": "ConfigMapList", "items": [null]}`:                           "null",
		`{"kind": "ConfigMapList", "items": [` + object("damaged", "1") + `]}`: "damaged",
	} {
		synctest.Test(t, func(t *testing.T) {
			s := following(t)
			(<-s.calls).answer(http.StatusOK, strings.NewReader(body))
			s.want(want)
		})
	}
}

func TestFollowJoinsThePagesOfAList(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := following(t)
		const page = `{"kind": "ConfigMapList", "metadata": {"resourceVersion": "5", "continue": %q}, "items": [%s]}`
		(<-s.calls).answer(http.StatusOK, strings.NewReader(fmt.Sprintf(page, "next", object("a", "1"))))
		second := <-s.calls
		if got := second.URL.Query().Get("continue"); got != "next" {
			t.Errorf("the second page continues from %q", got)
		}
		second.answer(http.StatusOK, strings.NewReader(fmt.Sprintf(page, "", object("b", "2"))))
		s.watch("5")
		s.want("map[a:1 b:2]")
	})
}
