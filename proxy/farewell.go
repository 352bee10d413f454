package proxy

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"

	"gatehouse.dev/gatehouse/proxy/internal/merge"
	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

// tellWhy gives a person the reason that a watch or a log has ended. Only the
// commands of kubectl that do not resume are told. An informer would answer an
// error by listing everything again, and a log shipper would store the line.
func (x *exchange) tellWhy(ended *ending) {
	if x.record.Code != http.StatusOK {
		return
	}
	// The header holds the program's name, which may be another's, and its command.
	_, command, _ := strings.Cut(x.in.Header.Get("Kubectl-Command"), " ")
	isJSON := wire.MediaType(x.Header().Get("Content-Type")) == wire.JSON
	hasBeenTold := len(x.decision.Slices) > 0 && errors.Is(ended, merge.ErrSlicesChanged)
	switch {
	case x.request.Subresource == "log" && command == "logs":
		_, _ = fmt.Fprintf(x, "\n%s\n", ended.notice("log"))
	case x.request.Verb == "watch" && (command == "get" || command == "events") && isJSON && !hasBeenTold:
		status, _ := json.Marshal(wire.Refuse(ended.status(), "%s", ended.notice("watch")).Status()) // a Status always encodes
		_ = json.NewEncoder(x).Encode(metav1.WatchEvent{Type: string(watch.Error), Object: runtime.RawExtension{Raw: status}})
	default:
		return
	}
	_ = x.controller().Flush() // the client may have left
}

func (e *ending) notice(what string) string {
	notice := "Gatehouse ended this " + what + ": " + e.reason
	if e.remedy != "" {
		notice += "; " + e.remedy
	}
	return notice
}

func (e *ending) status() int { return cmp.Or(e.code, http.StatusServiceUnavailable) }
