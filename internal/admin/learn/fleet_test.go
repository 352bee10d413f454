package learn

import (
	"slices"
	"strings"
	"testing"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/admin/auditlog"
)

// The logs here are excerpts of what karmada-agent does.

func learnForFleet(t *testing.T, log ...string) (Profile, engine) {
	t.Helper()
	learned, err := learnFrom(t, Options{Params: []string{"cluster=member-1"}}, records(log)...)
	if err != nil {
		t.Fatal(err)
	}
	return learned, load(t, learned)
}

func TestAnAggregatedCreateGetsTheNameThatAppeared(t *testing.T) {
	appeared := []string{
		"list clusters.example.com - -", "get clusters.example.com - member-1 404",
		"create clusters.example.com - - 201", "update clusters.example.com/status - member-1",
	}
	learned, e := learnForFleet(t, appeared...)
	for request, want := range map[string]string{
		"create clusters.example.com - member-2": "yes",
		"create clusters.example.com - member-1": "no",
		"list clusters.example.com - -":          "metadata.name=member-2",
	} {
		if got := e.answer(did(request)); got != want {
			t.Errorf("%s: got %q, want %q under\n%s", request, got, want, learned.YAML)
		}
	}

	inGatehouse := records(appeared)
	for i := range inGatehouse {
		inGatehouse[i].Tenant = "member-1"
	}
	withAnother := func(line string) []string { return append(slices.Clone(appeared), line) }
	for name, log := range map[string][]auditlog.Record{
		"Gatehouse records every name that a body has": inGatehouse,
		"the object never appeared":                    records(appeared[:3]),
		"another create has its name":                  records(withAnother("create clusters.example.com - member-1 201")),
		"another name looks generated":                 records(withAnother("delete clusters.example.com - member-1-bcdfg")),
	} {
		learned, err := learnFrom(t, Options{Params: []string{"cluster=member-1"}}, log...)
		if err != nil || load(t, learned).answer(did("create clusters.example.com - other")) != "yes" {
			t.Errorf("%s: want generateName to work; error %v:\n%s", name, err, learned.YAML)
		}
	}
}

func TestOnlyAnAPIKnownToHonourDryRunIsListed(t *testing.T) {
	learned, e := learnForFleet(t, "create clusters.cluster.karmada.io - member-1 201")
	if got := e.profile.Spec.DryRunGroups; !slices.Equal(got, []string{"cluster.karmada.io"}) || len(learned.Warnings) > 0 {
		t.Errorf("warnings %q:\n%s", learned.Warnings, learned.YAML)
	}

	learned, e = learnForFleet(t, "create clusters.cluster.karmada.io - member-1 201", "create clusters.example.com - member-1 201")
	warned := strings.Contains(strings.Join(learned.Warnings, "\n"), "if example.com is an aggregated API")
	if got := e.profile.Spec.DryRunGroups; !slices.Equal(got, []string{"cluster.karmada.io"}) || !warned {
		t.Errorf("warnings %q:\n%s", learned.Warnings, learned.YAML)
	}
}

func TestEventsInASharedNamespaceAreEachAgentsOwn(t *testing.T) {
	learned, e := learnForFleet(t, "create events shared x.1 201", "create events es-member-1 x.2 201")
	for _, r := range e.profile.Spec.Rules {
		labelled := r.StampLabels && r.Labels["gatehouse.dev/cluster"] == "${cluster}"
		if labelled != slices.Contains(r.Namespaces, "shared") || len(r.Namespaces) != 1 {
			t.Fatalf("got:\n%s", learned.YAML)
		}
	}

	// Neither of these can be a label.
	for param, namespace := range map[string]string{"_cluster=member-1": "es-member-1", "user=corp:agent": "a"} {
		log := records([]string{"create events shared x.1 201", "get configmaps " + namespace + " corp:agent"})
		learned, err := learnFrom(t, Options{Params: []string{param}}, log...)
		if err != nil || strings.Contains(string(learned.YAML), "labels") {
			t.Errorf("%s: error %v:\n%s", param, err, learned.YAML)
		}
	}
}

func TestAFleetsTenantsNeedNoNamespaces(t *testing.T) {
	learned, e := learnForFleet(t, "watch services - -", "watch widgets.example.com - -", "watch works.example.com es-member-1 -")
	_, err := authz.Compile(authz.Documents{Profiles: []authz.Profile{e.profile}, Tenants: []authz.Tenant{{
		Metadata: authz.Metadata{Name: "member-2"},
		Spec: authz.TenantSpec{
			Params:  map[string]authz.Param{"cluster": {"member-2"}},
			Members: []authz.Member{{Source: "corp", User: "agent", Profile: e.profile.Metadata.Name}},
		},
	}}})
	if got := e.answer(did("list services - -")); err != nil || got != "es-member-2" {
		t.Errorf("it lists %q, error %v:\n%s", got, err, learned.YAML)
	}
}

func TestANamespaceIsLeftToApply(t *testing.T) {
	learned, _ := learnForFleet(t, "create namespaces - shared 201", "get secrets shared member-1")
	text := string(learned.YAML)
	if !strings.Contains(text, "`gatehouse apply` creates") || strings.Contains(text, `tenant "agent"`) {
		t.Errorf("got:\n%s", text)
	}
}
