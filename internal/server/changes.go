package server

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	v1 "gatehouse.dev/gatehouse/api/v1"
	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/audit"
	"gatehouse.dev/gatehouse/internal/live"
	"gatehouse.dev/gatehouse/internal/state"
	"gatehouse.dev/gatehouse/internal/state/changes"
	"gatehouse.dev/gatehouse/internal/workload"
)

// lastPolicyRecord describes what was last in force, so that a change that was
// made while no server ran is recorded at the next start.
const lastPolicyRecord = "policy/last"

type policySummary struct {
	// Files is the digest of the configuration, and of the files that its sources name.
	Files string `json:"files"`
	// Resources is the digest of the cluster's resources, if there are any.
	Resources string   `json:"resources,omitempty"`
	Tenants   []string `json:"tenants"`
}

func (s policySummary) sameDocuments(other policySummary) bool {
	return s.Files == other.Files && s.Resources == other.Resources
}

// digestOfResources changes with every edit of a spec, and not with a status.
func digestOfResources(resources []live.Outcome) string {
	if len(resources) == 0 {
		return ""
	}
	versions := make([]string, len(resources))
	for i, r := range resources {
		versions[i] = string(r.UID) + " " + strconv.FormatInt(r.Generation, 10)
	}
	slices.Sort(versions)
	sum := sha256.Sum256([]byte(strings.Join(versions, "\n")))
	return hex.EncodeToString(sum[:])
}

// policyLog records the changes of the policy in force. Each replica records
// its own, since each changes at its own moment.
type policyLog struct {
	log     *audit.Log
	by      audit.Author
	changed chan struct{}

	mu            sync.Mutex
	first, latest policySummary
}

func newPolicyLog(log *audit.Log) *policyLog {
	return &policyLog{log: log, by: audit.ProcessOwner(), changed: make(chan struct{}, 1)}
}

// record notes each tenant that came, went or changed. Before is nil at the
// start. Resources are those that after was made from. Origin says where the
// change came from, such as a file's path.
func (p *policyLog) record(before, after *authz.Policy, resources []live.Outcome, origin string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.latest.Tenants, p.latest.Resources = after.Everywhere().Tenants(), digestOfResources(resources)
	if before == nil {
		p.first.Tenants, p.first.Resources = p.latest.Tenants, p.latest.Resources
	} else if before != after {
		before, after = before.Everywhere(), after.Everywhere()
		p.recordTenants(after.ChangesSince(before).Tenants(), before.Tenants(), p.latest.Tenants, origin)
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

// recordClusters notes each workload cluster that came, went, or is reached by other means.
func (p *policyLog) recordClusters(before, after live.Clusters, origin string) {
	means := func(c *v1.WorkloadCluster) string {
		if c.Spec.AdminSecret == nil {
			return c.Spec.Kubeconfig
		}
		return workload.Owner(c)
	}
	add := func(verb, name string) {
		p.add(audit.Change{Verb: verb, Resource: "workloadclusters", Name: name, Details: map[string]string{"origin": origin}})
	}
	for name, is := range after {
		if was := before[name]; was == nil {
			add("create", name)
		} else if was != is && means(was) != means(is) {
			add("update", name)
		}
	}
	for name := range before {
		if after[name] == nil {
			add("delete", name)
		}
	}
}

// recordFiles notes a reload, which can change sources, passwords and static
// tokens as well as tenants. Call it before record.
func (p *policyLog) recordFiles(files digest, path string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.latest.Files = hex.EncodeToString(files[:])
	if p.first.Files == "" {
		p.first.Files = p.latest.Files
		return
	}
	p.recordReload(path)
}

func (p *policyLog) recordReload(origin string) {
	p.add(audit.Change{Verb: "reload", Resource: "configuration", Details: map[string]string{"origin": origin}})
}

func (p *policyLog) add(change audit.Change) {
	change.By = p.by
	p.log.AddChange(change.Made())
}

// keepSummary compares the first policy with the stored summary, and then keeps
// that current, until ctx ends.
func (p *policyLog) keepSummary(ctx context.Context, store state.Store) {
	stored, err := readSummary(ctx, store)
	for err != nil && !errors.Is(err, state.ErrNotFound) {
		if !sleep(ctx, time.Second) {
			return
		}
		stored, err = readSummary(ctx, store)
	}
	toCompare := err == nil
	var retry <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-p.changed:
		case <-retry:
		}
		p.mu.Lock()
		first, latest := p.first, p.latest
		p.mu.Unlock()
		if toCompare {
			p.recordStart(stored, first)
			toCompare = false
		}
		retry = nil
		if stored.sameDocuments(latest) && slices.Equal(stored.Tenants, latest.Tenants) {
			continue
		}
		err := p.storeSummary(ctx, store, latest)
		if err == nil {
			stored = latest
		} else {
			retry = time.After(stateCheckInterval)
		}
	}
}

func (p *policyLog) recordStart(before, after policySummary) {
	const origin = "start"
	if !before.sameDocuments(after) {
		p.recordReload(origin)
	}
	p.recordTenants(inOnlyOne(before.Tenants, after.Tenants), before.Tenants, after.Tenants, origin)
}

// storeSummary waits for the log first, so that what a crash keeps from it is
// found again at the next start.
func (p *policyLog) storeSummary(ctx context.Context, store state.Store, summary policySummary) error {
	if err := p.log.Sync(ctx); err != nil {
		return err
	}
	value, err := json.Marshal(summary)
	if err != nil {
		return err
	}
	return store.Put(ctx, lastPolicyRecord, value)
}

// readSummary takes a damaged record for an empty one, so that every tenant is
// recorded as new.
func readSummary(ctx context.Context, store state.Store) (summary policySummary, err error) {
	value, err := store.Get(ctx, lastPolicyRecord)
	if err != nil && !errors.Is(err, state.ErrUnusable) {
		return summary, err
	}
	_ = json.Unmarshal(value, &summary)
	return summary, nil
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
	tasks.Go(func() { s.policyLog.keepSummary(ctx, s.store) })
	tasks.Wait()
	return nil
}
