package proxy

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/audit"
	"gatehouse.dev/gatehouse/internal/config/defaults"
	"gatehouse.dev/gatehouse/internal/recording"
	"gatehouse.dev/gatehouse/proxy/internal/checked"
)

// Options are what a Proxy keeps for its whole life.
type Options struct {
	// Transport sends a request to the apiserver with Gatehouse's credential,
	// whatever its URL's scheme and host. NewTransport makes one.
	Transport http.RoundTripper
	// Audit receives the audit records, as lines of JSON.
	Audit io.Writer
	// Logger and Metrics may be nil.
	Logger  *slog.Logger
	Metrics prometheus.Registerer
	// Routes, if set, serves /.well-known/gatehouse and /gatehouse/v1/. It does
	// its own authentication.
	Routes http.Handler
	// State, if set, is shared with the replicas and outlasts a restart. Without it,
	// only this process knows that a client's grants have changed since it listed.
	State State
}

// State keeps small values for every replica. Watch calls changed with what List
// would return, at the start and after each change, until ctx ends.
type State interface {
	Put(ctx context.Context, key string, value []byte) error
	Delete(ctx context.Context, key string) error
	List(ctx context.Context, prefix string) (map[string][]byte, error)
	Watch(ctx context.Context, prefix string, changed func(map[string][]byte, error))
}

// Settings are what a reload can change.
type Settings struct {
	Authenticator authn.Authenticator
	Policy        *authz.Policy
	// Revoked, if set, is asked about every verified caller. It must not block.
	Revoked func(*authn.Identity) bool
	// PathPrefix is taken off the paths that have it.
	PathPrefix string
	// FrontPage, if set, answers a browser that asks for / without a token.
	FrontPage http.Handler
	// HelpURL, if set, is where refusals send callers, in place of an administrator.
	HelpURL string
	// TrustedProxies are the peers whose X-Forwarded-For is believed.
	TrustedProxies []netip.Prefix
	// StreamGrace is how long a stream other than a watch outlives its credential.
	StreamGrace time.Duration
	// BodyBytes and BodyTimeout bound a request's body: 3 MiB and a minute by default.
	BodyBytes   int64
	BodyTimeout time.Duration
	// AuthFailuresPerMinute is for each address: 600 by default.
	AuthFailuresPerMinute int
	// ContinueKey authenticates the continue tokens of merged lists. Replicas
	// that share it can continue each other's lists. The default is random.
	ContinueKey []byte
	// Recordings is for the members that the policy records.
	Recordings Recordings
	// Clusters are served under /clusters/NAME.
	Clusters Clusters
}

// Proxy is the pipeline. It answers 503 until Configure has been called and
// Run has read the cluster's ClusterRoles.
type Proxy struct {
	// backend is the management cluster's. Its publisher's snapshots also
	// serve for all that belongs to no cluster.
	backend   *backend
	publisher *publisher
	fleet     *fleet

	routes      http.Handler
	logger      *slog.Logger
	refusalLog  refusalLog
	audit       *audit.Log
	quotas      quotas
	metrics     *metrics
	continueKey []byte
	hasState    bool

	resources  resources
	checks     checked.Shared
	streams    *streamSet
	recordings recording.Store
}

// New returns a Proxy that does nothing until Run is called.
func New(options Options) (*Proxy, error) {
	if options.Transport == nil || options.Audit == nil {
		return nil, errors.New("a proxy needs a Transport and an Audit writer")
	}
	logger := cmp.Or(options.Logger, slog.New(slog.DiscardHandler))
	p := &Proxy{
		hasState:    options.State != nil,
		routes:      options.Routes,
		logger:      logger,
		refusalLog:  refusalLog{logger, rate.NewLimiter(10, 100)},
		audit:       audit.NewLog(options.Audit, logger),
		quotas:      newQuotas(),
		continueKey: []byte(rand.Text()),
		resources:   resources{pressure: newPressure()},
		streams:     newStreamSet(),
	}
	var err error
	p.backend, err = p.newManagementBackend(options.Transport, options.State)
	if err != nil {
		return nil, err
	}
	p.publisher, p.fleet = p.backend.publisher, newFleet(p, options.State)
	p.resources.backends = func() []*backend { return append(p.fleet.list(), p.backend) }
	p.metrics, err = newMetrics(options.Metrics, p.audit, &p.resources)
	if err != nil {
		return nil, fmt.Errorf("register the proxy's metrics: %w", err)
	}
	return p, nil
}

// Configure replaces the settings for the requests that follow, and judges the
// open streams by them.
func (p *Proxy) Configure(settings Settings) {
	settings.PathPrefix = strings.TrimSuffix(settings.PathPrefix, "/")
	settings.BodyBytes = cmp.Or(settings.BodyBytes, defaults.BodyBytes)
	settings.BodyTimeout = cmp.Or(settings.BodyTimeout, defaults.BodyTimeout)
	settings.AuthFailuresPerMinute = cmp.Or(settings.AuthFailuresPerMinute, defaults.AuthFailuresPerMinute)
	recordings := &settings.Recordings
	recordings.MaxBytes = cmp.Or(recordings.MaxBytes, defaults.RecordingBytes)
	recordings.DailyBytes = cmp.Or(recordings.DailyBytes, defaults.DailyRecordingBytes(recordings.MaxBytes))
	if len(settings.ContinueKey) == 0 {
		settings.ContinueKey = p.continueKey
	}
	if settings.Authenticator == nil {
		settings.Authenticator = authn.Chain{}
	}
	if settings.Policy == nil {
		settings.Policy = &authz.Policy{}
	}
	settings.Clusters.IdleTimeout = cmp.Or(settings.Clusters.IdleTimeout, defaults.ClusterIdleTimeout)
	p.publisher.configure(settings)
	p.fleet.followSettings()
	p.metrics.forget(p.resources.tenants.keepOnly(settings.Policy.Everywhere().Tenants()))
	p.metrics.keepClusters(settings.Policy.Clusters())
	p.Recheck()
}

// Recheck judges the open streams again. Call it when Revoked or the
// Authenticator would answer differently than before.
func (p *Proxy) Recheck() {
	p.streams.grantsChanged()
	p.streams.credentialsChanged()
}

// endOutdatedWatches returns once no watch of a backend's is served by an earlier policy.
func (p *Proxy) endOutdatedWatches(b *backend) {
	b.publisher.awaitPublished()
	own := slices.DeleteFunc(p.streams.list(), func(s *stream) bool { return s.backend != b })
	for _, s := range affected(own) {
		if s.request.isWatch() {
			s.checkGrant()
		}
	}
}

// hasUnknownReplicas reports whether other processes share the key, but no state that would show them.
func (p *Proxy) hasUnknownReplicas(settings *Settings) bool {
	return !p.hasState && !bytes.HasPrefix(settings.ContinueKey, p.continueKey)
}

// Ready reports whether requests can be judged. Once true it stays true.
func (p *Proxy) Ready() bool { return p.publisher.snapshot().complete }

// Run follows the cluster's ClusterRoles, ends streams that have lost their
// grant, and writes the audit log. End ctx after the server has stopped: Run
// then writes the last records, and reports if it could not.
func (p *Proxy) Run(ctx context.Context) error {
	var tasks sync.WaitGroup
	defer tasks.Wait()
	tasks.Go(func() { p.backend.run(ctx, p.streams.grantsChanged) })
	tasks.Go(func() { p.fleet.run(ctx) })
	// Credentials have a loop of their own, as verifying one may wait on the network.
	tasks.Go(func() { p.streams.sweep(ctx, p.streams.grants, p.affectedStreams, (*stream).checkGrant) })
	tasks.Go(func() { p.streams.sweep(ctx, p.streams.credentials, p.streams.list, (*stream).checkCredential) })
	tasks.Go(func() { p.resources.pressure.run(ctx, &p.resources.tenants, p.logger) })
	tasks.Go(func() { p.recordings.Run(ctx, p.recordingSettings, p.logger) })
	if err := p.audit.Run(ctx); err != nil {
		return fmt.Errorf("write the last audit records: %w", err)
	}
	return nil
}
