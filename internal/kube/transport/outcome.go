package transport

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
)

// NotSent reports whether an error from RoundTrip means that the apiserver
// certainly did not process the request.
func NotSent(err error) bool {
	_, ok := errors.AsType[*notSentError](err)
	return ok
}

type notSentError struct{ error }

func (e *notSentError) Unwrap() error { return e.error }

// outcome is what is known of a failed attempt.
type outcome int

const (
	// lost requests may have been processed.
	lost outcome = iota
	// refused requests were not processed, and the server may take them next time.
	refused
	// unreachable requests were not processed, for want of a connection.
	unreachable
)

// streamError has the shape of net/http's HTTP/2 stream error, which
// errors.As converts to any struct with the same fields.
type streamError struct {
	StreamID uint32
	Code     uint32
	Cause    error
}

func (e streamError) Error() string { return fmt.Sprintf("stream error %d", e.Code) }

// classify recognises the HTTP/2 failures that RFC 9113, section 8.7, lets a
// client retry. net/http does not export three of them; if their wording
// changes they count as lost, which is safe, and the GOAWAY tests fail.
func classify(err error) outcome {
	const refusedStream = 7
	if reset, ok := errors.AsType[streamError](err); ok && reset.Code == refusedStream {
		return refused
	}
	switch err.Error() {
	case "http2: client conn not usable",
		"http2: client conn could not be established",
		"http2: Transport received Server's graceful shutdown GOAWAY":
		return refused
	}
	return lost
}

func isUpgrade(request *http.Request) bool { return len(request.Header["Upgrade"]) > 0 }

// isPlainRead excludes the GETs that run a command or reach a workload.
func isPlainRead(request *http.Request) bool {
	return (request.Method == http.MethodGet || request.Method == http.MethodHead || request.Method == "") &&
		!isUpgrade(request) && !strings.Contains(request.URL.Path+"/", "/proxy/")
}
