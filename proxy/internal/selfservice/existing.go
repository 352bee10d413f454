package selfservice

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	kjson "sigs.k8s.io/json"

	"gatehouse.dev/gatehouse/internal/kube/nsmark"
	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

// errGone says that a namespace has been deleted since this replica saw it.
var errGone = wire.Refuse(http.StatusNotFound, "the namespace has just been deleted; create it again")

// patchCost is ample for the patch of a Namespace.
const patchCost = 1 << 20

// plainPatch is all that kubectl and Helm send for a Namespace's manifest.
type plainPatch struct {
	metav1.TypeMeta
	Metadata struct {
		Name              string             `json:"name"`
		CreationTimestamp json.RawMessage    `json:"creationTimestamp"`
		Labels            map[string]*string `json:"labels"`
		Annotations       map[string]*string `json:"annotations"`
	} `json:"metadata"`
	Spec   struct{}        `json:"spec"`
	Status json.RawMessage `json:"status"`
}

// leaveAsItIs answers a patch of the caller's own Namespace, if it asks only
// for what is there already and for the tools' own labels and annotations.
func (r *Request) leaveAsItIs(ctx context.Context) (*wire.Answer, error) {
	name := r.Request.Name
	patch, isPlain := r.plainPatch()
	if !isPlain {
		return nil, r.Denial
	}
	stored, err := r.read(ctx, name)
	if err != nil || stored == nil {
		return nil, cmp.Or[error](err, errGone)
	}
	labels, annotations := changedKeys(patch.Metadata.Labels, stored.Labels), changedKeys(patch.Metadata.Annotations, stored.Annotations)
	for _, key := range labels {
		if value := patch.Metadata.Labels[key]; value == nil || !nsmark.IsToolsLabel(name, key, *value) {
			return nil, r.denyChange("label", key)
		}
	}
	for _, key := range annotations {
		if !nsmark.IsToolsAnnotation(key) {
			return nil, r.denyChange("annotation", key)
		}
	}
	unchanged, err := answerNamespace(http.StatusOK, stored)
	if len(labels)+len(annotations) > 0 {
		unchanged.Header.Add("Warning", `299 - "Gatehouse left the existing Namespace as it is, without this tool's own labels and annotations"`)
	}
	return unchanged, err
}

// denyChange is the policy's own refusal, with the key that made the patch a change.
func (r *Request) denyChange(kind, key string) error {
	denial, isRefusal := errors.AsType[*wire.Refusal](r.Denial)
	if !isRefusal {
		return r.forbid(r.Request.Name, "it would change the %s %q", kind, key)
	}
	withKey := *denial
	withKey.Message += fmt.Sprintf(" (the patch would change the %s %q)", kind, key)
	return &withKey
}

func (r *Request) plainPatch() (patch plainPatch, ok bool) {
	patchType := types.PatchType(wire.MediaType(r.Call.ContentType))
	switch patchType {
	case types.ApplyYAMLPatchType, types.MergePatchType, types.StrategicMergePatchType:
	default:
		return patch, false
	}
	if 2*len(r.Call.Body) > patchCost {
		return patch, false
	}
	text, _, err := wire.YAMLToJSON(r.Call.Body, patchCost) // JSON is YAML
	if err != nil {
		return patch, false
	}
	if patchType != types.ApplyYAMLPatchType && removesAPart(text) {
		return patch, false
	}
	unknown, err := kjson.UnmarshalStrict(text, &patch)
	sameName := patch.Metadata.Name == "" || patch.Metadata.Name == r.Request.Name
	return patch, err == nil && len(unknown) == 0 && sameName
}

// removesAPart reports whether a merge patch has null for all labels, all
// annotations, the metadata or the spec. Decoded, that looks like no change.
func removesAPart(patch []byte) bool {
	var parts, metadata map[string]json.RawMessage
	_ = kjson.UnmarshalCaseSensitivePreserveInts(patch, &parts) // the strict decoding refuses what is malformed
	_ = kjson.UnmarshalCaseSensitivePreserveInts(parts["metadata"], &metadata)
	isNull := func(value json.RawMessage) bool { return string(value) == "null" }
	return slices.ContainsFunc([]json.RawMessage{parts["metadata"], parts["spec"], metadata["labels"], metadata["annotations"]}, isNull)
}

// changedKeys takes nil for a removal.
func changedKeys(wanted map[string]*string, stored map[string]string) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(wanted)), func(key string) bool {
		value, isSet := stored[key]
		if wanted[key] == nil {
			return !isSet
		}
		return isSet && value == *wanted[key]
	})
}
