package transport

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"sync/atomic"
	"time"

	"k8s.io/client-go/rest"

	"gatehouse.dev/gatehouse/internal/kube/kubeconfig"
)

// maxRefusals bounds how often a request is sent again after a server declined
// to start it. Under GOAWAYs a few in a row are ordinary.
const maxRefusals = 30

// Options say where the apiserver is and how to authenticate to it.
type Options struct {
	// Kubeconfig is a file. Without it and Config, the pod's ServiceAccount is used.
	Kubeconfig string
	// Config replaces Kubeconfig. The files that it names are followed too.
	Config *rest.Config
	// Load replaces both. It returns a resolved connection, and is asked again each
	// second, one call at a time. It returns the same pointer while nothing has changed.
	Load func() (*rest.Config, error)
	// Servers replace the kubeconfig's server with several of the same cluster.
	Servers []string
	// Untrusted keeps small what each connection and each header can make the process hold.
	Untrusted bool
	// Logger may be nil.
	Logger *slog.Logger
}

// Transport is an http.RoundTripper to the apiserver. It works without Run,
// but then keeps its first credential and probes no server.
type Transport struct {
	options Options
	servers []*url.URL // from the options
	logger  *slog.Logger
	current atomic.Pointer[session]
	// rejected is set by a 401, to ask an exec plugin for a new credential early.
	rejected atomic.Bool

	// reloading is a lock that can be given up on. It guards plugin and adopted.
	reloading chan struct{}
	plugin    pluginCache
	adopted   *rest.Config
}

// New reads and checks the kubeconfig and the files that it names. It makes no
// connection and runs no plugin.
func New(options Options) (*Transport, error) {
	t := &Transport{options: options, logger: options.Logger, reloading: make(chan struct{}, 1)}
	if t.logger == nil {
		t.logger = slog.New(slog.DiscardHandler)
	}
	for _, server := range options.Servers {
		address, err := kubeconfig.ParseServer(server)
		if err != nil {
			return nil, fmt.Errorf("upstream.servers: %w", err)
		}
		t.servers = append(t.servers, address)
	}
	config, err := t.load()
	if err != nil {
		return nil, err
	}
	if !usesPlugin(config) {
		if err := t.adopt(config, time.Time{}); err != nil {
			return nil, err
		}
	}
	return t, nil
}

// NotAfter is when the client certificate or the plugin's credential expires,
// or zero if that is unknown.
func (t *Transport) NotAfter() time.Time {
	if s := t.current.Load(); s != nil {
		return s.notAfter
	}
	return time.Time{}
}

// RoundTrip sends a request to a healthy server, whatever scheme and host its
// URL has. A request with an Upgrade header goes over a new HTTP/1.1
// connection. It neither compresses nor follows redirects; the Request of a
// redirect has the URL at the server that gave it.
//
// A request that a server certainly did not process is sent again, if it has
// no body or has GetBody. So is a plain read whose connection failed.
func (t *Transport) RoundTrip(request *http.Request) (*http.Response, error) {
	attempts := attempts{request: request, body: request.Body}
	for {
		s, err := t.session(request.Context())
		if err != nil {
			return nil, attempts.fail(err)
		}
		server := s.servers.pick(attempts.failed)
		outgoing := attempts.outgoing(server.address, s.authorization)
		response, outcome, err := server.send(outgoing)
		if err == nil {
			if response.StatusCode == http.StatusUnauthorized {
				t.rejected.Store(true)
			}
			response.Request = request
			if response.StatusCode/100 == 3 {
				response.Request = request.WithContext(request.Context())
				response.Request.URL = outgoing.URL
			}
			return response, nil
		}
		if outcome == unreachable && request.Context().Err() == nil && len(s.servers.all) > 1 {
			server.setHealth(down, err)
		}
		if !attempts.again(server, outcome, len(s.servers.all)) {
			return nil, attempts.fail(fmt.Errorf("apiserver %s: %w", server.address.Host, err))
		}
	}
}

// session returns the present credential, which a plugin may have yet to supply.
func (t *Transport) session(ctx context.Context) (*session, error) {
	if s := t.current.Load(); s != nil {
		return s, nil
	}
	if err := t.reload(ctx); err != nil {
		return nil, err
	}
	return t.current.Load(), nil
}
