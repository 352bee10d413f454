package server

import (
	"cmp"
	"errors"
	"slices"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/server/sources"
	"gatehouse.dev/gatehouse/proxy"
)

// snapshot is the configuration in force. Its spec has the running values of
// the keys that need a restart.
type snapshot struct {
	spec            config.GatewaySpec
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
	policy, err := policyInForce(cfg, spec)
	if err != nil {
		return err
	}
	// A file is watched even if it fails to load, so that mending it is noticed.
	if named := sources.Files(spec); !slices.Equal(named, s.named) {
		s.named = named
		s.loaded = r.with(named).digest
	}
	set, err := s.sources.Prepare(spec)
	if err != nil {
		return err
	}
	if running != nil && r.with(s.named).digest != s.loaded {
		return errStillChanging
	}

	s.policyLog.recordFiles(s.loaded, s.ConfigPath)
	s.policyLog.record(cmp.Or(running, &snapshot{}).policy, policy, s.ConfigPath)
	s.putInForce(cfg, spec, policy, set)
	setFlag(s.metrics.restartRequired, len(pending) > 0)
	if len(pending) > 0 {
		s.Logger.Warn("some changed keys take effect only after a restart; the rest of the configuration is in force", "keys", pending)
	}
	if warnings := cfg.Warnings(); len(warnings) > 0 {
		s.Logger.Warn("the configuration has warnings; `gatehouse check` lists them", "count", len(warnings), "first", warnings[0])
	}
	return nil
}

// policyInForce returns cfg's policy for a server that runs with spec. Until a
// restart its keys stay in the namespace that it started with.
func policyInForce(cfg *config.Config, spec config.GatewaySpec) (*authz.Policy, error) {
	docs := cfg.Documents
	if docs.StateNamespace == spec.State.Namespace {
		return cfg.Policy, nil
	}
	docs.NextStateNamespace = docs.StateNamespace
	docs.StateNamespace = spec.State.Namespace
	return authz.Compile(docs)
}

func (s *server) putInForce(cfg *config.Config, spec config.GatewaySpec, policy *authz.Policy, set *sources.Set) {
	next := &snapshot{
		spec:            spec,
		policy:          policy,
		clientCerts:     usesClientCerts(cfg),
		connectionRules: connectionRules{spec.Limits.Connections, spec.ProxyProtocol, spec.TrustedPrefixes(), spec.Limits.HeaderTimeout},
	}
	s.current.Store(next)
	s.sources.Activate(set)
	s.endpoints.ForgetRemovedUsers()
	s.configure(func(settings *proxy.Settings) {
		*settings = proxy.Settings{
			ContinueKey:           settings.ContinueKey,
			Authenticator:         set,
			Policy:                policy,
			Revoked:               s.sources.Revoked,
			PathPrefix:            spec.PathPrefix(),
			TrustedProxies:        next.connectionRules.trusted,
			StreamGrace:           *spec.StreamGrace,
			BodyBytes:             spec.Limits.BodyBytes,
			BodyTimeout:           spec.Limits.BodyTimeout,
			AuthFailuresPerMinute: spec.Limits.AuthFailuresPerMinute,
		}
	})
	select {
	case s.reconfigured <- struct{}{}:
	default:
	}
}

// usesClientCerts reports whether any caller could be admitted by a certificate.
func usesClientCerts(cfg *config.Config) bool {
	for _, source := range cfg.Gateway.Spec.Sources {
		if source.ClientCert != nil || source.Gateway != nil {
			return true
		}
	}
	return slices.ContainsFunc(cfg.Documents.Tenants, func(t authz.Tenant) bool {
		return slices.ContainsFunc(t.Spec.Members, func(m authz.Member) bool { return m.Source == config.BuiltinSource })
	})
}
