package proxy

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"sync"
	"time"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/proxy/internal/checked"
	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

const (
	copyBufferBytes = 64 << 10
	// maxForbiddenBytes is the longest 403 that is looked into.
	maxForbiddenBytes = 16 << 10
)

var copyBuffers = sync.Pool{New: func() any { return new([copyBufferBytes]byte) }}

// responder is the last stage: it answers a request that has been allowed,
// charged and recorded, by one of forward, narrow and check.
type responder struct {
	proxy    *Proxy
	request  *request
	body     []byte
	decision *decision
	// stream is nil for an ordinary request.
	stream   *stream
	settings *Settings

	sender  *sender
	w       *response
	account *account
	record  *recorder
	checks  *checked.Shared
	metrics *metrics
}

// forward sends the request to a URL as a grant, and streams the answer back untouched.
func (r *responder) forward(ctx context.Context, grant *authz.Grant, target *url.URL) error {
	if r.decision.Record && r.request.opensShell() {
		return r.forwardRecorded(ctx, grant, target)
	}
	return r.forwardUnless(ctx, grant, target, func() error { return nil })
}

// forwardUnless withholds a 200 if objection, which is asked once it has arrived, returns an error.
func (r *responder) forwardUnless(ctx context.Context, grant *authz.Grant, target *url.URL, objection func() error) error {
	out := newRequest(ctx, r.request.in.Method, target, r.sender.forwardedHeader(grant), r.body)
	if r.request.uploads() {
		out.Body, out.ContentLength = r.request.in.Body, r.request.in.ContentLength
		_ = http.NewResponseController(r.w).EnableFullDuplex() // HTTP/2 always is
		// This may lift the deadline of a stream that has just been ended. roundTrip refuses that one.
		r.w.unlimitReadTime()
		defer r.w.limitReadTime(r.settings.BodyTimeout)
	}
	r.metrics.addedLatency.Observe(time.Since(r.record.Received).Seconds())
	response, err := r.sender.roundTrip(out)
	if err != nil {
		return err
	}
	defer func() { response.Body.Close() }() // vetDiscovery replaces it
	if r.request.discoversCluster() {
		if err := r.sender.backend.vetDiscovery(response); err != nil {
			return wire.Refuse(http.StatusBadGateway, "Gatehouse does not pass on this cluster's discovery; its log has the cause").Because(err)
		}
	}
	switch response.StatusCode {
	case http.StatusOK:
		if err := objection(); err != nil {
			return err
		}
	case http.StatusSwitchingProtocols:
		return tunnel(ctx, r.w, response, unread{})
	}
	return r.relayAnswer(response)
}

func (r *responder) relayAnswer(response *http.Response) error {
	code := response.StatusCode
	if code == http.StatusForbidden && response.ContentLength > 0 && response.ContentLength <= maxForbiddenBytes {
		body, err := io.ReadAll(response.Body)
		if err != nil {
			return wire.Unreadable(err)
		}
		r.warnOfRequest(response.Header)
		return &wire.Answer{Code: code, Header: response.Header, Body: body}
	}

	header := r.w.Header()
	header["Content-Type"] = nil // or net/http would guess one
	wire.CopyHeader(header, response.Header)
	r.w.WriteHeader(response.StatusCode)
	if r.stream != nil {
		return relayStream(r.w, response.Body)
	}
	return relayBody(r.w, response.Body)
}

func relayBody(w *response, body io.Reader) error {
	for {
		if err := relayChunk(w, body); err != nil {
			return unlessEOF(err)
		}
	}
}

// relayStream passes on each piece as it arrives.
func relayStream(w *response, body io.Reader) error {
	for {
		if err := w.FlushError(); err != nil {
			return err
		}
		if err := relayChunk(w, body); err != nil {
			return unlessEOF(err)
		}
	}
}

// relayChunk waits in an empty read, so that an answer holds no buffer while
// nothing of it arrives.
func relayChunk(w *response, body io.Reader) error {
	if _, err := body.Read(nil); err != nil {
		return err
	}
	buffer, _ := copyBuffers.Get().(*[copyBufferBytes]byte)
	defer copyBuffers.Put(buffer)
	n, err := body.Read(buffer[:])
	if n > 0 {
		if _, err := w.Write(buffer[:n]); err != nil {
			return err
		}
	}
	return err
}

func unlessEOF(err error) error {
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}
