package merge

import (
	"compress/gzip"
	"io"
	"maps"
	"net/http"
	"slices"

	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

// holdBack is how much of a list is kept before its status is sent. Until then
// a failing slice still gets a clear error, and, as at the apiserver, only
// lists longer than this are compressed.
const holdBack = 128 << 10

// output is a list's response. It remembers its first error.
type output struct {
	w      http.ResponseWriter
	header http.Header
	gzip   bool

	held []byte
	sink io.Writer
	err  error
}

func newOutput(w http.ResponseWriter, request http.Header) *output {
	return &output{w: w, header: http.Header{"Cache-Control": {"no-cache, private"}}, gzip: slices.Contains(wire.Tokens(request["Accept-Encoding"]), "gzip")}
}

func (o *output) add(data []byte) {
	o.held = append(o.held, data...)
	if len(o.held) > holdBack {
		o.flush(o.gzip)
	}
}

func (o *output) flush(compress bool) {
	if o.sink == nil {
		o.sink = o.w
		if compress {
			o.header.Set("Content-Encoding", "gzip")
			o.header.Set("Vary", "Accept-Encoding")
			o.sink, o.err = gzip.NewWriterLevel(o.w, gzip.BestSpeed)
		}
		maps.Copy(o.w.Header(), o.header)
		o.w.WriteHeader(http.StatusOK)
	}
	if o.err == nil {
		_, o.err = o.sink.Write(o.held)
	}
	o.held = o.held[:0]
}

// started reports whether the status has been sent.
func (o *output) started() bool { return o.sink != nil }

// Close completes the response.
func (o *output) Close() error {
	o.flush(false)
	if compressor, ok := o.sink.(*gzip.Writer); ok && o.err == nil {
		return compressor.Close()
	}
	return o.err
}
