// Package randompolicy draws small policies from a seed, with the requests that
// tell them apart, so that tests can hold the policy tools against what is served.
package randompolicy

import (
	"math/rand/v2"
	"slices"
	"strings"
)

// Choices stand for a policy. Any one can be drawn again, which gives a small edit.
type Choices [120]int

// New draws a policy.
func New(r *rand.Rand) (c Choices) {
	for i := range c {
		c[i] = r.IntN(1 << 20)
	}
	return c
}

// Edited draws a few of the choices again.
func (c Choices) Edited(r *rand.Rand) Choices {
	for range 1 + r.IntN(6) {
		c[r.IntN(len(c))] = r.IntN(1 << 20)
	}
	return c
}

// Text returns the Tenants, Profiles and Guards, for the source corp. Their
// namespaces start with prefix. With shuffle, everything is in another order.
func (c Choices) Text(prefix string, shuffle *rand.Rand) string {
	return (&writer{choices: c[:], shuffle: shuffle}).policy(prefix)
}

// OpenText is Text with tenants whose access only the cluster can settle: they
// may select the namespaces of Labelled, or be passthrough.
func (c Choices) OpenText(prefix string) string {
	return (&writer{choices: c[:], open: true}).policy(prefix)
}

func (w *writer) policy(prefix string) string {
	documents := []string{
		w.document("Profile", "p", "rules: "+w.list(w.rule(), w.rule())),
		w.document("Profile", "q", "rules: "+w.list(w.rule(), w.rule())),
		w.guard("small"), w.guard("blue"),
	}
	for _, name := range []string{"a", "b", "c"} {
		documents = append(documents, w.tenant(name+w.pick("", "", "2")))
	}
	return strings.ReplaceAll(w.join("", documents...), "NS", prefix)
}

type writer struct {
	choices []int
	shuffle *rand.Rand
	open    bool
}

func (w *writer) pick(options ...string) string {
	option := options[w.choices[0]%len(options)]
	w.choices = w.choices[1:]
	return option
}

func (w *writer) join(separator string, items ...string) string {
	items = slices.DeleteFunc(slices.Clone(items), func(item string) bool { return item == "" })
	if w.shuffle != nil {
		w.shuffle.Shuffle(len(items), func(i, j int) { items[i], items[j] = items[j], items[i] })
	}
	return strings.Join(items, separator)
}

func (w *writer) list(items ...string) string    { return "[" + w.join(", ", items...) + "]" }
func (w *writer) mapping(items ...string) string { return "{" + w.join(", ", items...) + "}" }

// words picks one of several lists, each of which is written with spaces.
func (w *writer) words(key string, options ...string) string {
	picked := w.pick(options...)
	if picked == "" {
		return ""
	}
	return key + ": " + w.list(strings.Fields(picked)...)
}

func (w *writer) document(kind, name string, spec ...string) string {
	return "\n---\n" + w.join("\n", "apiVersion: gatehouse.dev/v1", "kind: "+kind, "metadata: {name: "+name+"}", "spec: "+w.mapping(spec...)) + "\n"
}

// check holds for the objects that have an annotation of that name.
func (w *writer) check(name string) string {
	space := " "
	if w.shuffle != nil {
		space = "   "
	}
	return "checks: [" + w.mapping(`expression: "'`+name+`' in`+space+`object.metadata.annotations"`, "message: "+name) + "]"
}

func (w *writer) rule() string {
	verbs := w.words("verbs", "get list", "get update", "create update delete", "get list create update delete", "list create", `"*"`)
	checks := w.pick("", "", w.check("small"), w.check("blue"))
	if !strings.Contains(verbs, "update") && !strings.Contains(verbs, "*") {
		checks = ""
	}
	return w.mapping(
		`apiGroups: [""]`, w.words("resources", "configmaps", "secrets", "configmaps secrets", "configmaps secrets", `"*"`), verbs, checks,
		w.words("names", "", "", "x", `"${v}" z`), w.pick("", "", "labels: {k: x}", `labels: {k: "${v}"}`),
		w.words("namespaces", "", "", "", "NS2 NS3", `"*"`),
	)
}

func (w *writer) guard(name string) string {
	resources := w.pick("[configmaps]", "[secrets]", "[services]", `["*maps"]`, `["*"], except: [secrets, namespaces]`)
	rule := w.mapping(w.words("apiGroups", `""`, `""`, `"*"`), "resources: "+resources, w.pick(
		w.check(name), w.check(name), "verbs: [delete], "+w.check(name), "deny: no", "deny: no, verbs: [get]", "deny: no, verbs: [delete]",
	))
	return w.document("Guard", name, w.pick("", "mode: enforce", "mode: warn"), "rules: ["+rule+"]")
}

func (w *writer) tenant(name string) string {
	var selector, passthrough string
	if w.open {
		selector = w.pick("", "namespaceSelector: {matchLabels: {team: red}}", "namespaceSelector: {matchLabels: {team: green}}",
			"namespaceSelector: {matchExpressions: [{key: team, operator: In, values: [red, green]}]}")
		passthrough = w.pick("", "", "", `passthrough: {usernamePrefix: "`+name+`:"}`)
	}
	namespaces := w.words("namespaces", "NS1", "NS1 NS2", "NS3", "NS1 NS3", `"*"`)
	skipGuards := w.words("skipGuards", "", "", "small", "small blue")
	suspended := w.pick("", "", "", "", "", "suspended: true")
	params := "params: {" + w.words("v", "x", "y", "x y") + "}"
	members := "members: " + w.list(w.member(namespaces, passthrough == ""), w.member(namespaces, passthrough == ""))
	if strings.Contains(namespaces, "*") || passthrough != "" {
		selector = ""
	}
	if passthrough != "" {
		params = ""
	}
	return w.document("Tenant", name, namespaces, skipGuards, suspended, params, members, selector, passthrough)
}

func (w *writer) member(tenantNamespaces string, hasProfile bool) string {
	own := w.words("namespaces", "", "", "NS1", `"NS1*"`)
	subject := w.pick("user: alice", "user: bob", "group: devs", "user: alice, group: ops", "claims: {ref: main}", "everyone: true")
	profile := "profile: " + w.pick("p", "q", "p", "q", "view", "edit")
	if !strings.Contains(tenantNamespaces, "NS1") {
		own = ""
	}
	if !hasProfile {
		own, profile = "", ""
	}
	return w.mapping(
		"source: corp", own, subject, profile,
		w.pick("", "", "", "expires: 2020-01-01", "expires: 2999-01-01"),
		w.pick("", "", "", "", "", "onRequest: {maxDuration: 1h, approvers: [{source: corp, group: leads}]}"),
	)
}
