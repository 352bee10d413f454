package install

import (
	"fmt"
	"io"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/kube/manifest"
)

// publicURLAnnotation, on the ClusterRole of Gatehouse's credential, tells
// whose installation an instance is.
const publicURLAnnotation = "gatehouse.dev/public-url"

type object = unstructured.Unstructured

// Plan is everything that one configuration needs in the cluster.
type Plan struct {
	instance       string
	identity       config.RBAC
	stateNamespace string
	namespaces     []string
	tenants        []string
	objects        []*object
	// mark is the Lease by which a server tells a lost state from a new one.
	// Like a namespace, it is created and then left alone.
	mark *object
}

// NewPlan works offline, for the instance and the identity in spec.RBAC.
func NewPlan(spec config.GatewaySpec, policy *authz.Policy) (*Plan, error) {
	options := manifest.Options(spec)
	p := &Plan{
		instance: options.Instance, identity: spec.RBAC, stateNamespace: options.StateNamespace,
		namespaces: policy.Namespaces(), tenants: policy.Tenants(),
	}
	if home := options.Subject.Namespace; slices.Contains(p.namespaces, home) {
		return nil, fmt.Errorf("a tenant works in the namespace %q, and could take Gatehouse's ServiceAccount there; keep the two in different namespaces", home)
	}
	if state := options.StateNamespace; state != "" && !slices.Contains(p.namespaces, state) {
		p.namespaces = append(p.namespaces, state)
	}
	objects := policy.Manifests(options)
	if p.stateNamespace != "" {
		p.mark = markObject(p.stateNamespace)
		objects = append(objects, markRBAC(options)...)
	}
	for _, typed := range objects {
		o, err := manifest.Untyped(typed)
		if err != nil {
			return nil, err
		}
		if spec.PublicURL != "" && manifest.Describe(o) == "ClusterRole "+manifest.OwnName(p.instance) {
			annotate(o, publicURLAnnotation, spec.PublicURL)
		}
		p.objects = append(p.objects, o)
	}
	return p, nil
}

// A namespace carries no instance label, so that nothing prunes it.
func namespaceObject(name string) *object {
	return &object{Object: map[string]any{"apiVersion": "v1", "kind": "Namespace", "metadata": map[string]any{"name": name}}}
}

func annotate(o *object, key, value string) {
	_ = unstructured.SetNestedField(o.Object, value, "metadata", "annotations", key) // fails only where metadata is no map
}

// unprunable returns a copy that Argo CD, Flux and Helm leave in the cluster
// when it is gone from their source.
func unprunable(o *object) *object {
	o = o.DeepCopy()
	annotate(o, "argocd.argoproj.io/sync-options", "Prune=false,Delete=false")
	annotate(o, "kustomize.toolkit.fluxcd.io/prune", "disabled")
	annotate(o, "helm.sh/resource-policy", "keep")
	return o
}

// WriteYAML writes the objects in an order that kubectl can apply.
func (p *Plan) WriteYAML(w io.Writer, withNamespaces bool) error {
	var objects []*object
	if withNamespaces {
		for _, name := range p.namespaces {
			objects = append(objects, unprunable(namespaceObject(name)))
		}
	}
	if p.mark != nil {
		objects = append(objects, unprunable(p.mark))
	}
	for _, o := range append(objects, p.objects...) {
		text, err := yaml.Marshal(o.Object)
		if err != nil {
			return fmt.Errorf("encode %s: %w", manifest.Describe(o), err)
		}
		if _, err := fmt.Fprintf(w, "---\n%s", text); err != nil {
			return err
		}
	}
	return nil
}
