package cluster

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/kube"
)

// scopeLifetime bounds how long a resource that was deleted and defined again
// with the other scope is misjudged.
const scopeLifetime = 30 * time.Second

// ErrNoResource means that the cluster does not serve a resource.
var ErrNoResource = errors.New("the cluster has no such resource")

// Scopes asks discovery whether resources are namespaced. It keeps only what
// the cluster serves, so callers cannot make it grow.
type Scopes struct {
	client  *kube.Client
	flights singleflight.Group

	mu    sync.RWMutex
	known map[resourceKey]knownScope
}

// resourceKey has no version, since all versions of a resource share a scope.
type resourceKey struct{ group, resource string }

type knownScope struct {
	scope authz.Scope
	until time.Time
}

// NewScopes returns an empty cache over the cluster's discovery.
func NewScopes(client *kube.Client) *Scopes {
	return &Scopes{client: client, known: map[resourceKey]knownScope{}}
}

// Cached returns the scope if it is known without asking, or ScopeUnknown.
func (s *Scopes) Cached(group, resource string) authz.Scope {
	s.mu.RLock()
	known := s.known[resourceKey{group, resource}]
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
	if scope := s.Cached(group, resource); scope != authz.ScopeUnknown {
		return scope, nil
	}
	versions, err := s.versions(ctx, group, version)
	if err != nil {
		return authz.ScopeUnknown, err
	}
	for _, version := range versions {
		if err := s.learn(ctx, group, version); err != nil {
			return authz.ScopeUnknown, err
		}
		if scope := s.Cached(group, resource); scope != authz.ScopeUnknown {
			return scope, nil
		}
	}
	return authz.ScopeUnknown, ErrNoResource
}

func (s *Scopes) versions(ctx context.Context, group, version string) ([]string, error) {
	switch {
	case group == "":
		return []string{"v1"}, nil
	case len(validation.IsDNS1123Subdomain(group)) > 0: // a caller's text must stay one path segment
		return nil, nil
	case len(validation.IsDNS1123Label(version)) == 0:
		return []string{version}, nil
	}
	found, err := kube.Get[metav1.APIGroup](ctx, s.client, "/apis/"+group, nil)
	if apierrors.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("discover the API group %s: %w", group, err)
	}
	var versions []string
	for _, v := range found.Versions {
		versions = append(versions, v.Version)
	}
	return versions, nil
}

func (s *Scopes) learn(ctx context.Context, group, version string) error {
	path := "/apis/" + group + "/" + version
	if group == "" {
		path = "/api/" + version
	}
	result := s.flights.DoChan(path, func() (any, error) {
		// Others may be waiting for this answer after its first caller has left.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), readTimeout)
		defer cancel()
		list, err := kube.Get[metav1.APIResourceList](ctx, s.client, path, nil)
		if apierrors.IsNotFound(err) {
			return nil, nil
		} else if err != nil {
			return nil, fmt.Errorf("discover %s: %w", path, err)
		}
		s.remember(group, list.APIResources)
		return nil, nil
	})
	select {
	case r := <-result:
		return r.Err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s *Scopes) remember(group string, resources []metav1.APIResource) {
	until := time.Now().Add(scopeLifetime)
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, resource := range resources {
		// Some aggregated APIs list only subresources.
		name, _, _ := strings.Cut(resource.Name, "/")
		known := knownScope{authz.ClusterScoped, until}
		if resource.Namespaced {
			known.scope = authz.Namespaced
		}
		s.known[resourceKey{group, name}] = known
	}
}
