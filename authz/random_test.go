package authz

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"

	"gatehouse.dev/gatehouse/authn"
)

// choices stands for a random policy, its roles and a time. Any one of them can
// be drawn again, which gives a small edit.
type choices [80]int

func randomChoices(r *rand.Rand) (c choices) {
	for i := range c {
		c[i] = r.IntN(1 << 20)
	}
	return c
}

func (c choices) edited(r *rand.Rand) choices {
	for range 1 + r.IntN(4) {
		c[r.IntN(len(c))] = r.IntN(1 << 20)
	}
	return c
}

func (c choices) policy(t *testing.T) (p *Policy, now time.Time) {
	t.Helper()
	next := 0
	pick := func(options ...string) string {
		next++
		return options[c[next-1]%len(options)]
	}
	var text strings.Builder
	for _, name := range []string{"p", "q"} {
		rule := func() string {
			return `{apiGroups: [""], ` + pick("resources: [pods]", "resources: [events, pods]") + pick(", verbs: [list, watch]", ", verbs: [list]") +
				pick("", "", ", names: [x]", `, names: ["${v}"]`) + pick("", "", ", labels: {k: a}", `, labels: {j: "${v}"}`) +
				pick("", "", ", namespaces: [n2, n3]", `, namespaces: ["*"]`) + "}"
		}
		events := pick("", `, {apiGroups: [""], resources: [events], verbs: [list, watch], eventsAbout: ["Pod/${v}"]}`)
		text.WriteString(doc("Profile", name, "{rules: ["+rule()+", "+rule()+events+"]}"))
	}
	text.WriteString(doc("Profile", "r", "{clusterRole: "+pick("view", "edit")+"}"))
	text.WriteString(doc("Guard", "g", `{rules: [{apiGroups: [""], deny: no, resources: [pods], verbs: [`+pick("create", "create", "list", "watch")+`]}]}`))
	for _, name := range []string{"a", "b", "c"} {
		passthrough := pick("", "", "", "", "", `passthrough: {usernamePrefix: "u:"}, `)
		member := func() string {
			profile := ", profile: " + pick("p", "q", "r", "view")
			if passthrough != "" {
				profile = ""
			}
			return "{source: corp, " + pick("user: alice", "user: bob", "group: devs", "user: alice, group: ops", "claims: {/ref: main}", "everyone: true") +
				pick("", "", ", expires: 2027-01-02") + profile + "}"
		}
		text.WriteString(doc("Tenant", name+pick("", "", "2"), "{"+passthrough+"namespaces: "+pick("[n1]", "[n1, n2]", "[n3]", `["*"]`)+
			pick("", ", skipGuards: [g]")+", params: {v: "+pick("x", "y", "[x, y]")+"}, members: ["+member()+", "+member()+"]}"))
	}
	docs := documentsOf(t, text.String())
	docs.StateNamespace, docs.UpstreamUser, docs.WatcherRole = pick("", "state"), pick("gatehouse", "u:alice"), pick("", "view")
	p, err := Compile(docs)
	if err != nil {
		t.Fatal(err)
	}
	roles := map[string][]rbacv1.PolicyRule{}
	for _, name := range []string{"view", "edit"} {
		roles[name] = []rbacv1.PolicyRule{{
			APIGroups: []string{pick("", "*")}, Resources: []string{pick("pods", "events", "*")},
			Verbs: []string{pick("list", "watch", "*", "*")}, ResourceNames: strings.Fields(pick("", "", "x", "x y")),
		}}
	}
	now = noon
	if pick("today", "tomorrow") == "tomorrow" {
		now = noon.Add(24 * time.Hour)
	}
	return p.WithRoles(roles), now
}

// eachRead calls visit with callers and reads that random policies tell apart.
func eachRead(visit func(*authn.Identity, Request)) {
	job := corpUser("job")
	job.Claims = map[string][]string{"ref": {"main"}}
	for _, id := range []*authn.Identity{corpUser("alice"), corpUser("alice", "ops"), corpUser("bob", "devs"), job} {
		for _, verb := range []string{"list ", "watch "} {
			for _, target := range []string{"pods *", "pods * x", "pods n1", "pods n2", "pods n1 y", "events *", "events n1", "namespaces -"} {
				visit(id, requestOf(verb+target))
			}
		}
	}
}

// viewOf is what an allowed read shows, and from which source.
func viewOf(p *Policy, req Request, d Decision) string {
	view := fmt.Sprint(p.SharesWatch(&req, &d))
	for _, s := range d.Slices {
		view += fmt.Sprintf(" %q %q %q", s.Namespace, s.Labels, s.Fields)
	}
	return view
}
