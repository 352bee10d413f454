package wire

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"

	"gatehouse.dev/gatehouse/authz"
)

// maxAnswer bounds an answer that is held in memory: several times the
// largest object, as JSON is longer than what etcd stores.
const maxAnswer = 16 << 20

// ErrLongAnswer is the cause of the refusal for an answer that is not held.
var ErrLongAnswer = errors.New("the answer is too large to hold")

// Call is a request that Gatehouse makes on a caller's behalf. It sets its own
// Accept, since the caller's could reduce an answer to less than a check needs.
type Call struct {
	As          *authz.Grant
	Method      string
	Path        string
	Query       url.Values
	Accept      string
	ContentType string
	Body        []byte
	// Lookup marks a read that Gatehouse needs for itself, and that is no part
	// of what the caller asked for.
	Lookup bool
}

// Sender makes a call as its grant. Its errors are Refusals.
type Sender func(context.Context, Call) (*http.Response, error)

// Answer is a whole response. As an error, it is the apiserver's own refusal
// and is relayed to the caller.
type Answer struct {
	Code   int
	Header http.Header
	Body   []byte
}

func (a *Answer) Error() string { return fmt.Sprintf("the apiserver answered %d", a.Code) }

// OK reports a 2xx status.
func (a *Answer) OK() bool { return a.Code/100 == 2 }

// Write relays the answer.
func (a *Answer) Write(w http.ResponseWriter) {
	CopyHeader(w.Header(), a.Header)
	w.Header().Del("Content-Length")
	w.WriteHeader(a.Code)
	_, _ = w.Write(a.Body) // only a client that has left can fail this
}

// Fetch makes a call and reads its answer, whatever the status.
func (send Sender) Fetch(ctx context.Context, call Call) (*Answer, error) {
	response, err := send(ctx, call)
	if err != nil {
		return nil, err
	}
	return ReadAnswer(response)
}

// Open makes a call and returns its response if that is 200. Any other is
// returned as an *Answer.
func (send Sender) Open(ctx context.Context, call Call) (*http.Response, error) {
	response, err := send(ctx, call)
	if err != nil || response.StatusCode == http.StatusOK {
		return response, err
	}
	answer, err := ReadAnswer(response)
	if err != nil {
		return nil, err
	}
	return nil, answer
}

// ReadAnswer reads a response whole, and closes it. If the response's reader
// fails with a Refusal, so does ReadAnswer.
func ReadAnswer(response *http.Response) (*Answer, error) {
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, maxAnswer+1))
	if refusal, ok := errors.AsType[*Refusal](err); ok {
		return nil, refusal
	}
	if err != nil {
		return nil, Unreadable(err)
	}
	if len(body) > maxAnswer {
		return nil, Refuse(http.StatusBadGateway, "the apiserver's answer is larger than the %d MiB that Gatehouse holds to check a request", maxAnswer>>20).Because(ErrLongAnswer)
	}
	return &Answer{Code: response.StatusCode, Header: response.Header, Body: body}, nil
}
