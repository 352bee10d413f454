package authz

import (
	"fmt"
	"slices"
)

// WatcherUser is who Gatehouse watches as when one cluster-wide watch serves
// many tenants. The name is reserved, so no caller can go upstream under it.
const WatcherUser = ReservedPrefix + "watcher"

// SharesWatch reports whether a narrowed watch may be served from one
// cluster-wide watch by WatcherUser. If so, all of the decision's slices have
// the same selectors, and an event is the caller's exactly if its namespace is
// that of a slice.
func (p *Policy) SharesWatch(req *Request, d *Decision) bool {
	normal := req.normalized()
	return p.whyNotShareable(&normal, d) == "" && p.watcherMay(&normal)
}

// whyNotShareable returns what rules out the shared stream whatever the
// watcher's role gives, or "".
func (p *Policy) whyNotShareable(req *Request, d *Decision) string {
	narrowedWatch := req.Verb == "watch" && d.Verdict == Allow && len(d.Slices) > 0
	switch {
	case !narrowedWatch:
		return "the request is not a narrowed watch"
	case p.watcherRole == "":
		return "the Gateway does not set upstream.sharedWatches"
	case req.Namespace != "":
		return "the watch is within one namespace"
	case req.Scope != Namespaced:
		return "the resource is not namespaced"
	}
	first := &d.Slices[0]
	seen := make(map[string]bool, len(d.Slices))
	for i := range d.Slices {
		s := &d.Slices[i]
		switch {
		case s.Grant.Passthrough():
			return "only the apiserver knows what a passthrough member may see"
		case s.Namespace == "":
			return "one of the slices spans namespaces"
		case seen[s.Namespace] || s.Labels != first.Labels || s.Fields != first.Fields:
			return "the slices differ by more than their namespace"
		}
		seen[s.Namespace] = true
	}
	return ""
}

// watcherMay reports whether the watcher's role, as far as it is known, gives
// the request for objects of every name.
func (p *Policy) watcherMay(req *Request) bool {
	return slices.ContainsFunc(p.roles[p.watcherRole].rules, func(r *rule) bool { return r.names == nil && r.matches(req) })
}

// ExplainedWatch says where the events of a narrowed watch come from.
type ExplainedWatch struct {
	// Source is "one shared stream" or "one stream for each namespace". It is
	// "unknown" if it depends on a ClusterRole whose rules the policy lacks.
	Source string `json:"source"`
	// Reason says why the source is not the shared stream.
	Reason string `json:"reason,omitempty"`
}

func (p *Policy) explainWatch(req *Request, d *Decision) *ExplainedWatch {
	const separate = "one stream for each namespace"
	why := p.whyNotShareable(req, d)
	switch {
	case why != "":
		return &ExplainedWatch{separate, why}
	case !p.knowsRoles():
		return &ExplainedWatch{"unknown", "it depends on the rules of the ClusterRole " + p.watcherRole}
	case p.lacksRole(p.watcherRole):
		return &ExplainedWatch{separate, "the cluster has no ClusterRole " + p.watcherRole}
	case !p.watcherMay(req):
		return &ExplainedWatch{separate, fmt.Sprintf("the ClusterRole %s does not give watch on all %s", p.watcherRole, req.target())}
	}
	return &ExplainedWatch{Source: "one shared stream"}
}
