package authz

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// Scope says whether a resource's objects live in namespaces.
type Scope uint8

// The scopes. Only discovery can tell a cluster-scoped resource from a
// namespaced one that is asked for across all namespaces.
const (
	ScopeUnknown Scope = iota
	Namespaced
	ClusterScoped
)

// Request is what a caller asks for, in the apiserver's terms.
type Request struct {
	Verb        string
	APIGroup    string
	APIVersion  string
	Resource    string
	Subresource string
	Namespace   string
	// Name is the object's name. For a list or watch it is the name that an
	// exact field selector asks for.
	Name string
	// Path is set in place of Resource for other URLs.
	Path string
	// Scope is needed when Namespace is empty.
	Scope Scope
	// MayCreate marks an update or a server-side apply, which creates the
	// object if it is absent.
	MayCreate bool
	// Impersonating marks `kubectl --as`, which only passthrough tenants serve.
	Impersonating bool
}

// The unexported questions below take a pointer. A decision asks dozens of them,
// and a value would be copied for each.

// normalized gives requests that have the same effect the same form.
func (r Request) normalized() Request {
	switch {
	case isNamespaces(r.APIGroup, r.Resource):
		// As in RBAC, a Namespace counts as being inside itself.
		r.Scope, r.Namespace = ClusterScoped, ""
		if !r.collection() && r.Verb != "create" {
			r.Namespace = r.Name
		}
	case r.Scope == ClusterScoped:
		r.Namespace = ""
	}
	// Over WebSocket these arrive as GET, but they run commands all the same.
	if r.Verb == "get" && r.runsCommands() {
		r.Verb = "create"
	}
	return r
}

// RunsCommands reports whether the request opens a channel into a container or
// a node, whatever its method.
func (r Request) RunsCommands() bool { return r.runsCommands() }

func (r *Request) runsCommands() bool {
	onPod := r.APIGroup == "" && r.Resource == "pods"
	opensChannel := r.Subresource == "exec" || r.Subresource == "attach" || r.Subresource == "portforward"
	return (onPod && opensChannel) || r.isNodeProxy()
}

func (r *Request) isNodeProxy() bool {
	return r.APIGroup == "" && r.Resource == "nodes" && r.Subresource == "proxy"
}

func (r *Request) collection() bool {
	return r.Verb == "list" || r.Verb == "watch" || r.Verb == "deletecollection"
}

func (r *Request) readsCollection() bool { return r.Verb == "list" || r.Verb == "watch" }

func (r *Request) reads() bool { return r.Verb == "get" || r.Verb == "list" || r.Verb == "watch" }

// changesNothing leaves out a proxy, where a GET can do anything.
func (r *Request) changesNothing() bool { return r.reads() && r.Subresource != "proxy" }

func (r *Request) deletes() bool { return r.Verb == "delete" || r.Verb == "deletecollection" }

// stores reports whether the request may leave a new version of an object.
func (r *Request) stores() bool {
	return r.Verb == "create" || r.Verb == "update" || r.Verb == "patch"
}

// upserts reports whether the request creates its object if that is absent.
func (r *Request) upserts() bool { return r.MayCreate && r.stores() && r.Subresource == "" }

// namedByBody reports whether only the body says which object is meant.
func (r *Request) namedByBody() bool {
	return r.Verb == "create" && r.Name == "" && r.Subresource == ""
}

// open reports whether every member may make the request: discovery, and the
// reviews by which callers ask about themselves.
func (r *Request) open() bool {
	if r.Resource == "" {
		return r.Verb == "get" && isOpenPath(r.Path)
	}
	if r.Verb != "create" || r.Subresource != "" || r.Namespace != "" {
		return false
	}
	switch r.APIGroup {
	case "authorization.k8s.io":
		return r.Resource == "selfsubjectaccessreviews" || r.Resource == "selfsubjectrulesreviews"
	case "authentication.k8s.io":
		return r.Resource == "selfsubjectreviews"
	}
	return false
}

// isOpenPath reports whether Kubernetes' default roles let every user get a
// path. They are exact: /version/ is among them, and /healthz/ is not.
func isOpenPath(path string) bool {
	first, _, _ := strings.Cut(strings.TrimPrefix(path, "/"), "/")
	return first == "api" || first == "apis" || first == "openapi" || slices.Contains(openPaths(), path)
}

func openPaths() []string { return []string{"/version", "/version/", "/healthz", "/livez", "/readyz"} }

// NeedsScope reports whether Decide must be told the resource's scope.
func (r Request) NeedsScope() bool { return r.needsScope() }

func (r *Request) needsScope() bool {
	return r.Resource != "" && r.Namespace == "" && !r.open() && !isNamespaces(r.APIGroup, r.Resource)
}

func isNamespaces(group, resource string) bool { return group == "" && resource == "namespaces" }

// target names the resource as kubectl does: deployments.apps/scale.
func (r Request) target() string {
	target := r.Resource
	if r.APIGroup != "" {
		target += "." + r.APIGroup
	}
	if r.Subresource != "" {
		target += "/" + r.Subresource
	}
	return target
}

// String describes the request for a person.
func (r Request) String() string {
	if r.Resource == "" {
		return fmt.Sprintf("%s path %q", r.Verb, r.Path)
	}
	text := cmp.Or(r.Verb, "use this method on") + " " + r.target()
	if r.Name != "" {
		text += fmt.Sprintf(" %q", r.Name)
	}
	switch {
	case r.Scope == ClusterScoped:
		return text
	case r.Namespace != "":
		return text + fmt.Sprintf(" in namespace %q", r.Namespace)
	}
	return text + " across all namespaces"
}

func acrossNamespaces(req *Request) bool {
	return req.Namespace == "" && req.Scope == Namespaced && req.readsCollection()
}
