package proxy

import (
	"errors"
	"io"
	"net/http"
	"os"

	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

// readBody takes in an ordinary request's body before anything is forwarded.
// A stalled client then holds nothing at the apiserver, a body that is too large
// is refused whole, and a request that was not processed can be sent again.
// With a refusal it returns what it has read.
func readBody(w *response, req *request, account *account, settings *Settings) (body []byte, err error) {
	if !req.hasBody() || req.proxies() {
		return nil, nil
	}
	most := settings.BodyBytes
	if req.streaming() {
		most = 0 // streams are too many, and last too long, to hold one each
	}
	if req.in.ContentLength <= most {
		body, err = receiveBody(req, account, most)
		if err == nil {
			w.unlimitReadTime()
		}
	}
	tooLarge := req.in.ContentLength > most || int64(len(body)) > most
	_, noRoom := errors.AsType[*wire.Refusal](err)
	switch {
	case tooLarge && req.streaming():
		err = wire.Refuse(http.StatusBadRequest, "a request for a watch, a log or a command cannot have a body")
	case tooLarge:
		err = wire.Refuse(http.StatusRequestEntityTooLarge, "the request's body is larger than %d bytes; send less, or an administrator can raise limits.bodyBytes", most)
	case errors.Is(err, os.ErrDeadlineExceeded):
		err = wire.Refuse(http.StatusRequestTimeout, "the request's body did not arrive within %s; nothing was forwarded", settings.BodyTimeout)
	case err != nil && !noRoom:
		err = wire.Refuse(http.StatusBadRequest, "the request's body was cut short; nothing was forwarded")
	}
	return body, err
}

// receiveBody returns at most one byte more than most.
func receiveBody(req *request, account *account, most int64) ([]byte, error) {
	in := req.in
	if req.streaming() {
		return io.ReadAll(io.LimitReader(in.Body, most+1))
	}
	// The headers stay in memory for as long as the caller holds the body back.
	if err := account.hold(req.headerBytes + max(in.ContentLength, 0)); err != nil {
		return nil, err
	}
	if in.ContentLength < 0 {
		return io.ReadAll(account.holding(io.LimitReader(in.Body, most+1)))
	}
	body := make([]byte, in.ContentLength)
	_, err := io.ReadFull(in.Body, body)
	return body, err
}
