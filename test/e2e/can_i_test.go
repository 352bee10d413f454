package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/kube"
	"gatehouse.dev/gatehouse/internal/kube/cluster"
	"gatehouse.dev/gatehouse/test/testbed"
)

// askedRequest is a request that changes nothing, however it is decided.
type askedRequest struct {
	authorizationv1.ResourceAttributes
	namespaced bool
}

// askableResources returns the resources and subresources of the usual groups.
func askableResources(t *testing.T) (all []askedRequest) {
	for _, text := range []string{"v1", "apps/v1", "batch/v1", "policy/v1", "rbac.authorization.k8s.io/v1", "networking.k8s.io/v1", "coordination.k8s.io/v1"} {
		list, err := bed.Cluster.Client.Discovery().ServerResourcesForGroupVersion(text)
		testbed.Check(t, err)
		version, _ := schema.ParseGroupVersion(text)
		for _, r := range list.APIResources {
			resource, subresource, _ := strings.Cut(r.Name, "/")
			all = append(all, askedRequest{authorizationv1.ResourceAttributes{Group: version.Group, Version: version.Version, Resource: resource, Subresource: subresource}, r.Namespaced})
		}
	}
	return all
}

func (a askedRequest) randomized(random *rand.Rand, namespaces []string) askedRequest {
	pick := func(options ...string) string { return options[random.IntN(len(options))] }
	a.Verb, a.Name = pick("get", "create", "update", "patch", "delete"), pick("mine", "theirs")
	if a.namespaced {
		a.Namespace = pick(namespaces...)
	}
	if a.Subresource != "" {
		return a
	}
	a.Verb = pick(a.Verb, a.Verb, a.Verb, a.Verb, "list", "watch", "deletecollection")
	switch a.Verb {
	case "create", "deletecollection":
		a.Name = ""
	case "list", "watch":
		a.Name, a.Namespace = pick("", "", a.Name), pick("", a.Namespace)
	}
	return a
}

// served reports whether the request gets past both Gatehouse and the
// apiserver's RBAC. Its names do not exist, and its body cannot be parsed.
func (a askedRequest) served(t *testing.T, client *http.Client, host string) bool {
	target := path.Join("/apis", a.Group, a.Version)
	if a.Group == "" {
		target = "/api/v1"
	}
	if a.Namespace != "" {
		target += "/namespaces/" + a.Namespace
	}
	target += "/" + a.Resource
	method, body := http.MethodGet, ""
	switch a.Verb {
	case "list", "watch":
		target += fmt.Sprint("?watch=", a.Verb == "watch")
		if a.Name != "" {
			target += "&fieldSelector=metadata.name=" + a.Name
		}
	case "delete", "deletecollection":
		method, target = http.MethodDelete, path.Join(target, a.Name, a.Subresource)+"?dryRun=All&labelSelector=matches=nothing"
	case "get":
		target = path.Join(target, a.Name, a.Subresource)
	default:
		method = map[string]string{"create": http.MethodPost, "update": http.MethodPut, "patch": http.MethodPatch}[a.Verb]
		target, body = path.Join(target, a.Name, a.Subresource), "{"
	}
	req, err := http.NewRequestWithContext(t.Context(), method, host+target, strings.NewReader(body))
	testbed.Check(t, err)
	req.Header.Set("Content-Type", "application/json")
	if a.Verb == "patch" {
		req.Header.Set("Content-Type", "application/merge-patch+json")
	}
	resp, err := client.Do(req)
	testbed.Check(t, err)
	defer resp.Body.Close()
	if resp.StatusCode == http.StatusUnauthorized || resp.StatusCode == http.StatusTooManyRequests || resp.StatusCode >= http.StatusInternalServerError {
		text, _ := io.ReadAll(resp.Body)
		t.Errorf("%s %s: %s: %s", method, target, resp.Status, text)
	}
	return resp.StatusCode != http.StatusForbidden
}

func (a askedRequest) explained(policy *authz.Policy, groups []string) bool {
	req := authz.Request{
		Verb: a.Verb, APIGroup: a.Group, Resource: a.Resource, Subresource: a.Subresource, Namespace: a.Namespace, Name: a.Name,
		Scope: authz.ClusterScoped, MayCreate: a.Verb == "update",
	}
	if a.namespaced {
		req.Scope = authz.Namespaced
	}
	return policy.Explain(&authn.Identity{Source: "corp", User: "alice", Groups: groups}, req, time.Now()).Decision == "allowed"
}

func (a askedRequest) explainedByCommand(t *testing.T, g *testbed.Gatehouse, groups []string) bool {
	args := []string{"explain", "--live", "--source=corp", "--user=alice", "--namespace=" + a.Namespace}
	for _, group := range groups {
		args = append(args, "--group="+group)
	}
	result := g.Run(append(args, strings.Fields(a.Verb+" "+path.Join(strings.TrimSuffix(a.Resource+"."+a.Group, "."), a.Subresource)+" "+a.Name)...)...)
	if result.Code != 0 && result.Code != 1 {
		t.Error(result.Err())
	}
	return result.Code == 0
}

func (a askedRequest) listedIn(rules []authorizationv1.ResourceRule) bool {
	has := func(list []string, value string) bool {
		return slices.Contains(list, value) || slices.Contains(list, "*")
	}
	return slices.ContainsFunc(rules, func(r authorizationv1.ResourceRule) bool {
		return has(r.Verbs, a.Verb) && has(r.APIGroups, a.Group) && has(r.Resources, path.Join(a.Resource, a.Subresource))
	})
}

// allowedByRBAC is the apiserver's own review of a tenant's upstream identity.
func (a askedRequest) allowedByRBAC(t *testing.T, tenant, profile string) bool {
	if a.Verb == "get" && a.Resource == "pods" && slices.Contains([]string{"exec", "attach", "portforward"}, a.Subresource) {
		a.Verb = "create" // as Kubernetes itself asks from 1.35
	}
	user := "gatehouse:tenant:" + tenant
	review, err := bed.Cluster.Client.AuthorizationV1().SubjectAccessReviews().Create(t.Context(), &authorizationv1.SubjectAccessReview{
		Spec: authorizationv1.SubjectAccessReviewSpec{
			User: user, Groups: []string{user + ":" + profile, "gatehouse:profile:" + profile, "system:authenticated"}, ResourceAttributes: &a.ResourceAttributes,
		},
	}, metav1.CreateOptions{})
	testbed.Check(t, err)
	return review.Status.Allowed
}

// livePolicy is the policy that `explain --live` consults.
func livePolicy(t *testing.T, g *testbed.Gatehouse) *authz.Policy {
	loaded, err := config.Load(g.ConfigFile)
	testbed.Check(t, err)
	client, err := kube.ForConfig(g.Upstream)
	testbed.Check(t, err)
	roles, err := cluster.ReadRoles(t.Context(), client)
	testbed.Check(t, err)
	return loaded.Policy.WithRoles(roles)
}

func TestExplainCanIAndTheServedRequestAgree(t *testing.T) {
	t.Parallel()
	s := startNarrowedSite(t, 3, func(s *narrowedSite) (documents string) {
		// Guards are the one intended difference from RBAC.
		for _, profile := range []string{"view", "edit", "admin"} {
			documents += testbed.Tenant(s.team+"-"+profile, profile, s.namespaces[:2]...) + "  skipGuards: [escapes]\n"
		}
		return documents + testbed.Tenant(s.team+"-guarded", "admin", s.namespaces[1:]...) +
			testbed.Tenant(s.team+"-fine", s.team, s.namespaces[:2]...) + rulesProfile(s.team,
			`{apiGroups: [apps, batch], resources: ["*"], verbs: [get, list, watch, update, delete], names: [mine]}`,
			`{apiGroups: [""], resources: [pods, pods/log, services, configmaps, secrets], verbs: ["*"], labels: {owner: us}}`,
			`{apiGroups: [""], resources: [nodes, persistentvolumes], verbs: [get, list, watch], clusterScoped: true, names: [mine]}`)
	})
	policy, resources := livePolicy(t, s.Gatehouse), askableResources(t)
	namespaces := []string{s.namespaces[0], s.namespaces[0], s.namespaces[1], s.namespaces[1], s.namespaces[2], s.neighbour}
	for seed, caller := range []string{"view", "edit", "admin", "guarded", "fine", "fine view guarded"} {
		t.Run(caller, func(t *testing.T) {
			var groups []string
			for name := range strings.FieldsSeq(caller) {
				groups = append(groups, s.team+"-"+name)
			}
			token := bed.Provider.Token("alice", groups...)
			reviews := s.Client(t, token).AuthorizationV1()
			client, err := rest.HTTPClientFor(s.Config(token))
			testbed.Check(t, err)
			listed, err := reviews.SelfSubjectRulesReviews().Create(t.Context(), &authorizationv1.SelfSubjectRulesReview{
				Spec: authorizationv1.SelfSubjectRulesReviewSpec{Namespace: s.namespaces[1]}}, metav1.CreateOptions{})
			testbed.Check(t, err)

			random, outcomes := rand.New(rand.NewPCG(uint64(seed), 3)), map[bool]int{}
			for range 200 {
				a := resources[random.IntN(len(resources))].randomized(random, namespaces)
				review, err := reviews.SelfSubjectAccessReviews().Create(t.Context(), &authorizationv1.SelfSubjectAccessReview{
					Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &a.ResourceAttributes}}, metav1.CreateOptions{})
				testbed.Check(t, err)
				served := a.served(t, client, s.URL)
				answers := map[string]bool{"can-i": review.Status.Allowed, "explain": a.explained(policy, groups)}
				// A process for every case would take minutes.
				outcomes[served]++
				if outcomes[served] == 1 {
					answers["the explain command"] = a.explainedByCommand(t, s.Gatehouse, groups)
				}
				if a.Namespace == s.namespaces[1] && !strings.Contains(caller, "fine") {
					answers["can-i --list"] = a.listedIn(listed.Status.ResourceRules)
				}
				if a.Namespace != "" && (caller == "view" || caller == "edit" || caller == "admin") {
					answers["the apiserver's review"] = a.allowedByRBAC(t, groups[0], caller)
				}
				for who, allowed := range answers {
					if allowed != served {
						t.Errorf("%+v: served is %t, but %s says %t", a, served, who, allowed)
					}
				}
			}
			if min(outcomes[true], outcomes[false]) < 10 {
				t.Errorf("the cases are one-sided: %v", outcomes)
			}
		})
	}
}

func TestKubectlCanIAndExplainNameWhatIsServed(t *testing.T) {
	t.Parallel()
	s := startNarrowedSite(t, 2, func(s *narrowedSite) string { return testbed.Tenant(s.team+"-edit", "edit", s.namespaces[1]) })
	kubectl := s.Kubectl(t, bed.Provider.Token("alice", s.team, s.team+"-edit"))
	viewed, edited := " -n "+s.namespaces[0], " -n "+s.namespaces[1]
	for question, want := range map[string]string{
		"list pods -A":            "yes",
		"list namespaces":         "yes",
		"get /version":            "yes",
		"create pods" + edited:    "yes",
		"create pods" + viewed:    "no",
		"list nodes" + edited:     "no",
		"get pods -n kube-system": "no",
		// The ClusterRole edit has these, and Gatehouse refuses them.
		"create serviceaccounts --subresource=token" + edited: "no",
		"impersonate serviceaccounts" + edited:                "no",
	} {
		if result := kubectl.Run(strings.Fields("auth can-i " + question)...); !strings.HasPrefix(result.Stdout, want) {
			t.Errorf("can-i %s: got %q %q, want %s", question, result.Stdout, result.Stderr, want)
		}
	}
	list := kubectl.Run(strings.Fields("auth can-i --list" + edited)...).OK(t)
	if !regexp.MustCompile(`(?m)^secrets .*create`).MatchString(list) || strings.Contains(list, "serviceaccounts/token") || strings.Contains(list, "impersonate") {
		t.Errorf("can-i --list, where the caller edits:\n%s", list)
	}
	list = kubectl.Run(strings.Fields("auth can-i --list" + viewed)...).OK(t)
	if !strings.Contains(list, "\npods ") || strings.Contains(list, "\nsecrets ") {
		t.Errorf("can-i --list, where the caller views:\n%s", list)
	}

	explain := []string{"explain", "--live", "--source=corp", "--user=alice", "--group=" + s.team}
	var e authz.Explanation
	testbed.Check(t, json.Unmarshal([]byte(s.Run(append(explain, "-o", "json", "list", "limitranges")...).OK(t)), &e))
	s.alice.wantListed(t, allLimitRanges)
	sent := s.Relay.Impersonated()
	if len(e.Grants) != 1 || len(e.Slices) != 2 || e.Grants[0].Member.Line == 0 || len(sent) < 2 {
		t.Fatalf("explain says %+v, and %d requests went upstream", e, len(sent))
	}
	for i, r := range sent[len(sent)-2:] {
		if as := e.Grants[0].Upstream; !strings.Contains(r.URL.Path, "/"+e.Slices[i].Namespace+"/") ||
			r.Header.Get("Impersonate-User") != as.User || !slices.Equal(r.Header["Impersonate-Group"], as.Groups) {
			t.Errorf("explain says %+v as %+v, but upstream got %s with %v", e.Slices[i], as, r.URL, r.Header)
		}
	}
	s.Run(append(explain, "-n", s.neighbour, "get", "pods", "web")...).Fails(t, "denied", "nearest miss", "namespace of")
}
