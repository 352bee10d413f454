package install

import (
	"fmt"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/kube/manifest"
	"gatehouse.dev/gatehouse/internal/kube/rbacname"
	"gatehouse.dev/gatehouse/internal/recent"
)

// publicURLAnnotation, on the ClusterRole of Gatehouse's credential, tells
// whose installation an instance is.
const publicURLAnnotation = "gatehouse.dev/public-url"

type object = unstructured.Unstructured

// Plan is everything that one configuration needs in the cluster. A plan and
// those made from it are not for concurrent use.
type Plan struct {
	instance    rbacname.Instance
	options     authz.ManifestOptions
	identity    config.RBAC
	fromCluster bool
	// policy gives the baselines. It is the files' alone, unless the plan is live.
	policy *authz.Policy
	// namespaces are created if they are missing. fileNamespaces are those that the files need.
	namespaces, fileNamespaces []string
	// own are the namespaces of Gatehouse's state and of its credentials.
	own     []string
	tenants []string
	objects []*wanted
	// live says that objects has all of the live instance, and so prunes it.
	live bool
	// setMarks are the owner marks of the sets whose tenants are all known.
	setMarks []string
	// holds are put on the tenants' roles and bindings.
	holds bool
	// mark is the Lease by which a server tells a lost state from a new one.
	// Like a namespace, it is created and then left alone.
	mark   *object
	memory *memory
}

// wanted is an object of a plan, with what is asked of it in every pass.
type wanted struct {
	*object
	description, namespace, tenant, roleRef string
	isRole                                  bool
}

// memory lets the controller's passes cost little more than what has changed.
type memory struct {
	kinds     Kinds
	converted recent.Map[objectName, conversion]
	marks     recent.Map[*object, markedNamespace]
	// matching has the installed object that was last found to be as wanted.
	matching recent.Map[*wanted, *object]
	settled  recent.Map[string, settledBaseline]
	retries  retries
	marked   bool
}

type objectName struct{ kind, namespace, name string }

type conversion struct {
	typed authz.Object
	*wanted
}

// NewPlan works offline, for the instance and the identity in spec.RBAC.
func NewPlan(spec config.GatewaySpec, policy *authz.Policy) (*Plan, error) {
	return newPlan(spec, policy, false)
}

// NewHeldPlan is NewPlan for the controller, which is there to release its holds.
func NewHeldPlan(spec config.GatewaySpec, policy *authz.Policy) (*Plan, error) {
	return newPlan(spec, policy, true)
}

func newPlan(spec config.GatewaySpec, policy *authz.Policy, holds bool) (*Plan, error) {
	options := manifest.Options(spec)
	p := &Plan{
		instance: rbacname.Instance(options.Instance), options: options, identity: spec.RBAC, fromCluster: spec.Policy.FromCluster,
		policy: policy, namespaces: policy.Namespaces(), tenants: policy.Tenants(), holds: holds, memory: &memory{},
	}
	if home := options.Subject.Namespace; slices.Contains(p.namespaces, home) {
		return nil, fmt.Errorf("a tenant works in the namespace %q, and could take Gatehouse's ServiceAccount there; keep the two in different namespaces", home)
	}
	p.own = slices.DeleteFunc([]string{options.StateNamespace, spec.WorkloadClusters.CredentialNamespace}, func(name string) bool { return name == "" })
	p.namespaces = p.withOwn(p.namespaces)
	p.fileNamespaces = p.namespaces
	if p.fromCluster {
		objects, err := definitions()
		if err != nil {
			return nil, fmt.Errorf("read the built-in CustomResourceDefinitions: %w", err)
		}
		for _, o := range objects {
			p.objects = append(p.objects, &wanted{object: o, description: manifest.Describe(o)})
		}
	}
	objects := policy.Manifests(options)
	if options.StateNamespace != "" {
		p.mark = markObject(options.StateNamespace)
		objects = append(objects, markRBAC(options)...)
	}
	for _, typed := range objects {
		w, err := p.convert(p.instance, typed)
		if err != nil {
			return nil, err
		}
		if spec.PublicURL != "" && w.description == "ClusterRole "+p.instance.Proxy() {
			annotate(w.object, publicURLAnnotation, spec.PublicURL)
		}
		if policy.Cluster() != "" && w.description == "ClusterRole "+p.instance.Proxy() {
			annotate(w.object, clusterAnnotation, policy.Cluster())
		}
		p.objects = append(p.objects, w)
	}
	return p, nil
}

// WithLive returns the plan with all that a policy needs, which has the
// cluster's resources and namespaces as well as the files.
func (p *Plan) WithLive(policy *authz.Policy) (*Plan, error) {
	next := *p
	next.live, next.policy, next.objects = true, policy, slices.Clone(p.objects)
	objects := policy.LiveManifests(p.options)
	createNamespaces := p.instance.Live().CreateNamespaces()
	hasSelfService := slices.ContainsFunc(objects, func(o authz.Object) bool { return o.GetName() == createNamespaces })
	if hasSelfService {
		objects = append(objects, probeRBAC(p.options)...)
	}
	defer p.memory.converted.Turn()
	for _, typed := range objects {
		name := objectName{typed.GetObjectKind().GroupVersionKind().Kind, typed.GetNamespace(), typed.GetName()}
		known, _ := p.memory.converted.Last(name)
		if known.typed != typed && !reflect.DeepEqual(known.typed, typed) {
			w, err := p.convert(p.instance.Live(), typed)
			if err != nil {
				return nil, err
			}
			known.wanted = w
		}
		p.memory.converted.Keep(name, conversion{typed, known.wanted})
		next.objects = append(next.objects, known.wanted)
	}
	return &next, nil
}

// Creating returns the plan with other tenants' namespaces to create. What it
// needs in a namespace that is missing then waits.
func (p *Plan) Creating(namespaces []string) *Plan {
	next := *p
	next.namespaces = p.withOwn(namespaces)
	return &next
}

func (p *Plan) withOwn(namespaces []string) []string {
	namespaces = slices.Clip(namespaces)
	for _, name := range p.own {
		if !slices.Contains(namespaces, name) {
			namespaces = append(namespaces, name)
		}
	}
	return namespaces
}

// WithSets returns the plan with the UIDs of the TenantSet resources that could
// be read. A tenant that such a set no longer makes loses its namespaces for good.
func (p *Plan) WithSets(uids []string) *Plan {
	next := *p
	next.setMarks = uids
	return &next
}

// Emptied returns the plan that prunes all of the instance's objects.
func (p *Plan) Emptied() *Plan {
	next := *p
	next.objects, next.namespaces, next.tenants = nil, nil, nil
	return &next
}

// Size counts the objects that the plan needs, with the namespaces and their baselines.
func (p *Plan) Size() int {
	size := len(p.objects) + len(p.namespaces)
	for _, baselines := range p.policy.Baselines() {
		for _, baseline := range baselines {
			size += len(baseline.Objects)
		}
	}
	return size
}

// Instance is the installation's name.
func (p *Plan) Instance() string { return string(p.instance) }

func (p *Plan) convert(instance rbacname.Instance, typed authz.Object) (*wanted, error) {
	o, err := manifest.Untyped(typed)
	if err != nil {
		return nil, err
	}
	w := &wanted{object: o, description: manifest.Describe(o), namespace: o.GetNamespace(), isRole: o.GetKind() == "Role" || o.GetKind() == "ClusterRole"}
	w.roleRef, _, _ = unstructured.NestedString(o.Object, "roleRef", "name")
	if tenant, ok := instance.TenantOf(o.GetName()); ok {
		w.tenant = tenant
	}
	if p.holds && w.tenant != "" && w.namespace != "" {
		o.SetFinalizers([]string{holdFinalizer})
	}
	return w, nil
}

// Kinds finds resources, and shares what it has found with the plan.
func (p *Plan) Kinds() *Kinds { return &p.memory.kinds }

// A namespace carries no instance label, so that nothing prunes it.
func namespaceObject(name string) *object {
	return &object{Object: map[string]any{"apiVersion": "v1", "kind": "Namespace", "metadata": map[string]any{"name": name}}}
}

func describeNamespace(name string) string { return manifest.DescribeName("Namespace", "", name) }

func annotate(o *object, key, value string) {
	_ = unstructured.SetNestedField(o.Object, value, "metadata", "annotations", key) // fails only where metadata is no map
}
