package learn

import (
	"fmt"
	"net/http"
	"strings"
	"time"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/admin/auditlog"
	"gatehouse.dev/gatehouse/internal/protocol"
)

const (
	// DefaultMaxNames is how many names count as a few.
	DefaultMaxNames = 10
	// maxNamespaces is how many namespaces are listed for one resource.
	maxNamespaces = 100
	// maxUses bounds the sums. A real client has a few hundred.
	maxUses = 20000
	// maxUsers bounds the other users that are kept to suggest one.
	maxUsers = 1000
)

// Options say whom to learn from, and how.
type Options struct {
	// User is the caller, or the user that it impersonated, as the log names it.
	User string
	// Name is the profile's. It defaults to one made from User.
	Name string
	// Params each have the form NAME=VALUE. The value becomes ${NAME}.
	Params []string
	// MaxNames is how many names a verb may have on one resource in one
	// namespace. With more, it gets every name.
	MaxNames int
	// IncludeRefused covers refused requests too.
	IncludeRefused bool
}

// Learner takes in records, and then writes a Profile.
type Learner struct {
	options Options
	params  params

	resources map[resource]byNamespace
	uses      int
	scopes    scopes

	requests    int
	first, last time.Time
	otherUsers  samples
	// These are the user's requests that get no rule.
	refused, impersonating, unwritable samples
	// paths are those of its requests for something other than a resource.
	paths map[authz.Request]bool
}

// resource is what a rule names. Its name may end in a subresource.
type resource struct{ group, name string }

func (r resource) base() resource {
	name, _, _ := strings.Cut(r.name, "/")
	return resource{r.group, name}
}

// byNamespace has "" for requests outside any namespace, and everywhere in the
// place of all others once they are too many.
type byNamespace map[string]byVerb

const everywhere = "*"

// byVerb has "list" for watches too, and "apply" beside "patch".
type byVerb map[string]*use

// New checks the options.
func New(options Options) (*Learner, error) {
	params, err := parseParams(options.Params)
	if err != nil {
		return nil, err
	}
	if options.MaxNames < 0 {
		return nil, fmt.Errorf("--max-names is %d; give 0 or more", options.MaxNames)
	}
	if options.Name == "" {
		options.Name = defaultName(options.User, params)
	}
	err = checkName(options.Name)
	if err != nil {
		return nil, err
	}
	return &Learner{
		options: options, params: params, resources: map[resource]byNamespace{}, scopes: scopes{},
		otherUsers: samples{most: maxUsers}, refused: samples{most: maxSamples},
		impersonating: samples{most: maxSamples}, unwritable: samples{most: maxSamples},
		paths: map[authz.Request]bool{},
	}, nil
}

// Add takes in one request, of any user.
func (l *Learner) Add(record auditlog.Record) {
	req := record.Request()
	l.scopes.note(req, record.Code)
	if record.User != l.options.User && record.ImpersonatedUser != l.options.User {
		l.otherUsers.add(record.User)
		return
	}
	l.count(record.Time)

	// In Gatehouse's log every request runs as somebody else: its tenant.
	asAnother := record.Tenant == "" && record.ImpersonatedUser != "" && record.ImpersonatedUser != l.options.User
	switch {
	case asAnother:
		l.impersonating.add(record.ImpersonatedUser)
	case record.Refused && !l.options.IncludeRefused:
		l.refused.add(describe(req))
	case req.Resource == "":
		l.addPath(req)
	case !isSelfReview(req):
		l.addRequest(req, &record)
	}
}

func (l *Learner) count(at time.Time) {
	l.requests++
	if at.IsZero() {
		return
	}
	if l.first.IsZero() || at.Before(l.first) {
		l.first = at
	}
	if at.After(l.last) {
		l.last = at
	}
}

func (l *Learner) addPath(req authz.Request) {
	parts := strings.SplitN(strings.Trim(req.Path, "/"), "/", 4)
	first := parts[0]
	lostItsObject := (first == "api" && len(parts) > 2) || (first == "apis" && len(parts) > 3)
	if lostItsObject {
		l.unwritable.add(req.String())
		return
	}
	discovery := req.Verb == "get" && (first == "api" || first == "apis" || first == "openapi")
	ownRoute := req.Path == protocol.WellKnownPath || strings.HasPrefix(req.Path, protocol.Prefix)
	if !discovery && !ownRoute && len(l.paths) < 2*maxSamples {
		l.paths[authz.Request{Verb: shorten(req.Verb), Path: shorten(req.Path)}] = true
	}
}

// isSelfReview reports whether the request is one that every member may make.
func isSelfReview(req authz.Request) bool {
	return req.Namespace == "" && req.Resource != "namespaces" && !req.NeedsScope()
}

func (l *Learner) addRequest(req authz.Request, record *auditlog.Record) {
	what := resource{req.APIGroup, req.Resource}
	if req.Subresource != "" {
		what.name += "/" + req.Subresource
	}
	if what.base() == namespaces {
		req.Namespace = "" // the apiserver counts a Namespace as being inside itself
	}
	if !l.canWrite(what, req) {
		l.unwritable.add(describe(req))
		return
	}

	for _, verb := range verbsFor(req, record.Code) {
		u := l.useOf(what, req.Namespace, verb)
		if u == nil {
			return
		}
		u.add(req, record, l.options.MaxNames)
	}
}

// canWrite reports whether a rule can name the request, and nothing more.
func (l *Learner) canWrite(what resource, req authz.Request) bool {
	if !isVerb(req.Verb) || !isLiteralName(req.Name) || strings.Contains(req.Resource, "/") || req.Namespace == everywhere {
		return false
	}
	// A rule without names would give the verb on every object.
	needsName := req.Subresource != "" || isAmong(req.Verb, "get update patch delete")
	if needsName && req.Name == "" {
		return false
	}
	isRead := req.Verb == "list" || req.Verb == "watch"
	if req.Namespace == "" && !isRead && builtinScope(what.base()) == authz.Namespaced {
		return false
	}
	_, seenBefore := l.resources[what][req.Namespace]
	return seenBefore || isLiteralTarget(req)
}

// verbsFor returns the verbs under which a request is summed up.
func verbsFor(req authz.Request, code int) []string {
	upserts := req.MayCreate && req.Subresource == ""
	switch {
	case req.Verb == "watch":
		return []string{"list"}
	case req.Verb == "get" && req.RunsCommands():
		return []string{"create"} // over WebSocket an exec arrives as a GET
	case upserts && code == http.StatusCreated:
		return []string{req.Verb, "create"}
	case upserts && req.Verb == "patch":
		return []string{"patch", "apply"}
	}
	return []string{req.Verb}
}

// useOf returns nil once there are too many.
func (l *Learner) useOf(what resource, namespace, verb string) *use {
	places := l.resources[what]
	if namespace != "" && places[everywhere] != nil {
		namespace = everywhere
	}
	known := places[namespace][verb]
	if known != nil {
		return known
	}
	if l.uses >= maxUses {
		return nil
	}

	if places == nil {
		places = byNamespace{}
		l.resources[what] = places
	}
	if places[namespace] == nil && namespace != "" && len(places) >= maxNamespaces {
		l.joinNamespaces(places)
		return l.useOf(what, everywhere, verb)
	}
	if places[namespace] == nil {
		places[namespace] = byVerb{}
	}
	l.uses++
	places[namespace][verb] = &use{}
	return places[namespace][verb]
}

func (l *Learner) joinNamespaces(places byNamespace) {
	joined := byVerb{}
	for namespace, verbs := range places {
		if namespace == "" {
			continue
		}
		for verb, u := range verbs {
			joined.join(verb, u, l.options.MaxNames)
		}
		l.uses -= len(verbs)
		delete(places, namespace)
	}
	l.uses += len(joined)
	places[everywhere] = joined
}

func (v byVerb) join(verb string, other *use, maxNames int) {
	if v[verb] == nil {
		v[verb] = &use{}
	}
	v[verb].join(other, maxNames)
}

// describe is Request.String without its guess at what an unknown scope is.
func describe(req authz.Request) string {
	if req.Scope == authz.ScopeUnknown {
		req.Scope = authz.ClusterScoped
	}
	return req.String()
}
