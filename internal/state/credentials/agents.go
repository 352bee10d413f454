package credentials

import (
	"context"
	"time"
)

// followEnrollments keeps the enrollments in memory. No request is judged by
// them, so a fault only leaves the last reading in place.
func (a *Authority) followEnrollments(ctx context.Context) {
	a.store.Watch(ctx, enrollmentsPrefix, func(values map[string][]byte, err error) {
		var records []tokenRecord
		if err == nil {
			records, err = decodeAll[tokenRecord](values)
		}
		if err == nil {
			a.enrollments.Store(&records)
		} else if ctx.Err() == nil {
			a.logger.Warn("cannot read the enrollments; their metric stands still until they can be read", "error", err)
		}
	})
}

// AgentEnds returns, for each enrolled name, when its newest credential ends.
// It leaves out revoked enrollments, and those that ended before a time.
func (a *Authority) AgentEnds(before time.Time) map[string]time.Time {
	records := a.enrollments.Load()
	if records == nil {
		return nil
	}
	ends := map[string]time.Time{}
	for _, r := range *records {
		if r.Expires.Before(before) || a.Revoked(r.Identity()) {
			continue
		}
		if r.Expires.After(ends[r.User]) {
			ends[r.User] = r.Expires
		}
	}
	return ends
}
