package e2e

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/yaml"

	"gatehouse.dev/gatehouse/test/testbed"
)

// discovered is a resource in one version, with its subresources.
type discovered struct {
	metav1.APIResource
	api          schema.GroupVersion
	subresources []string
}

func (d discovered) String() string { return d.api.WithResource(d.Name).GroupResource().String() }

func (d discovered) offers(verb string) bool { return slices.Contains(d.Verbs, verb) }

func (d discovered) collection(namespace string) string {
	path := "/apis/" + d.api.String()
	if d.api.Group == "" {
		path = "/api/" + d.api.Version
	}
	if d.Namespaced && namespace != "" {
		path += "/namespaces/" + namespace
	}
	return path + "/" + d.Name
}

func discoverResources(t *testing.T, cluster *testbed.Cluster) []discovered {
	_, lists, err := cluster.Client.Discovery().ServerGroupsAndResources()
	testbed.Check(t, err)
	var all []discovered
	for _, list := range lists {
		api, err := schema.ParseGroupVersion(list.GroupVersion)
		testbed.Check(t, err)
		for _, resource := range list.APIResources {
			if strings.Contains(resource.Name, "/") {
				continue
			}
			found := discovered{APIResource: resource, api: api}
			for _, other := range list.APIResources {
				if subresource, ok := strings.CutPrefix(other.Name, resource.Name+"/"); ok {
					found.subresources = append(found.subresources, subresource)
				}
			}
			all = append(all, found)
		}
	}
	return all
}

// samples holds testdata/samples.yaml.
type samples map[string]json.RawMessage

func readSamples(t *testing.T) samples {
	_, key, err := ed25519.GenerateKey(nil)
	testbed.Check(t, err)
	request, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{}, key)
	testbed.Check(t, err)
	csr := base64.StdEncoding.EncodeToString(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: request}))
	text, err := os.ReadFile("testdata/samples.yaml")
	testbed.Check(t, err)
	var read samples
	testbed.Check(t, yaml.Unmarshal([]byte(strings.ReplaceAll(string(text), "$CSR", csr)), &read))
	return read
}

// body returns a valid object of the resource, or the body for a subresource.
// It has the label team=a, and its own name as the label sample.
func (s samples) body(t *testing.T, d discovered, subresource string) string {
	object := &unstructured.Unstructured{Object: map[string]any{"apiVersion": d.api.String(), "kind": d.Kind, "metadata": map[string]any{"name": "$NAME"}}}
	if sample, ok := s[d.String()+subresource]; ok {
		testbed.Check(t, json.Unmarshal(sample, &object.Object))
	}
	if object.Object["metadata"] != nil {
		object.SetLabels(map[string]string{"team": "a", "sample": "$NAME"})
	}
	return encodeAs(t, asJSON, object)
}

// Both sides get the same comparedCall, with their own names filled in.
type comparedCall struct {
	apiCall
	// what names the call in a report.
	what string
	// needsObject says that the side's object must exist first.
	needsObject bool
	// sendsCurrent says that the body is what a GET of the path gives.
	sendsCurrent bool
}

// comparedCalls tries every method on the collection, on an object, on each of
// its subresources and on an absent object, whether or not the API has it.
func comparedCalls(t *testing.T, s samples, d discovered) []comparedCall {
	const (
		selected = "?labelSelector=sample%3D$NAME"
		dryRun   = "?dryRun=All"
		applied  = "?fieldManager=applier&force=true"
	)
	collection, everywhere := d.collection("$NAMESPACE"), d.collection("")
	object, body := collection+"/$OBJECT", s.body(t, d, "")
	var calls []comparedCall
	created := false
	add := func(what, method, path, contentType, body string) *comparedCall {
		calls = append(calls, comparedCall{what: what, needsObject: created, apiCall: apiCall{method: method, path: path, contentType: contentType, body: body}})
		return &calls[len(calls)-1]
	}

	add("absent", http.MethodGet, object, "", "")
	add("absent", http.MethodDelete, object, "", "")
	add("absent", http.MethodPatch, object, asMergePatch, "{}")
	add("absent", http.MethodPut, object+dryRun, "", body)
	add("absent", http.MethodPatch, object+applied+"&dryRun=All", asApply, body)
	add("malformed", http.MethodPost, collection, "", "{")
	add("collection", http.MethodPost, collection, "", body)
	created = d.offers("create") && d.offers("get")
	add("again", http.MethodPost, collection, "", body)

	// To list these, the apiserver would call components that the testbed lacks.
	if d.Name != "componentstatuses" {
		add("collection", http.MethodGet, collection+selected, "", "")
		add("watch", http.MethodGet, collection+selected+"&watch=true", "", "")
		if d.Namespaced {
			add("all namespaces", http.MethodGet, everywhere+selected, "", "")
			add("all namespaces", http.MethodDelete, everywhere+selected+"&dryRun=All", "", "")
		}
	}
	add("misplaced", http.MethodPut, collection, "", body)
	add("misplaced", http.MethodPatch, collection, asMergePatch, "{}")
	add("collection", http.MethodDelete, collection+selected+"&dryRun=All", "", "")

	add("table", http.MethodGet, object, "", "").accept = asTable
	add("yaml", http.MethodGet, object, "", "").accept = asYAML
	add("object", http.MethodHead, object, "", "")
	add("object", http.MethodOptions, object, "", "")
	add("object", http.MethodPatch, object, asStrategicPatch, `{"metadata": {"annotations": {"strategic": "yes"}}, "misspelt": true}`)
	add("object", http.MethodPatch, object, asJSONPatch, `[{"op": "add", "path": "/metadata/labels/patched", "value": "yes"}]`)
	add("object", http.MethodPatch, object+applied, asApply, body)
	add("stale", http.MethodPatch, object, asMergePatch, `{"metadata": {"resourceVersion": "2"}}`)
	add("stale", http.MethodDelete, object, "", `{"preconditions": {"uid": "another"}}`)
	add("stale", http.MethodDelete, object, "", `{"preconditions": {"resourceVersion": "2"}}`)
	for _, subresource := range slices.Concat(d.subresources, []string{""}) {
		what := "object"
		if subresource != "" {
			subresource = "/" + subresource
			what = subresource
		}
		path := object + subresource
		add(what, http.MethodGet, path, "", "")
		add(what, http.MethodPut, path, "", body).sendsCurrent = true
		add(what, http.MethodPatch, path, asMergePatch, fmt.Sprintf(`{"metadata": {"annotations": {"merged": %q}}}`, what))
		switch _, takesBody := s[d.String()+subresource]; {
		case subresource == "":
			add("misplaced", http.MethodPost, path, "", body)
		case takesBody:
			add(what, http.MethodPost, path+dryRun, "", s.body(t, d, subresource))
		default:
			add(what, http.MethodPost, path, "", "")
		}
		add(what, http.MethodDelete, path, "", "")
	}
	return calls
}
