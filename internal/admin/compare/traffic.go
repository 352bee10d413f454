package compare

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/admin/auditlog"
	"gatehouse.dev/gatehouse/internal/admin/resources"
)

const (
	// maxGroups bounds the kinds of request that are told apart, for each fate.
	maxGroups = 1000
	// maxExamples bounds the callers and the names of one group.
	maxExamples = 5
	// maxJudged bounds the answers that are kept for requests that come again,
	// and maxTextBytes what one of them, or one example, may hold of a record.
	maxJudged    = 20_000
	maxTextBytes = 1024
)

// Traffic is what the new policy would make of the requests that a log shows as served.
type Traffic struct {
	// Counts has the number of those requests for each fate.
	Counts map[authz.Fate]int `json:"counts"`
	// Skipped are the other requests: refused ones, those for Gatehouse's own
	// routes or for a cluster that is not compared, and those that an apiserver recorded.
	Skipped int `json:"skipped"`
	// Groups are by fate, the largest first. Those that are still served have none.
	Groups []*Group `json:"groups"`
	// Ungrouped are the requests that came once there were too many groups.
	Ungrouped int `json:"ungrouped,omitempty"`
}

// Kind is what the requests of a Group share.
type Kind struct {
	Fate authz.Fate `json:"fate"`
	// Cluster is empty for the management cluster, and Tenant is the one that they ran as.
	Cluster string `json:"cluster,omitempty"`
	Tenant  string `json:"tenant"`
	Verb    string `json:"verb"`
	// Resource may be a URL path.
	Resource  string `json:"resource"`
	Namespace string `json:"namespace,omitempty"`
	Reason    string `json:"reason"`
}

// Group is some requests that are alike.
type Group struct {
	Kind
	Requests int       `json:"requests"`
	Last     time.Time `json:"last,omitzero"`
	Callers  Examples  `json:"callers"`
	Names    Examples  `json:"names,omitzero"`
}

// Examples are the first few of something.
type Examples struct {
	First []string `json:"first"`
	More  bool     `json:"more,omitempty"`
}

func (e *Examples) add(example string) {
	example = cut(example)
	switch {
	case example == "" || slices.Contains(e.First, example):
	case len(e.First) < maxExamples:
		e.First = append(e.First, example)
	default:
		e.More = true
	}
}

// cut copies, so that nothing keeps a long record alive.
func cut(text string) string { return strings.Clone(text[:min(len(text), maxTextBytes)]) }

// Replayer judges a log's records, one at a time.
type Replayer struct {
	// replays are by cluster. One that neither policy has a tenant in has none.
	replays map[string]*authz.Replay
	scopeOf func(group, resource string) authz.Scope
	traffic Traffic
	groups  map[Kind]*Group
	// kinds counts the groups of each fate.
	kinds  map[authz.Fate]int
	judged map[question]answer
}

type question struct {
	cluster, user, groups string
	request               authz.Request
}

type answer struct {
	fate   authz.Fate
	reason string
}

// NewReplayer takes the policy that the log was written under, and the new one.
func NewReplayer(before, after Side, scopeOf func(group, resource string) authz.Scope, now time.Time) *Replayer {
	clusters := []string{before.Cluster}
	if before.Cluster == "" {
		clusters = slices.Concat(clusters, before.Policy.Clusters(), after.Policy.Clusters())
	}
	replays := map[string]*authz.Replay{}
	for _, name := range clusters {
		replays[name] = authz.NewReplay(before.Policy.In(name), after.Policy.In(name), now)
	}
	return &Replayer{
		replays: replays, scopeOf: scopeOf,
		traffic: Traffic{Counts: map[authz.Fate]int{}},
		groups:  map[Kind]*Group{}, kinds: map[authz.Fate]int{}, judged: map[question]answer{},
	}
}

// Add judges one record.
func (r *Replayer) Add(record auditlog.Record) {
	if record.Tenant == "" || record.Refused || r.replays[record.Cluster] == nil {
		r.traffic.Skipped++
		return
	}
	request := requestOf(&record)
	a := r.judge(&record, request)
	r.traffic.Counts[a.fate]++
	if a.fate == authz.StillServed {
		return
	}
	kind := Kind{a.fate, cut(record.Cluster), cut(record.Tenant), cut(request.Verb), cut(resources.Name(request)), cut(request.Namespace), a.reason}
	group := r.groups[kind]
	if group == nil && r.kinds[a.fate] == maxGroups {
		r.traffic.Ungrouped++
		return
	}
	if group == nil {
		group = &Group{Kind: kind}
		r.groups[kind] = group
		r.kinds[a.fate]++
	}
	group.Requests++
	group.Callers.add(record.User)
	group.Names.add(request.Name)
	if record.Time.After(group.Last) {
		group.Last = record.Time.UTC()
	}
}

// requestOf has MayCreate only if the request did create its object.
func requestOf(record *auditlog.Record) authz.Request {
	request := record.Request()
	request.MayCreate = request.MayCreate && request.Subresource == "" && record.Code == http.StatusCreated
	// Without --as, a passthrough member runs under its own name, after a prefix.
	_, user, _ := strings.Cut(record.User, ":")
	request.Impersonating = record.Profile == "" && record.ImpersonatedUser != "" && !strings.HasSuffix(record.ImpersonatedUser, user)
	return request
}

func (r *Replayer) judge(record *auditlog.Record, request authz.Request) answer {
	q := question{record.Cluster, record.User, strings.Join(record.Groups, "\n"), request}
	if a, known := r.judged[q]; known {
		return a
	}
	if request.NeedsScope() && request.Scope == authz.ScopeUnknown {
		request.Scope = r.scopeOf(request.APIGroup, request.Resource)
	}
	source, user, _ := strings.Cut(record.User, ":")
	id := &authn.Identity{Source: source, User: user, Groups: slices.Compact(slices.Sorted(slices.Values(record.Groups)))}
	fate, reason := r.replays[record.Cluster].Judge(id, request)
	if request.MayCreate && (fate == authz.StillServed || fate == authz.Unsettled) {
		create := request
		create.Verb, create.MayCreate = "create", false
		asCreate, why := r.replays[record.Cluster].Judge(id, create)
		if asCreate == authz.NowRefused || (asCreate == authz.Unsettled && fate == authz.StillServed) {
			fate, reason = asCreate, "it created the object: "+why
		}
	}
	a := answer{fate, cut(reason)}
	if len(r.judged) == maxJudged {
		clear(r.judged)
	}
	size := 0
	for _, text := range [...]string{
		q.user, q.groups, record.URI, request.Verb, request.APIGroup, request.APIVersion,
		request.Resource, request.Subresource, request.Namespace, request.Name,
	} {
		size += len(text)
	}
	if size <= maxTextBytes {
		r.judged[q] = a
	}
	return a
}

// Traffic returns what has been found.
func (r *Replayer) Traffic() *Traffic {
	traffic := r.traffic
	traffic.Groups = slices.AppendSeq([]*Group{}, maps.Values(r.groups))
	slices.SortFunc(traffic.Groups, func(a, b *Group) int {
		return cmp.Or(
			slices.Index(fates(), a.Fate)-slices.Index(fates(), b.Fate), b.Requests-a.Requests,
			slices.Compare([]string{a.Cluster, a.Tenant, a.Namespace, a.Resource, a.Verb, a.Reason}, []string{b.Cluster, b.Tenant, b.Namespace, b.Resource, b.Verb, b.Reason}),
		)
	})
	return &traffic
}

// fates are those that have groups, the gravest first.
func fates() []authz.Fate {
	return []authz.Fate{authz.NowRefused, authz.NowNarrowed, authz.Unsettled, authz.RefusedByBoth}
}
