package install

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/config"
)

// DefaultName is the instance, and the upstream user, where none is named.
const DefaultName = "gatehouse"

// publicURLAnnotation, on the ClusterRole of Gatehouse's credential, tells
// whose installation an instance is.
const publicURLAnnotation = "gatehouse.dev/public-url"

type object = unstructured.Unstructured

// Plan is everything that one configuration needs in the cluster.
type Plan struct {
	instance       string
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
	options := manifestOptions(spec)
	p := &Plan{instance: options.Instance, stateNamespace: options.StateNamespace, namespaces: policy.Namespaces(), tenants: policy.Tenants()}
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
		o, err := untyped(typed)
		if err != nil {
			return nil, err
		}
		if spec.PublicURL != "" && describe(o) == "ClusterRole "+ownName(p.instance) {
			annotate(o, publicURLAnnotation, spec.PublicURL)
		}
		p.objects = append(p.objects, o)
	}
	return p, nil
}

func manifestOptions(spec config.GatewaySpec) authz.ManifestOptions {
	options := authz.ManifestOptions{
		Instance:          cmp.Or(spec.RBAC.Instance, DefaultName),
		Subject:           subject(spec.RBAC),
		ConcurrencyShares: int32(spec.RBAC.ConcurrencyShares),
		TokenReviews:      slices.ContainsFunc(spec.Sources, func(s config.Source) bool { return s.ServiceAccounts != nil }),
	}
	if spec.StateIsUpstream() {
		options.StateNamespace = spec.State.Namespace
	}
	return options
}

func subject(names config.RBAC) rbacv1.Subject {
	if namespace, name, ok := strings.Cut(names.ServiceAccount, "/"); ok {
		return rbacv1.Subject{Kind: rbacv1.ServiceAccountKind, Namespace: namespace, Name: name}
	}
	return rbacv1.Subject{APIGroup: rbacv1.GroupName, Kind: rbacv1.UserKind, Name: cmp.Or(names.User, DefaultName)}
}

// ownName is that of the ClusterRole, and its binding, for Gatehouse's credential.
func ownName(instance string) string { return cmp.Or(instance, DefaultName) + ":proxy" }

func untyped(typed runtime.Object) (*object, error) {
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(typed)
	if err != nil {
		return nil, fmt.Errorf("encode a %T: %w", typed, err)
	}
	delete(fields, "status")
	return &object{Object: fields}, nil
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
			return fmt.Errorf("encode %s: %w", describe(o), err)
		}
		if _, err := fmt.Fprintf(w, "---\n%s", text); err != nil {
			return err
		}
	}
	return nil
}

// describe names an object for people, and uniquely.
func describe(o *object) string {
	if o.GetNamespace() == "" {
		return o.GetKind() + " " + o.GetName()
	}
	return o.GetKind() + " " + o.GetNamespace() + "/" + o.GetName()
}
