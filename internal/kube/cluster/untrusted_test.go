package cluster

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"runtime"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"gatehouse.dev/gatehouse/internal/kube/meter"
	"gatehouse.dev/gatehouse/internal/share"
)

// hostile gives the status and the body of each answer.
type hostile func(*http.Request) (int, string)

func (h hostile) RoundTrip(r *http.Request) (*http.Response, error) {
	code, body := h(r)
	return &http.Response{StatusCode: code, Header: http.Header{"Content-Type": {"application/json"}}, Body: io.NopCloser(strings.NewReader(body))}, nil
}

func newUntrusted(t *testing.T, answer hostile) *Cluster {
	t.Helper()
	c, err := NewUntrusted(answer, meter.Meter{Pool: &share.Pool{}}, func(string, int64) bool { return true })
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func failure(members string) string {
	return `{"kind":"Status","apiVersion":"v1","status":"Failure",` + members + `}`
}

// logOfFollowing returns what a minute of following the roles logs.
func logOfFollowing(t *testing.T, c *Cluster) string {
	var log bytes.Buffer
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	c.NeedRoles(nil)
	c.Run(ctx, slog.New(slog.NewTextHandler(&log, nil)), func() {})
	return log.String()
}

func TestAClusterCannotFillTheLog(t *testing.T) {
	long := failure(`"message":"` + strings.Repeat("x", 60<<10) + `"`)
	synctest.Test(t, func(t *testing.T) {
		log := logOfFollowing(t, newUntrusted(t, func(r *http.Request) (int, string) {
			if r.URL.Query().Has("watch") {
				return http.StatusOK, `{"type":"ERROR","object":` + long + `}`
			}
			return http.StatusOK, `{"metadata":{"resourceVersion":"1"}}`
		}))
		line, _, _ := strings.Cut(log, "\n")
		if line == "" || len(line) > 4<<10 {
			t.Errorf("it logs a line of %d bytes", len(line))
		}
	})
}

func TestALongVersionIsNotKept(t *testing.T) {
	long := `{"metadata":{"name":"view","resourceVersion":"` + strings.Repeat("1", 50<<10) + `"}}`
	for where, list := range map[string]string{"a list": long, "an event": `{"metadata":{"resourceVersion":"1"}}`} {
		synctest.Test(t, func(t *testing.T) {
			var once sync.Once
			logOfFollowing(t, newUntrusted(t, func(r *http.Request) (int, string) {
				if len(r.URL.RawQuery) > 4<<10 {
					once.Do(func() { t.Errorf("the version in %s was kept", where) })
				}
				if r.URL.Query().Has("watch") {
					return http.StatusOK, `{"type":"BOOKMARK","object":` + long + `}`
				}
				return http.StatusOK, list
			}))
		})
	}
}

func TestFailedDiscoveryKeepsLittle(t *testing.T) {
	live := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	synctest.Test(t, func(t *testing.T) {
		wide := failure(`"details":{"causes":[` + strings.Repeat("{},", 600) + `{}]}`)
		c := newUntrusted(t, func(*http.Request) (int, string) { return http.StatusInternalServerError, wide })
		before := live()
		for i := range maxUnanswered {
			if _, err := c.Scopes.Lookup(t.Context(), fmt.Sprint("g", i), "v1", "things"); err == nil {
				t.Fatal("it found a scope")
			}
		}
		if kept := live() - before; kept > 1<<20 {
			t.Errorf("it keeps %d KiB", kept>>10)
		}
		runtime.KeepAlive(c)
	})
}

func TestOnlyWellFormedVersionsOfAGroupAreAskedAbout(t *testing.T) {
	c := newUntrusted(t, func(r *http.Request) (int, string) {
		if r.URL.Path != "/apis/g" {
			t.Errorf("it asked for %.40s", r.URL.Path)
		}
		return http.StatusOK, `{"versions":[{"version":"../x"},{"version":"` + strings.Repeat("v", 1000) + `"}]}`
	})
	if _, err := c.Scopes.Lookup(t.Context(), "g", "", "things"); !errors.Is(err, ErrNoResource) {
		t.Errorf("got %v", err)
	}
}
