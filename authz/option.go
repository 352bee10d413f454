package authz

import (
	"fmt"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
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
	if p := o.Grant.profile; p != nil && slices.Contains(p.dryRunGroups, group) {
		return true
	}
	return slices.ContainsFunc(o.guards, func(g *guardRule) bool { return slices.Contains(g.guard.dryRunGroups, group) })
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
	if o.CreatesNamespace() {
		conditions = append(conditions, "a name that starts with "+o.Grant.tenant.selfService.Prefix)
	}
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
