package server

import (
	"context"
	"maps"
	"sync"
	"sync/atomic"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/live"
	"gatehouse.dev/gatehouse/proxy"
)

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
	// stale says that the resources in it may have changed unseen.
	stale atomic.Bool
	// wanted has a value when the assembler has come or gone.
	wanted chan struct{}
}

// inForce is a policy, which may be nil, with its workload clusters and the resources that it was made from.
type inForce struct {
	policy    *authz.Policy
	clusters  live.Clusters
	resources []live.Outcome
}

// withStaleness takes a policy or nil. The audit log goes by the one without, since an outage changes no tenant.
func (p *policySource) withStaleness(policy *authz.Policy) *authz.Policy {
	if policy == nil {
		return nil
	}
	return policy.WithStaleResources(p.stale.Load())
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
		return inForce{assembly.Policy, assembly.Clusters, assembly.Outcomes}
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
	reported := false
	follower.Go(func() {
		live.Follow(ctx, s.backend.client, func(reading live.Reading) {
			if reading.Err != nil && !reported {
				s.Logger.Warn("cannot follow the cluster's resources; trying again", "error", reading.Err)
			}
			reported = reading.Err != nil
			s.takeResources(reading)
		})
	})
	return func() {
		cancel()
		follower.Wait()
		s.takeResources(live.Reading{})
	}
}

func (s *server) takeResources(reading live.Reading) {
	p := &s.policies
	p.mu.Lock()
	defer p.mu.Unlock()
	p.objects, p.read = reading.Objects, reading.Whole
	setFlag(s.metrics.resourcesReadable, reading.Err == nil)
	wasStale := p.stale.Swap(reading.Stale)
	if !reading.Whole {
		return
	}
	if reading.Stale && !wasStale {
		s.Logger.Error("the cluster's resources are stale; the members of their tenants get 503 until they can be read", "error", reading.Err)
	}
	chosen := s.choosePolicy()
	if chosen.policy == p.inForce.Load() && maps.Equal(chosen.clusters, p.clusters) && reading.Stale == wasStale {
		// The next start must not take an edit that changed nothing for one that it missed.
		s.policyLog.record(chosen.policy, chosen.policy, chosen.resources, "cluster")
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
		s.policyLog.record(before, next.policy, next.resources, origin)
		if before != nil {
			s.policyLog.recordClusters(p.clusters, next.clusters, origin)
		}
	}
	p.clusters = next.clusters
	clusters := s.workloads.configure(s.current.Load().spec.WorkloadClusters, next.clusters)
	s.configure(func(settings *proxy.Settings) {
		change(settings)
		settings.Policy, settings.Clusters = p.withStaleness(next.policy), clusters
	})
	s.desk.Recheck()
}
