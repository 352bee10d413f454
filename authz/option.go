package authz

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"gatehouse.dev/gatehouse/authn"
)

// Option is one rule of one grant under which a request may run, with the
// conditions that only the object can settle.
type Option struct {
	Membership

	// rule is nil for what is open to every member.
	rule *rule
	// checks are the rule's, and guards those with checks, if they apply to the request.
	checks      checks
	guards      []*guardRule
	conditional bool
	// creates are the same grant's options for creating the object.
	creates []Option
}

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
}

// AllowsName reports whether the option covers an object of this name.
func (o *Option) AllowsName(name string) bool { return o.rule == nil || o.rule.allowsName(name) }

// Owns reports whether the option covers an object, by its name and labels.
func (o *Option) Owns(object *unstructured.Unstructured) bool {
	return o.AllowsName(object.GetName()) && (o.rule == nil || o.rule.labels.matches(object.GetLabels()))
}

// Covers reports whether o is sure to allow every stored object that other
// does, for the same request. Checks are compared by their text and their inputs.
func (o *Option) Covers(other *Option) bool {
	if !o.conditional {
		return true
	}
	if other.rule == nil || !other.rule.labels.within(o.rule.labels) {
		return false
	}
	own, others := o.Grant.tenant, other.Grant.tenant
	sameTenant := own.name == others.name && slices.Equal(own.namespaces, others.namespaces)
	passed := other.allChecks()
	for _, needed := range o.allChecks() {
		if !sameTenant || !slices.ContainsFunc(passed, needed.equal) {
			return false
		}
	}
	return true
}

// HasChecks reports whether Admit needs more of an object than Owns does.
func (o *Option) HasChecks() bool { return len(o.checks.list) > 0 || len(o.guards) > 0 }

func (o *Option) allChecks() []checks {
	var list []checks
	if len(o.checks.list) > 0 {
		list = append(list, o.checks)
	}
	for _, g := range o.guards {
		list = append(list, g.checks)
	}
	return list
}

func (cs checks) equal(other checks) bool {
	sameText := slices.EqualFunc(cs.list, other.list, func(a, b check) bool { return a.Expression == b.Expression })
	return sameText && reflect.DeepEqual(cs.params, other.params)
}

// Stamp returns the labels to add to an object that the caller creates.
func (o *Option) Stamp() map[string]string {
	if o.rule == nil || o.rule.written == nil || !o.rule.written.StampLabels {
		return nil
	}
	labels := map[string]string{}
	for key, values := range o.rule.labels {
		labels[key] = values[0]
	}
	return labels
}

// TrustsDryRun reports whether the profile, or a guard that applies, declares
// that an aggregated API group honours dryRun.
func (o *Option) TrustsDryRun(group string) bool {
	return o.Grant.profile != nil && slices.Contains(o.Grant.profile.dryRunGroups, group) ||
		slices.ContainsFunc(o.guards, func(g *guardRule) bool { return slices.Contains(g.guard.dryRunGroups, group) })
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
		if err = o.creates[i].admit(ctx, &w); err == nil {
			break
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
	switch {
	case !o.AllowsName(after.GetName()):
		return o.NameRefusal()
	case !o.Owns(after), w.Stored != nil && !o.Owns(w.Stored):
		return fmt.Errorf("%s needs the labels %s, before and after a write; set them, or an administrator can change the rule's labels",
			o.describe(), o.rule.labels)
	}
	if message := o.checks.failure(ctx, w, o.Grant.tenant); message != "" {
		return fmt.Errorf("%s: %s; an administrator can change the rule's checks or the tenant's params", o.describe(), message)
	}
	for _, g := range o.guards {
		if message := g.checks.failure(ctx, w, o.Grant.tenant); message != "" {
			return errors.New(g.refusal(o.Grant.tenant, message))
		}
	}
	return nil
}

// NameRefusal returns the error for a name that the option does not cover.
func (o *Option) NameRefusal() error {
	return fmt.Errorf("%s allows only the names %s; an administrator can change the rule's names", o.describe(), brief(o.rule.names))
}

// Conditions describes what an object must satisfy, for a person.
func (o *Option) Conditions() []string {
	if !o.conditional {
		return nil
	}
	var conditions []string
	if o.rule.names != nil {
		conditions = append(conditions, "names "+brief(o.rule.names))
	}
	if len(o.rule.labels) > 0 {
		conditions = append(conditions, "labels "+o.rule.labels.String())
	}
	if len(o.checks.list) > 0 {
		conditions = append(conditions, "the checks of "+o.describe())
	}
	for _, g := range o.guards {
		conditions = append(conditions, fmt.Sprintf("the checks of guard %q", g.guard.name))
	}
	// An update may be conditional only because it could create the object.
	if len(conditions) == 0 && len(o.creates) > 0 {
		for _, condition := range o.creates[0].Conditions() {
			conditions = append(conditions, condition+", if it creates the object")
		}
	}
	return slices.Compact(conditions)
}

func (o *Option) describe() string {
	if o.rule == nil || o.rule.written == nil {
		return o.Grant.describe()
	}
	return fmt.Sprintf("rule %d of %s", o.rule.written.number, o.Grant.describe())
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
