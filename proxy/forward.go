package proxy

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"sync"
	"time"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

const (
	copyBufferBytes = 64 << 10
	// maxForbiddenBytes is the longest 403 that is looked into.
	maxForbiddenBytes = 16 << 10
)

var copyBuffers = sync.Pool{New: func() any { return new([copyBufferBytes]byte) }}

// forward sends the request upstream and streams the answer back untouched.
func (x *exchange) forward() error {
	out := newRequest(x.ctx, x.in.Method, &x.url, x.forwardedHeader(), x.body)
	if x.uploads() {
		out.Body, out.ContentLength = x.in.Body, x.in.ContentLength
		_ = x.controller().EnableFullDuplex() // HTTP/2 always is
		x.unboundBody()
		defer x.boundBody()
		if err := x.ctx.Err(); err != nil {
			return err // the deadline just lifted may have been the one that ends the stream
		}
	}
	x.proxy.metrics.addedLatency.Observe(time.Since(x.record.Received).Seconds())
	response, err := x.roundTrip(out)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	switch code := response.StatusCode; {
	case code == http.StatusSwitchingProtocols:
		return x.tunnel(response)
	case code == http.StatusForbidden && response.ContentLength > 0 && response.ContentLength <= maxForbiddenBytes:
		body, err := io.ReadAll(response.Body)
		if err != nil {
			return wire.Unreadable(err)
		}
		return &wire.Answer{Code: code, Header: response.Header, Body: body}
	}

	header := x.Header()
	header["Content-Type"] = nil // or net/http would guess one
	wire.CopyHeader(header, response.Header)
	x.WriteHeader(response.StatusCode)
	if x.stream != nil {
		return x.relayStream(response.Body)
	}
	return x.relayBody(response.Body)
}

func (x *exchange) relayBody(body io.Reader) error {
	for {
		if err := x.relayChunk(body); err != nil {
			return unlessEOF(err)
		}
	}
}

// relayStream passes on each piece as it arrives. It waits in an empty read, so
// that an idle stream holds no buffer.
func (x *exchange) relayStream(body io.Reader) error {
	controller := x.controller()
	for {
		if err := controller.Flush(); err != nil {
			return err
		}
		if _, err := body.Read(nil); err != nil {
			return unlessEOF(err)
		}
		if err := x.relayChunk(body); err != nil {
			return unlessEOF(err)
		}
	}
}

func (x *exchange) relayChunk(body io.Reader) error {
	buffer, _ := copyBuffers.Get().(*[copyBufferBytes]byte)
	defer copyBuffers.Put(buffer)
	n, err := body.Read(buffer[:])
	if n > 0 {
		if _, err := x.Write(buffer[:n]); err != nil {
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

// explainForbidden adds the remedy when the apiserver's RBAC refuses what
// Gatehouse allowed, which means that the two have drifted apart.
func (x *exchange) explainForbidden(answer *wire.Answer) {
	if answer.Code != http.StatusForbidden || x.grant == nil || x.proxies() {
		return
	}
	text := bytes.ReplaceAll(answer.Body, []byte(`\"`), []byte(`"`))
	if bytes.Contains(text, []byte(`" cannot impersonate `)) || bytes.Contains(text, []byte(`User "`+authz.ReservedPrefix+"tenant:")) {
		answer.Header.Add("Warning", `299 - "Gatehouse allows this, but the apiserver's RBAC does not; an administrator can run gatehouse apply"`)
	}
}
