package cluster

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/kube"
	"gatehouse.dev/gatehouse/internal/share"
)

const (
	// scopeLifetime bounds how long a resource that was deleted and defined again
	// with the other scope is misjudged.
	scopeLifetime = 30 * time.Second
	// failureLifetime is how long an API whose discovery failed is not asked again.
	failureLifetime = time.Second
	// maxUnanswered bounds the APIs that are remembered as failing or being asked.
	maxUnanswered = 1024
)

// ErrNoResource means that the cluster does not serve a resource.
var ErrNoResource = errors.New("the cluster has no such resource")

// Scopes asks discovery whether resources are namespaced, and which verbs they
// have. It keeps only what the cluster serves, so callers cannot make it grow.
type Scopes struct {
	client *kube.Client
	// room is set for an untrusted cluster, and bytes is then what the maps have taken of it.
	room  share.Room
	bytes int64

	mu sync.RWMutex
	// scopes has no versions, since all versions of a resource share a scope.
	scopes     map[schema.GroupResource]knownScope
	resources  map[schema.GroupVersionResource]knownResource
	unanswered *simplelru.LRU[schema.GroupVersion, *question]
}

type knownScope struct {
	scope authz.Scope
	until time.Time
}

type knownResource struct {
	metav1.APIResource
	until time.Time
}

// question is one read of an API's discovery, which all who need it share.
type question struct {
	done chan struct{}
	// err and ended are set, under the lock, before done is closed.
	err   error
	ended time.Time
}

// NewScopes returns an empty cache over the cluster's discovery.
func NewScopes(client *kube.Client) *Scopes {
	unanswered, _ := simplelru.NewLRU[schema.GroupVersion, *question](maxUnanswered, nil) // fails only for a size below one
	return &Scopes{
		client:     client,
		scopes:     map[schema.GroupResource]knownScope{},
		resources:  map[schema.GroupVersionResource]knownResource{},
		unanswered: unanswered,
	}
}

// Cached returns the scope if it is known without asking, or ScopeUnknown.
func (s *Scopes) Cached(group, resource string) authz.Scope {
	s.mu.RLock()
	known := s.scopes[schema.GroupResource{Group: group, Resource: resource}]
	s.mu.RUnlock()
	if time.Now().After(known.until) {
		return authz.ScopeUnknown
	}
	return known.scope
}

// Lookup returns a resource's scope, or ErrNoResource. Absence is never
// cached, so a resource works as soon as it is installed. An empty version
// stands for any.
func (s *Scopes) Lookup(ctx context.Context, group, version, resource string) (authz.Scope, error) {
	return s.LookupIf(ctx, group, version, resource, always)
}

func always() error { return nil }

// LookupIf is Lookup for a caller whose calls upstream are rationed. It asks
// allow before each, and returns its error as it is. An API that is failing or
// slow costs at most one call a second, and its own error takes the place of allow's.
func (s *Scopes) LookupIf(ctx context.Context, group, version, resource string, allow func() error) (authz.Scope, error) {
	if scope := s.Cached(group, resource); scope != authz.ScopeUnknown {
		return scope, nil
	}
	versions, err := s.versions(ctx, group, version, allow)
	if err != nil {
		return authz.ScopeUnknown, err
	}
	for _, version := range versions {
		if err := s.learn(ctx, schema.GroupVersion{Group: group, Version: version}, allow); err != nil {
			return authz.ScopeUnknown, err
		}
		if scope := s.Cached(group, resource); scope != authz.ScopeUnknown {
			return scope, nil
		}
	}
	return authz.ScopeUnknown, ErrNoResource
}

// Resource returns what discovery says of a resource, or ErrNoResource.
func (s *Scopes) Resource(ctx context.Context, group, version, resource string) (metav1.APIResource, error) {
	key := schema.GroupVersionResource{Group: group, Version: version, Resource: resource}
	if known, ok := s.cachedResource(key); ok {
		return known, nil
	}
	if !isGroup(group) || !isVersion(version) {
		return metav1.APIResource{}, ErrNoResource
	}
	if err := s.learn(ctx, key.GroupVersion(), always); err != nil {
		return metav1.APIResource{}, err
	}
	if known, ok := s.cachedResource(key); ok {
		return known, nil
	}
	return metav1.APIResource{}, ErrNoResource
}

func (s *Scopes) cachedResource(key schema.GroupVersionResource) (metav1.APIResource, bool) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	known := s.resources[key]
	return known.APIResource, time.Now().Before(known.until)
}

// A caller's text must stay one path segment.
func isGroup(group string) bool     { return group == "" || len(validation.IsDNS1123Subdomain(group)) == 0 }
func isVersion(version string) bool { return len(validation.IsDNS1123Label(version)) == 0 }

func (s *Scopes) versions(ctx context.Context, group, version string, allow func() error) ([]string, error) {
	switch {
	case group == "":
		return []string{"v1"}, nil
	case !isGroup(group):
		return nil, nil
	case isVersion(version):
		return []string{version}, nil
	}
	if err := allow(); err != nil {
		return nil, err
	}
	found, err := kube.Get[metav1.APIGroup](ctx, s.client, "/apis/"+group, nil)
	if apierrors.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("discover the API group %s: %w", group, err)
	}
	var versions []string
	for _, v := range found.Versions {
		if isVersion(v.Version) {
			versions = append(versions, v.Version)
		}
	}
	return versions, nil
}

func (s *Scopes) learn(ctx context.Context, api schema.GroupVersion, allow func() error) error {
	// The names are kept, and would keep the whole URL that they were cut from.
	api.Group, api.Version = strings.Clone(api.Group), strings.Clone(api.Version)
	q, err := s.question(ctx, api, allow)
	if err != nil {
		return err
	}
	select {
	case <-q.done:
		return q.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// question returns the read that is under way or has just failed, or starts one.
func (s *Scopes) question(ctx context.Context, api schema.GroupVersion, allow func() error) (*question, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	last, known := s.unanswered.Get(api)
	if known && (last.ended.IsZero() || time.Since(last.ended) < failureLifetime) {
		return last, nil
	}
	if err := allow(); err != nil {
		if known && time.Since(last.ended) < scopeLifetime {
			return last, nil
		}
		return nil, err
	}
	q := &question{done: make(chan struct{})}
	s.unanswered.Add(api, q)
	// Others may be waiting for this answer after its first caller has left.
	go s.ask(context.WithoutCancel(ctx), api, q)
	return q, nil
}

func (s *Scopes) ask(ctx context.Context, api schema.GroupVersion, q *question) {
	defer close(q.done)
	ctx, cancel := context.WithTimeout(ctx, kube.CallTimeout)
	defer cancel()
	path := APIPath(api)
	list, err := kube.Get[metav1.APIResourceList](ctx, s.client, path, nil)

	s.mu.Lock()
	defer s.mu.Unlock()
	q.ended = time.Now()
	if err != nil && !apierrors.IsNotFound(err) {
		q.err = fmt.Errorf("discover %s: %w", path, err)
		if s.room != nil {
			q.err = brief(q.err)
		}
		return
	}
	if err == nil && !s.makeRoom(list.APIResources) {
		q.err = fmt.Errorf("discover %s: %w", path, errNoRoom)
		return
	}
	s.unanswered.Remove(api)
	if err == nil {
		s.remember(api, list.APIResources)
	}
}

// makeRoom counts an API again each time that it is read, and starts over when that is too much.
func (s *Scopes) makeRoom(resources []metav1.APIResource) bool {
	const startOverBytes = 2 << 20
	if s.room == nil {
		return true
	}
	var needed int64
	for i := range resources {
		needed += 2*partBytes + 8*int64(resources[i].Size())
	}
	if s.bytes+needed <= startOverBytes && s.room("scopes", s.bytes+needed) {
		s.bytes += needed
		return true
	}
	s.scopes, s.resources, s.bytes = map[schema.GroupResource]knownScope{}, map[schema.GroupVersionResource]knownResource{}, 0
	if !s.room("scopes", needed) {
		return false
	}
	s.bytes = needed
	return true
}

func (s *Scopes) remember(api schema.GroupVersion, resources []metav1.APIResource) {
	until := time.Now().Add(scopeLifetime)
	for _, resource := range resources {
		s.resources[api.WithResource(resource.Name)] = knownResource{resource, until}
		// Some aggregated APIs list only subresources.
		name, _, _ := strings.Cut(resource.Name, "/")
		known := knownScope{authz.ClusterScoped, until}
		if resource.Namespaced {
			known.scope = authz.Namespaced
		}
		s.scopes[schema.GroupResource{Group: api.Group, Resource: name}] = known
	}
}
