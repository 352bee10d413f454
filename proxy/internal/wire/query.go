package wire

import (
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"

	"gatehouse.dev/gatehouse/authz"
)

// Path returns the path of a resource's collection in a namespace, or of the
// object and subresource that follow.
func Path(req *authz.Request, namespace string, rest ...string) string {
	parts := []string{"/api", req.APIVersion}
	if req.APIGroup != "" {
		parts = []string{"/apis", req.APIGroup, req.APIVersion}
	}
	if namespace != "" && (req.APIGroup != "" || req.Resource != "namespaces") {
		parts = append(parts, "namespaces", namespace)
	}
	return strings.Join(slices.Concat(parts, []string{req.Resource}, rest), "/")
}

// SliceCall returns the read of one slice. The query's selectors must have
// been through Canonical, so that joining them on can only narrow the slice.
func SliceCall(req *authz.Request, slice *authz.Slice, query url.Values, accept string) Call {
	query = maps.Clone(query)
	// Of two names RBAC would judge whichever sorts first, so the same empty
	// answer is asked for by the slice's name alone.
	if slice.Name != "" {
		if asked, named := exactName(query.Get("fieldSelector")); named && asked != slice.Name {
			query.Set("fieldSelector", fields.OneTermNotEqualSelector("metadata.name", slice.Name).String())
		}
	}
	for key, own := range map[string]string{"labelSelector": slice.Labels, "fieldSelector": slice.Fields} {
		if joined := and(own, query.Get(key)); joined != "" {
			query.Set(key, joined)
		}
	}
	return Call{As: slice.Grant, Method: http.MethodGet, Path: Path(req, slice.Namespace), Query: query, Accept: accept}
}

func exactName(fieldSelector string) (name string, found bool) {
	selector, err := fields.ParseSelector(fieldSelector)
	if err != nil {
		return "", false
	}
	return selector.RequiresExactMatch("metadata.name")
}

// Canonical returns a collection's query with one value for each key, as the
// apiserver reads it, and its selectors parsed and written out again.
func Canonical(req *authz.Request, query url.Values) (url.Values, error) {
	canonical := url.Values{}
	for key := range query {
		canonical.Set(key, query.Get(key))
	}
	byLabel, err := labels.Parse(query.Get("labelSelector"))
	if err != nil {
		return nil, Refuse(http.StatusBadRequest, "the label selector is not valid: %v", err)
	}
	byField, err := fields.ParseSelector(query.Get("fieldSelector"))
	if err != nil {
		return nil, Refuse(http.StatusBadRequest, "the field selector is not valid: %v", err)
	}
	// The decision rests on this name, and an old-style watch has it in the path.
	byName := ""
	if name, _ := byField.RequiresExactMatch("metadata.name"); req.Name != "" && name != req.Name {
		byName = fields.OneTermEqualSelector("metadata.name", req.Name).String()
	}
	for key, text := range map[string]string{"labelSelector": byLabel.String(), "fieldSelector": and(byName, byField.String())} {
		canonical.Del(key)
		if text != "" {
			canonical.Set(key, text)
		}
	}
	if req.Verb == "watch" {
		canonical.Set("watch", "true")
	} else {
		canonical.Del("watch")
	}
	return canonical, nil
}

func and(a, b string) string {
	if a == "" || b == "" {
		return a + b
	}
	return a + "," + b
}
