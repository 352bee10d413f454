package install

import (
	"context"
	"errors"
	"maps"
	"slices"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/kube"
	"gatehouse.dev/gatehouse/internal/kube/manifest"
	"gatehouse.dev/gatehouse/internal/kube/rbacname"
	"gatehouse.dev/gatehouse/internal/state"
)

// Survey is a plan set beside what one cluster holds, so that a command can
// judge what would be removed before anything is.
type Survey struct {
	plan       *Plan
	client     *kube.Client
	installed  map[string]*object
	namespaces map[string]*object
	unwanted   map[string]*object
}

// Survey reads the instance's objects, and changes nothing.
func (p *Plan) Survey(ctx context.Context, client *kube.Client) (*Survey, error) {
	installed, err := manifest.List(ctx, client, authz.InstanceLabel+"="+p.instance, managedCollections()...)
	if err != nil {
		return nil, err
	}
	namespaces, err := manifest.List(ctx, client, "", "/api/v1/namespaces")
	if err != nil {
		return nil, err
	}
	unwanted := maps.Clone(installed)
	for _, o := range p.objects {
		delete(unwanted, manifest.Describe(o))
	}
	// The label alone could have been copied along with an object.
	maps.DeleteFunc(unwanted, func(_ string, o *object) bool {
		return !rbacname.Instance(p.instance).Owns(o.GetName())
	})
	return &Survey{plan: p, client: client, installed: installed, namespaces: namespaces, unwanted: unwanted}, nil
}

// Identity returns whom Apply lets act as Gatehouse.
func (s *Survey) Identity() config.RBAC { return s.plan.identity }

// LostState returns an error if the state's namespace has lost its keys. It
// keeps a namespace that Apply made again from passing for a repair.
func (s *Survey) LostState(ctx context.Context) error {
	if s.plan.stateNamespace == "" {
		return nil
	}
	err := state.OpenNamespace(s.client, s.plan.stateNamespace).Marked().Verify(ctx)
	if errors.Is(err, state.ErrLost) {
		return err
	}
	return nil
}

// Prunes reports whether Apply would delete anything.
func (s *Survey) Prunes() bool { return len(s.unwanted) > 0 }

// Tenants divides the tenants that have objects in the cluster by whether the
// configuration has them. A passthrough tenant has no objects of its own.
func (s *Survey) Tenants() (kept, removed []string) {
	found := map[string]bool{}
	for _, o := range s.installed {
		if name, ok := rbacname.Instance(s.plan.instance).TenantOf(o.GetName()); ok {
			found[name] = true
		}
	}
	for _, name := range slices.Sorted(maps.Keys(found)) {
		if slices.Contains(s.plan.tenants, name) {
			kept = append(kept, name)
		} else {
			removed = append(removed, name)
		}
	}
	return kept, removed
}

// RemovesLastTenant reports whether the cluster has tenants, passthrough ones
// included, and the configuration has none.
func (s *Survey) RemovesLastTenant() bool {
	sharedByAllTenants := "ClusterRole " + rbacname.Instance(s.plan.instance).APIServices()
	return len(s.plan.tenants) == 0 && s.installed[sharedByAllTenants] != nil
}

// InstalledFor returns the publicURL of the Gateway that was last applied, if it had one.
func (s *Survey) InstalledFor() string {
	own := s.installed["ClusterRole "+manifest.OwnName(s.plan.instance)]
	if own == nil {
		return ""
	}
	return own.GetAnnotations()[publicURLAnnotation]
}
