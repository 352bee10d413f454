package manifest

import (
	"context"
	"fmt"
	"net/url"
	"path"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"gatehouse.dev/gatehouse/internal/kube"
)

type object = unstructured.Unstructured

// Untyped returns an object as it is sent, without a status.
func Untyped(typed runtime.Object) (*object, error) {
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(typed)
	if err != nil {
		return nil, fmt.Errorf("encode a %T: %w", typed, err)
	}
	delete(fields, "status")
	return &object{Object: fields}, nil
}

// Describe names an object for people, and uniquely.
func Describe(o *object) string { return DescribeName(o.GetKind(), o.GetNamespace(), o.GetName()) }

// DescribeName is Describe for an object that is not at hand.
func DescribeName(kind, namespace, name string) string {
	if namespace == "" {
		return kind + " " + name
	}
	return kind + " " + namespace + "/" + name
}

// List returns the selected objects of the collections, by their description.
func List(ctx context.Context, client *kube.Client, selector string, collections ...string) (map[string]*object, error) {
	objects := map[string]*object{}
	for _, collection := range collections {
		query := url.Values{"labelSelector": {selector}, "limit": {"1000"}}
		for {
			page, err := kube.Get[unstructured.UnstructuredList](ctx, client, collection, query)
			if err != nil {
				return nil, fmt.Errorf("list %s: %w", path.Base(collection), err)
			}
			for i := range page.Items {
				objects[Describe(&page.Items[i])] = &page.Items[i]
			}
			if page.GetContinue() == "" {
				break
			}
			query.Set("continue", page.GetContinue())
		}
	}
	return objects, nil
}

// Updated returns the installed object as it should be: the wanted body, and
// the wanted labels, annotations and finalizers beside those that other tools added.
func Updated(installed, wanted *object) (next *object, changed bool) {
	next = wanted.DeepCopy()
	kept := installed.DeepCopy()
	next.Object["metadata"] = kept.Object["metadata"]
	if status, ok := kept.Object["status"]; ok {
		next.Object["status"] = status
	}
	for field, values := range map[string]map[string]string{"labels": wanted.GetLabels(), "annotations": wanted.GetAnnotations()} {
		for key, value := range values {
			_ = unstructured.SetNestedField(next.Object, value, "metadata", field, key) // fails only where metadata is no map
		}
	}
	for _, finalizer := range wanted.GetFinalizers() {
		// The apiserver takes no new finalizer on what is being deleted.
		if installed.GetDeletionTimestamp() == nil && !slices.Contains(next.GetFinalizers(), finalizer) {
			next.SetFinalizers(append(next.GetFinalizers(), finalizer))
		}
	}
	return next, !equality.Semantic.DeepEqual(next.Object, installed.Object)
}
