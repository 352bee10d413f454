package kube

import "time"

// StaleAfter is how long access may rest on a copy that cannot be brought up to
// date. It is longer than an apiserver refuses its clients while it starts.
const StaleAfter = time.Minute

// Outage times the failures to read one collection. Its zero value is ready.
type Outage struct{ since time.Time }

// Stale takes the result of each attempt, and reports whether they have all
// failed for StaleAfter. Why they fail makes no difference to what is missed.
func (o *Outage) Stale(err error) bool {
	if err == nil {
		o.since = time.Time{}
		return false
	}
	if o.since.IsZero() {
		o.since = time.Now()
	}
	return time.Since(o.since) >= StaleAfter
}
