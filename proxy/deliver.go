package proxy

import (
	"errors"
	"net/http"
	"time"

	"gatehouse.dev/gatehouse/internal/share"
)

// net/http buffers the last few KiB of an answer, and sends them after the
// handler has returned. For as long as the client withholds room for them, or
// the rest of its body, the request stays in memory, and no limit counts it.
const (
	// tailTimeout is how long a client has to take those last bytes.
	tailTimeout = 10 * time.Second
	// longHeaderBytes is the size past which a request must not stay uncounted.
	longHeaderBytes = 32 << 10
	// unchargedAnswerBytes bounds the requests that count against no tenant, such
	// as refused ones, while their answers wait for a client.
	unchargedAnswerBytes = 64 << 20
)

var errTooManyUnread = errors.New("the client has left too many of Gatehouse's own answers unread")

// canPileUp reports whether the request could hold more than its connection is
// counted as: HTTP/2 has many on one connection.
func (x *exchange) canPileUp() bool {
	return x.in.ProtoMajor > 1 || headerBytes(x.in) > longHeaderBytes
}

// holdAnswer counts an answer that no tenant is charged for against its caller,
// or a stranger's address. Past that share the answer is dropped.
func (x *exchange) holdAnswer() {
	if len(x.charges) > 0 || !x.canPileUp() {
		return
	}
	weight := requestWeight + headerBytes(x.in)
	if !x.proxy.answers.Take(x.answerHolder(), weight, unchargedAnswerBytes) {
		x.dropped, x.abort = true, true
		x.record.Annotate("gatehouse.dev/cut-short", errTooManyUnread.Error())
		return
	}
	x.answerWeight = weight
}

func (x *exchange) releaseAnswer() {
	if x.answerWeight > 0 {
		x.proxy.answers.Give(x.answerHolder(), x.answerWeight)
	}
}

func (x *exchange) answerHolder() share.Holder {
	if x.caller == nil {
		return share.Holder{Group: share.Network(x.record.ClientAddr()).String()}
	}
	return share.Holder{Group: x.caller.String()}
}

// deliver sends the end of the answer while the request still counts. That
// costs a write, so a tenant's ordinary request only gets a deadline: the
// tenant's rate then bounds how many can wait.
func (x *exchange) deliver() {
	answered := x.record.Code != 0 && x.record.Code != http.StatusSwitchingProtocols
	if !answered || !x.canPileUp() {
		return
	}
	longHeaders := headerBytes(x.in) > longHeaderBytes
	if longHeaders && x.in.ProtoMajor == 1 && x.leftBodyUnread() {
		_ = x.controller().SetReadDeadline(time.Now()) // an embedder's writer may have no deadlines
	}
	if x.abort {
		return
	}
	if x.stream == nil {
		_ = x.controller().SetWriteDeadline(time.Now().Add(tailTimeout)) // as above
	}
	if longHeaders || x.stream != nil || len(x.charges) == 0 {
		x.weigh()
		_ = x.FlushError() // only a client that has left or stalled can fail this
	}
}

func (x *exchange) leftBodyUnread() bool {
	passedOn := x.uploads() && x.record.Refusal == ""
	return x.in.ContentLength != 0 && x.body == nil && !passedOn
}
