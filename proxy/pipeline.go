package proxy

import (
	"context"
	"errors"
	"net/http"
	"time"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/protocol"
	"gatehouse.dev/gatehouse/internal/share"
	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

// requestState holds the results of one request's stages, in one allocation.
// Only this file knows it: a stage is given the parts that it needs.
type requestState struct {
	proxy *Proxy
	// ctx is the request's context, and then its stream's.
	ctx context.Context
	// backend and snapshot are the management cluster's until the request enters another.
	backend  *backend
	snapshot *snapshot
	// countedCluster is the workload cluster, once the caller is known to have a tenant there.
	countedCluster string
	// epoch tells whether access has changed since the request arrived.
	epoch uint64

	request  request
	caller   caller
	decision decision
	body     []byte
	stream   *stream

	account  account
	record   recorder
	sender   sender
	response response
}

// ServeHTTP serves one request, and leaves its audit record whatever happens.
func (p *Proxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s := p.begin(w, r)
	panicked := true
	defer func() { s.finish(panicked) }()
	if err := s.serve(); err != nil {
		s.response.fail(s.ctx, err)
	}
	s.response.deliver(s.body != nil)
	panicked = false
}

// serve is the whole path of a request. Each step either lets it go on, or
// returns the refusal that the caller gets.
func (s *requestState) serve() error {
	p, req, record, w := s.proxy, &s.request, &s.record, &s.response

	err := req.parse(s.snapshot.PathPrefix, s.snapshot.Clusters.Connect != nil)
	record.describe(req)
	if err != nil {
		s.snapshot.nameCaller(req, record)
		return err
	}
	if !s.snapshot.configured {
		return errStarting()
	}
	if record.Late() {
		return errUnaudited()
	}
	if req.isOwnRoute() {
		return p.serveOwnRoute(w, req, record)
	}
	if req.wantsFrontPage(&s.snapshot.Settings) {
		return p.serveFrontPage(w, req, record, s.snapshot.FrontPage)
	}

	if err := s.authenticate(); err != nil {
		return err
	}
	if err := s.account.claimConnection(w.Header()); err != nil {
		return err
	}
	if req.url.Path == protocol.WhoAmIPath {
		return p.serveWhoAmI(w, req, record, s.caller.Identity, s.snapshot.Policy)
	}
	if err := s.decide(record.Received); err != nil {
		return err
	}

	if full, err := s.account.charge(&s.decision, s.snapshot.BodyBytes); err != nil {
		record.runAs(full, &s.sender) // so that the record and the metric name the tenant at its limit
		return err
	}
	if req.streaming() {
		s.openStream()
	}
	s.body, err = readBody(w, req, &s.account, &s.snapshot.Settings)
	if err != nil {
		return err
	}
	if req.namesObjectInBody() && len(s.body) > 0 {
		record.Object.Name = truncate(s.sender.checkedRequest(&p.checks, s.body).StatedName(s.ctx, s.decision.Grant()))
	}
	if err := s.decideAgain(); err != nil {
		return err
	}

	if req.Impersonating {
		target, err := s.decider().reviewImpersonation(s.ctx, &s.decision)
		if err != nil {
			return err
		}
		s.sender.impersonate(target)
		record.runAs(s.decision.Grant(), &s.sender)
	}
	if req.isSelfReview() {
		return s.decider().serveSelfReview(s.ctx, w, s.body)
	}
	if err := record.writeAhead(req, &s.decision); err != nil {
		return err
	}

	r := s.responder()
	if s.snapshot.Policy.Warns() {
		r.warn(s.ctx)
	}
	switch {
	case s.decision.aboutNamespace():
		return r.serveNamespace(s.ctx)
	case s.decision.Unconditional() && (req.Verb == "list" || req.isWatch()):
		err = r.forwardRead(s.ctx)
	case s.decision.Unconditional():
		err = r.forward(s.ctx, s.decision.Grant(), &req.url)
	case len(s.decision.Slices) > 0:
		err = r.narrow(s.ctx)
	default:
		err = r.check(s.ctx)
	}
	if err != nil {
		return r.unlessNamespaceEnded(s.ctx, err)
	}
	return nil
}

func (p *Proxy) begin(w http.ResponseWriter, r *http.Request) *requestState {
	// The epoch is read first, so that no change falls between the two unseen.
	s := &requestState{proxy: p, backend: p.backend, ctx: r.Context(), epoch: p.streams.epoch.Load()}
	s.snapshot = p.publisher.snapshot()
	s.request.in, s.request.headerBytes = r, estimateHeaderBytes(r)
	s.account = account{shared: &p.resources, request: &s.request, client: w, connection: share.ConnectionOf(s.ctx)}
	s.record = recorder{quotas: &p.quotas, account: &s.account}
	s.response = response{ResponseWriter: w, request: &s.request, account: &s.account, record: &s.record, log: &p.refusalLog, helpURL: s.snapshot.HelpURL}

	if s.account.connection != nil {
		s.account.connection.Serving()
	}
	p.audit.Begin(&s.record.Record)
	s.record.UserAgent = truncate(r.Header.Get("User-Agent"))
	s.record.Addresses = addresses(r, s.snapshot.TrustedProxies)
	// A refused request needs this too: net/http reads what is left of a body
	// before it lets a client go.
	if s.request.hasBody() {
		s.response.limitReadTime(s.snapshot.BodyTimeout)
	}
	return s
}

func (s *requestState) authenticate() error {
	caller, err := s.proxy.authenticate(s.snapshot, &s.request, &s.record)
	if err != nil {
		return err
	}
	s.caller, s.account.caller = caller, caller.Identity
	return nil
}

// decide returns nil only if the policy allows the request, or Gatehouse answers it itself.
func (s *requestState) decide(now time.Time) error {
	if !s.snapshot.complete {
		return errStarting()
	}
	if s.request.cluster != "" {
		if err := s.enterCluster(now); err != nil {
			return err
		}
	}
	s.sender = sender{
		backend: s.backend, request: &s.request, caller: s.caller.Identity,
		auditID: s.record.ID, addresses: s.record.Addresses, pathPrefix: s.snapshot.PathPrefix, hasClusters: s.snapshot.Clusters.Connect != nil,
	}
	decider, req := s.decider(), &s.request.Request
	var err error
	req.Scope, err = decider.requestScope(s.ctx)
	if err != nil {
		return err
	}
	s.decision, err = decider.decide(s.ctx, req, now)
	if err != nil {
		return err
	}
	if s.decision.Verdict != authz.Allow {
		err = decider.findStandIn(s.ctx, s.proxy, &s.decision)
	}
	if errors.Is(err, errArrived) {
		return s.startOver(time.Now())
	}
	if err != nil {
		return err
	}
	if err := refuseUnrecordable(&s.decision, &s.request); err != nil {
		return err
	}
	s.record.Allowed = true
	s.record.noteApprovals(&s.decision.Decision)
	if s.decision.standIn != nil {
		s.record.noteApprovals(decider.standInDecision(s.decision.standIn, now))
	}
	s.record.runAs(s.decision.Grant(), &s.sender)
	return nil
}

// decideAgain starts over if access may have changed while the body arrived,
// since the caller chooses how long that takes. A stream judges itself.
func (s *requestState) decideAgain() error {
	if !s.request.hasBody() || s.stream != nil {
		return nil
	}
	now := time.Now()
	changed := s.epoch != s.proxy.streams.epoch.Load()
	if !changed && !hasPassed(s.decision.Until, now) {
		return nil
	}
	return s.startOver(now)
}

func (s *requestState) startOver(now time.Time) error {
	s.snapshot, s.record.Allowed = s.proxy.publisher.snapshot(), false
	if err := s.authenticate(); err != nil {
		return err
	}
	return s.decide(now)
}

func (s *requestState) openStream() {
	s.stream = &stream{
		proxy: s.proxy, backend: s.backend, request: &s.request, caller: s.caller, decision: &s.decision,
		sender: &s.sender, client: s.response.ResponseWriter, approvals: s.record.approvals,
	}
	s.ctx = s.stream.open(s.ctx, s.snapshot, s.epoch)
	s.response.isStream = true
	s.account.weighStream(s.stream.cancel)
}

func (s *requestState) decider() *decider {
	return &decider{
		policy: s.snapshot.Policy, request: &s.request, caller: s.caller.Identity, received: s.record.Received,
		sender: &s.sender, tenants: &s.proxy.resources.tenants,
	}
}

func (s *requestState) responder() *responder {
	return &responder{
		proxy: s.proxy, request: &s.request, body: s.body, decision: &s.decision, stream: s.stream, settings: &s.snapshot.Settings,
		sender: &s.sender, w: &s.response, account: &s.account, record: &s.record,
		checks: &s.proxy.checks, metrics: s.proxy.metrics,
	}
}

func (s *requestState) finish(panicked bool) {
	if s.stream != nil {
		s.record.annotateApprovals(s.stream.notedApprovals())
		if ended := s.stream.close(); ended != nil {
			s.record.Annotate("gatehouse.dev/stream-ended", truncate(ended.reason))
			s.response.tellWhy(ended, &s.decision)
		}
	}
	s.account.release()
	s.record.finish(panicked)
	s.proxy.metrics.finished(&s.record.Record, s.countedCluster)
	s.leaveCluster()
	if s.stream != nil {
		s.proxy.streams.remove(s.stream) // last, so that Drain returns with every record queued
	}
	if s.response.incomplete {
		panic(http.ErrAbortHandler)
	}
}

// hasPassed reports whether an end has been reached. The zero time is no end.
func hasPassed(end, now time.Time) bool { return !end.IsZero() && !now.Before(end) }

func errStarting() *wire.Refusal {
	return wire.Refuse(http.StatusServiceUnavailable, "Gatehouse is starting and has not yet read its state and the cluster's roles and resources; its log says what it waits for").Retryable()
}
