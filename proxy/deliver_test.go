package proxy

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"
)

// pipes is a listener whose connections stay within the rig's bubble.
type pipes chan net.Conn

func (p pipes) Accept() (net.Conn, error) {
	conn, open := <-p
	if !open {
		return nil, net.ErrClosed
	}
	return conn, nil
}

func (p pipes) Close() error   { close(p); return nil }
func (p pipes) Addr() net.Addr { return &net.TCPAddr{} }

// listen puts net/http's own server before the proxy, and returns how to dial it.
func (r *rig) listen() (dial func() net.Conn) {
	server := &http.Server{Handler: r.proxy, ReadHeaderTimeout: time.Minute, Protocols: &http.Protocols{}, HTTP2: &http.HTTP2Config{MaxConcurrentStreams: 1000}}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	listener := make(pipes)
	go func() { _ = server.Serve(listener) }()
	r.Cleanup(func() { _ = server.Close() })
	return func() net.Conn {
		client, accepted := net.Pipe()
		listener <- accepted
		return client
	}
}

// narrowClient returns an HTTP/2 client that takes one byte of an answer until it is read.
func (r *rig) narrowClient() *http.Transport {
	dial := r.listen()
	client := &http.Transport{
		Protocols: &http.Protocols{}, HTTP2: &http.HTTP2Config{MaxReceiveBufferPerStream: 1},
		DialContext: func(context.Context, string, string) (net.Conn, error) { return dial(), nil },
	}
	client.Protocols.SetUnencryptedHTTP2(true)
	return client
}

func TestASmallAnswerThatNobodyReadsIsCut(t *testing.T) {
	withRig(t, func(r *rig) {
		response, err := r.narrowClient().RoundTrip(r.request("alice", http.MethodGet, "http://gatehouse"+pods, ""))
		if err != nil {
			r.Fatal(err)
		}
		defer response.Body.Close()
		advance(stallTimeout + time.Second)
		if body, err := io.ReadAll(response.Body); err == nil {
			r.Errorf("the answer %s was still waiting", body)
		}
	})
}

func TestUnreadRefusalsHoldOnlyTheirCallersShare(t *testing.T) {
	withRig(t, func(r *rig) {
		client, padding := r.narrowClient(), strings.Repeat("a", 100<<10)
		refusal := func(token string) (*http.Response, error) {
			req := r.request(token, http.MethodGet, "http://gatehouse/api/v1/namespaces/c/pods", "")
			req.Header.Set("Padding", padding)
			return client.RoundTrip(req)
		}
		waiting := 0
		for ; waiting < 300; waiting++ {
			response, err := refusal("alice")
			if err != nil {
				break
			}
			defer response.Body.Close()
		}
		if waiting < 100 || waiting == 300 {
			r.Errorf("%d refusals of one caller wait, each with 100 KiB of headers", waiting)
		}
		for _, token := range []string{"bob", "alice"} {
			response, err := refusal(token)
			if err != nil {
				r.Fatalf("%s: %v", token, err)
			}
			response.Body.Close()
			advance(stallTimeout + time.Second)
		}
	})
}

func TestARefusedRequestWithLongHeadersDoesNotWaitForItsBody(t *testing.T) {
	withRig(t, func(r *rig) {
		conn := r.listen()()
		defer conn.Close()
		start := time.Now()
		_, err := fmt.Fprintf(conn, "POST %s HTTP/1.1\r\nHost: gatehouse\r\nAuthorization: Bearer alice\r\nContent-Length: 10\r\nPadding: %s\r\n\r\n",
			neighboursPods, strings.Repeat("a", 100<<10))
		if err != nil {
			r.Fatal(err)
		}
		answer, _ := io.ReadAll(conn)
		if !strings.HasPrefix(string(answer), "HTTP/1.1 403") || time.Since(start) > time.Second {
			r.Errorf("the connection ended after %s, with %q", time.Since(start), answer)
		}
	})
}
