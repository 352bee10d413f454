package proxy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/kube/cluster"
	"gatehouse.dev/gatehouse/internal/kube/meter"
	"gatehouse.dev/gatehouse/internal/share"
	"gatehouse.dev/gatehouse/proxy/internal/barrier"
	"gatehouse.dev/gatehouse/proxy/internal/checked"
	"gatehouse.dev/gatehouse/proxy/internal/merge"
	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

// feedCaller stands in the apiserver's audit log where a caller's name would,
// for the calls that serve many callers.
const feedCaller = authz.ReservedPrefix + "feed"

// backend holds all that belongs to one cluster. A request reaches it through
// its sender.
type backend struct {
	// name is "" for the management cluster. place is a workload cluster's.
	name, place string
	logger      *slog.Logger
	// cluster has the roles and the scopes, and makes Gatehouse's own calls.
	cluster *cluster.Cluster
	// publisher has the snapshots by which requests to this cluster are judged.
	publisher *publisher
	// transport carries the callers' requests.
	transport impersonatingOnly
	ownUser   ownUser
	localAPIs checked.LocalAPIs
	// probes are the questions for the controller.
	probes singleflight.Group
	// merger has the feeds and the barriers.
	merger *merge.Merger

	// The rest is for a workload cluster. answers bounds what Gatehouse reads of it, and room what it keeps.
	answers meter.Meter
	room    *room
	started time.Time
	stop    context.CancelFunc
	// dropped says that the fleet no longer keeps it up to date, so that no stream may stay.
	dropped atomic.Bool
	// users and idleSince belong to the fleet's lock.
	users     int
	idleSince time.Time
}

func (p *Proxy) newManagementBackend(transport http.RoundTripper, state State) (b *backend, err error) {
	b = &backend{logger: p.logger}
	b.cluster, err = cluster.New(transport)
	if err != nil {
		return nil, err
	}
	p.assemble(b, transport, state, nil, merge.New)
	return b, nil
}

func (f *fleet) newBackend(name string, connection *ClusterConnection) (b *backend, err error) {
	p, owner := f.proxy, cmp.Or(connection.Owner, "cluster "+name)
	b = &backend{
		name: name, place: connection.Place, logger: p.logger.With("cluster", name), started: time.Now(),
		answers: meter.Meter{Pool: &f.answers, Owner: owner}, room: f.newRoom(owner),
	}
	b.cluster, err = cluster.NewUntrusted(connection.Transport, b.answers, b.room.keep)
	if err != nil {
		return nil, err
	}
	p.assemble(b, confined{connection.Transport}, f.state.of(name), b.room.keep, p.backend.merger.Sibling)
	return b, f.makeRoom(b.room)
}

func (p *Proxy) assemble(b *backend, transport http.RoundTripper, state State, room share.Room, newMerger func(*barrier.Book) *merge.Merger) {
	book := barrier.New(barrier.Options{
		Store: state, Place: b.place, Room: room, Revision: b.cluster.Revision, EndStreams: func() { p.endOutdatedWatches(b) }, Logger: b.logger,
	})
	b.transport, b.merger, b.publisher = impersonatingOnly{transport}, newMerger(book), newPublisher(b.cluster, book)
}

// run follows the cluster's facts, and keeps the feeds and the barriers, until
// ctx ends. It calls published after each snapshot that the facts cause.
func (b *backend) run(ctx context.Context, published func()) {
	var tasks sync.WaitGroup
	defer tasks.Wait()
	tasks.Go(func() { b.publisher.run(ctx, b.logger, published) })
	tasks.Go(func() { b.merger.Run(ctx) })
	b.merger.Book.Run(ctx)
}

// lasting returns the wire.Sender for feeds and their reviews, which outlive the
// request and take nothing from it but the identity. A call without a grant is
// the watcher's.
func (s *sender) lasting() wire.Sender {
	b, caller, impersonated := s.backend, s.caller, s.impersonated.Load()
	return func(ctx context.Context, call wire.Call) (*http.Response, error) {
		as, onBehalfOf := authz.Upstream{User: authz.WatcherUser}, feedCaller
		if call.As != nil {
			as = call.As.Upstream(caller)
		}
		if call.As != nil && call.As.Passthrough() {
			onBehalfOf = caller.String() // such a feed has one reader
			if impersonated != nil {
				as = *impersonated
			}
		}
		return b.send(ctx, call, as, onBehalfOf)
	}
}

func (b *backend) send(ctx context.Context, call wire.Call, as authz.Upstream, onBehalfOf string) (*http.Response, error) {
	header := http.Header{userHeader: {as.User}, callerHeader: {onBehalfOf}, "User-Agent": {"gatehouse-feed"}, "Accept": {call.Accept}}
	if len(as.Groups) > 0 {
		header[groupHeader] = as.Groups
	}
	if call.ContentType != "" {
		header.Set("Content-Type", call.ContentType)
	}
	response, err := b.transport.RoundTrip(newRequest(ctx, call.Method, &url.URL{Path: call.Path, RawQuery: call.Query.Encode()}, header, call.Body))
	if err != nil {
		return nil, errUnreachable(err)
	}
	code := response.StatusCode
	if code == http.StatusUnauthorized {
		response.Body.Close()
		return nil, errOwnCredential()
	}
	if code < http.StatusOK || code/100 == 3 {
		response.Body.Close()
		return nil, wire.Unreadable(fmt.Errorf("it answered a watch or a review with %d", code))
	}
	b.meterAnswer(&call, response)
	return response, nil
}

func errUnreachable(cause error) *wire.Refusal {
	return wire.Refuse(http.StatusServiceUnavailable, "Gatehouse cannot reach the apiserver; try again").Because(cause).Retryable()
}

// errOwnCredential stands for a 401, which would make the client throw away a good credential.
func errOwnCredential() *wire.Refusal {
	return wire.Refuse(http.StatusServiceUnavailable, "the apiserver does not accept Gatehouse's own credential; tell its operator").
		Because(errors.New("the upstream credential got 401; `gatehouse check --live` says why"))
}
