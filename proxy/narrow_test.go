package proxy

import (
	"net/http"
	"testing"
)

// Such a list's version can be beyond the barrier, so its client would watch on
// from there and never learn of the objects that it has gained.
func TestAForwardedListDoesNotOutliveItsSlices(t *testing.T) {
	for name, c := range map[string]struct {
		was, now []string
		want     int
	}{
		"one slice gains another": {was: []string{"a"}, now: []string{"a", "c"}, want: http.StatusGone},
		"the cluster is narrowed": {was: []string{"*"}, now: []string{"a", "c"}, want: http.StatusGone},
		"nothing changes":         {was: []string{"a"}, now: []string{"a"}, want: http.StatusOK},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, func(r *rig) {
				configure := func(namespaces []string) {
					changing := tenant("a", "alice")
					changing.Spec.Namespaces = namespaces
					r.configure(changing)
				}
				configure(c.was)
				queued := make(chan struct{})
				r.answer = func(*http.Request) (*http.Response, error) {
					<-queued
					return respond(http.StatusOK, `{"metadata":{"resourceVersion":"9"},"items":[]}`), nil
				}
				list := r.get("alice", "/api/v1/pods")
				configure(c.now)
				close(queued)
				<-list.done
				if list.Code != c.want || list.aborted {
					r.Errorf("got %d %s, aborted: %t", list.Code, list.Body, list.aborted)
				}
			})
		})
	}
}
