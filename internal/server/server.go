package server

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"

	"gatehouse.dev/gatehouse/certs"
	"gatehouse.dev/gatehouse/internal/audit"
	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/kube/transport"
	"gatehouse.dev/gatehouse/internal/server/access"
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
	metrics *metrics
	backend *backend
	// workloads are the ways to the other clusters.
	workloads *workloads
	// stateTransport is set if the state is in another cluster than the backend.
	stateTransport *transport.Transport
	store          state.Marked
	certificate    certs.Source
	sources        *sources.Manager
	endpoints      *endpoints.Handler
	desk           *access.Desk
	proxy          *proxy.Proxy
	auditFile      *audit.File
	auditLog       *audit.Log
	policyLog      *policyLog

	current      atomic.Pointer[snapshot]
	policies     policySource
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
	s.policies.wanted = make(chan struct{}, 1)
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
	s.workloads = newWorkloads(s.Logger)
	var err error
	s.backend, err = newBackend(spec.Upstream, s.Logger)
	if err != nil {
		return fmt.Errorf("%s: upstream: %w", spec.Position.At("upstream"), err)
	}
	s.store, err = s.openState(ctx, spec)
	if err != nil {
		return fmt.Errorf("%s: state: %w", spec.Position.At("state"), err)
	}
	s.sources = sources.New(sources.Options{
		Store: s.store, Kube: s.backend.client, Logger: s.Logger, Metrics: s.metrics.registry,
		Changed: func() {
			s.proxy.Recheck()
			s.desk.Recheck()
		},
	})
	s.certificate, err = serving.Open(ctx, spec, s.store, s.sources.Authority().Keys(), s.sideListener, s.Logger)
	if err != nil {
		return fmt.Errorf("%s: tls: %w", spec.Position.At("tls"), err)
	}
	s.metrics.registry.MustRegister(expiries{"serving": s.certificate.NotAfter, "upstream": s.backend.transport.NotAfter})

	auditOut := s.Stdout
	if spec.Audit.Path != "" {
		s.auditFile, err = audit.OpenFile(spec.Audit.Path)
		if err != nil {
			return fmt.Errorf("%s: %w", spec.Position.At("audit"), err)
		}
		auditOut = s.auditFile
	}
	s.auditLog = audit.NewLog(auditOut, s.Logger)
	s.policyLog = newPolicyLog(s.auditLog)
	s.endpoints = endpoints.New(s.sources, s.Logger, s.metrics.registry)
	s.proxy, err = proxy.New(proxy.Options{
		Transport: s.backend.refusals, Audit: s.auditLog, Logger: s.Logger, Metrics: s.metrics.registry, Routes: s.endpoints, State: s.store,
	})
	if err != nil {
		return err
	}
	s.openDesk()
	return nil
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
	client := s.backend.client
	if !spec.StateIsUpstream() {
		s.stateTransport, client, err = connect(spec.State.Kubeconfig, nil, s.Logger)
		if err != nil {
			return store, err
		}
	}
	return state.OpenNamespace(client, spec.State.Namespace).Marked(), nil
}

func (s *server) reopenAudit() {
	if s.auditFile == nil {
		return
	}
	if err := s.auditFile.Reopen(); err != nil {
		s.Logger.Error("could not reopen the audit file", "error", err)
	}
}
