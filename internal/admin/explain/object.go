package explain

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/admin/resources"
	"gatehouse.dev/gatehouse/internal/kube/cluster"
	"gatehouse.dev/gatehouse/internal/printable"
)

// Writer is a caller that writes objects.
type Writer struct {
	Policy *authz.Policy
	Caller *authn.Identity
	// Namespace is for the objects that name none.
	Namespace string
	// Deletes says that the caller deletes the objects, and does not apply them.
	Deletes bool
	// Upstream has Gatehouse's own credential, and Served what the cluster
	// serves. Without them, objects are judged as they are written, and as new.
	Upstream http.RoundTripper
	Served   []cluster.Served
	// Warn is told where the answer may differ from the server's.
	Warn func(string)
}

// Explain says what the policy makes of the write of one object.
func (w *Writer) Explain(ctx context.Context, object *unstructured.Unstructured, now time.Time) (authz.Explanation, error) {
	object = object.DeepCopy()
	if object.GetName() == "" {
		object.SetName(object.GetGenerateName() + "xxxxx") // the apiserver adds five characters
	}
	what := printable.Line(object.GetKind() + " " + object.GetName())
	request, err := w.requestFor(object)
	if err != nil {
		return authz.Explanation{}, fmt.Errorf("%s: %w", what, err)
	}
	object.SetNamespace(request.Namespace)

	write := authz.Write{Caller: w.Caller, Request: request, Object: object}
	if w.Deletes {
		write.Request.Verb, write.Request.Name = "delete", object.GetName()
		write.Stored, write.OldObject = object, object
	}
	if w.Upstream != nil {
		if err := w.consultCluster(ctx, &write, now); err != nil {
			w.Warn(fmt.Sprintf("%s is judged as it is written, without the cluster's defaults: %s", what, printable.Line(err.Error())))
		}
	}
	return w.Policy.ExplainWrite(ctx, write, now), nil
}

// requestFor returns the create of an object.
func (w *Writer) requestFor(object *unstructured.Unstructured) (authz.Request, error) {
	request, err := w.resourceOf(object)
	if err != nil {
		return request, err
	}
	request.Verb = "create"
	if request.Scope == authz.ClusterScoped {
		return request, nil
	}
	own := object.GetNamespace()
	if own != "" && w.Namespace != "" && own != w.Namespace {
		return request, fmt.Errorf("it is in the namespace %q, and -n says %q; leave out one of them", own, w.Namespace)
	}
	request.Namespace = cmp.Or(own, w.Namespace)
	if request.Namespace == "" && request.Scope == authz.Namespaced {
		return request, errors.New("it names no namespace; give one with -n")
	}
	if request.Namespace != "" {
		request.Scope = authz.Namespaced
	}
	return request, nil
}

func (w *Writer) resourceOf(object *unstructured.Unstructured) (authz.Request, error) {
	kind := object.GroupVersionKind()
	for _, served := range w.Served {
		if served.APIGroup == kind.Group && served.APIVersion == kind.Version && served.Kind == kind.Kind {
			return served.Request, nil
		}
	}
	if w.Upstream != nil {
		return authz.Request{}, fmt.Errorf("the cluster has no such kind in %s; `kubectl api-resources` lists those it has", kind.GroupVersion())
	}
	request := authz.Request{APIGroup: kind.Group, APIVersion: kind.Version}
	if known, ok := resources.Find(strings.ToLower(kind.Kind), kind.Group); ok && known.Group == kind.Group {
		request.Resource, request.Scope = known.Plural, known.Scope
		return request, nil
	}
	if kind.Group == "" {
		return request, fmt.Errorf("%s has no such kind; check its apiVersion", kind.GroupVersion())
	}
	// The guess makes "gatewaies" of Gateway.
	guess, _ := meta.UnsafeGuessKindToResource(kind)
	request.Resource = strings.NewReplacer("aies", "ays", "eies", "eys").Replace(guess.Resource)
	request.Scope = w.Policy.DeclaredScope(kind.Group, request.Resource)
	if request.Scope == authz.ScopeUnknown {
		w.Warn(fmt.Sprintf("the kind %s is taken for the resource %s; --live asks the cluster", kind.Kind, resources.Name(request)))
	}
	return request, nil
}
