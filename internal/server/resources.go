package server

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/live"
	"gatehouse.dev/gatehouse/proxy"
)

// refusalPatience is how long the resources as last read stand while the
// apiserver refuses to show them, as every apiserver does while it starts.
const refusalPatience = time.Minute

// policySource joins the files in force with the cluster's resources. Its
// mutex also puts the changes of the policy in one order.
type policySource struct {
	mu sync.Mutex
	// files is what the files alone give, and assembler is nil unless they ask for resources.
	files     inForce
	clusters  live.Clusters
	assembler *live.Assembler
	objects   []*live.Object
	read      bool
	// inForce is nil until a policy can admit somebody.
	inForce atomic.Pointer[authz.Policy]
	// wanted has a value when the assembler has come or gone.
	wanted chan struct{}
}

// inForce is a policy, which may be nil, with its workload clusters.
type inForce struct {
	policy   *authz.Policy
	clusters live.Clusters
}

// resources returns those that count. The caller holds the mutex.
func (p *policySource) resources() []*live.Object {
	if p.assembler == nil || !p.read {
		return nil
	}
	return p.objects
}

// choosePolicy returns the policy that the files and the resources make, or nil.
// At a start that needs the Guards. A reload that first asks for resources
// leaves the files alone in force meanwhile, as they were before.
func (s *server) choosePolicy() inForce {
	p := &s.policies
	switch {
	case p.assembler != nil && p.read:
		assembly := p.assembler.Assemble(p.objects)
		problems := assembly.Problems()
		s.metrics.rejected.Set(float64(len(problems)))
		if len(problems) > 0 && assembly.Policy != p.inForce.Load() {
			s.Logger.Warn("some resources are not in force; `gatehouse check --live` lists them", "count", len(problems), "first", problems[0])
		}
		return inForce{assembly.Policy, assembly.Clusters}
	case p.assembler != nil && p.inForce.Load() == nil:
		return inForce{clusters: p.files.clusters}
	}
	s.metrics.rejected.Set(0)
	return p.files
}

// followResources follows them for as long as the files ask for that, until ctx ends.
func (s *server) followResources(ctx context.Context) {
	var stop func()
	for {
		s.policies.mu.Lock()
		wanted := s.policies.assembler != nil
		s.policies.mu.Unlock()
		if wanted && stop == nil {
			stop = s.startFollowing(ctx)
		}
		if stop != nil && (!wanted || ctx.Err() != nil) {
			stop()
			stop = nil
		}
		if ctx.Err() != nil {
			return
		}
		select {
		case <-ctx.Done():
		case <-s.policies.wanted:
		}
	}
}

func (s *server) startFollowing(ctx context.Context) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var follower sync.WaitGroup
	var refusedSince time.Time
	reported := false
	follower.Go(func() {
		live.Follow(ctx, s.backend.client, func(objects []*live.Object, read bool, err error) {
			if err != nil && !reported {
				s.Logger.Warn("cannot follow the cluster's resources; trying again", "error", err)
			}
			reported = err != nil
			if !isRefusal(err) {
				refusedSince = time.Time{}
			} else if refusedSince.IsZero() {
				refusedSince = time.Now()
			}
			// Requests would still be served, while the removal of a member went unseen.
			if !refusedSince.IsZero() && time.Since(refusedSince) > refusalPatience {
				objects = slices.DeleteFunc(objects, func(o *live.Object) bool { return o.GetKind() == "Tenant" || o.GetKind() == "TenantSet" })
			}
			s.takeResources(objects, read)
		})
	})
	return func() {
		cancel()
		follower.Wait()
		s.takeResources(nil, false)
	}
}

func isRefusal(err error) bool {
	status, ok := errors.AsType[*apierrors.StatusError](err)
	return ok && (apierrors.IsForbidden(status) || apierrors.IsNotFound(status))
}

func (s *server) takeResources(objects []*live.Object, read bool) {
	p := &s.policies
	p.mu.Lock()
	defer p.mu.Unlock()
	p.objects, p.read = objects, read
	if !read {
		return
	}
	chosen := s.choosePolicy()
	if chosen.policy == p.inForce.Load() && maps.Equal(chosen.clusters, p.clusters) {
		// The next start must not take an edit that changed nothing for one that it missed.
		s.policyLog.record(chosen.policy, chosen.policy, p.resources(), "cluster")
		return
	}
	s.serveBy(chosen, "cluster", func(*proxy.Settings) {})
}

// serveBy puts a policy in force together with a change of the other settings.
// The caller holds the policies' mutex.
func (s *server) serveBy(next inForce, origin string, change func(*proxy.Settings)) {
	p := &s.policies
	if next.policy != nil {
		before := p.inForce.Swap(next.policy)
		s.policyLog.record(before, next.policy, p.resources(), origin)
		if before != nil {
			s.policyLog.recordClusters(p.clusters, next.clusters, origin)
		}
	}
	p.clusters = next.clusters
	clusters := s.workloads.configure(s.current.Load().spec.WorkloadClusters, next.clusters)
	s.configure(func(settings *proxy.Settings) {
		change(settings)
		settings.Policy, settings.Clusters = next.policy, clusters
	})
	s.desk.Recheck()
}
