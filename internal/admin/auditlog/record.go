package auditlog

import (
	"net/http"
	"net/url"
	"strings"
	"time"

	"gatehouse.dev/gatehouse/authz"
)

// Record is one request, as its last recorded stage describes it.
type Record struct {
	// Time is when the request arrived. It is zero if the record does not say.
	Time time.Time
	// User is SOURCE:USER in Gatehouse's log, and Kubernetes' name in the apiserver's.
	User   string
	Groups []string
	// ImpersonatedUser is who the request ran as, if that was somebody else.
	ImpersonatedUser string
	Verb             string
	URI              string
	// Object is zero unless the request is for a resource.
	Object Object
	// Code is the response's status, or 0 if no answer was recorded.
	Code int
	// Decision is "allow", "forbid", or "" if the log's writer made none.
	Decision string
	// Refused says that the caller was turned away: by the log's writer or, in
	// Gatehouse's log, by the apiserver behind it.
	Refused bool
	// Cluster is the workload cluster that it was for, or "".
	Cluster string
	// Tenant and Profile are what the request ran as, and Approval the IDs of
	// the approvals that it needed, joined by commas. Only Gatehouse records them.
	Tenant, Profile, Approval string
}

// Object is what a request is about. A create has the name from its body, and
// none if the name was generated or the body was never read.
type Object struct {
	APIGroup    string `json:"apiGroup"`
	APIVersion  string `json:"apiVersion"`
	Resource    string `json:"resource"`
	Subresource string `json:"subresource"`
	Namespace   string `json:"namespace"`
	Name        string `json:"name"`
}

// Request returns what was asked, for the rule engine.
//
// A record cannot settle everything. The scope of a list or watch outside any
// namespace stays unknown. A patch counts as an apply only if it created its
// object or has the parameter force, which no other patch may have.
func (r *Record) Request() authz.Request {
	path, query, _ := strings.Cut(r.URI, "?")
	o := r.Object
	if o.Resource == "" {
		decoded, err := url.PathUnescape(path)
		if err == nil {
			path = decoded
		}
		return authz.Request{Verb: r.Verb, Path: path}
	}

	req := authz.Request{
		Verb: r.Verb, APIGroup: o.APIGroup, APIVersion: o.APIVersion,
		Resource: o.Resource, Subresource: o.Subresource, Namespace: o.Namespace, Name: o.Name,
	}
	switch {
	case o.APIGroup == "" && o.Resource == "namespaces":
		req.Scope = authz.ClusterScoped
	case o.Namespace != "":
		req.Scope = authz.Namespaced
	case r.Verb != "list" && r.Verb != "watch":
		req.Scope = authz.ClusterScoped
	}
	switch r.Verb {
	case "update":
		req.MayCreate = true
	case "patch":
		req.MayCreate = r.Code == http.StatusCreated || strings.Contains("&"+query, "&force=")
	}
	return req
}
