package proxy

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"

	"gatehouse.dev/gatehouse/proxy/internal/events"
	"gatehouse.dev/gatehouse/proxy/internal/merge"
	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

// lastWriteTimeout is how long an ended stream may take to write its last bytes.
const lastWriteTimeout = time.Second

// runAgain is the remedy for a stream whose caller may well still have access.
const runAgain = "run the command again"

// ending is why Gatehouse ended a stream. It goes into the audit record.
type ending struct {
	reason string
	// code and remedy are for a person, and may be unset.
	code   int
	remedy string
	// cause is an *events.Gone if the client has to list again.
	cause error
}

func (e *ending) Error() string { return e.reason }

func (e *ending) Unwrap() error { return e.cause }

// endingOf returns why Gatehouse ended the stream of this context, or nil.
func endingOf(ctx context.Context) *ending {
	ended, _ := errors.AsType[*ending](context.Cause(ctx))
	return ended
}

func accessEnded(reason string) *ending { return &ending{reason: reason, code: http.StatusForbidden} }

func credentialEnded(reason, remedy string) *ending {
	return &ending{reason: reason, code: http.StatusUnauthorized, remedy: remedy}
}

func grantsChanged() *ending {
	return &ending{reason: "grants changed", code: http.StatusGone, remedy: runAgain, cause: merge.ErrSlicesChanged}
}

// endRead ends a watch for a reason that its feed or a barrier has found.
func (s *stream) endRead(why error) {
	s.end(&ending{reason: why.Error(), remedy: runAgain, cause: why})
}

func (s *stream) end(why *ending) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed || s.ctx.Err() != nil {
		return
	}
	s.cancel(why)
	// A client that has stopped reading must not keep the handler waiting.
	setWriteDeadline(s.client, time.Now().Add(lastWriteTimeout))
	// Nor must one that has stopped sending: a transport waits for its read.
	if s.request.uploads() {
		setReadDeadline(s.client, time.Now())
	}
}

// tellWhy gives a person the reason that a watch or a log has ended. Only the
// commands of kubectl that do not resume are told. An informer would answer an
// error by listing everything again, and a log shipper would store the line.
func (w *response) tellWhy(ended *ending, d *decision) {
	if w.record.Code != http.StatusOK {
		return
	}
	// The header holds the program's name, which may be another's, and its command.
	_, command, _ := strings.Cut(w.request.in.Header.Get("Kubectl-Command"), " ")
	isJSON := wire.MediaType(w.Header().Get("Content-Type")) == wire.JSON
	_, isGone := errors.AsType[*events.Gone](ended)
	hasBeenTold := len(d.Slices) > 0 && isGone
	switch {
	case w.request.Subresource == "log" && command == "logs":
		_, _ = fmt.Fprintf(w, "\n%s\n", w.pointToHelp(ended.notice("log")))
	case w.request.isWatch() && (command == "get" || command == "events") && isJSON && !hasBeenTold:
		status, _ := json.Marshal(wire.Refuse(ended.status(), "%s", w.pointToHelp(ended.notice("watch"))).Status()) // a Status always encodes
		_ = json.NewEncoder(w).Encode(metav1.WatchEvent{Type: string(watch.Error), Object: runtime.RawExtension{Raw: status}})
	default:
		return
	}
	_ = w.FlushError() // the client may have left
}

func (e *ending) notice(what string) string {
	return "Gatehouse ended this " + what + ": " + e.explanation()
}

func (e *ending) explanation() string {
	if e.remedy == "" {
		return e.reason
	}
	return e.reason + "; " + e.remedy
}

func (e *ending) status() int { return cmp.Or(e.code, http.StatusServiceUnavailable) }
