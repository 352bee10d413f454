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
// the tenant that it counts against.
func (p *Policy) Try(d *Decision, req Request) (trial Trial) {
	twin := d.Grant().warned
	req = req.normalized()
	if twin == nil || req.Resource == "" || req.open() {
		return trial
	}
	create := req
	create.Verb = "create"
	isSelfService := len(d.Options) > 0 && d.Options[0].rule != nil && d.Options[0].rule.selfService
	for _, g := range twin.tenant.guards {
		name, denies := g.guard.name, g.written.Deny != ""
		switch {
		case isSelfService && name == escapesGuard:
		case denies && g.matches(&req):
			trial.Warnings = append(trial.Warnings, GuardWarning{name, g.written.Deny})
		case g.checksRequest(&req), req.upserts() && g.matches(&create):
			trial.Guards = append(trial.Guards, name)
		}
	}
	trial.Guards = slices.Compact(trial.Guards)
	if len(trial.Guards) > 0 && (req.stores() || req.deletes()) {
		held := d.membership()
		held.Grant = twin
		trial.Checked = p.decide([]Membership{held}, &req)
	}
	return trial
}

func (d *Decision) membership() Membership {
	if len(d.Slices) > 0 {
		return d.Slices[0].Membership
	}
	return d.Options[0].Membership
}

// withWarnedTwin gives a new grant its twin, if the tenant has guards in warn mode.
func (g *Grant) withWarnedTwin() *Grant {
	if len(g.tenant.warnGuards) > 0 {
		twin, view := *g, *g.tenant
		view.guards, view.trying = view.warnGuards, true
		twin.tenant = &view
		g.warned = &twin
	}
	return g
}
