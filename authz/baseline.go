package authz

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation"

	"gatehouse.dev/gatehouse/internal/kube/nsmark"
	"gatehouse.dev/gatehouse/internal/kube/podsecurity"
)

// TenantBaseline is one tenant's Baseline, with the quota among the objects.
// The caller must not change it.
type TenantBaseline struct {
	Tenant  string
	Labels  map[string]string
	Objects []*unstructured.Unstructured
}

// Baselines returns, by namespace, the baselines of the tenants that have it.
// Where two disagree, the earlier counts.
func (p *Policy) Baselines() map[string][]*TenantBaseline { return p.baselines }

// baselinesByNamespace puts a tenant that lists or has made a namespace before
// those that only select it.
func baselinesByNamespace(tenants []*tenant) map[string][]*TenantBaseline {
	baselines := map[string][]*TenantBaseline{}
	for _, first := range []bool{true, false} {
		for _, t := range tenants {
			if t.baseline == nil {
				continue
			}
			for _, namespace := range t.namespaces {
				isOwn := t.listed.has(namespace) || t.owned.has(namespace)
				if isOwn == first {
					baselines[namespace] = append(baselines[namespace], t.baseline)
				}
			}
		}
	}
	return baselines
}

func (c *tenantCompiler) setBaseline() {
	written := c.spec.Baseline
	if written == nil {
		return
	}
	b := &TenantBaseline{Tenant: c.tenant.name, Labels: written.Labels}
	for _, key := range slices.Sorted(maps.Keys(written.Labels)) {
		if fault := baselineLabelFault(key, written.Labels[key]); fault != "" {
			c.problems.Addf(written.Position.At("labels"), "the baseline's label %s %s", key, fault)
		}
	}
	if len(written.Quota) > 0 {
		b.Objects = append(b.Objects, c.quota(written))
	}
	for i, text := range written.Objects {
		object := &unstructured.Unstructured{}
		fault := objectFault(text, object)
		isSame := func(other *unstructured.Unstructured) bool {
			return other.GroupVersionKind().GroupKind() == object.GroupVersionKind().GroupKind() && other.GetName() == object.GetName()
		}
		if fault == "" && slices.ContainsFunc(b.Objects, isSame) {
			fault = "has the kind and the name of an earlier one; keep one of them"
		}
		if fault != "" {
			c.problems.Addf(written.Position.At("objects"), "object %d of the baseline %s", i+1, fault)
			continue
		}
		b.Objects = append(b.Objects, object)
	}
	c.tenant.baseline = b
}

func baselineLabelFault(key, value string) string {
	faults := slices.Concat(validation.IsQualifiedName(key), validation.IsValidLabelValue(value))
	switch {
	case len(faults) > 0:
		return "is not valid: " + faults[0]
	case strings.HasPrefix(key, nsmark.Domain), key == nameLabel:
		return "is set by Gatehouse or Kubernetes; remove it"
	}
	return podsecurity.LabelFault(key, value)
}

func (c *tenantCompiler) quota(written *Baseline) *unstructured.Unstructured {
	for _, name := range slices.Sorted(maps.Keys(written.Quota)) {
		if _, err := resource.ParseQuantity(written.Quota[name]); err != nil {
			c.problems.Addf(written.Position.At("quota"), "the quota for %s is %q; write a quantity, such as 50, 500m or 8Gi", name, written.Quota[name])
		}
	}
	quota := &unstructured.Unstructured{}
	quota.SetAPIVersion("v1")
	quota.SetKind("ResourceQuota")
	quota.SetName("gatehouse-" + c.tenant.name)
	mustBeValid(unstructured.SetNestedStringMap(quota.Object, written.Quota, "spec", "hard"))
	return quota
}

// objectFault decodes text into object, and returns what is wrong with it.
func objectFault(text json.RawMessage, object *unstructured.Unstructured) string {
	err := object.UnmarshalJSON(text)
	_, _, labelsErr := unstructured.NestedStringMap(object.Object, "metadata", "labels")
	_, _, annotationsErr := unstructured.NestedStringMap(object.Object, "metadata", "annotations")
	switch {
	case err != nil, object.GroupVersionKind().Version == "", object.GetName() == "":
		return "needs an apiVersion, a kind and a metadata.name"
	case len(content.IsPathSegmentName(object.GetName())) > 0, len(validation.IsDNS1123Subdomain(strings.ToLower(strings.Replace(object.GetAPIVersion(), "/", ".", 1)))) > 0:
		return "has a name or an apiVersion that no object can have"
	case labelsErr != nil, annotationsErr != nil:
		return "has a label or an annotation that is not text; put its value in quotes"
	case object.GetNamespace() != "":
		return "names a namespace; remove that, since it goes into each of the tenant's"
	case object.GetLabels()[InstanceLabel] != "":
		return "has the label " + InstanceLabel + ", by which Gatehouse prunes its RBAC; remove it"
	}
	return ""
}

// CouldBePlural reports whether a resource's name fits a kind. A policy knows
// no plurals, so it guards a baseline's object under every name that does.
func CouldBePlural(resource, kind string) bool {
	// Without its last letter, as in networkpolicies.
	return len(resource) >= len(kind) && strings.EqualFold(resource[:len(kind)-1], kind[:len(kind)-1])
}

// touchesBaseline returns why a request could undo a baseline, or the marks by
// which a namespace counts towards its tenant's max, or "".
func (p *Policy) touchesBaseline(req *Request) string {
	if req.reads() {
		return ""
	}
	changesNamespace := isNamespaces(req.APIGroup, req.Resource) && req.stores() && req.Namespace != ""
	if changesNamespace && slices.ContainsFunc(p.tenants, func(t *tenant) bool { return t.owned.has(req.Namespace) }) {
		return "a self-service Namespace is marked as its tenant's, so only an administrator can change it"
	}
	for _, b := range p.baselines[req.Namespace] {
		if changesNamespace {
			return "the Namespace's labels and annotations are part of a baseline, which only an administrator can change"
		}
		for _, object := range b.Objects {
			kind := object.GroupVersionKind()
			switch {
			case kind.Group != req.APIGroup || !CouldBePlural(req.Resource, kind.Kind):
			case req.Verb == "deletecollection":
				return fmt.Sprintf("that would include the %s %q of the namespace's baseline; delete the others by name", kind.Kind, object.GetName())
			case req.Name == object.GetName():
				return "it is part of the namespace's baseline, which only an administrator can change"
			}
		}
	}
	return ""
}
