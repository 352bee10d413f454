package proxy

import (
	"io"
	"net/http"
	"testing"
)

// lateBody reports the size of the buffer that waits for its text.
type lateBody struct {
	io.ReadCloser
	waitingBytes chan int
	arrived      chan struct{}
}

func (b lateBody) Read(buffer []byte) (int, error) {
	select {
	case <-b.arrived:
	default:
		b.waitingBytes <- len(buffer)
		<-b.arrived
	}
	return b.ReadCloser.Read(buffer)
}

func TestAnAnswerHoldsNoBufferWhileItWaits(t *testing.T) {
	for _, target := range []string{pods + "/x", pods + "/x/log"} {
		withRig(t, func(r *rig) {
			response := respond(http.StatusOK, "the text")
			body := lateBody{response.Body, make(chan int, 1), make(chan struct{})}
			response.Body = body
			r.answer = func(*http.Request) (*http.Response, error) { return response, nil }

			call := r.get("alice", target)
			if held := <-body.waitingBytes; held != 0 {
				r.Errorf("%s waits with a buffer of %d bytes", target, held)
			}
			close(body.arrived)
			r.want(call, http.StatusOK, "the text")
		})
	}
}
