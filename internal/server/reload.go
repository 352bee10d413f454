package server

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/server/sources"
	"gatehouse.dev/gatehouse/proxy"
)

const (
	pollInterval = 500 * time.Millisecond
	// The first half of a file can be valid and lack the line that limits a
	// grant, so a change counts only once it has stayed the same this long.
	settleTime = 250 * time.Millisecond
)

// snapshot is the configuration in force. Its spec has the running values of
// the keys that need a restart.
type snapshot struct {
	spec        config.GatewaySpec
	policy      *authz.Policy
	admission   admission
	clientCerts bool
}

// reading is one look at every file that a reload depends on. Contents are
// compared, because times and inodes miss symlink swaps and quick edits.
type reading struct {
	files  config.Files
	err    error
	digest digest
}

type digest [sha256.Size]byte

func (r reading) load() (*config.Config, error) {
	if r.err != nil {
		return nil, r.err
	}
	return r.files.Load()
}

func read(path string, named []string) reading {
	var r reading
	r.files, r.err = config.Read(path)
	return r.with(named)
}

// with adds the present contents of the files that sources name.
func (r reading) with(named []string) reading {
	hash := sha256.New()
	add := func(name string, data []byte, err error) {
		_, _ = fmt.Fprintf(hash, "%q %d %v\n", name, len(data), err)
		hash.Write(data)
	}
	add("", nil, r.err)
	for _, file := range r.files.Contents {
		add(file.Name, file.Data, nil)
	}
	for _, name := range named {
		data, err := os.ReadFile(name)
		add(name, data, err)
	}
	hash.Sum(r.digest[:0])
	return r
}

// watch reloads when the files change, and on a hangup, until ctx ends.
func (s *server) watch(ctx context.Context) {
	wait, forced := pollInterval, false
	previous := s.loaded
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.Hangup:
			s.reopenAudit()
			previous, wait, forced = read(s.ConfigPath, s.named).digest, settleTime, true
			continue
		case <-time.After(wait):
		}
		start := time.Now()
		now := read(s.ConfigPath, s.named)
		// Thousands of files are polled less often, to bound the CPU spent.
		wait = min(max(pollInterval, 20*time.Since(start)), 3*pollInterval)
		switch {
		case now.digest == s.loaded && !forced:
		case now.digest != previous:
			wait = settleTime
		default:
			s.reload(now)
			forced = false
		}
		previous = now.digest
	}
}

func (s *server) reload(r reading) {
	s.loaded = r.digest
	cfg, err := r.load()
	if err == nil {
		err = s.activate(cfg, r)
	}
	if errors.Is(err, errStillChanging) {
		s.loaded = digest{}
		return
	}
	setFlag(s.metrics.lastReload, err == nil)
	if err != nil {
		s.metrics.reloads.WithLabelValues("failure").Inc()
		s.Logger.Error("reload failed; the previous configuration stays in force until the files are mended", "error", err)
		return
	}
	s.metrics.reloads.WithLabelValues("success").Inc()
	s.Logger.Info("configuration reloaded", "tenants", len(cfg.Documents.Tenants), "sources", len(cfg.Gateway.Spec.Sources))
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

	s.publish(cfg, spec, policy, set)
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

func (s *server) publish(cfg *config.Config, spec config.GatewaySpec, policy *authz.Policy, set *sources.Set) {
	next := &snapshot{
		spec:        spec,
		policy:      policy,
		clientCerts: usesClientCerts(cfg),
		admission:   admission{spec.Limits.Connections, spec.ProxyProtocol, spec.TrustedPrefixes(), spec.Limits.HeaderTimeout},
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
			TrustedProxies:        next.admission.trusted,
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
