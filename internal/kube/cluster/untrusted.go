package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"
	rbacv1 "k8s.io/api/rbac/v1"

	"gatehouse.dev/gatehouse/internal/digest"
	"gatehouse.dev/gatehouse/internal/kube"
	"gatehouse.dev/gatehouse/internal/kube/meter"
	"gatehouse.dev/gatehouse/internal/share"
)

// Whoever runs a workload cluster chooses all of its answers. So Gatehouse reads
// only the ClusterRoles that its tenants use, at a bounded pace, and keeps only
// what there is room for.

const (
	// An honest cluster sends some tens of KiB at the start, and little after that.
	ownBytesPerSecond, ownBytesAtOnce = 64 << 10, 2 << 20
	// callBytes is what a call counts as besides its answer.
	callBytes = 2 << 10
	// maxErrorBytes is how much of a refusal is read.
	maxErrorBytes = 2 << 10
	// maxCauseBytes is how much of a failure is logged or remembered, and maxFailingAPIs for how many APIs.
	maxCauseBytes, maxFailingAPIs = 400, 64
	// A change of a role judges streams again and writes to the state.
	roleChangeInterval, roleChangesAtOnce = 10 * time.Second, 20
	// maxRoleParts bounds the pairs of a group and a resource in one role. Kubernetes' admin has about 150.
	maxRoleParts = 20_000
	// partBytes estimates what one such pair, or one entry of discovery, takes besides its text.
	partBytes = 256
)

var errNoRoom = errors.New("the clusters of its owner have their share of Gatehouse's memory")

// NewUntrusted is New for a workload cluster.
func NewUntrusted(transport http.RoundTripper, answers meter.Meter, room share.Room) (*Cluster, error) {
	c, err := New(&pacedTransport{transport, answers, rate.NewLimiter(ownBytesPerSecond, ownBytesAtOnce)})
	if err != nil {
		return nil, err
	}
	c.Scopes.room = room
	c.Scopes.unanswered.Resize(maxFailingAPIs)
	c.named = &namedRoles{cluster: c, room: room, wanted: make(chan struct{}, 1), changes: rate.NewLimiter(rate.Every(roleChangeInterval), roleChangesAtOnce)}
	return c, nil
}

// brief returns an error that holds nothing of an answer but the start of its text.
func brief(err error) error {
	text := err.Error()
	return errors.New(strings.Clone(strings.ToValidUTF8(text[:min(len(text), maxCauseBytes)], "")))
}

// pacedTransport carries Gatehouse's own calls.
type pacedTransport struct {
	next    http.RoundTripper
	answers meter.Meter
	pace    *rate.Limiter
}

func (t *pacedTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	if err := t.pace.WaitN(request.Context(), callBytes); err != nil {
		return nil, err
	}
	response, err := t.next.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	body := &pacedBody{response.Body, response.Body, request.Context(), t.pace}
	if response.StatusCode >= http.StatusMultipleChoices {
		body.from = io.LimitReader(response.Body, maxErrorBytes)
	}
	response.Body = body
	t.answers.Watch(response, meter.Decoded())
	return response, nil
}

type pacedBody struct {
	io.Closer
	from io.Reader
	ctx  context.Context
	pace *rate.Limiter
}

func (b *pacedBody) Read(buffer []byte) (int, error) {
	n, err := b.from.Read(buffer[:min(len(buffer), ownBytesPerSecond)])
	if late := b.pace.WaitN(b.ctx, n); late != nil {
		return 0, late
	}
	return n, err
}

// namedRoles follows some ClusterRoles, each by its name.
type namedRoles struct {
	cluster *Cluster
	room    share.Room
	changes *rate.Limiter
	// wanted has a value when names has grown.
	wanted chan struct{}

	mu    sync.Mutex
	names []string
	// read has the roles that have been read, with nil for one that does not exist.
	read    Roles
	failing map[string]bool
}

// NeedRoles has an untrusted cluster follow these ClusterRoles too. Kubernetes'
// own are always followed, so that a change among them leaves no gap.
func (c *Cluster) NeedRoles(names []string) {
	n := c.named
	if n == nil {
		return
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	all := slices.Concat(n.names, names, []string{"view", "edit", "admin", "cluster-admin"})
	slices.Sort(all)
	n.names = slices.Compact(all)
	select {
	case n.wanted <- struct{}{}:
	default:
	}
}

func (n *namedRoles) run(ctx context.Context, logger *slog.Logger, changed func()) {
	n.read, n.failing = Roles{}, map[string]bool{}
	var followers sync.WaitGroup
	defer followers.Wait()
	followed := map[string]bool{}
	for {
		select {
		case <-ctx.Done():
			return
		case <-n.wanted:
		}
		n.mu.Lock()
		names := n.names
		n.mu.Unlock()
		for _, name := range names {
			if !followed[name] {
				followed[name] = true
				followers.Go(func() { n.follow(ctx, name, logger, changed) })
			}
		}
	}
}

func (n *namedRoles) follow(ctx context.Context, name string, logger *slog.Logger, changed func()) {
	one := clusterRoles(n.cluster.Client)
	one.Name, one.Key = name, func(*rbacv1.ClusterRole) string { return name }
	rulesOf := func(role *rbacv1.ClusterRole) ([]rbacv1.PolicyRule, error) {
		parts, bytes := sizeOf(role.Rules)
		switch {
		case role.Name != name || parts > maxRoleParts:
			return nil, fmt.Errorf("the answer is another role than %s, or names more than %d resources", name, maxRoleParts)
		case !n.room("role "+name, bytes):
			return nil, errNoRoom
		}
		return append([]rbacv1.PolicyRule{}, role.Rules...), nil
	}
	var last digest.Sum
	kube.Follow(ctx, one, rulesOf, func(found Roles, err error) {
		if n.noteFailure(name, err != nil) {
			logger.Warn("cannot follow the cluster's ClusterRoles; trying again", "error", brief(rolesError("read", err)))
		}
		sum := digest.Of(fmt.Sprint(found))
		if err != nil || sum == last || n.changes.Wait(ctx) != nil {
			return
		}
		last = sum
		if n.store(name, found[name]) {
			changed()
		}
	})
}

// sizeOf counts each name once for each pair, as the policy's views do.
func sizeOf(rules []rbacv1.PolicyRule) (parts, bytes int64) {
	for _, r := range rules {
		pairs := int64(max(len(r.APIGroups), 1)) * int64(max(len(r.Resources), 1))
		longest := 0
		for _, word := range slices.Concat(r.APIGroups, r.Resources) {
			longest = max(longest, len(word))
		}
		names := (&rbacv1.PolicyRule{ResourceNames: r.ResourceNames}).Size() + 8*len(r.ResourceNames)
		parts += pairs
		bytes += 8*int64(r.Size()) + pairs*int64(partBytes+2*longest+2*names)
	}
	return parts, bytes
}

// noteFailure reports whether the cluster has just begun to fail.
func (n *namedRoles) noteFailure(name string, failed bool) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	delete(n.failing, name)
	if failed {
		n.failing[name] = true
	}
	wasFailing := n.cluster.failing.Swap(len(n.failing) > 0)
	return failed && !wasFailing
}

// store reports whether Roles has a new answer. It has none until each role has been read once.
func (n *namedRoles) store(name string, rules []rbacv1.PolicyRule) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.read[name] = rules
	if n.cluster.Roles() == nil && len(n.read) < len(n.names) {
		return false
	}
	roles := maps.Clone(n.read)
	maps.DeleteFunc(roles, func(_ string, rules []rbacv1.PolicyRule) bool { return rules == nil })
	n.cluster.roles.Store(&roles)
	return true
}
