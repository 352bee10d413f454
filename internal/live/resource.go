package live

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	v1 "gatehouse.dev/gatehouse/api/v1"
	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/digest"
	"gatehouse.dev/gatehouse/internal/document"
	"gatehouse.dev/gatehouse/internal/tenantset"
	"gatehouse.dev/gatehouse/internal/workload"
)

// These mark a Tenant or a WorkloadCluster that the controller made for an object.
const (
	// SetLabel names its set.
	SetLabel = "gatehouse.dev/set"
	// SourceAnnotation names the object.
	SourceAnnotation = "gatehouse.dev/made-for"
	// EndingAnnotation says that the object is being deleted.
	EndingAnnotation = "gatehouse.dev/ending"
	// UnconfirmedAnnotation, on a Tenant, says that the object may be gone unseen.
	UnconfirmedAnnotation = "gatehouse.dev/unconfirmed"
)

// Resource is one version of a resource.
type Resource struct {
	Object     *Object
	Kind, Name string
	UID        types.UID
	Generation int64
	Status     v1.Status
	// MadeBy is the set of a resource that the controller made.
	MadeBy string

	created time.Time
	ready   bool
	// deleting says that only a finalizer keeps it.
	deleting bool
	// These are from the annotations of a made resource.
	source              tenantset.Source
	ending, unconfirmed bool
	meaning             meaning
}

// meaning is all that a resource's document depends on, and so not its status.
type meaning struct {
	digest digest.Sum
	// set is that of a made resource.
	set *v1.TenantSet
}

func newResource(o *Object) *Resource {
	r := &Resource{
		Object: o, Kind: o.GetKind(), Name: o.GetName(), UID: o.GetUID(), Generation: o.GetGeneration(),
		created: o.GetCreationTimestamp().Time, deleting: o.GetDeletionTimestamp() != nil,
	}
	if status, ok := o.Object["status"].(map[string]any); ok {
		_ = runtime.DefaultUnstructuredConverter.FromUnstructured(status, &r.Status) // the controller replaces a bad one
	}
	r.ready = meta.IsStatusConditionTrue(r.Status.Conditions, v1.ConditionReady)
	annotations := o.GetAnnotations()
	if source := annotations[SourceAnnotation]; source != "" && (r.Kind == "Tenant" || r.Kind == workload.Kind) {
		r.MadeBy = o.GetLabels()[SetLabel]
		r.source, r.ending, r.unconfirmed = tenantset.ParseSource(source), annotations[EndingAnnotation] != "", annotations[UnconfirmedAnnotation] != ""
	}
	if r.MadeBy == "" {
		r.meaning.digest = digest.Of(fmt.Sprintf("written %q %s", r.UID, documentText(o)))
	} else {
		r.meaning.digest = digest.Of(fmt.Sprintf("made %q %q %q %q %t %t", r.UID, r.Name, r.MadeBy, r.source.String(), r.ending, r.unconfirmed))
	}
	return r
}

// documentText returns the resource as a file would have it.
func documentText(o *Object) string {
	fields := maps.Clone(o.Object)
	delete(fields, "status")
	fields["metadata"] = map[string]string{"name": o.GetName()}
	if written, found := specWithLostNulls(o); found {
		fields["spec"] = written
	}
	text, _ := json.Marshal(fields) // it was decoded from JSON
	return string(text)
}

// olderFirst is the order of precedence. Times are in whole seconds, so of two
// from the same second the one that is already in force stays so.
func olderFirst(a, b *Resource) int {
	byTime := a.created.Compare(b.created)
	switch {
	case byTime != 0:
		return byTime
	case a.ready && !b.ready:
		return -1
	case b.ready && !a.ready:
		return 1
	}
	return cmp.Compare(a.Name, b.Name)
}

// decode returns the resource's document, which is incomplete if its origin has an error.
func decode[T any](r *Resource) (T, authz.Origin, authz.Position) {
	var value T
	at := authz.Position{File: r.Kind + "/" + r.Name}
	doc, problems := document.ParseResource(at.File, []byte(documentText(r.Object)))
	if len(problems) == 0 {
		value, problems = document.Decode[T](doc)
	}
	return value, authz.Origin{UID: string(r.UID), Err: problems.Err()}, at
}
