package server

import (
	"errors"
	"slices"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/live"
	"gatehouse.dev/gatehouse/internal/server/access"
	"gatehouse.dev/gatehouse/internal/server/sources"
	"gatehouse.dev/gatehouse/proxy"
)

// snapshot is the configuration in force. Its spec has the running values of
// the keys that need a restart.
type snapshot struct {
	spec config.GatewaySpec
	// policy is that of the files alone.
	policy          *authz.Policy
	connectionRules connectionRules
	clientCerts     bool
}

var errStillChanging = errors.New("a file that a source names changed while it was being read; try again")

// activate puts cfg, loaded from r, in force. Everything that can fail comes
// before the first thing that takes effect.
func (s *server) activate(cfg *config.Config, r reading) error {
	spec, pending := cfg.Gateway.Spec, []string(nil)
	running := s.current.Load()
	if running != nil {
		spec, pending = spec.KeepFixed(running.spec)
	}
	docs, policy, err := filesInForce(cfg, spec)
	if err != nil {
		return err
	}
	// A file is watched even if it fails to load, so that mending it is noticed.
	if named := sources.Files(spec); !slices.Equal(named, s.named) {
		s.named = named
		s.loaded = r.with(named).digest
	}
	if err := access.CheckWebhook(spec.AccessRequests.Webhook); err != nil {
		return err
	}
	set, err := s.sources.Prepare(spec)
	if err != nil {
		return err
	}
	if running != nil && r.with(s.named).digest != s.loaded {
		return errStillChanging
	}

	s.policyLog.recordFiles(s.loaded, s.ConfigPath)
	var assembler *live.Assembler
	if spec.Policy.FromCluster {
		assembler = live.NewAssembler(cfg, docs)
	}
	s.putInForce(spec, inForce{policy: policy, clusters: live.FileClusters(cfg)}, assembler, set)
	setFlag(s.metrics.restartRequired, len(pending) > 0)
	if len(pending) > 0 {
		s.Logger.Warn("some changed keys take effect only after a restart; the rest of the configuration is in force", "keys", pending)
	}
	if warnings := cfg.Warnings(); len(warnings) > 0 {
		s.Logger.Warn("the configuration has warnings; `gatehouse check` lists them", "count", len(warnings), "first", warnings[0])
	}
	return nil
}

// filesInForce returns cfg's documents and policy for a server that runs with
// spec. Until a restart its keys stay in the namespace that it started with.
func filesInForce(cfg *config.Config, spec config.GatewaySpec) (authz.Documents, *authz.Policy, error) {
	docs := cfg.Documents
	if docs.StateNamespace == spec.State.Namespace {
		return docs, cfg.Policy, nil
	}
	docs.NextStateNamespace = docs.StateNamespace
	docs.StateNamespace = spec.State.Namespace
	policy, err := authz.Compile(docs)
	return docs, policy, err
}

func (s *server) putInForce(spec config.GatewaySpec, files inForce, assembler *live.Assembler, set *sources.Set) {
	s.policies.mu.Lock()
	defer s.policies.mu.Unlock()
	s.policies.files, s.policies.assembler = files, assembler
	next := &snapshot{
		spec:            spec,
		policy:          files.policy,
		clientCerts:     usesClientCerts(spec),
		connectionRules: connectionRules{spec.Limits.Connections, spec.ProxyProtocol, spec.TrustedPrefixes(), spec.Limits.HeaderTimeout},
	}
	s.current.Store(next)
	s.sources.Activate(set)
	s.endpoints.ForgetRemovedUsers()
	s.serveBy(s.choosePolicy(), s.ConfigPath, func(settings *proxy.Settings) {
		*settings = proxy.Settings{
			ContinueKey:           settings.ContinueKey,
			Authenticator:         set,
			Revoked:               s.sources.Revoked,
			FrontPage:             s.frontPage(spec, set),
			HelpURL:               spec.HelpURL,
			PathPrefix:            spec.PathPrefix(),
			TrustedProxies:        next.connectionRules.trusted,
			StreamGrace:           *spec.StreamGrace,
			BodyBytes:             spec.Limits.BodyBytes,
			BodyTimeout:           spec.Limits.BodyTimeout,
			AuthFailuresPerMinute: spec.Limits.AuthFailuresPerMinute,
			Recordings: proxy.Recordings{
				Dir: spec.Recordings.Dir, Retention: spec.Recordings.Retention, Input: spec.Recordings.Input,
				MaxBytes: spec.Recordings.MaxBytes, DailyBytes: spec.Recordings.DailyBytes,
			},
		}
	})
	for _, waiter := range []chan struct{}{s.reconfigured, s.policies.wanted} {
		select {
		case waiter <- struct{}{}:
		default:
		}
	}
}

// usesClientCerts reports whether a source of the Gateway's takes certificates.
func usesClientCerts(spec config.GatewaySpec) bool {
	return slices.ContainsFunc(spec.Sources, func(source config.Source) bool { return source.ClientCert != nil || source.Gateway != nil })
}

// wantsClientCerts reports whether any caller could be admitted by a certificate.
func (s *server) wantsClientCerts() bool {
	policy := s.policies.inForce.Load()
	return s.current.Load().clientCerts || policy == nil || policy.Everywhere().HasSource(config.BuiltinSource)
}
