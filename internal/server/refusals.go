package server

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"

	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/client-go/rest"
	clienttransport "k8s.io/client-go/transport"
	"k8s.io/component-helpers/auth/rbac/validation"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/kube"
	"gatehouse.dev/gatehouse/internal/kube/cluster"
)

// maxRefusedPlaces bounds the namespaces that are remembered for one grant.
const maxRefusedPlaces = 16

// refusals is the proxy's way upstream, and notes where the apiserver answers a
// tenant with 403. Gatehouse's credential cannot read Roles and bindings, so
// that is the only sign that one was changed or deleted after it was applied.
// A quota or a webhook gives 403 too, so each is confirmed before it counts.
type refusals struct {
	next http.RoundTripper
	// noted wakes the comparison.
	noted chan struct{}

	mu sync.Mutex
	// byGrant is keyed by the grant's upstream groups.
	byGrant map[string]*refusedGrant
}

type refusedGrant struct {
	as         authz.Upstream
	namespaces sets.Set[string]
}

// place is a grant's upstream identity in a namespace, or in the cluster as "".
type place struct {
	as        authz.Upstream
	namespace string
}

func newRefusals(next http.RoundTripper) *refusals {
	return &refusals{next: next, noted: make(chan struct{}, 1), byGrant: map[string]*refusedGrant{}}
}

func (r *refusals) RoundTrip(req *http.Request) (*http.Response, error) {
	response, err := r.next.RoundTrip(req)
	if err != nil || response.StatusCode != http.StatusForbidden {
		return response, err
	}
	as := authz.Upstream{User: req.Header.Get(clienttransport.ImpersonateUserHeader), Groups: req.Header[clienttransport.ImpersonateGroupHeader]}
	if strings.HasPrefix(as.User, authz.ReservedPrefix) {
		r.note(place{as, namespaceOf(req.URL.Path)})
		select {
		case r.noted <- struct{}{}:
		default:
		}
	}
	return response, nil
}

func namespaceOf(path string) string {
	parser := request.RequestInfoFactory{APIPrefixes: sets.NewString("api", "apis"), GrouplessAPIPrefixes: sets.NewString("api")}
	info, err := parser.NewRequestInfo(&http.Request{Method: http.MethodGet, URL: &url.URL{Path: path}})
	if err != nil {
		return ""
	}
	return info.Namespace
}

func (r *refusals) note(p place) {
	r.mu.Lock()
	defer r.mu.Unlock()
	key := strings.Join(p.as.Groups, " ")
	if r.byGrant[key] == nil {
		r.byGrant[key] = &refusedGrant{as: p.as, namespaces: sets.New[string]()}
	}
	if namespaces := r.byGrant[key].namespaces; len(namespaces) < maxRefusedPlaces {
		namespaces.Insert(p.namespace)
	}
}

func (r *refusals) take() []place {
	r.mu.Lock()
	defer r.mu.Unlock()
	var places []place
	for _, key := range slices.Sorted(maps.Keys(r.byGrant)) {
		for _, namespace := range sets.List(r.byGrant[key].namespaces) {
			places = append(places, place{r.byGrant[key].as, namespace})
		}
	}
	clear(r.byGrant)
	return places
}

// confirm returns the places, among those noted, where the apiserver gives a
// grant less than the policy's RBAC should. They stay noted until it gives all.
func (r *refusals) confirm(ctx context.Context, client *kube.Client, policy *authz.Policy) (differences []string, err error) {
	places := r.take()
	if len(places) == 0 {
		return nil, nil
	}
	roles, err := cluster.ReadRoles(ctx, client)
	wanted := newWantedRBAC(policy, roles)
	for _, p := range places {
		lacking := false
		if err == nil {
			lacking, err = r.lacks(ctx, p, wanted.rules(p))
		}
		if lacking {
			differences = append(differences, fmt.Sprintf("the apiserver refuses %s some of its rules in %s", p.as.User, p.where()))
		}
		// After a failure the rest wait for the next comparison.
		if lacking || err != nil {
			r.note(p)
		}
	}
	return differences, err
}

func (p place) where() string {
	if p.namespace == "" {
		return "the cluster"
	}
	return "the namespace " + p.namespace
}

// lacks asks the apiserver, as the grant, for its rules in the place.
func (r *refusals) lacks(ctx context.Context, p place, wanted []rbacv1.PolicyRule) (bool, error) {
	if len(wanted) == 0 {
		return false, nil
	}
	client, err := kube.ForConfig(&rest.Config{
		Host: "https://apiserver.invalid", Transport: r.next,
		Impersonate: rest.ImpersonationConfig{UserName: p.as.User, Groups: p.as.Groups},
	})
	if err != nil {
		return false, err
	}
	version := authorizationv1.SchemeGroupVersion.String()
	question := &authorizationv1.SelfSubjectRulesReview{TypeMeta: metav1.TypeMeta{APIVersion: version, Kind: "SelfSubjectRulesReview"}}
	// A review needs a namespace, and lists the cluster-wide rules with any.
	question.Spec.Namespace = cmp.Or(p.namespace, metav1.NamespaceDefault)
	review, err := kube.Create(ctx, client, "/apis/"+version+"/selfsubjectrulesreviews", question)
	if apierrors.IsForbidden(err) {
		return true, nil // Gatehouse may not even impersonate the grant
	} else if err != nil {
		return false, err
	}
	var given []rbacv1.PolicyRule
	for _, rule := range review.Status.ResourceRules {
		given = append(given, rbacv1.PolicyRule{Verbs: rule.Verbs, APIGroups: rule.APIGroups, Resources: rule.Resources, ResourceNames: rule.ResourceNames})
	}
	for _, rule := range review.Status.NonResourceRules {
		given = append(given, rbacv1.PolicyRule{Verbs: rule.Verbs, NonResourceURLs: rule.NonResourceURLs})
	}
	covered, _ := validation.Covers(given, wanted)
	return !covered, nil
}
