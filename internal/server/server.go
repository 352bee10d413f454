package server

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"gatehouse.dev/gatehouse/certs"
	"gatehouse.dev/gatehouse/internal/audit"
	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/kube"
	"gatehouse.dev/gatehouse/internal/kube/transport"
	"gatehouse.dev/gatehouse/internal/server/endpoints"
	"gatehouse.dev/gatehouse/internal/server/serving"
	"gatehouse.dev/gatehouse/internal/server/sources"
	"gatehouse.dev/gatehouse/internal/state"
	"gatehouse.dev/gatehouse/proxy"
)

// Options are what Run takes from its process.
type Options struct {
	// ConfigPath is a configuration file or directory.
	ConfigPath string
	// Version labels the build_info metric.
	Version string
	Logger  *slog.Logger
	// Stdout receives the audit log unless the configuration names a file.
	Stdout io.Writer
	// Hangup asks for a reload, and for the audit file to be opened again.
	Hangup <-chan os.Signal
}

type server struct {
	Options
	metrics     *metrics
	transports  []func(context.Context) // the Run of each connection to a cluster
	kube        *kube.Client
	store       state.Marked
	certificate certs.Source
	sources     *sources.Manager
	endpoints   *endpoints.Handler
	proxy       *proxy.Proxy
	refusals    *refusals
	auditFile   *audit.File

	current      atomic.Pointer[snapshot]
	reconfigured chan struct{}
	stateBegun   chan struct{} // closed once the store is known to be new or whole
	stateLost    atomic.Bool
	draining     atomic.Bool
	keyShared    atomic.Bool
	requests     atomic.Int64 // being served

	settingsMu sync.Mutex
	settings   proxy.Settings

	// Only the goroutine that reloads uses these.
	named  []string // the files that sources name
	loaded digest   // of the last reading that was tried
}

// Run serves until ctx ends, then drains and returns nil. It starts whether or
// not the apiserver and the issuers are up.
func Run(ctx context.Context, options Options) (err error) {
	first := read(options.ConfigPath, nil)
	cfg, err := first.load()
	if err != nil {
		return err
	}
	s := &server{Options: options, metrics: newMetrics(options.Version), reconfigured: make(chan struct{}, 1), loaded: first.digest, stateBegun: make(chan struct{})}
	defer func() {
		if s.auditFile != nil {
			err = errors.Join(err, s.auditFile.Close())
		}
	}()
	if err := s.assemble(ctx, cfg.Gateway.Spec); err != nil {
		return err
	}
	if err := s.activate(cfg, first); err != nil {
		return err
	}
	return s.serve(ctx, cfg.Gateway.Spec)
}

// assemble builds the parts, without touching the network.
func (s *server) assemble(ctx context.Context, spec config.GatewaySpec) error {
	connection, client, err := s.connect(spec.Upstream.Kubeconfig, spec.Upstream.Servers)
	if err != nil {
		return fmt.Errorf("%s: upstream: %w", spec.Position.At("upstream"), err)
	}
	s.kube = client
	s.refusals = newRefusals(connection)
	if s.store, err = s.openState(ctx, spec); err != nil {
		return fmt.Errorf("%s: state: %w", spec.Position.At("state"), err)
	}
	if s.certificate, err = serving.Open(ctx, spec, s.store, s.sideListener, s.Logger); err != nil {
		return fmt.Errorf("%s: tls: %w", spec.Position.At("tls"), err)
	}
	s.metrics.registry.MustRegister(expiries{"serving": s.certificate.NotAfter, "upstream": connection.NotAfter})

	auditLog := s.Stdout
	if spec.Audit.Path != "" {
		if s.auditFile, err = audit.OpenFile(spec.Audit.Path); err != nil {
			return fmt.Errorf("%s: %w", spec.Position.At("audit"), err)
		}
		auditLog = s.auditFile
	}
	s.sources = sources.New(sources.Options{
		Store: s.store, Kube: s.kube, Logger: s.Logger, Metrics: s.metrics.registry,
		Changed: func() { s.proxy.Recheck() },
	})
	s.endpoints = endpoints.New(s.sources, s.Logger, s.metrics.registry)
	s.proxy, err = proxy.New(proxy.Options{
		Transport: s.refusals, Audit: auditLog, Logger: s.Logger, Metrics: s.metrics.registry, Routes: s.endpoints,
	})
	return err
}

func (s *server) connect(kubeconfig string, servers []string) (*transport.Transport, *kube.Client, error) {
	connection, err := transport.New(transport.Options{Kubeconfig: kubeconfig, Servers: servers, Logger: s.Logger})
	if err != nil {
		return nil, nil, err
	}
	s.transports = append(s.transports, connection.Run)
	client, err := kube.ForTransport(connection)
	return connection, client, err
}

func (s *server) openState(ctx context.Context, spec config.GatewaySpec) (store state.Marked, err error) {
	if spec.State.Namespace == "" {
		store, err = state.Open(spec)
		if err != nil {
			return store, err
		}
		// A directory has no outage to wait for, and its CA is opened next.
		return store, store.Begin(ctx)
	}
	client := s.kube
	if !spec.StateIsUpstream() {
		if _, client, err = s.connect(spec.State.Kubeconfig, nil); err != nil {
			return store, err
		}
	}
	return state.OpenNamespace(client, spec.State.Namespace).Marked(), nil
}

func (s *server) serve(ctx context.Context, spec config.GatewaySpec) error {
	listener, err := listen(ctx, "listen", spec.Listen)
	if err != nil {
		return err
	}
	defer listener.Close()
	var adminListener net.Listener
	if spec.AdminListen != "" {
		if adminListener, err = listen(ctx, "adminListen", spec.AdminListen); err != nil {
			return err
		}
	}

	// The parts outlive ctx: draining requests still need them, and the audit
	// log is flushed after the last one.
	parts, stopParts := context.WithCancel(context.WithoutCancel(ctx))
	defer stopParts()
	group, parts := errgroup.WithContext(parts)
	for _, run := range []func(context.Context) error{s.certificate.Run, s.sources.Run, s.shareContinueKey} {
		group.Go(func() error { return s.onceStateIsKnown(parts, run) })
	}
	for _, run := range []func(context.Context) error{s.guardState, s.proxy.Run} {
		group.Go(func() error { return run(parts) })
	}
	for _, run := range append(s.transports, s.watch, s.watchDrift, s.announceReady, keepHeapFloor) {
		group.Go(func() error { run(parts); return nil })
	}
	if adminListener != nil {
		group.Go(func() error { return s.serveAdmin(parts, s.sideListener(adminListener), spec) })
	}
	api := newHTTPServer(http.HandlerFunc(s.serveAPI), spec.Limits, s.Logger)
	api.TLSConfig = tlsConfig(s.certificate.GetCertificate, spec.TLS, func() bool { return s.current.Load().clientCerts })
	shared := s.shareConnections(api, s.guard(listener))
	group.Go(func() error { return unlessClosed(api.ServeTLS(shared, "", "")) })
	if shares := shareDescriptors(); shares.api < spec.Limits.Connections {
		s.Logger.Warn("too few file descriptors for limits.connections; raise the limit on open files", "open_files", shares.limit, "connections", shares.api)
	}
	s.Logger.Info("serving", "address", listener.Addr().String(), "url", spec.URL(), "version", s.Version)

	select {
	case <-ctx.Done():
	case <-parts.Done():
	}
	stopped := make(chan error, 1)
	go func() {
		s.drain(parts, api)
		stopParts()
		stopped <- group.Wait()
	}()
	select {
	case err := <-stopped:
		s.Logger.Info("stopped")
		return err
	case <-time.After(s.current.Load().spec.ShutdownTimeout):
		// A write to a pipe that nobody reads cannot be cancelled.
		return errors.New("shutdownTimeout passed before the last audit records were written; check what takes the audit log")
	}
}

func listen(ctx context.Context, key, address string) (net.Listener, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%w; free that address, or set %s to another", err, key)
	}
	return listener, nil
}

func (s *server) guard(listener net.Listener) net.Listener {
	sometimes := rate.Sometimes{Interval: 10 * time.Second}
	return &gate{
		Listener: listener,
		rules: func() admission {
			rules := s.current.Load().admission
			rules.connections = min(rules.connections, shareDescriptors().api)
			return rules
		},
		refused: func() {
			s.metrics.refusedConnections.Inc()
			sometimes.Do(s.warnOfRefusedConnections)
		},
	}
}

func (s *server) warnOfRefusedConnections() {
	if shareDescriptors().api < s.current.Load().admission.connections {
		s.Logger.Warn("refusing connections; raise the limit on open files or add a replica")
		return
	}
	s.Logger.Warn("refusing connections; raise limits.connections or add a replica")
}

func (s *server) serveAPI(w http.ResponseWriter, r *http.Request) {
	s.requests.Add(1)
	defer s.requests.Add(-1)
	if s.draining.Load() && r.Header.Get("Upgrade") == "" {
		// Busy clients leave between two requests, which closing their idle
		// connections could not promise. On HTTP/2 this sends a GOAWAY.
		w.Header().Set("Connection", "close")
	}
	s.proxy.ServeHTTP(w, r)
}

// drain fails readiness, lets a balancer notice, and ends what is open.
func (s *server) drain(ctx context.Context, api *http.Server) {
	spec := s.current.Load().spec
	s.draining.Store(true)
	s.Logger.Info("draining", "delay", spec.ShutdownDelay.String(), "timeout", spec.ShutdownTimeout.String())
	forFlush := min(spec.ShutdownTimeout/3, 2*time.Second)
	ctx, cancel := context.WithTimeout(ctx, spec.ShutdownTimeout-forFlush)
	defer cancel()
	select {
	case <-ctx.Done():
	case <-time.After(spec.ShutdownDelay):
	}

	// Both at once: a watch that ended before its connection's GOAWAY would
	// be opened again on this replica.
	var streams sync.WaitGroup
	streams.Go(func() { s.proxy.Drain(ctx) })
	if err := api.Shutdown(ctx); err != nil {
		s.Logger.Warn("closing the connections that outlasted shutdownTimeout")
		_ = api.Close()
	}
	streams.Wait()
	// Close does not wait for the handlers, whose last act is their audit record.
	for deadline := time.Now().Add(forFlush / 2); s.requests.Load() > 0 && time.Now().Before(deadline); {
		time.Sleep(5 * time.Millisecond)
	}
}

func (s *server) reopenAudit() {
	if s.auditFile == nil {
		return
	}
	if err := s.auditFile.Reopen(); err != nil {
		s.Logger.Error("could not reopen the audit file", "error", err)
	}
}

func unlessClosed(err error) error {
	if errors.Is(err, http.ErrServerClosed) {
		return nil
	}
	return err
}
