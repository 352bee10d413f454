package login

import (
	"cmp"
	"context"
	"crypto/subtle"
	_ "embed"
	"errors"
	"fmt"
	"html/template"
	"net"
	"net/http"
	"net/url"
	"time"

	"gatehouse.dev/gatehouse/internal/protocol"
)

// defaultRedirectURL takes any free port, as RFC 8252 has issuers allow.
const defaultRedirectURL = "http://127.0.0.1:0/callback"

//go:embed callback.html
var callbackHTML string

// outcome is what the callback page shows: a person, or else a problem.
type outcome struct {
	Who     *protocol.WhoAmI
	Problem string
}

// callback is the loopback server that the issuer sends the browser back to.
type callback struct {
	url, path, state string
	page             *template.Template
	server           *http.Server
	answers          chan url.Values
	// outcome is set before done is closed.
	outcome outcome
	done    chan struct{}
}

func listenForCallback(ctx context.Context, redirectURL, state string) (*callback, error) {
	address, err := protocol.ParseRedirectURL(cmp.Or(redirectURL, defaultRedirectURL))
	if err != nil {
		return nil, fmt.Errorf("the redirect %w; give such an address with --redirect-url", err)
	}
	page, err := template.New("callback").Parse(callbackHTML)
	if err != nil {
		return nil, err
	}
	host := address.Hostname()
	if host == "localhost" {
		host = "127.0.0.1" // whatever a resolver says
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort(host, cmp.Or(address.Port(), "0")))
	if err != nil {
		return nil, fmt.Errorf("wait for the browser: %w; free that port, or use another --redirect-url or --device", err)
	}
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	address.Host = net.JoinHostPort(address.Hostname(), port)
	c := &callback{
		url: address.String(), path: cmp.Or(address.Path, "/"), state: state, page: page,
		answers: make(chan url.Values, 1), done: make(chan struct{}),
	}
	c.server = &http.Server{Handler: c, ReadHeaderTimeout: 10 * time.Second}
	go func() { _ = c.server.Serve(listener) }() // ended by finish
	return c, nil
}

func (c *callback) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path != c.path {
		http.NotFound(w, r)
		return
	}
	query := r.URL.Query()
	// Any page or local user can call this port. Without the state they can
	// neither finish the sign-in nor end it.
	if subtle.ConstantTimeCompare([]byte(query.Get("state")), []byte(c.state)) != 1 {
		c.show(w, outcome{Problem: "This page belongs to another sign-in. Open the address that your terminal shows now."})
		return
	}
	select {
	case c.answers <- query:
	default: // a reload, which gets the same outcome
	}
	select {
	case <-c.done:
		c.show(w, c.outcome)
	case <-r.Context().Done():
	}
}

func (c *callback) show(w http.ResponseWriter, result outcome) {
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.Header().Set("Content-Security-Policy", "default-src 'none'; style-src 'unsafe-inline'; img-src data:; frame-ancestors 'none'")
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("Referrer-Policy", "no-referrer")
	if result.Who == nil {
		w.WriteHeader(http.StatusBadRequest)
	}
	_ = c.page.Execute(w, result) // fails only when the browser has gone
}

func (c *callback) wait(ctx context.Context) (url.Values, error) {
	select {
	case query := <-c.answers:
		return query, nil
	case <-time.After(signInTimeout):
		return nil, errors.New("the browser did not come back in time; run the command again, with --device if the browser is on another machine")
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// finish shows the outcome to the waiting browser and stops the server.
func (c *callback) finish(ctx context.Context, who *protocol.WhoAmI, err error) {
	c.outcome = outcome{Who: who}
	if err != nil {
		c.outcome = outcome{Problem: err.Error()}
	}
	close(c.done)
	// Browsers open spare connections, which Shutdown would wait for.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	_ = c.server.Shutdown(ctx)
	_ = c.server.Close()
}
