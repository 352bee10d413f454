package authz

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// ExplainedCheck is the outcome of one check on an object.
type ExplainedCheck struct {
	// By is the rule or the guard, and where the check is written.
	By      Located `json:"by"`
	Passed  bool    `json:"passed"`
	Message string  `json:"message,omitempty"`
	// Warns says that the guard is in warn mode, so that a failure refuses nothing.
	Warns bool `json:"warns,omitempty"`
}

// ExplainWrite is Explain for a write whose objects are at hand. It gives a new
// object the labels that its rule would stamp.
func (p *Policy) ExplainWrite(ctx context.Context, w Write, now time.Time) Explanation {
	assuming := p.assumingRoles()
	d := assuming.Decide(w.Caller, w.Request, now)
	if d.Verdict != Allow {
		return assuming.Explain(w.Caller, w.Request, now)
	}
	e := p.Explain(w.Caller, w.Request, now)
	w.Request = w.Request.normalized()
	named := w.Request
	named.Name = w.Object.GetName()
	e.Request = named.String()
	var refusal error
	for i := range d.Options {
		o, stamped := &d.Options[i], w.stampedFor(&d.Options[i])
		e.Checks = append(e.Checks, o.explainChecks(ctx, &stamped)...)
		refusal = nil
		if o.CreatesNamespace() {
			refusal = p.judgeNewNamespace(ctx, &w, now)
		} else if o.conditional {
			refusal = o.Admit(ctx, stamped)
		}
		if refusal == nil {
			break
		}
	}
	trial := assuming.Try(&d, w.Request)
	e.Warnings = trial.Warnings
	if trial.Checked.Verdict == Allow {
		owns := func(o Option) bool { return o.Owns(w.stampedFor(&o).Object) }
		o := trial.Checked.Options[max(slices.IndexFunc(trial.Checked.Options, owns), 0)]
		o.checks = checks{} // the rule's own are listed above
		stamped := w.stampedFor(&o)
		e.Checks = append(e.Checks, o.explainChecks(ctx, &stamped)...)
	}
	if refusal != nil {
		e.Decision, e.Reason = "denied", Denial(w.Caller, named, refusal.Error())
	}
	return e
}

func (p *Policy) judgeNewNamespace(ctx context.Context, w *Write, now time.Time) error {
	var wanted corev1.Namespace
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(w.Object.Object, &wanted); err != nil {
		return err
	}
	_, err := p.NewNamespace(ctx, w.Caller, &wanted, now)
	return err
}

func (w Write) stampedFor(o *Option) Write {
	if stamp := o.Stamp(); stamp != nil && w.Stored == nil {
		labels := map[string]string{}
		maps.Copy(labels, w.Object.GetLabels())
		maps.Copy(labels, stamp)
		w.Object = w.Object.DeepCopy()
		w.Object.SetLabels(labels)
	}
	return w
}

func (o *Option) explainChecks(ctx context.Context, w *Write) (explained []ExplainedCheck) {
	t := o.Grant.tenant
	add := func(by string, cs checks) {
		for _, c := range cs.list {
			message := checks{[]check{c}, cs.params}.failure(ctx, w, t)
			explained = append(explained, ExplainedCheck{Located{by, c.Position}, message == "", message, t.trying})
		}
	}
	add(o.describe(), o.checks)
	for _, g := range o.guards {
		add(fmt.Sprintf("guard %q", g.guard.name), g.checks)
	}
	return explained
}
