package authz

import "slices"

// Two ways with the same conditions can still answer a request differently.
// Such a shortfall usually follows from a plainer change, as when a tenant gains
// a namespace, so Diff reports it only for a member that has no plainer one.

// termUnstamped is for a rule with labels that it does not add itself.
const termUnstamped = "if the caller sets the rule's labels itself"

// shortfall returns the terms on which w, which covers other, still gives less.
func (w *way) shortfall(other *way, req *Request) (terms []string) {
	if w.rule == nil || other.rule == nil {
		return nil
	}
	if other.Grant.Passthrough() && !w.Grant.Passthrough() {
		terms = append(terms, "without --as")
	}
	if own := w.Grant.tenant.namespaces; w.readsNamespaces() && !other.Grant.tenant.namespaces.within(own) {
		terms = append(terms, "if its checks pass with only the namespaces "+brief(own))
	}
	if !req.stores() {
		return terms
	}
	needsDryRun := w.conditional || (req.Verb == "create" && w.rule.names != nil)
	if needsDryRun && other.TrustsDryRun(req.APIGroup) && !w.TrustsDryRun(req.APIGroup) {
		terms = append(terms, "if its API is not aggregated")
	}
	if req.Verb != "create" && !other.rule.labels.within(w.rule.labels) {
		terms = append(terms, "if it has the labels "+w.rule.labels.String()+" both before and after")
	}
	stampsAlone := other.Stamp() != nil && w.Stamp() == nil && len(w.rule.labels) > 0
	if stampsAlone && other.canCreate() {
		terms = append(terms, termUnstamped)
	}
	if !w.createsAllOf(other, *req) {
		terms = append(terms, "if the object exists already")
	}
	return terms
}

// createsAllOf is for an update or an apply, which creates only by a rule of the same grant.
func (w *way) createsAllOf(other *way, req Request) bool {
	req.Verb, req.MayCreate = "create", false
	own := waysFrom(w.creates, &req)
	return !slices.ContainsFunc(waysFrom(other.creates, &req), func(needed way) bool {
		return !slices.ContainsFunc(own, func(given way) bool { return given.covers(&needed) })
	})
}

// leastShortfall reports whether any of others covers w, and returns the fewest terms on which one does.
func (w *way) leastShortfall(others []way, req *Request) (terms []string, covered bool) {
	for i := range others {
		if !others[i].covers(w) {
			continue
		}
		short := others[i].shortfall(w, req)
		if len(short) == 0 {
			return nil, true
		}
		if !covered || len(short) < len(terms) {
			terms, covered = short, true
		}
	}
	return terms, covered
}
