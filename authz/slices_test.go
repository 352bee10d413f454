package authz

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
)

// Whatever the rules, every object that a get would return is in exactly one
// slice, as the apiserver's own selectors see it, and no other object is in any.
func TestSlicesHoldExactlyWhatMayBeRead(t *testing.T) {
	alice, pods, movable := corpUser("alice"), everyPod(), 0
	for seed := range uint64(250) {
		text := randomGrants(rand.New(rand.NewPCG(seed, 0)))
		p := policyOf(t, text)
		d := p.Decide(alice, requestOf("list pods *"), noon)
		if d.Unconditional() {
			d.Slices = []Slice{{}}
		} else if d.Verdict != Allow {
			t.Fatalf("seed %d: %s", seed, d.Reason)
		}
		for i, s := range d.Slices {
			sibling := func(other Slice) bool { return other.Namespace == s.Namespace && other.Fields == s.Fields }
			if s.Movable != (slices.ContainsFunc(d.Slices[:i], sibling) || slices.ContainsFunc(d.Slices[i+1:], sibling)) {
				t.Fatalf("seed %d: slice %d is marked as movable: %t\n%s", seed, i, s.Movable, text)
			}
			if s.Movable {
				movable++
			}
		}
		holding, held := sliceCounter(t, d.Slices), p.Memberships(alice, noon)
		for _, pod := range pods {
			want, get := 0, requestOf("get pods "+pod.GetNamespace()+" "+pod.GetName())
			if slices.ContainsFunc(p.decide(held, &get).Options, func(o Option) bool { return o.Owns(pod) }) {
				want = 1
			}
			if got := holding(pod); got != want {
				t.Fatalf("seed %d: %v is in %d slices, want %d\n%s", seed, pod.Object, got, want, text)
			}
		}
	}
	if movable < 50 {
		t.Errorf("only %d slices differed from another by labels alone", movable)
	}
}

func TestNamespacesByNameAndByLabelAreListedTogether(t *testing.T) {
	p := policyOf(t, doc("Profile", "shared", `{rules: [{apiGroups: [""], resources: [namespaces], verbs: [list], clusterScoped: true, labels: {shared: "yes"}}]}`)+
		doc("Tenant", "a", `{namespaces: [a1, a2], members: [{source: corp, user: alice, profile: view}, {source: corp, user: alice, profile: shared}]}`))
	d := p.Decide(corpUser("alice"), requestOf("list namespaces -"), noon)
	var got []string
	for _, s := range d.Slices {
		got = append(got, s.Labels)
		if s.Movable {
			t.Errorf("%s is marked as movable, though a name never changes", s.Labels)
		}
	}
	if want := []string{"kubernetes.io/metadata.name in (a1,a2)", "shared=yes,kubernetes.io/metadata.name notin (a1,a2)"}; !slices.Equal(got, want) {
		t.Errorf("%s: got %q, want %q", outcomeOf(d), got, want)
	}
}

func randomGrants(r *rand.Rand) (text string) {
	pick := func(options ...string) string { return options[r.IntN(len(options))] }
	for _, name := range []string{"p", "q"} {
		var rules []string
		for range 1 + r.IntN(2) {
			rules = append(rules, `{apiGroups: [""], resources: [pods], verbs: [get, list]`+
				pick("", "", ", names: [x]", ", names: [x, y]")+
				pick("", ", labels: {k: a}", ", labels: {k: b}", ", labels: {k: a, j: a}", ", labels: {j: a}", ", labels: {k: b, j: b}")+
				pick("", "", ", namespaces: [n2, n3]", `, namespaces: ["*"]`)+"}")
		}
		text += doc("Profile", name, "{rules: ["+strings.Join(rules, ", ")+"]}") +
			doc("Tenant", name, "{namespaces: "+pick("[n1]", "[n1, n2]", `["*"]`)+", members: [{source: corp, user: alice, profile: "+name+"}]}")
	}
	return text
}

func everyPod() (pods []*unstructured.Unstructured) {
	for _, namespace := range []string{"n1", "n2", "n3", "n4", "gatehouse-state"} {
		for _, name := range []string{"x", "y", "z"} {
			for _, set := range []map[string]string{nil, {"k": "a"}, {"k": "b"}, {"k": "a", "j": "a"}, {"k": "b", "j": "a"}, {"k": "c"}, {"j": "a"}, {"k": "b", "j": "b"}, {"k": "a", "j": "b"}} {
				pod := &unstructured.Unstructured{}
				pod.SetNamespace(namespace)
				pod.SetName(name)
				pod.SetLabels(set)
				pods = append(pods, pod)
			}
		}
	}
	return pods
}

// sliceCounter returns a function that counts the slices that hold a pod.
func sliceCounter(t *testing.T, all []Slice) func(*unstructured.Unstructured) int {
	byLabel, byField := make([]labels.Selector, len(all)), make([]fields.Selector, len(all))
	for i, s := range all {
		var err error
		byLabel[i], err = labels.Parse(s.Labels)
		if err != nil {
			t.Fatal(err)
		}
		byField[i] = fields.ParseSelectorOrDie(s.Fields)
		if name, _ := byField[i].RequiresExactMatch("metadata.name"); name != s.Name {
			t.Fatalf("a slice with the fields %q has the name %q", s.Fields, s.Name)
		}
	}
	return func(pod *unstructured.Unstructured) (count int) {
		own, named := labels.Set(pod.GetLabels()), fields.Set{"metadata.namespace": pod.GetNamespace(), "metadata.name": pod.GetName()}
		for i, s := range all {
			if (s.Namespace == "" || s.Namespace == pod.GetNamespace()) && byLabel[i].Matches(own) && byField[i].Matches(named) {
				count++
			}
		}
		return count
	}
}

func TestTooManySlicesAreRefused(t *testing.T) {
	for count, want := range map[int]string{MaxSlices: "1000 slices", MaxSlices + 1: "more than 1000 slices"} {
		var namespaces []string
		for i := range count {
			namespaces = append(namespaces, fmt.Sprint("n", i))
		}
		p := policyOf(t, doc("Tenant", "a", "{namespaces: ["+strings.Join(namespaces, ",")+"], members: [{source: corp, user: alice, profile: view}]}"))
		d := p.Decide(corpUser("alice"), requestOf("list pods *"), noon)
		if got := outcomeOf(d); !strings.Contains(got, want) || (d.Verdict == Allow) != (count == MaxSlices) {
			t.Errorf("%d namespaces: %s", count, got)
		}
	}
}
