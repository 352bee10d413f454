package selfservice

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apiserver/pkg/storage/names"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/kube/cluster"
	"gatehouse.dev/gatehouse/internal/kube/nsmark"
	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

// readyWait is how long a caller waits for the controller to finish its namespace.
const readyWait = 20 * time.Second

func (r *Request) post(ctx context.Context) (*wire.Answer, error) {
	var wanted corev1.Namespace
	if err := wire.DecodeRequest(r.Call.ContentType, r.Call.Body, &wanted); err != nil {
		return nil, cmp.Or(r.Denial, err)
	}
	if wanted.Name == "" && wanted.GenerateName != "" {
		wanted.Name = names.SimpleNameGenerator.GenerateName(wanted.GenerateName)
	}
	return r.create(ctx, &wanted)
}

// applyNew sends a create, since the right to patch would reach every Namespace.
func (r *Request) applyNew(ctx context.Context) (*wire.Answer, error) {
	var wanted corev1.Namespace
	if err := wire.DecodeRequest(wire.YAML, r.Call.Body, &wanted); err != nil {
		return nil, err
	}
	if wanted.Name != r.Request.Name {
		return nil, wire.Refuse(http.StatusBadRequest, "the name of the object (%s) does not match the name on the URL (%s)", wanted.Name, r.Request.Name)
	}
	created, err := r.create(ctx, &wanted)
	// Another apply has come first.
	if taken, ok := errors.AsType[*wire.Answer](err); ok && taken.Code == http.StatusConflict {
		if standing, _ := r.Locate(ctx); standing == Arrived {
			return r.leaveAsItIs(ctx)
		}
	}
	return created, err
}

func (r *Request) create(ctx context.Context, wanted *corev1.Namespace) (*wire.Answer, error) {
	name := wanted.Name
	if faults := validation.IsDNS1123Label(name); len(faults) > 0 {
		return nil, cmp.Or[error](r.Denial, wire.Refuse(http.StatusUnprocessableEntity, "metadata.name is not valid: %s", faults[0]))
	}
	if r.has(name) {
		existing, err := r.read(ctx, name)
		if err != nil {
			return nil, err
		}
		if existing != nil {
			return nil, alreadyExists(existing)
		}
	}
	creation, err := r.Policy().NewNamespace(ctx, r.Caller, wanted, time.Now())
	prefixes := r.Policy().Prefixes(r.Caller, time.Now())
	switch {
	case errors.Is(err, authz.ErrNotSelfService) && r.Denial != nil:
		return nil, r.Denial
	case errors.Is(err, authz.ErrNotSelfService):
		return nil, r.forbid(name, "it can make only %s, and none that its tenant lists; choose such a name", strings.Join(prefixes, " and "))
	case err != nil:
		return nil, r.forbid(name, "%v", err)
	}
	r.Grant = creation.Grant
	r.Creating(creation.Grant)

	dryRun := r.Call.Query.Has("dryRun")
	if !dryRun {
		if err := r.askForController(ctx); err != nil {
			return nil, err
		}
	}
	created, err := r.send(ctx, creation)
	switch {
	case err != nil:
		return nil, err
	case dryRun:
		return answerNamespace(http.StatusCreated, created)
	}
	return r.awaitReady(ctx, creation, created)
}

// alreadyExists words it as the apiserver does. Helm goes on after this error, and no other.
func alreadyExists(namespace *corev1.Namespace) error {
	status := apierrors.NewAlreadyExists(corev1.Resource("namespaces"), namespace.Name).ErrStatus
	status.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}
	if namespace.DeletionTimestamp != nil {
		status.Message = "object is being deleted: " + status.Message
	}
	taken, err := answer(http.StatusConflict, &status)
	return cmp.Or[error](err, taken)
}

// send creates the pending Namespace, or returns the one that an earlier
// request left. Counting in turns keeps a burst from making namespaces that the
// controller would only have to delete.
func (r *Request) send(ctx context.Context, creation *authz.Creation) (*corev1.Namespace, error) {
	name, tenant := creation.Namespace.Name, creation.Grant.Tenant()
	waiting, cancel := context.WithTimeout(ctx, readyWait)
	defer cancel()
	leave, err := r.Turn(waiting, creation.Grant)
	if err != nil {
		return nil, wire.Refuse(http.StatusTooManyRequests, "tenant %q is creating too many namespaces at once; slow down", tenant).Retryable()
	}
	defer leave()

	existing, err := r.read(ctx, name)
	switch {
	case err != nil:
		return nil, err
	case existing == nil:
	case r.Policy().Owner(&existing.ObjectMeta) != tenant:
		return nil, r.forbid(name, "that namespace exists and is not tenant %q's, and none is taken over by its name; choose another", tenant)
	case nsmark.Pending(&existing.ObjectMeta) && !isRefused(&existing.ObjectMeta):
		return existing, nil
	default:
		return nil, alreadyExists(existing)
	}

	labelled, err := r.list(ctx, url.Values{"labelSelector": {nsmark.TenantLabel + "=" + tenant}})
	if err != nil {
		return nil, err
	}
	owned := slices.DeleteFunc(labelled, func(n corev1.Namespace) bool {
		return r.Policy().Owner(&n.ObjectMeta) != tenant || isRefused(&n.ObjectMeta)
	})
	if len(owned) >= creation.Max {
		return nil, r.atMax(creation)
	}
	call := wire.Call{As: creation.Creator, Path: cluster.NamespacesPath, Query: url.Values{}}
	for _, key := range []string{"dryRun", "fieldManager"} {
		if r.Call.Query.Has(key) {
			call.Query[key] = r.Call.Query[key]
		}
	}
	created := creation.Namespace.DeepCopy()
	return created, r.exchange(ctx, call, created)
}

// exchange posts an object, and replaces it by the answer.
func (r *Request) exchange(ctx context.Context, call wire.Call, object wire.Message) (err error) {
	call.Method, call.Accept, call.ContentType = http.MethodPost, wire.JSON, wire.JSON
	call.Body, err = json.Marshal(object)
	if err != nil {
		return err
	}
	answer, err := r.Send.Fetch(ctx, call)
	switch {
	case err != nil:
		return err
	case !answer.OK():
		return answer
	}
	if err := wire.Decode(wire.JSON, answer.Body, object); err != nil {
		return wire.Unreadable(err)
	}
	return nil
}

func (r *Request) atMax(creation *authz.Creation) error {
	return r.forbid(creation.Namespace.Name, "tenant %q has its max of %d self-service namespaces, counting any that are being deleted; delete one, or an administrator can raise selfService.max",
		creation.Grant.Tenant(), creation.Max)
}

// awaitReady returns once the caller's next request will work.
func (r *Request) awaitReady(ctx context.Context, creation *authz.Creation, created *corev1.Namespace) (*wire.Answer, error) {
	name := created.Name
	decided := func(context.Context) (bool, error) {
		known := r.Cluster.Namespaces()[name]
		switch {
		case known == nil || known.UID != created.UID:
			return false, nil
		case known.Annotations[nsmark.RefusedAnnotation] == nsmark.RefusedAtMax:
			return false, r.atMax(creation)
		case isRefused(known):
			return false, wire.Refuse(http.StatusServiceUnavailable, "the controller could not install the baseline or the bindings of the namespace %q, and has deleted it; its log tells an administrator why", name)
		}
		return !nsmark.Pending(known) && r.has(name), nil
	}
	waiting, cancel := context.WithTimeout(ctx, readyWait)
	defer cancel()
	err := wait.PollUntilContextCancel(waiting, pollInterval, true, decided)
	if err == nil {
		err = wait.PollUntilContextCancel(waiting, 4*pollInterval, true, func(ctx context.Context) (bool, error) { return r.isBound(ctx, name) })
	}
	if waiting.Err() != nil {
		return nil, wire.Refuse(http.StatusServiceUnavailable, "the controller did not finish the namespace %q within %s; nobody can use it until the controller has, or has deleted it, so create it again later", name, readyWait)
	}
	if err != nil {
		return nil, err
	}
	ready, err := r.read(ctx, name)
	if err != nil || ready == nil {
		ready = created // it was made all the same
	}
	return answerNamespace(http.StatusCreated, ready)
}

// isBound asks for the right that the controller binds last. The apiserver
// learns of bindings in order, a moment after they are written.
func (r *Request) isBound(ctx context.Context, name string) (bool, error) {
	version := authorizationv1.SchemeGroupVersion.String()
	review := &authorizationv1.SelfSubjectAccessReview{TypeMeta: metav1.TypeMeta{APIVersion: version, Kind: "SelfSubjectAccessReview"}}
	review.Spec.ResourceAttributes = &authorizationv1.ResourceAttributes{Verb: "delete", Resource: "namespaces", Namespace: name, Name: name}
	err := r.exchange(ctx, wire.Call{As: r.Grant, Path: "/apis/" + version + "/selfsubjectaccessreviews"}, review)
	return err == nil && review.Status.Allowed, nil // a failure is asked again
}
