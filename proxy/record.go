package proxy

import (
	"net/http"
	"strings"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/audit"
	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

const (
	// maxRecorded bounds the audit log's text from requests that count against no tenant.
	maxRecorded = 2 << 10
	// statusClientLeft is recorded when the client went before any answer.
	statusClientLeft = 499
)

// quotas bound the audit records that no tenant's request rate does, or that
// are of refusals. They are apart so that one kind cannot use up another's.
type quotas struct {
	// strangers and callers are for refusals, without and with a verified caller.
	strangers, callers *audit.Quota
	// writes is for requests that were refused after they were recorded ahead.
	writes *audit.Quota
	// wellKnown and whoAmI are for those routes' answers.
	wellKnown, whoAmI *audit.Quota
}

func newQuotas() quotas {
	return quotas{
		strangers: audit.NewQuota(), callers: audit.NewQuota(), writes: audit.NewQuota(),
		wellKnown: audit.NewQuota(), whoAmI: audit.NewQuota(),
	}
}

// recorder keeps one request's audit record, within the quotas.
type recorder struct {
	audit.Record
	quotas  *quotas
	account *account
	// answerQuota pays for the record of an answer that is no tenant's.
	answerQuota *audit.Quota
	// approvals are the IDs of those that the request is made under.
	approvals []string
}

// describe records what is asked for, as far as it could be parsed.
func (r *recorder) describe(req *request) {
	r.URI = req.recordedURI
	if req.cluster != "" {
		r.Annotate("gatehouse.dev/cluster", req.cluster)
	}
	if !req.isResource {
		r.Verb = strings.ToLower(req.in.Method)
		return
	}
	r.Verb = req.Verb
	r.Object = audit.ObjectRef{
		APIGroup: req.APIGroup, APIVersion: req.APIVersion,
		Resource: req.Resource, Subresource: req.Subresource, Namespace: req.Namespace, Name: req.Name,
	}
}

// runAs records the grant that the request is sent as.
func (r *recorder) runAs(grant *authz.Grant, sender *sender) {
	identity := sender.identityOf(grant)
	r.Tenant, r.Profile = grant.Tenant(), grant.Profile()
	r.AsUser, r.AsGroups = identity.User, identity.Groups
}

func (r *recorder) cutShort(why string) { r.Annotate("gatehouse.dev/cut-short", why) }

// writeAhead writes the record of a request that may change something.
func (r *recorder) writeAhead(req *request, d *decision) error {
	if req.onlyReads() {
		return nil
	}
	// A check can still refuse the request, and by then its record is written.
	if !d.Unconditional() && r.quotas.writes.Standing(&r.Record) == audit.CallerOver {
		return wire.Refuse(http.StatusTooManyRequests, "too many of this caller's writes have been refused, so this one was not checked; mend them, and slow down").Retryable()
	}
	if err := r.Commit(); err != nil {
		return errUnaudited().Because(err)
	}
	return nil
}

func errUnaudited() *wire.Refusal {
	return wire.Refuse(http.StatusServiceUnavailable, "Gatehouse cannot write its audit log, so it did not forward the request; tell its operator")
}

// limitAnswers admits a request that Gatehouse answers itself, for no tenant.
// Whatever is served is recorded, so past the quota it is not served.
func (r *recorder) limitAnswers(quota *audit.Quota, path string) error {
	if quota.Standing(&r.Record) != audit.Within {
		return wire.Refuse(http.StatusTooManyRequests, "%s is being asked for too often; slow down", path).Retryable()
	}
	r.answerQuota = quota
	return nil
}

// limitRefusal turns a refusal into a 429 if its caller has had too many.
func (r *recorder) limitRefusal(refusal *wire.Refusal) *wire.Refusal {
	// Only a 401 makes a client fetch a new token, and authenticate limits those.
	// A 429 or a failure already names the cause that matters.
	keepsItsCode := refusal.Code == http.StatusUnauthorized || refusal.Code == http.StatusTooManyRequests || refusal.Code >= http.StatusInternalServerError
	if keepsItsCode || r.Begun() || !r.countsAsRefusal(refusal.Code) {
		return refusal
	}
	if r.refusalQuota().Standing(&r.Record) != audit.CallerOver {
		return refusal
	}
	return wire.Refuse(http.StatusTooManyRequests, "too many of this caller's requests are being refused; slow down. This one: %s", refusal.Message).Retryable()
}

// countsAsRefusal reports whether Gatehouse's own answer with this code draws
// on a quota. Once a tenant's rate has admitted a request, an outage does not,
// nor does what the apiserver itself would say about an object or a version.
func (r *recorder) countsAsRefusal(code int) bool {
	ordinary := code == http.StatusNotFound || code == http.StatusConflict || code == http.StatusGone || code >= statusClientLeft
	return !r.account.charged() || !ordinary
}

func (r *recorder) refusalQuota() *audit.Quota {
	switch {
	case r.Anonymous():
		return r.quotas.strangers
	case r.Begun():
		return r.quotas.writes
	}
	return r.quotas.callers
}

// finish queues the request's last record, or counts the request instead.
func (r *recorder) finish(panicked bool) {
	const why = "the handler panicked"
	switch {
	case panicked && r.Code == 0:
		r.Code, r.Refusal = http.StatusInternalServerError, why
	case panicked:
		r.cutShort(why)
	case r.Code == 0:
		r.Code = statusClientLeft
	}
	if !r.account.charged() {
		r.URI, r.Verb, r.Object = truncate(r.URI), truncate(r.Verb), truncateRef(r.Object)
	}
	unserved := r.Refusal != "" || r.Code == statusClientLeft
	if unserved && r.countsAsRefusal(r.Code) {
		r.finishRefusal()
		return
	}
	r.Finish()
	if r.answerQuota != nil {
		r.answerQuota.Charge(&r.Record)
	}
	r.account.chargeLongRecord(r.Size())
}

func (r *recorder) finishRefusal() {
	quota := r.refusalQuota()
	standing := quota.Standing(&r.Record)
	if standing == audit.Within || r.Begun() {
		r.Finish()
	} else {
		r.Count()
	}
	if standing != audit.CallerOver || r.Begun() {
		quota.Charge(&r.Record)
	}
}

func truncate(text string) string {
	if len(text) > maxRecorded {
		return text[:maxRecorded] + "..."
	}
	return text
}

func truncateRef(ref audit.ObjectRef) audit.ObjectRef {
	for _, field := range []*string{&ref.APIGroup, &ref.APIVersion, &ref.Resource, &ref.Subresource, &ref.Namespace, &ref.Name} {
		*field = truncate(*field)
	}
	return ref
}
