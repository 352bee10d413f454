package install

import (
	"encoding/json"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/digest"
	"gatehouse.dev/gatehouse/internal/kube/podsecurity"
)

// baselineKey is the label that names the tenant of a baseline's object, and
// the annotation that holds a Namespace's baselineRecord.
const baselineKey = "gatehouse.dev/baseline"

// baseline is what the tenants of one namespace want there.
type baseline struct {
	labels map[string]string
	// labelTenants says whose each label is.
	labelTenants map[string]string
	objects      []*object
}

// mergeBaselines lets the earlier tenant win, but the stricter Pod Security level.
func mergeBaselines(namespace string, baselines []*authz.TenantBaseline) baseline {
	merged := baseline{labels: map[string]string{}, labelTenants: map[string]string{}}
	for _, b := range baselines {
		for key, value := range b.Labels {
			earlier, taken := merged.labels[key]
			if !taken || podsecurity.Stricter(key, value, earlier) {
				merged.labels[key], merged.labelTenants[key] = value, b.Tenant
			}
		}
		for _, written := range b.Objects {
			if slices.ContainsFunc(merged.objects, entryOf(written).isAbout) {
				continue
			}
			o, labels := written.DeepCopy(), map[string]string{}
			maps.Copy(labels, o.GetLabels())
			labels[baselineKey] = b.Tenant
			o.SetNamespace(namespace)
			o.SetLabels(labels)
			merged.objects = append(merged.objects, o)
		}
	}
	return merged
}

// baselineRecord says what has been installed in a namespace, so that what a
// baseline no longer has can be found, whatever its kind.
type baselineRecord struct {
	// Labels has the tenant of each label that was set.
	Labels  map[string]string `json:"labels,omitempty"`
	Objects []baselineEntry   `json:"objects,omitempty"`
}

type baselineEntry struct {
	Tenant     string `json:"tenant"`
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Name       string `json:"name"`
	// Sent and Stored are digests of the object. The apiserver adds defaults and
	// respells quantities, so only its own version shows a later change.
	Sent   string `json:"sent"`
	Stored string `json:"stored"`
}

// recordOf takes a damaged record for none, so that everything is written again.
func recordOf(namespace *object) (record baselineRecord) {
	_ = json.Unmarshal([]byte(namespace.GetAnnotations()[baselineKey]), &record)
	return record
}

// text returns nil for an empty record.
func (r baselineRecord) text() *string {
	if len(r.Labels) == 0 && len(r.Objects) == 0 {
		return nil
	}
	text, _ := json.Marshal(r) // it holds only strings
	return new(string(text))
}

func entryOf(o *object) baselineEntry {
	return baselineEntry{Tenant: o.GetLabels()[baselineKey], APIVersion: o.GetAPIVersion(), Kind: o.GetKind(), Name: o.GetName()}
}

// isAbout holds for any version of the object.
func (e baselineEntry) isAbout(o *object) bool {
	return o.GetName() == e.Name && o.GroupVersionKind().GroupKind() == schema.FromAPIVersionAndKind(e.APIVersion, e.Kind).GroupKind()
}

func digestOf(fields map[string]any) string {
	text, _ := json.Marshal(fields) // they were decoded from JSON
	return digest.Of(string(text)).Short()
}

// bodyDigest leaves out what others write in the ordinary course.
func bodyDigest(o *object) string {
	body := maps.Clone(o.Object)
	delete(body, "metadata")
	delete(body, "status")
	return digestOf(body)
}
