package e2e

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/sync/errgroup"
	"sigs.k8s.io/yaml"

	"gatehouse.dev/gatehouse/test/testbed"
)

// The callers that are compared.
const (
	wholeCluster  = "whole-cluster"
	confinedAdmin = "confined-admin"
	labelRule     = "label-rule"
)

const labelRuleProfile = `
---
apiVersion: gatehouse.dev/v1
kind: Profile
metadata: {name: labelled}
spec:
  rules:
    - &everything
      apiGroups: ["*"]
      resources: ["*"]
      verbs: ["*"]
      labels: {team: a}
      checks: [{expression: "object.metadata.?annotations.?mode.orValue('') != 'bad'"}]
    - {<<: *everything, clusterScoped: true}
`

const comparedKind = `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: widgets.compared.e2e.test},
	spec: {group: compared.e2e.test, scope: Namespaced, names: {kind: Widget, plural: widgets}, versions: [{name: v1, served: true, storage: true,
		deprecated: true, subresources: {status: {}, scale: {specReplicasPath: .spec.replicas, statusReplicasPath: .status.replicas}},
		schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}`

// difference is a call whose two answers differ.
type difference struct {
	caller          string
	resource        discovered
	call            comparedCall
	through, direct testbed.Response
}

func (d *difference) codes(through, direct int) bool {
	return d.through.Code == through && d.direct.Code == direct
}

// refused reports a refusal by Gatehouse that has the text.
func (d *difference) refused(text string) bool {
	return d.through.Code == http.StatusForbidden && strings.Contains(d.through.Body, text)
}

// unserved reports that the API has no such method at the URL.
func (d *difference) unserved() bool {
	misplaced := d.call.what == "misplaced" // custom resources have their own answers to these
	noRoute := strings.Contains(d.direct.Body, "could not find the requested resource") || strings.Contains(d.direct.Body, "404 page not found")
	noObjects := !d.resource.offers("get") && d.direct.Code == http.StatusNotFound && d.call.method == http.MethodHead
	return d.direct.Code == http.StatusMethodNotAllowed || noRoute || noObjects || misplaced
}

// intendedDifferences are the only ones allowed, and each must occur.
// docs/profiles.md lists them.
func intendedDifferences() map[string]func(*difference) bool {
	return map[string]func(*difference) bool{
		"a 403 is in Gatehouse's words": func(d *difference) bool { return d.caller == confinedAdmin && d.codes(403, 403) },
		"a method that the API lacks may be refused with another 4xx": func(d *difference) bool {
			return d.unserved() && d.through.Code/100 == 4
		},
		"a list of all namespaces is narrowed, not refused": func(d *difference) bool {
			acrossNamespaces := d.call.what == "all namespaces" || d.resource.Name == "namespaces"
			return d.caller == confinedAdmin && acrossNamespaces && d.call.method == http.MethodGet && (d.codes(200, 403) || d.codes(405, 403))
		},
		"the policy refuses tokens, nodes/proxy and objects without the rule's labels": func(d *difference) bool {
			unlabelled := !d.resource.offers("get") && d.refused("needs the labels")
			return d.caller != wholeCluster && (unlabelled || d.refused(`guard \"escapes\": a ServiceAccount token`) || d.refused("nodes/proxy runs commands"))
		},
		"a review of oneself is about the tenant, and Gatehouse reads it": func(d *difference) bool {
			return strings.HasPrefix(d.resource.Name, "selfsubject") && d.call.method == http.MethodPost && d.through.Code == d.direct.Code
		},
		"under labels, an absent object gets the same 404 as a neighbour's": func(d *difference) bool {
			return d.caller == labelRule && d.codes(404, 404) && slices.Contains([]string{"componentstatuses", "jobs"}, d.resource.Name)
		},
	}
}

// Each request goes through Gatehouse and straight to the apiserver, for two
// objects that differ only in their names.
func TestEveryAPIAnswersAsItDoesDirectly(t *testing.T) {
	t.Parallel()
	own := testbed.New(t) // it writes to every cluster-scoped resource
	root := newAPICaller(t, own.Cluster.Admin)
	root.post("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", jsonFrom(t, comparedKind)).Want(t, http.StatusCreated)
	g := own.Gatehouse(t, testbed.GatehouseOptions{Documents: labelRuleProfile +
		testbed.Tenant(wholeCluster, "cluster-admin", "*") + unlimited +
		testbed.Tenant(confinedAdmin, "admin", confinedAdmin) + unlimited +
		testbed.Tenant(labelRule, "labelled", labelRule) + unlimited + "  skipGuards: [escapes]\n"})
	own.Cluster.Kubectl.Run("create", "namespace", wholeCluster).OK(t)
	own.Cluster.Kubectl.Run("-n", confinedAdmin, "create", "rolebinding", "direct", "--clusterrole=admin", "--user=direct").OK(t)
	testbed.Check(t, own.Cluster.SyncRBAC())
	testbed.Eventually(t, func() error { return codeIs(root.get("/apis/compared.e2e.test/v1/widgets"), http.StatusOK) })

	c := &comparison{T: t, root: root, intended: intendedDifferences(), seen: map[string]int{}}
	resources, samples := discoverResources(t, own.Cluster), readSamples(t)
	var running errgroup.Group
	running.SetLimit(8)
	for caller, config := range map[string]apiCaller{
		wholeCluster: root, labelRule: root, confinedAdmin: newAPICaller(t, own.Cluster.Config(own.Cluster.CA.Client("direct"))),
	} {
		testbed.Eventually(t, func() error {
			return codeIs(root.get("/api/v1/namespaces/"+caller+"/serviceaccounts/default"), http.StatusOK)
		})
		through := newAPICaller(t, g.Config(own.Provider.Token("alice", caller)))
		for _, resource := range resources {
			calls := comparedCalls(t, samples, resource)
			sample := samples.body(t, resource, "")
			pair := [2]*side{c.newSide(through, caller, resource, sample), c.newSide(config, caller, resource, sample)}
			running.Go(func() error {
				c.compare(caller, resource, calls, pair)
				return nil
			})
		}
	}
	_ = running.Wait()

	t.Logf("%d resources, %d pairs of requests, of which %d succeeded alike; intended differences: %v", len(resources), c.pairs.Load(), c.successes.Load(), c.seen)
	for name := range c.intended {
		if c.seen[name] == 0 {
			t.Errorf("this difference is gone, so take it off the list: %s", name)
		}
	}
}

const unlimited = "  limits: {requestsPerSecond: 100000, burst: 100000}\n"

type comparison struct {
	*testing.T
	root             apiCaller
	intended         map[string]func(*difference) bool
	pairs, successes atomic.Int64
	// numbers counts the sides of each resource.
	numbers map[string]int

	mu   sync.Mutex
	seen map[string]int
}

// side is one of the two ways to the apiserver, with its own object.
type side struct {
	client apiCaller
	// fill puts in the side's names, and blank takes them out of an answer.
	fill, blank *strings.Replacer
	sample      string
	exists      bool
}

func (c *comparison) newSide(client apiCaller, namespace string, resource discovered, sample string) *side {
	if c.numbers == nil {
		c.numbers = map[string]int{}
	}
	c.numbers[resource.Name]++
	number := fmt.Sprint(100 + c.numbers[resource.Name])
	name := "sample-" + number
	object := strings.NewReplacer("$NAME", name, "$N", number).Replace(cmp.Or(objectFrom(c.T, sample).GetName(), "$NAME"))
	fill := strings.NewReplacer("$NAMESPACE", namespace, "$NAME", name, "$N", number, "$OBJECT", object)
	return &side{client: client, fill: fill, blank: strings.NewReplacer(object, "OBJECT", name, "NAME"), sample: fill.Replace(sample)}
}

func (c *comparison) compare(caller string, resource discovered, calls []comparedCall, pair [2]*side) {
	for _, call := range calls {
		var answers [2]testbed.Response
		var texts [2]string
		for i, s := range pair {
			if call.needsObject && !s.exists {
				if err := c.ensureObject(s, resource); err != nil {
					c.Errorf("%s needs an entry in testdata/samples.yaml: %v", resource, err)
					return
				}
			}
			answers[i] = c.send(s, call)
			texts[i] = s.blank.Replace(comparableText(answers[i]))
		}
		c.pairs.Add(1)
		if texts[0] != texts[1] && !c.isIntended(&difference{caller, resource, call, answers[0], answers[1]}) {
			c.Errorf("%s: %s %s (%s):\nthrough  %s\ndirectly %s", caller, call.method, resource, call.what, texts[0], texts[1])
		}
		if texts[0] == texts[1] && answers[0].Code < http.StatusMultipleChoices {
			c.successes.Add(1)
		}
	}
}

func (c *comparison) isIntended(d *difference) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	found := false
	for name, matches := range c.intended {
		if matches(d) {
			c.seen[name]++
			found = true
		}
	}
	return found
}

// ensureObject creates the object if the caller could not, and waits for the
// apiserver's own controllers to have written its status.
func (c *comparison) ensureObject(s *side, resource discovered) error {
	collection := s.fill.Replace(resource.collection("$NAMESPACE"))
	if answer := c.root.post(collection, s.sample); answer.Code != http.StatusConflict && answer.Code != http.StatusCreated {
		return fmt.Errorf("%d %s", answer.Code, answer.Body)
	}
	s.exists = true
	settled := map[string]string{"apiservices": `"Available"`, "customresourcedefinitions": `"InitialNamesAccepted"`, "flowschemas": `"Dangling"`}[resource.Name]
	return testbed.Await(func() error {
		if answer := c.root.get(collection + s.fill.Replace("/$OBJECT")); !strings.Contains(answer.Body, settled) {
			return fmt.Errorf("it has no status: %s", answer.Body)
		}
		return nil
	})
}

func (c *comparison) send(s *side, compared comparedCall) testbed.Response {
	call := compared.apiCall
	call.path, call.body = s.fill.Replace(call.path), s.fill.Replace(call.body)
	if compared.sendsCurrent {
		if current := c.root.get(call.path); current.Code == http.StatusOK {
			call.body = current.Body
		}
	}
	if compared.what == "watch" {
		return s.client.firstEvent(call.path)
	}
	return s.client.do(call)
}

// firstEvent is get for a watch. Its body is the first line.
func (c apiCaller) firstEvent(path string) testbed.Response {
	ctx, cancel := context.WithTimeout(context.Background(), testbed.Patience)
	defer cancel()
	req, _ := http.NewRequestWithContext(ctx, http.MethodGet, c.host+path, nil)
	resp, err := c.client.Do(req)
	if err != nil {
		c.t.Error(err)
		return testbed.Response{}
	}
	defer resp.Body.Close()
	line, _ := bufio.NewReader(resp.Body).ReadString('\n')
	return testbed.Response{Code: resp.StatusCode, Header: resp.Header, Body: line}
}

// generated matches what the apiserver makes up for each object: uids, times,
// versions, ages and tokens. That they are there still counts.
var generated = regexp.MustCompile(`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|\d{4}-\d\d-\d\dT[\d:.]+Z|"resourceVersion":"\d+"|record \(\d+\)|meta: \d+"|"(\d+m)?\d+[sm]"|eyJ[\w.-]+`)

// comparableText returns an answer's status, type, warnings and body.
func comparableText(answer testbed.Response) string {
	body := []byte(answer.Body)
	var decoded map[string]any
	if json.Unmarshal(body, &decoded) == nil || yaml.Unmarshal(body, &decoded) == nil {
		normalize(decoded)
		body, _ = json.Marshal(decoded)
	}
	return fmt.Sprint(answer.Code, " ", answer.Header["Content-Type"], answer.Header["Warning"], generated.ReplaceAllString(string(body), "_"))
}

// normalize gives managedFields an order that does not depend on the clock, and
// takes the requester out of a CertificateSigningRequest.
func normalize(value any) {
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			normalize(item)
		}
	case map[string]any:
		if entries, ok := value["managedFields"].([]any); ok {
			slices.SortFunc(entries, func(a, b any) int { return strings.Compare(fmt.Sprint(a), fmt.Sprint(b)) })
		}
		if value["signerName"] != nil {
			delete(value, "username")
			delete(value, "groups")
			delete(value, "extra")
		}
		if cells, ok := value["cells"].([]any); ok && slices.Contains(cells, any("e2e.test/none")) {
			value["cells"] = slices.DeleteFunc(cells, func(cell any) bool { return cell == "admin" || strings.HasPrefix(fmt.Sprint(cell), "gatehouse:") })
		}
		for _, item := range value {
			normalize(item)
		}
	}
}
