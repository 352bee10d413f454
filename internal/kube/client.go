package kube

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
)

// Client reaches one apiserver with one credential.
type Client struct {
	rest *rest.RESTClient
}

// ForConfig returns a client for a kubeconfig's server and credential.
func ForConfig(config *rest.Config) (*Client, error) {
	config = rest.CopyConfig(config)
	config.ContentType = runtime.ContentTypeJSON
	config.AcceptContentTypes = runtime.ContentTypeJSON
	config.QPS = -1 // callers bound their own concurrency
	config.WarningHandler = rest.NoWarnings{}
	config.UserAgent = "gatehouse"
	transport, err := rest.TransportFor(config)
	if err != nil {
		return nil, fmt.Errorf("prepare the connection to %s: %w", config.Host, err)
	}
	httpClient := &http.Client{
		Transport: transport,
		// client-go would send the credential along to wherever it is pointed.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}

	config.NegotiatedSerializer = onlyJSON()
	client, err := rest.UnversionedRESTClientForConfigAndClient(config, httpClient)
	if err != nil {
		return nil, fmt.Errorf("prepare a client for %s: %w", config.Host, err)
	}
	return &Client{rest: client}, nil
}

// onlyJSON is how errors are decoded. A server chooses their Content-Type, and
// the aliases of YAML would let it turn a few kilobytes into gigabytes.
func onlyJSON() runtime.NegotiatedSerializer {
	scheme := runtime.NewScheme()
	metav1.AddToGroupVersion(scheme, schema.GroupVersion{Version: "v1"})
	info, _ := runtime.SerializerInfoForMediaType(serializer.NewCodecFactory(scheme).SupportedMediaTypes(), runtime.ContentTypeJSON) // every factory has it
	return runtime.NewSimpleNegotiatedSerializer(info)
}

// ForTransport returns a client over a transport that chooses the server and
// adds the credential itself.
func ForTransport(transport http.RoundTripper) (*Client, error) {
	return ForConfig(&rest.Config{Host: "https://apiserver.invalid", Transport: transport})
}

// Get reads the object, list or document at path.
func Get[T any](ctx context.Context, c *Client, path string, query url.Values) (*T, error) {
	return decode[T](ctx, withQuery(c.rest.Get().AbsPath(path), query))
}

// Create posts an object to the collection at path. Like every object sent,
// it must carry its apiVersion and kind.
func Create[T any](ctx context.Context, c *Client, path string, object *T) (*T, error) {
	return send(ctx, c.rest.Post().AbsPath(path).SetHeader("Content-Type", runtime.ContentTypeJSON), object)
}

// TryCreate is Create as a dry run.
func TryCreate[T any](ctx context.Context, c *Client, path string, object *T) (*T, error) {
	request := c.rest.Post().AbsPath(path).SetHeader("Content-Type", runtime.ContentTypeJSON)
	return send(ctx, request.Param("dryRun", metav1.DryRunAll), object)
}

// Update replaces the object at path.
func Update[T any](ctx context.Context, c *Client, path string, object *T) (*T, error) {
	return send(ctx, c.rest.Put().AbsPath(path).SetHeader("Content-Type", runtime.ContentTypeJSON), object)
}

// Apply makes the object at path match, by server-side apply, taking over
// fields that others manage. The query may ask for a dry run.
func Apply[T any](ctx context.Context, c *Client, path string, query url.Values, object *T) (*T, error) {
	request := c.rest.Patch(types.ApplyPatchType).AbsPath(path).Param("fieldManager", "gatehouse").Param("force", "true")
	return send(ctx, withQuery(request, query), object)
}

// Patch changes the object at path by a patch, which is sent as JSON.
func Patch[T, P any](ctx context.Context, c *Client, path string, kind types.PatchType, patch P) (*T, error) {
	body, err := json.Marshal(patch)
	if err != nil {
		return nil, fmt.Errorf("encode a patch: %w", err)
	}
	return decode[T](ctx, c.rest.Patch(kind).AbsPath(path).Param("fieldManager", "gatehouse").Body(body))
}

// MetadataPatch is a merge patch of labels and annotations, in which nil removes one.
type MetadataPatch struct {
	// UID and ResourceVersion, if set, must be the object's.
	UID             types.UID          `json:"uid,omitempty"`
	ResourceVersion string             `json:"resourceVersion,omitempty"`
	Labels          map[string]*string `json:"labels,omitempty"`
	Annotations     map[string]*string `json:"annotations,omitempty"`
}

// PatchMetadata changes the labels and annotations of the object at path.
func PatchMetadata[T any](ctx context.Context, c *Client, path string, patch MetadataPatch) (*T, error) {
	return Patch[T](ctx, c, path, types.MergePatchType, map[string]MetadataPatch{"metadata": patch})
}

// Absent reports whether the apiserver itself said that there is no such
// object. A proxy in between can answer 404 for other reasons.
func Absent(err error) bool {
	return apierrors.IsNotFound(err) && !apierrors.IsUnexpectedServerError(err)
}

// Delete removes the object at path.
func Delete(ctx context.Context, c *Client, path string, options metav1.DeleteOptions) error {
	body, err := json.Marshal(options)
	if err != nil {
		return fmt.Errorf("encode delete options: %w", err)
	}
	return c.rest.Delete().AbsPath(path).SetHeader("Content-Type", runtime.ContentTypeJSON).Body(body).Do(ctx).Error()
}

func withQuery(request *rest.Request, query url.Values) *rest.Request {
	for key, values := range query {
		for _, value := range values {
			request.Param(key, value)
		}
	}
	return request
}

func send[T any](ctx context.Context, request *rest.Request, object *T) (*T, error) {
	body, err := json.Marshal(object)
	if err != nil {
		return nil, fmt.Errorf("encode %T: %w", object, err)
	}
	return decode[T](ctx, request.Body(body))
}

func decode[T any](ctx context.Context, request *rest.Request) (*T, error) {
	result := request.Do(ctx)
	if err := result.Error(); err != nil {
		return nil, err
	}
	body, _ := result.Raw() // its error is the one just checked
	var answer T
	if err := json.Unmarshal(body, &answer); err != nil {
		return nil, fmt.Errorf("decode the answer from %s: %w", request.URL().Path, err)
	}
	return &answer, nil
}
