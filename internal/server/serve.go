package server

import (
	"context"
	"errors"
	"net"
	"net/http"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"gatehouse.dev/gatehouse/internal/config"
)

func (s *server) serve(ctx context.Context, spec config.GatewaySpec) error {
	listener, err := listen(ctx, "listen", spec.Listen)
	if err != nil {
		return err
	}
	defer listener.Close()
	var adminListener net.Listener
	if spec.AdminListen != "" {
		adminListener, err = listen(ctx, "adminListen", spec.AdminListen)
		if err != nil {
			return err
		}
	}

	// The parts outlive ctx: draining requests still need them, and the audit
	// log is flushed after the last one.
	parts, stopParts := context.WithCancel(context.WithoutCancel(ctx))
	defer stopParts()
	group, parts := errgroup.WithContext(parts)
	for _, run := range []func(context.Context) error{s.certificate.Run, s.runSources, s.desk.Run, s.answerRotations, s.shareContinueKey, s.recordChanges} {
		group.Go(func() error { return s.onceStateIsKnown(parts, run) })
	}
	for _, run := range []func(context.Context) error{s.watchState, s.proxy.Run} {
		group.Go(func() error { return run(parts) })
	}
	tasks := []func(context.Context){s.backend.transport.Run, s.watchFiles, s.followResources, s.watchDrift, s.announceReady, keepHeapFloor}
	tasks = append(tasks, func(ctx context.Context) { s.workloads.followCredentials(ctx, s.backend.client) })
	if s.stateTransport != nil {
		tasks = append(tasks, s.stateTransport.Run)
	}
	for _, run := range tasks {
		group.Go(func() error { run(parts); return nil })
	}
	if adminListener != nil {
		group.Go(func() error { return s.serveAdmin(parts, s.sideListener(adminListener), spec) })
	}
	api := newHTTPServer(s, spec.Limits, s.Logger)
	api.TLSConfig = tlsConfig(s.certificate.GetCertificate, spec.TLS, s.wantsClientCerts)
	shared := s.shareConnections(api, s.limitConnections(listener))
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

// ServeHTTP serves the API listener.
func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	growStack(0)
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

func unlessClosed(err error) error {
	if errors.Is(err, http.ErrServerClosed) {
		return nil
	}
	return err
}
