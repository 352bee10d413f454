// Package authz decides what a verified caller may do, and derives the RBAC
// that backs those decisions upstream.
//
// # Compiling
//
// [Compile] first compiles the profiles and guards, and then each tenant by
// itself, filling the tenant's params into them. A tenant has one [Grant] for
// each profile that its members name. Members are indexed by their user, group
// or claim, so a decision costs the same however many tenants there are.
//
// A profile may name a ClusterRole, whose rules change without a reload.
// [Policy.WithRoles] joins them to the compiled tenants, and
// [Policy.WithNamespaces] the namespaces that they select or have made.
// [Policy.ChangesSince] says which callers a new policy can affect. A [Compiler]
// adds documents from the cluster, each of which fails by itself.
//
// # Deciding
//
// [Policy.Decide] looks up the caller's grants, skips those for which a guard
// or the state namespace prohibits the request, and tries the rules of the rest
// in order. There are four kinds of answer:
//
//   - A rule gives the whole request. The decision has one unconditional
//     [Option], and the request is forwarded as that option's grant.
//   - Rules give it only for objects with certain names or labels, or that pass
//     checks. The decision has an Option for each. The proxy fetches the object,
//     or makes a dry run, and asks [Option.Owns] or [Option.Admit].
//   - Rules give a part of a collection. The decision has slices: each [Slice]
//     is a namespace and selectors that the apiserver can apply, and no object
//     is in two of them. A list of Pods across namespaces, by a tenant that has
//     two, gets two slices.
//   - No rule gives it. The reason names the smallest change that would.
//
// # Upstream
//
// A request runs as its tenant's user and its profile's groups.
// [Policy.Manifests] returns the RBAC for those. RBAC knows neither labels nor
// checks, so it can allow more than Decide does, and Decide has the last word.
//
// # Trust
//
// The package trusts the Identity that it is given, and the rules of the
// ClusterRoles that it is told about. It does no I/O. A Policy never changes
// once compiled, and Decide is a pure function of the policy, the caller, the
// request and the time, so that serving, explaining and can-i cannot disagree.
//
// It guarantees that zero values deny, that a request runs as one tenant and
// one profile, that a param is only ever a value, and that a check which cannot
// be evaluated denies.
package authz
