package proxy

import (
	"errors"
	"net/http"
	"time"
)

// net/http buffers the last few KiB of an answer, and sends them after the
// handler has returned. For as long as the client withholds room for them, or
// the rest of its body, the request stays in memory, and no limit counts it.
const (
	// tailTimeout is how long a client has to take those last bytes.
	tailTimeout = 10 * time.Second
	// longHeaderBytes is the size past which a request must not stay uncounted.
	longHeaderBytes = 32 << 10
)

var errTooManyUnread = errors.New("the client has left too many of Gatehouse's own answers unread")

// canPileUp reports whether the request could hold more than its connection is
// counted as: HTTP/2 has many on one connection.
func (w *response) canPileUp() bool {
	return w.request.in.ProtoMajor > 1 || w.request.headerBytes > longHeaderBytes
}

// holdAnswer drops an answer that no tenant is charged for, if there is no room for it.
func (w *response) holdAnswer() {
	if w.account.charged() || !w.canPileUp() {
		return
	}
	held := w.account.holdAnswer(w.record.ClientAddr())
	if !held {
		w.dropped, w.incomplete = true, true
		w.record.cutShort(errTooManyUnread.Error())
	}
}

// deliver sends the end of the answer while the request still counts. That
// costs a write, so a tenant's ordinary request only gets a deadline: the
// tenant's rate then bounds how many can wait.
func (w *response) deliver(bodyWasRead bool) {
	req := w.request
	answered := w.started() && w.record.Code != http.StatusSwitchingProtocols
	if !answered || !w.canPileUp() {
		return
	}
	longHeaders := req.headerBytes > longHeaderBytes
	bodyPassedOn := req.uploads() && w.record.Refusal == ""
	bodyLeft := req.hasBody() && !bodyWasRead && !bodyPassedOn
	if longHeaders && bodyLeft && req.in.ProtoMajor == 1 {
		w.limitReadTime(0)
	}
	if w.incomplete {
		return
	}
	if !w.isStream {
		setWriteDeadline(w.ResponseWriter, time.Now().Add(tailTimeout))
	}
	if longHeaders || w.isStream || !w.account.charged() {
		w.account.weigh()
		_ = w.FlushError() // only a client that has left or stalled can fail this
	}
}
