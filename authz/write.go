package authz

import (
	"context"
	"errors"
	"fmt"
	"maps"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"gatehouse.dev/gatehouse/authn"
)

// Write is a change to be judged.
type Write struct {
	Caller  *authn.Identity
	Request Request
	// Stored is the object that the URL names, or nil if there is none yet.
	Stored *unstructured.Unstructured
	// Object is what the write would store, and OldObject what it would
	// replace. For the scale subresource they are Scales. For a delete both are
	// the stored object.
	Object, OldObject *unstructured.Unstructured
	// Warn is for the options of a Trial, and is told of each guard that the write fails.
	Warn func(GuardWarning)
}

// Admit returns nil if the option allows the write, and otherwise an error
// that names the rule and what an administrator would change.
func (o *Option) Admit(ctx context.Context, w Write) error {
	if err := o.admit(ctx, &w); err != nil {
		return err
	}
	if w.Stored != nil || w.Request.Verb == "create" {
		return nil
	}
	err := fmt.Errorf("it would create the object, and %s has no rule for that; an administrator can add the verb create", o.Grant.describe())
	for i := range o.creates {
		err = o.creates[i].admit(ctx, &w)
		if err == nil {
			break
		}
	}
	if err == nil && w.Warn != nil {
		for _, warning := range o.Grant.tenant.warningsOnCreate(w.Request) {
			w.Warn(warning)
		}
	}
	return err
}

func (o *Option) admit(ctx context.Context, w *Write) error {
	if o.rule == nil || w.Object == nil {
		return errors.New("there is no object to check")
	}
	// A Scale has no labels, so its parent stands for it.
	after := w.Object
	if w.Request.Subresource == "scale" && w.Stored != nil {
		after = w.Stored
	}
	ownedBefore := w.Stored == nil || o.Owns(w.Stored)
	switch {
	case !o.AllowsName(after.GetName()):
		return o.NameRefusal()
	case !ownedBefore || !o.Owns(after):
		return fmt.Errorf("%s needs the labels %s, before and after a write; set them, or an administrator can change the rule's labels",
			o.describe(), o.rule.labels)
	}
	if message := o.checks.failure(ctx, w, o.Grant.tenant); message != "" {
		return fmt.Errorf("%s: %s; an administrator can change the rule's checks or the tenant's params", o.describe(), message)
	}
	for _, g := range o.guards {
		message := g.checks.failure(ctx, w, o.Grant.tenant)
		switch {
		case message == "":
		case o.Grant.tenant.trying && w.Warn != nil:
			w.Warn(GuardWarning{g.guard.name, message})
		default:
			return errors.New(g.refusal(o.Grant.tenant, message))
		}
	}
	return nil
}

// onlyRemovesFinalizers reports whether the write changes nothing else.
func (w *Write) onlyRemovesFinalizers() bool {
	if w.OldObject == nil {
		return false
	}
	before, after := newSet(w.OldObject.GetFinalizers()), newSet(w.Object.GetFinalizers())
	return len(after) < len(before) && after.within(before) &&
		equality.Semantic.DeepEqual(withoutBookkeeping(w.OldObject).Object, withoutBookkeeping(w.Object).Object)
}

func withoutBookkeeping(object *unstructured.Unstructured) *unstructured.Unstructured {
	stripped := &unstructured.Unstructured{Object: maps.Clone(object.Object)}
	if metadata, ok := object.Object["metadata"].(map[string]any); ok {
		stripped.Object["metadata"] = maps.Clone(metadata)
	}
	stripped.SetFinalizers(nil)
	stripped.SetManagedFields(nil)
	stripped.SetResourceVersion("")
	return stripped
}

func (w *Write) variables(object *unstructured.Unstructured, t *tenant, params paramValues) map[string]any {
	variables := map[string]any{"object": object.Object, "oldObject": nil, "params": map[string]any(params)}
	operation := "CREATE"
	if w.OldObject != nil {
		variables["oldObject"] = w.OldObject.Object
		operation = "UPDATE"
	}
	req := w.Request.normalized()
	if req.Verb == "delete" {
		operation = "DELETE"
	}
	variables["request"] = map[string]any{
		"operation": operation, "verb": req.Verb, "namespace": req.Namespace, "name": object.GetName(),
		"apiGroup": req.APIGroup, "apiVersion": req.APIVersion, "resource": req.Resource, "subresource": req.Subresource,
		"source": w.Caller.Source, "user": w.Caller.User, "groups": w.Caller.Groups,
		"tenant": t.name, "tenantNamespaces": []string(t.namespaces),
	}
	return variables
}
