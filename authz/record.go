package authz

import (
	"fmt"
	"time"

	"gatehouse.dev/gatehouse/authn"
)

// mayOpenShell reports whether the request is an exec or an attach, or can lead
// to one: a node's proxy, or any subresource of an API that may be aggregated.
func (r *Request) mayOpenShell() bool {
	mayBeAggregated := r.APIGroup != "" && r.Subresource != ""
	return mayBeAggregated || (r.runsCommands() && r.Subresource != "portforward")
}

// Records reports whether id's execs and attaches must be recorded at a time.
func (p *Policy) Records(id *authn.Identity, now time.Time) bool {
	return p.recordedBy(id, now) != nil
}

// recordedBy returns a member that has id recorded, if one does. It need not
// be the one that admits a request, nor in its cluster, or a second grant would be a way out.
func (p *Policy) recordedBy(id *authn.Identity, now time.Time) (found *member) {
	p.Everywhere().members.each(id, func(m *member) {
		if _, holds := p.membership(m, id, now); holds && m.Record && found == nil {
			found = m
		}
	})
	return found
}

// withRecording adds the caller's recording to a decision about a shell.
func (p *Policy) withRecording(d Decision, id *authn.Identity, req *Request, now time.Time) Decision {
	m := p.recordedBy(id, now)
	if m == nil {
		return d
	}
	if req.isNodeProxy() {
		why := fmt.Sprintf("tenant %q has its shells recorded, and nodes/proxy runs commands that Gatehouse cannot record; use kubectl exec", m.grant.tenant.name)
		return Decision{Reason: why, miss: &miss{text: why, position: m.Position}}
	}
	d.Record = true
	return d
}
