package explain

import (
	"context"
	"errors"
	"net/url"
	"path"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	clienttransport "k8s.io/client-go/transport"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/kube"
	"gatehouse.dev/gatehouse/internal/kube/cluster"
)

// timeout bounds the calls for one object.
const timeout = 30 * time.Second

// consultCluster makes the write what the server would judge: a patch if the
// object exists, and with the object that the apiserver would store.
func (w *Writer) consultCluster(ctx context.Context, write *authz.Write, now time.Time) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	change := write.Request
	change.Name = write.Object.GetName()
	if !w.Deletes {
		change.Verb, change.MayCreate = "patch", true
	}
	client, err := w.clientFor(now, write.Request, change)
	if client == nil {
		return err
	}

	if problems := slices.Concat(rest.IsValidPathSegmentName(change.Name), rest.IsValidPathSegmentName(change.Namespace)); len(problems) > 0 {
		return errors.New("a name " + problems[0])
	}
	stored, err := kube.Get[unstructured.Unstructured](ctx, client, objectPath(change), nil)
	if err == nil {
		write.Request, write.Stored, write.OldObject = change, stored, stored
	}
	if w.Deletes {
		write.Object = write.Stored
		return err
	}
	// A caller that may only create cannot read.
	if err != nil && !kube.Absent(err) && !apierrors.IsForbidden(err) {
		return err
	}

	if err := checkLocal(ctx, client, change); err != nil {
		return err
	}
	var result *unstructured.Unstructured
	if write.Stored == nil {
		result, err = kube.TryCreate(ctx, client, objectPath(write.Request), write.Object)
	} else {
		result, err = kube.Apply(ctx, client, objectPath(change), url.Values{"dryRun": {"All"}}, write.Object)
	}
	if err == nil {
		write.Object = result
	}
	return err
}

// clientFor acts as the first grant that allows one of the requests. If none
// does, the cluster has nothing to add, and the client is nil.
func (w *Writer) clientFor(now time.Time, requests ...authz.Request) (*kube.Client, error) {
	for _, request := range requests {
		d := w.Policy.Decide(w.Caller, request, now)
		if d.Verdict != authz.Allow || d.Options[0].CreatesNamespace() {
			continue
		}
		as := d.Grant().Upstream(w.Caller)
		return kube.ForTransport(clienttransport.NewImpersonatingRoundTripper(clienttransport.ImpersonationConfig{UserName: as.User, Groups: as.Groups}, w.Upstream))
	}
	return nil, nil //nolint:nilnil // see above
}

func objectPath(request authz.Request) string {
	at := cluster.APIPath(schema.GroupVersion{Group: request.APIGroup, Version: request.APIVersion})
	if request.Namespace != "" {
		at = path.Join(at, "namespaces", request.Namespace)
	}
	return path.Join(at, request.Resource, request.Name)
}

func checkLocal(ctx context.Context, client *kube.Client, request authz.Request) error {
	if request.APIGroup == "" {
		return nil
	}
	type apiService struct {
		Spec struct {
			Service *struct{} `json:"service"`
		} `json:"spec"`
	}
	found, err := kube.Get[apiService](ctx, client, "/apis/apiregistration.k8s.io/v1/apiservices/"+request.APIVersion+"."+request.APIGroup, nil)
	if err != nil {
		return err
	}
	if found.Spec.Service != nil {
		return errors.New("its API is aggregated, and might store a dry run")
	}
	return nil
}
