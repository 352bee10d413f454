package authz

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/internal/kube/nsmark"
	"gatehouse.dev/gatehouse/internal/kube/rbacname"
)

// This file is for the requests about a Namespace that Gatehouse answers itself.

// StandIn is for a request that Decide has denied, but that tools send on their
// way to a namespace: a create or an apply of one that the caller has or may
// make, or any request within one that it has yet to make. It returns the grant
// that such a request counts against, or nil. That grant does not give the
// request, which must not be forwarded.
func (p *Policy) StandIn(id *authn.Identity, req Request, now time.Time) *Grant {
	req = req.normalized()
	if req.Impersonating || req.Resource == "" {
		return nil
	}
	wholeNamespace := isNamespaces(req.APIGroup, req.Resource) && req.Subresource == ""
	for _, m := range p.Memberships(id, now) {
		t := m.Grant.tenant
		mayNameOwn := wholeNamespace && req.Verb == "create" && len(t.namespaces) > 0
		patchesOwn := wholeNamespace && req.Verb == "patch" && t.namespaces.has(req.Name) && !p.hidesNamespace(t, req)
		yetToMake := t.mayMake(req.Namespace) && !t.namespaces.has(req.Namespace)
		if !t.suspended && (mayNameOwn || patchesOwn || yetToMake) {
			return m.Grant
		}
	}
	return nil
}

// hidesNamespace reports whether a guard keeps a tenant from reading the
// Namespace, which the answer to a patch would show.
func (p *Policy) hidesNamespace(t *tenant, req Request) bool {
	req.Verb, req.MayCreate = "get", false
	return p.prohibition(t, &req) != nil
}

// Has reports whether a namespace is within one of id's confined grants.
func (p *Policy) Has(id *authn.Identity, namespace string, now time.Time) bool {
	return slices.ContainsFunc(p.Memberships(id, now), func(m Membership) bool { return m.Grant.tenant.namespaces.has(namespace) })
}

// ErrNotSelfService is NewNamespace's error for a name that id cannot make.
var ErrNotSelfService = errors.New("the name is not for self-service")

// Creation is a Namespace that a member may make.
type Creation struct {
	// Namespace is what to send: the caller's name, labels and annotations,
	// with the baseline's labels and the marks of a pending namespace.
	Namespace *corev1.Namespace
	// Grant is the member's, and Creator the same with the right to create it.
	Grant, Creator *Grant
	// Max is how many namespaces the tenant's members may have made.
	Max int
}

// NewNamespace judges a Namespace that id wants to create.
func (p *Policy) NewNamespace(ctx context.Context, id *authn.Identity, wanted *corev1.Namespace, now time.Time) (*Creation, error) {
	req := Request{Verb: "create", APIVersion: "v1", Resource: "namespaces", Name: wanted.Name}.normalized()
	d := p.decideSelfService(p.Memberships(id, now), &req)
	if d.Verdict != Allow || wanted.Name == "" {
		return nil, ErrNotSelfService
	}
	// Prefixes do not overlap, so every option is of one tenant, with the same guards.
	o := &d.Options[0]
	t := o.Grant.tenant
	if err := t.checkNewNamespace(wanted); err != nil {
		return nil, err
	}

	made := &corev1.Namespace{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Namespace"}}
	made.Name, made.Labels, made.Annotations = wanted.Name, map[string]string{}, map[string]string{}
	maps.Copy(made.Labels, wanted.Labels)
	maps.Copy(made.Annotations, wanted.Annotations)
	if t.baseline != nil {
		maps.Copy(made.Labels, t.baseline.Labels)
	}
	made.Labels[nameLabel], made.Labels[nsmark.TenantLabel] = made.Name, t.name
	made.Annotations[nsmark.OwnerAnnotation] = strings.Join(p.owners[t.name], ",")
	made.Annotations[nsmark.PendingAnnotation] = "true"

	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(made)
	if err != nil {
		return nil, err
	}
	if err := o.Admit(ctx, Write{Caller: id, Request: req, Object: &unstructured.Unstructured{Object: fields}}); err != nil {
		return nil, err
	}
	creator := *o.Grant
	creator.identity.Groups = append(slices.Clip(creator.identity.Groups), rbacname.SelfServiceGroup)
	return &Creation{Namespace: made, Grant: o.Grant, Creator: &creator, Max: t.selfService.Max}, nil
}

// Prefixes returns the self-service names that id may use, for a message.
func (p *Policy) Prefixes(id *authn.Identity, now time.Time) []string {
	var prefixes []string
	for _, m := range p.Memberships(id, now) {
		switch t := m.Grant.tenant; {
		case t.selfService == nil:
		case t.allows(t.selfService.Prefix + all):
			prefixes = append(prefixes, t.selfService.Prefix+all)
		default:
			prefixes = append(prefixes, fmt.Sprintf("%s%s within %s", t.selfService.Prefix, all, brief(t.only)))
		}
	}
	return newSet(prefixes)
}

// checkNewNamespace refuses what could steer Pod Security, a webhook or
// another tenant's selector, or tie the Namespace to something else.
func (t *tenant) checkNewNamespace(wanted *corev1.Namespace) error {
	for _, key := range slices.Sorted(maps.Keys(wanted.Labels)) {
		value := wanted.Labels[key]
		asInBaseline := t.baseline != nil && value != "" && t.baseline.Labels[key] == value
		if !asInBaseline && !nsmark.IsToolsLabel(wanted.Name, key, value) && !slices.Contains(t.selfService.Labels, key) {
			return fmt.Errorf("the members of tenant %q cannot set the label %q; leave it out, or an administrator can put it in the baseline or under selfService.labels", t.name, key)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(wanted.Annotations)) {
		if !nsmark.IsToolsAnnotation(key) && !slices.Contains(t.selfService.Annotations, key) {
			return fmt.Errorf("the members of tenant %q cannot set the annotation %q; leave it out, or an administrator can list it under selfService.annotations", t.name, key)
		}
	}
	ownFinalizers := slices.ContainsFunc(wanted.Spec.Finalizers, func(name corev1.FinalizerName) bool { return name != corev1.FinalizerKubernetes })
	if ownFinalizers || len(wanted.Finalizers) > 0 || len(wanted.OwnerReferences) > 0 {
		return errors.New("a self-service namespace has no finalizers or ownerReferences; leave them out")
	}
	return nil
}
