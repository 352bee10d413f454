package server

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"sync"
	"time"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/audit"
	"gatehouse.dev/gatehouse/internal/state"
	"gatehouse.dev/gatehouse/internal/state/changes"
)

// tenantsRecord lists the tenants that were last in force, so that those that
// came or went while no server ran are recorded at the next start.
const tenantsRecord = "policy/tenants"

// policyLog records the changes of the policy in force. Each replica records
// its own, since each changes at its own moment.
type policyLog struct {
	log     *audit.Log
	by      audit.Author
	changed chan struct{}

	mu            sync.Mutex
	first, latest *authz.Policy
}

func newPolicyLog(log *audit.Log) *policyLog {
	return &policyLog{log: log, by: audit.ProcessOwner(), changed: make(chan struct{}, 1)}
}

// record notes each tenant that came, went or changed. Before is nil at the
// start. Origin says where the change came from, such as a file's path.
func (p *policyLog) record(before, after *authz.Policy, origin string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.latest = after
	if before == nil {
		p.first = after
	} else {
		p.recordTenants(after.ChangesSince(before).Tenants(), before.Tenants(), after.Tenants(), origin)
	}
	select {
	case p.changed <- struct{}{}:
	default:
	}
}

// recordTenants takes sorted lists.
func (p *policyLog) recordTenants(changed, before, after []string, origin string) {
	for _, name := range changed {
		_, was := slices.BinarySearch(before, name)
		_, is := slices.BinarySearch(after, name)
		verb := "update"
		switch {
		case !was:
			verb = "create"
		case !is:
			verb = "delete"
		}
		p.add(audit.Change{Verb: verb, Resource: "tenants", Name: name, Details: map[string]string{"origin": origin}})
	}
}

// recordLoad notes a start or a reload, which can change sources, passwords and
// static tokens as well as tenants.
func (p *policyLog) recordLoad(verb, path string, err error) {
	change := audit.Change{Verb: verb, Resource: "configuration", Details: map[string]string{"origin": path}}
	if err != nil {
		change.Failure = "the previous configuration stays in force; the server's log says why"
	}
	p.add(change)
}

func (p *policyLog) add(change audit.Change) {
	change.By = p.by
	p.log.AddChange(change.Made())
}

// keepTenants compares the first policy with the stored names, and then keeps
// those current, until ctx ends.
func (p *policyLog) keepTenants(ctx context.Context, store state.Store) {
	stored, err := readTenants(ctx, store)
	for err != nil {
		if !sleep(ctx, time.Second) {
			return
		}
		stored, err = readTenants(ctx, store)
	}
	compared := false
	var retry <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-p.changed:
		case <-retry:
		}
		p.mu.Lock()
		first, latest := p.first.Tenants(), p.latest.Tenants()
		p.mu.Unlock()
		if !compared {
			p.recordTenants(inOnlyOne(stored, first), stored, first, "start")
			compared = true
		}
		retry = nil
		if slices.Equal(stored, latest) {
			continue
		}
		if p.storeTenants(ctx, store, latest) == nil {
			stored = latest
		} else {
			retry = time.After(stateCheckInterval)
		}
	}
}

// storeTenants waits for the log first, so that what a crash keeps from it is
// found again at the next start.
func (p *policyLog) storeTenants(ctx context.Context, store state.Store, names []string) error {
	if err := p.log.Sync(ctx); err != nil {
		return err
	}
	value, err := json.Marshal(names)
	if err != nil {
		return err
	}
	return store.Put(ctx, tenantsRecord, value)
}

// readTenants takes a damaged record for an empty one, which records too much
// and never hides a tenant that is in force.
func readTenants(ctx context.Context, store state.Store) ([]string, error) {
	value, err := store.Get(ctx, tenantsRecord)
	if err != nil && !errors.Is(err, state.ErrNotFound) && !errors.Is(err, state.ErrUnusable) {
		return nil, err
	}
	var names []string
	_ = json.Unmarshal(value, &names)
	return names, nil
}

// inOnlyOne takes sorted lists.
func inOnlyOne(a, b []string) []string {
	return slices.DeleteFunc(slices.Concat(a, b), func(name string) bool {
		_, inA := slices.BinarySearch(a, name)
		_, inB := slices.BinarySearch(b, name)
		return inA && inB
	})
}

// recordChanges feeds the audit log from the state, until ctx ends.
func (s *server) recordChanges(ctx context.Context) error {
	var tasks sync.WaitGroup
	tasks.Go(func() { changes.Deliver(ctx, s.store, s.auditLog, s.Logger) })
	tasks.Go(func() { s.policyLog.keepTenants(ctx, s.store) })
	tasks.Wait()
	return nil
}
