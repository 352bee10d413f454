package transport

import (
	"io"
	"net/http"
	"testing"
)

// openStreams counts the streams of ordinary requests that net/http still has.
func openStreams(transport *Transport) (open int) {
	for _, server := range transport.current.Load().servers.all {
		for _, c := range *server.requests.conns.Load() {
			open += c.client.InFlight()
		}
	}
	return open
}

func TestAClosedAnswerLeavesNoStream(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	server := s.serve(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, r.URL.Query().Get("text"))
		if r.URL.Query().Has("endless") {
			_ = http.NewResponseController(w).Flush()
			<-r.Context().Done()
		}
	})
	transport := s.transport(certificateUser, server.URL)
	upload, _ := io.Pipe()

	for _, c := range []struct {
		name, path string
		body       io.Reader
		readBytes  int64
	}{
		{"an empty answer", "/api", nil, 100},
		{"an answer that was read whole", "/api?text=four", nil, 100},
		{"an answer that was read in part", "/api?text=four&endless", nil, 4},
		{"the answer to an unfinished upload", "/api?text=four", upload, 100},
	} {
		response, err := transport.RoundTrip(request(t, "POST", c.path, c.body).WithContext(t.Context()))
		check(t, err)
		_, err = io.ReadAll(io.LimitReader(response.Body, c.readBytes))
		check(t, err)
		check(t, response.Body.Close())
		eventually(t, c.name+" has no stream", func() bool { return openStreams(transport) == 0 })
	}
}
