package wire

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/google/go-cmp/cmp"
)

// codeOf returns the status of a Refusal, or zero for any other error.
func codeOf(err error) int {
	if refusal, ok := errors.AsType[*Refusal](err); ok {
		return refusal.Code
	}
	return 0
}

type closeCounter struct {
	io.Reader
	closed int
}

func (c *closeCounter) Close() error {
	c.closed++
	return nil
}

func TestAnAnswerIsReadWholeOrRefused(t *testing.T) {
	for name, c := range map[string]struct {
		body io.Reader
		code int
	}{
		"the largest":    {strings.NewReader(strings.Repeat(" ", maxAnswer)), 0},
		"one byte more":  {strings.NewReader(strings.Repeat(" ", maxAnswer+1)), http.StatusBadGateway},
		"cut short":      {iotest.ErrReader(io.ErrUnexpectedEOF), http.StatusBadGateway},
		"out of a share": {iotest.ErrReader(Refuse(http.StatusTooManyRequests, "no room")), http.StatusTooManyRequests},
	} {
		body := &closeCounter{Reader: c.body}
		answer, err := ReadAnswer(&http.Response{StatusCode: http.StatusOK, Body: body})
		if codeOf(err) != c.code || (answer == nil) != (c.code != 0) || body.closed != 1 {
			t.Errorf("%s: got %v, and %d closes", name, err, body.closed)
		}
		if errors.Is(err, ErrLongAnswer) != (name == "one byte more") {
			t.Errorf("%s: the cause is %v", name, errors.Unwrap(err))
		}
	}
}

func TestOpenReturnsAnyStatusBut200AsAnAnswer(t *testing.T) {
	for _, code := range []int{http.StatusOK, http.StatusNoContent, http.StatusGone} {
		send := Sender(func(context.Context, Call) (*http.Response, error) {
			return &http.Response{StatusCode: code, Body: io.NopCloser(strings.NewReader("text"))}, nil
		})
		response, err := send.Open(t.Context(), Call{})
		if err == nil {
			response.Body.Close()
		}
		answer, isAnswer := errors.AsType[*Answer](err)
		if isAnswer == (code == http.StatusOK) || (isAnswer && (answer.Code != code || string(answer.Body) != "text")) {
			t.Errorf("%d: got %v", code, err)
		}
	}
}

func TestARelayedAnswerLosesTheHeadersOfItsConnection(t *testing.T) {
	w := httptest.NewRecorder()
	answer := &Answer{Code: http.StatusConflict, Body: []byte("text"), Header: http.Header{
		"Warning": {"a", "b"}, "Content-Length": {"99"}, "Connection": {" x-hop ,, close"}, "X-Hop": {"1"},
		"Keep-Alive": {"1"}, "Upgrade": {"h2c"}, "Transfer-Encoding": {"chunked"}, "Proxy-Authenticate": {"Basic"},
	}}
	answer.Write(w)
	if diff := cmp.Diff(http.Header{"Warning": {"a", "b"}}, w.Header()); diff != "" {
		t.Error(diff)
	}
	if w.Code != http.StatusConflict || w.Body.String() != "text" {
		t.Errorf("got %d %s", w.Code, w.Body)
	}
}
