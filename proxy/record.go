package proxy

import (
	"net/http"

	"gatehouse.dev/gatehouse/internal/audit"
	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

// maxRecorded bounds the audit log's text from requests that count against no tenant.
const maxRecorded = 2 << 10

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

// recordName names the object of a create, which its URL does not.
func (x *exchange) recordName() {
	if x.request.Verb == "create" && x.request.Name == "" && len(x.body) > 0 && !x.isSelfReview() {
		x.record.Object.Name = truncate(x.checkedRequest().StatedName(x.ctx, x.grant))
	}
}

// recordAhead writes the record of a request that may change something.
func (x *exchange) recordAhead() error {
	reads := x.in.Method == http.MethodGet || x.in.Method == http.MethodHead
	if reads && !x.request.RunsCommands() && (x.upgrade == "" || x.request.Verb == "watch") {
		return nil
	}
	// A check can still refuse the request, and by then its record is written.
	if !x.decision.Unconditional() && x.proxy.quotas.writes.Standing(&x.record) == audit.CallerOver {
		return wire.Refuse(http.StatusTooManyRequests, "too many of this caller's writes have been refused, so this one was not checked; mend them, and slow down").Retryable()
	}
	if err := x.record.Commit(); err != nil {
		return errUnaudited().Because(err)
	}
	return nil
}

func errUnaudited() *wire.Refusal {
	return wire.Refuse(http.StatusServiceUnavailable, "Gatehouse cannot write its audit log, so it did not forward the request; tell its operator")
}

// limitAnswers admits a request that Gatehouse answers itself, for no tenant.
// Whatever is served is recorded, so past the quota it is not served.
func (x *exchange) limitAnswers(quota *audit.Quota) error {
	if quota.Standing(&x.record) != audit.Within {
		return wire.Refuse(http.StatusTooManyRequests, "%s is being asked for too often; slow down", x.url.Path).Retryable()
	}
	x.answerQuota = quota
	return nil
}

// limitRefusal turns a refusal into a 429 if its caller has had too many.
func (x *exchange) limitRefusal(refusal *wire.Refusal) *wire.Refusal {
	// Only a 401 makes a client fetch a new token, and authenticate limits those.
	// A 429 or a failure already names the cause that matters.
	keepsItsCode := refusal.Code == http.StatusUnauthorized || refusal.Code == http.StatusTooManyRequests || refusal.Code >= http.StatusInternalServerError
	if keepsItsCode || x.record.Begun() || !x.countsAsRefusal(refusal.Code) {
		return refusal
	}
	if x.refusalQuota().Standing(&x.record) != audit.CallerOver {
		return refusal
	}
	return wire.Refuse(http.StatusTooManyRequests, "too many of this caller's requests are being refused; slow down. This one: %s", refusal.Message).Retryable()
}

// countsAsRefusal reports whether Gatehouse's own answer with this code draws
// on a quota. Once a tenant's rate has admitted a request, an outage does not,
// nor does what the apiserver itself would say about an object or a version.
func (x *exchange) countsAsRefusal(code int) bool {
	ordinary := code == http.StatusNotFound || code == http.StatusConflict || code == http.StatusGone || code >= statusClientLeft
	return len(x.charges) == 0 || !ordinary
}

func (x *exchange) refusalQuota() *audit.Quota {
	switch {
	case x.record.Anonymous():
		return x.proxy.quotas.strangers
	case x.record.Begun():
		return x.proxy.quotas.writes
	}
	return x.proxy.quotas.callers
}

// finishRecord queues the request's last record, or counts the request instead.
func (x *exchange) finishRecord() {
	record := &x.record
	if len(x.charges) == 0 {
		record.URI, record.Verb, record.Object = truncate(record.URI), truncate(record.Verb), truncateRef(record.Object)
	}
	unserved := record.Refusal != "" || record.Code == statusClientLeft
	if unserved && x.countsAsRefusal(record.Code) {
		x.finishRefusal()
		return
	}
	record.Finish()
	if x.answerQuota != nil {
		x.answerQuota.Charge(record)
	}
	x.chargeLongRecord()
}

func (x *exchange) finishRefusal() {
	quota := x.refusalQuota()
	standing := quota.Standing(&x.record)
	if standing == audit.Within || x.record.Begun() {
		x.record.Finish()
	} else {
		x.record.Count()
	}
	if standing != audit.CallerOver || x.record.Begun() {
		quota.Charge(&x.record)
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
