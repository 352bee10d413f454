package authz

import "slices"

// A guard in warn mode has no part in Decide, so that neither it nor the work
// of checking can refuse a request. Each grant has a twin instead, for which
// those guards hold and no others.

const (
	modeEnforce = "enforce"
	modeWarn    = "warn"
)

// GuardWarning says that a guard in warn mode would have refused a request.
type GuardWarning struct {
	Guard   string `json:"guard"`
	Message string `json:"message"`
}

// Trial is what the guards in warn mode make of an allowed request.
type Trial struct {
	// Warnings are those that the request itself settles.
	Warnings []GuardWarning
	// Checked, if its verdict is Allow, has options with checks that only the
	// object can settle. Their Admit reports each failure to Write.Warn.
	Checked Decision
	// Guards are those whose checks or denials these options depend on.
	Guards []string
}

// Warns reports whether any guard is in warn mode.
func (p *Policy) Warns() bool { return len(p.warnGuards) > 0 }

// Try holds the guards in warn mode against a request that d has allowed, for
// each grant that it may run under.
func (p *Policy) Try(d *Decision, req Request) (trial Trial) {
	req = req.normalized()
	if req.Resource == "" || req.open() {
		return trial
	}
	create := req
	create.Verb = "create"
	isSelfService := len(d.Options) > 0 && d.Options[0].rule != nil && d.Options[0].rule.selfService
	twins := d.twins()
	for _, twin := range twins {
		for _, g := range twin.Grant.tenant.warnGuards {
			denial := GuardWarning{g.guard.name, g.written.Deny}
			switch {
			case isSelfService && g.guard.name == escapesGuard, slices.Contains(trial.Warnings, denial):
			case g.denies(&req):
				trial.Warnings = append(trial.Warnings, denial)
			case g.checksRequest(&req), req.upserts() && g.matches(&create):
				trial.Guards = append(trial.Guards, g.guard.name)
			}
		}
	}
	trial.Guards = newSet(trial.Guards)
	if len(trial.Guards) > 0 && (req.stores() || req.deletes()) {
		trial.Checked = p.decide(twins, &req)
	}
	return trial
}

func (r *guardRule) denies(req *Request) bool { return r.written.Deny != "" && r.matches(req) }

// twins returns the memberships that the request may run under, each with its grant's twin.
func (d *Decision) twins() (twins []Membership) {
	add := func(held Membership) {
		held.Grant = held.Grant.warned
		if held.Grant != nil && !slices.ContainsFunc(twins, func(m Membership) bool { return m.Grant == held.Grant }) {
			twins = append(twins, held)
		}
	}
	for i := range d.Options {
		add(d.Options[i].Membership)
	}
	for i := range d.Slices {
		add(d.Slices[i].Membership)
	}
	return twins
}

// withWarnedTwin gives a new grant its twin, if the tenant has guards in warn mode.
func (g *Grant) withWarnedTwin() *Grant {
	if len(g.tenant.warnGuards) > 0 {
		twin, view := *g, *g.tenant
		// A rule that denies would keep the other guards from being tried.
		view.guards = slices.DeleteFunc(slices.Clone(view.warnGuards), func(r *guardRule) bool { return r.written.Deny != "" })
		view.trying = true
		twin.tenant = &view
		g.warned = &twin
	}
	return g
}

// warningsOnCreate returns, in a twin's view, the denials that an update meets if it creates its object.
func (t *tenant) warningsOnCreate(req Request) (warnings []GuardWarning) {
	req.Verb = "create"
	for _, g := range t.warnGuards {
		if t.trying && g.denies(&req) {
			warnings = append(warnings, GuardWarning{g.guard.name, g.written.Deny})
		}
	}
	return warnings
}

// bindGuard returns a guard's rules with the tenant's params. A resource has no
// reload that could be refused, so params that do not suit a guard leave the
// tenant out. A guard in warn mode says that on every request instead.
func (c *tenantCompiler) bindGuard(g *guard) []*guardRule {
	t, before, rules := c.tenant, len(c.problems), g.defaults
	if len(c.spec.Params) > 0 {
		rules = g.bind(g.params.bind(c.spec.Params, true, c.paramReporter("guard", g.name)))
	}
	for _, chosen := range t.origin.ChosenParams {
		if g.params[chosen] != nil {
			c.refuseChosen(chosen, "guard", g.name)
		}
	}
	onlyFiles := !g.fromCluster && t.origin.UID == "" && t.origin.Object == ""
	if len(c.problems) == before || onlyFiles || !c.defs.warnGuards.has(g.name) {
		return rules
	}
	everything, why := []string{all}, c.problems[before].Message
	c.problems = c.problems[:before]
	return []*guardRule{{target: target{everything, everything, everything}, guard: g, written: &GuardRule{Deny: why}}}
}
