package authz

import (
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
)

const listEvents = `apiGroups: [""], resources: [events], verbs: [list, watch]`

// visibleEvents returns an event's name once for each slice that holds it.
func visibleEvents(t *testing.T, d Decision) []string {
	var names []string
	for _, event := range []struct{ namespace, name, kind, subject, team string }{
		{"fleet", "alpha", "Cluster", "alpha", ""},
		{"fleet", "alpha-labelled", "Cluster", "alpha", "a"},
		{"fleet", "beta", "Cluster", "beta", ""},
		{"fleet", "beta-labelled", "Cluster", "beta", "a"},
		{"fleet", "machine", "Machine", "alpha", ""},
		{"fleet", "machine-labelled", "Machine", "alpha", "a"},
		{"other", "elsewhere", "Cluster", "alpha", ""},
	} {
		values := fields.Set{"metadata.namespace": event.namespace, "metadata.name": event.name, subjectKindField: event.kind, subjectNameField: event.subject}
		for _, s := range d.Slices {
			byLabels, err := labels.Parse(s.Labels)
			if err != nil {
				t.Fatal(err)
			}
			inNamespace := s.Namespace == "" || s.Namespace == event.namespace
			if inNamespace && byLabels.Matches(labels.Set{"team": event.team}) && fields.ParseSelectorOrDie(s.Fields).Matches(values) {
				names = append(names, event.name)
			}
		}
	}
	return names
}

func TestEventsAreNarrowedToTheirSubjects(t *testing.T) {
	for _, c := range []struct{ secondRule, want string }{
		{"eventsAbout: [Cluster/alpha]", "alpha alpha-labelled"},
		{`eventsAbout: ["Cluster/${omitted}"]`, "alpha alpha-labelled"},
		{"eventsAbout: [Cluster/beta]", "alpha alpha-labelled beta beta-labelled"},
		{`eventsAbout: [Cluster/alpha], namespaces: ["*"]`, "alpha alpha-labelled elsewhere"},
		{"labels: {team: a}", "alpha alpha-labelled beta-labelled machine-labelled"},
		{"names: [alpha, machine]", "alpha alpha-labelled machine"},
		{"namespaces: [fleet]", "alpha alpha-labelled beta beta-labelled machine machine-labelled"},
	} {
		rules := `{` + listEvents + `, eventsAbout: ["Cluster/${cluster}"]}, {` + listEvents + `, ` + c.secondRule + `}`
		p := policyOf(t, doc("Profile", "events", `{params: {omitted: {optional: true}}, rules: [`+rules+`]}`)+
			doc("Tenant", "a", `{namespaces: [fleet], params: {cluster: alpha}, members: [{source: corp, user: alice, profile: events}]}`))
		got := visibleEvents(t, p.Decide(corpUser("alice"), requestOf("list events *"), noon))
		if !slices.Equal(got, strings.Fields(c.want)) {
			t.Errorf("with %s: got %v, want %s", c.secondRule, got, c.want)
		}
	}
}

func TestEventsAboutIsCheckedAtLoad(t *testing.T) {
	for rule, want := range map[string]string{
		listEvents + ", eventsAbout: [alpha]":                                              "write Kind/name",
		listEvents + `, eventsAbout: ["Cluster/${cluster}"]`:                               "write Kind/name",
		listEvents + ", eventsAbout: [Cluster/alpha], names: [one]":                        "no names or labels",
		`apiGroups: [""], resources: [events], verbs: [get], eventsAbout: [Cluster/alpha]`: "no verbs but list and watch",
		`apiGroups: [""], resources: [pods], verbs: [list], eventsAbout: [Cluster/alpha]`:  "resources: [events]",
	} {
		_, err := compileText(t, doc("Profile", "events", `{rules: [{`+rule+`}]}`)+
			doc("Tenant", "a", `{namespaces: [fleet], params: {cluster: "a,b!=c"}, members: [{source: corp, user: alice, profile: events}]}`))
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", rule, err, want)
		}
	}
}
