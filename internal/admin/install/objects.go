package install

import (
	"context"
	"fmt"
	"net/url"
	"path"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"gatehouse.dev/gatehouse/internal/kube"
)

const (
	rbacAPI = "/apis/rbac.authorization.k8s.io/v1"
	flowAPI = "/apis/flowcontrol.apiserver.k8s.io/v1"
)

// managedCollections hold every kind of object that a Plan can have.
func managedCollections() []string {
	return []string{
		rbacAPI + "/clusterrolebindings", rbacAPI + "/rolebindings", rbacAPI + "/clusterroles", rbacAPI + "/roles",
		flowAPI + "/flowschemas", flowAPI + "/prioritylevelconfigurations",
	}
}

// pathOf relies on each kind here having a plural that adds an s.
func pathOf(o *object) string {
	prefix := "/apis/" + o.GetAPIVersion()
	if o.GetAPIVersion() == "v1" {
		prefix = "/api/v1"
	}
	if namespace := o.GetNamespace(); namespace != "" {
		prefix += "/namespaces/" + namespace
	}
	return path.Join(prefix, strings.ToLower(o.GetKind())+"s", o.GetName())
}

// list returns the selected objects of the collections, by their description.
func list(ctx context.Context, client *kube.Client, selector string, collections ...string) (map[string]*object, error) {
	objects := map[string]*object{}
	for _, collection := range collections {
		query := url.Values{"labelSelector": {selector}, "limit": {"1000"}}
		for more := true; more; more = query.Get("continue") != "" {
			page, err := kube.Get[unstructured.UnstructuredList](ctx, client, collection, query)
			if err != nil {
				return nil, fmt.Errorf("list %s: %w", path.Base(collection), err)
			}
			for i := range page.Items {
				objects[describe(&page.Items[i])] = &page.Items[i]
			}
			query.Set("continue", page.GetContinue())
		}
	}
	return objects, nil
}

// updated returns the installed object as it should be: the wanted body, and
// the wanted labels and annotations beside those that other tools added.
func updated(installed, wanted *object) (next *object, changed bool) {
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
	return next, !equality.Semantic.DeepEqual(next.Object, installed.Object)
}
