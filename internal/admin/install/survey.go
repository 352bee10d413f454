package install

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/kube"
	"gatehouse.dev/gatehouse/internal/kube/cluster"
	"gatehouse.dev/gatehouse/internal/kube/manifest"
	"gatehouse.dev/gatehouse/internal/kube/nsmark"
	"gatehouse.dev/gatehouse/internal/kube/rbacname"
	"gatehouse.dev/gatehouse/internal/state"
)

// Survey is a plan set beside what one cluster holds, so that a command can
// judge what would be removed before anything is.
type Survey struct {
	plan       *Plan
	client     *kube.Client
	view       View
	installed  map[string]*object
	namespaces map[string]*object
	unwanted   map[string]*object

	mu sync.Mutex
	// changedNamespaces are those that Apply has made or patched.
	changedNamespaces map[string]*object
	// readings keeps one pass from listing a kind for every namespace.
	readings map[Selection]func() (map[string]*object, error)
}

// Survey reads the instance's objects, and changes nothing.
func (p *Plan) Survey(ctx context.Context, client *kube.Client, view View) (*Survey, error) {
	s := &Survey{
		plan: p, client: client, view: view, installed: make(map[string]*object, len(p.objects)),
		changedNamespaces: map[string]*object{}, readings: map[Selection]func() (map[string]*object, error){},
	}
	for _, selection := range managedSelections(p.instance) {
		found, err := view.Read(ctx, selection)
		if err != nil {
			return nil, err
		}
		maps.Copy(s.installed, found)
	}
	var err error
	s.namespaces, err = view.Read(ctx, AllNamespaces())
	if err != nil {
		return nil, err
	}
	s.unwanted = maps.Clone(s.installed)
	for _, w := range p.objects {
		delete(s.unwanted, w.description)
	}
	maps.DeleteFunc(s.unwanted, func(_ string, o *object) bool { return !s.mayPrune(o) })

	if p.fromCluster {
		found, err := view.Read(ctx, installedDefinitions())
		if err != nil {
			return nil, err
		}
		maps.Copy(s.installed, found)
	}
	return s, nil
}

func (s *Survey) mayPrune(o *object) bool {
	// The label alone could have been copied along with an object.
	if s.plan.instance.Owns(o.GetName()) {
		return true
	}
	// The controller may be halfway through a new namespace.
	namespace := s.namespace(o.GetNamespace())
	halfMade := !s.plan.holds && namespace != nil && nsmark.Pending(cluster.Summarize(namespace))
	return s.plan.live && s.plan.instance.Live().Owns(o.GetName()) && !halfMade
}

// namespace returns the newest version that is known, or nil.
func (s *Survey) namespace(name string) *object {
	s.mu.Lock()
	defer s.mu.Unlock()
	description := describeNamespace(name)
	return cmp.Or(s.changedNamespaces[description], s.namespaces[description])
}

func (s *Survey) noteNamespace(namespace *object) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.changedNamespaces[manifest.Describe(namespace)] = namespace
}

func (s *Survey) allNamespaces() map[string]*object {
	if len(s.changedNamespaces) == 0 {
		return s.namespaces
	}
	all := maps.Clone(s.namespaces)
	maps.Copy(all, s.changedNamespaces)
	return all
}

// markedNamespace is what every pass asks of a Namespace.
type markedNamespace struct {
	name, tenant         string
	pending, hasBaseline bool
}

// marksOf reads each version of a Namespace once. It is not for concurrent use.
func (s *Survey) marksOf(namespace *object) markedNamespace {
	return s.plan.memory.marks.Get(namespace, func() markedNamespace {
		marks := markedNamespace{name: namespace.GetName()}
		marks.tenant, _, _ = unstructured.NestedString(namespace.Object, "metadata", "labels", nsmark.TenantLabel)
		_, marks.pending, _ = unstructured.NestedString(namespace.Object, "metadata", "annotations", nsmark.PendingAnnotation)
		record, _, _ := unstructured.NestedString(namespace.Object, "metadata", "annotations", baselineKey)
		marks.hasBaseline = record != ""
		return marks
	})
}

// read asks the view once for each selection.
func (s *Survey) read(ctx context.Context, selection Selection) (map[string]*object, error) {
	s.mu.Lock()
	reading := s.readings[selection]
	if reading == nil {
		reading = sync.OnceValues(func() (map[string]*object, error) { return s.view.Read(ctx, selection) })
		s.readings[selection] = reading
	}
	s.mu.Unlock()
	return reading()
}

// Identity returns whom Apply lets act as Gatehouse.
func (s *Survey) Identity() config.RBAC { return s.plan.identity }

// LostState returns an error if the state's namespace has lost its keys. It
// keeps a namespace that Apply made again from passing for a repair.
func (s *Survey) LostState(ctx context.Context) error {
	if s.plan.options.StateNamespace == "" {
		return nil
	}
	err := state.OpenNamespace(s.client, s.plan.options.StateNamespace).Marked().Verify(ctx)
	if errors.Is(err, state.ErrLost) {
		return err
	}
	return nil
}

// Prunes reports whether Apply would delete anything.
func (s *Survey) Prunes() bool { return len(s.unwanted) > 0 }

// Tenants divides the tenants that have objects in the cluster by whether they
// keep any. A passthrough tenant has no objects of its own.
func (s *Survey) Tenants() (kept, removed []string) {
	keeps := map[string]bool{}
	for description, o := range s.installed {
		for _, instance := range []rbacname.Instance{s.plan.instance, s.plan.instance.Live()} {
			if name, ok := instance.TenantOf(o.GetName()); ok {
				keeps[name] = keeps[name] || s.unwanted[description] == nil || slices.Contains(s.plan.tenants, name)
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(keeps)) {
		if keeps[name] {
			kept = append(kept, name)
		} else {
			removed = append(removed, name)
		}
	}
	return kept, removed
}

// RemovesLastTenant reports whether the cluster has tenants, passthrough ones
// included, and would be left with none.
func (s *Survey) RemovesLastTenant() bool {
	had, keeps := false, len(s.plan.tenants) > 0
	for _, instance := range []rbacname.Instance{s.plan.instance, s.plan.instance.Live()} {
		sharedByAllTenants := "ClusterRole " + instance.APIServices()
		had = had || s.installed[sharedByAllTenants] != nil
		keeps = keeps || (s.installed[sharedByAllTenants] != nil && s.unwanted[sharedByAllTenants] == nil)
	}
	return had && !keeps
}

// InstalledFor returns the publicURL of the Gateway that was last applied, if it had one.
func (s *Survey) InstalledFor() string {
	own := s.installed["ClusterRole "+s.plan.instance.Proxy()]
	if own == nil {
		return ""
	}
	return own.GetAnnotations()[publicURLAnnotation]
}

// InstalledAs returns whether the instance is installed, and as which workload
// cluster. The name is empty in an installation's management cluster.
func (s *Survey) InstalledAs() (name string, installed bool) {
	own := s.installed["ClusterRole "+s.plan.instance.Proxy()]
	if own == nil {
		return "", false
	}
	return own.GetAnnotations()[clusterAnnotation], true
}
