// Package explain holds the objects of a manifest against the policy, as if a
// caller wrote them.
//
// It stores nothing. With a cluster it asks for a dry run, and only of an API
// that the apiserver serves itself, since an aggregated one might store it.
package explain

import (
	"bytes"
	"errors"
	"fmt"
	"io"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/yaml"

	"gatehouse.dev/gatehouse/internal/files/textfile"
	"gatehouse.dev/gatehouse/internal/printable"
)

// maxManifestBytes is far above any chart's output.
const maxManifestBytes = 32 << 20

// ReadManifest returns the objects of YAML or JSON documents, as kubectl reads
// them. A List gives its items.
func ReadManifest(in io.Reader) (objects []*unstructured.Unstructured, err error) {
	saved, err := io.ReadAll(io.LimitReader(in, maxManifestBytes+1))
	if err != nil {
		return nil, err
	}
	if len(saved) > maxManifestBytes {
		return nil, fmt.Errorf("it is larger than %d MiB; split it", maxManifestBytes>>20)
	}
	text, err := textfile.Normalize(saved)
	if err != nil {
		return nil, err
	}
	decoder := yaml.NewYAMLOrJSONDecoder(bytes.NewReader(text), 4096)
	for number := 1; ; number++ {
		found, err := nextDocument(decoder)
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, fmt.Errorf("document %d: %w", number, err)
		}
		objects = append(objects, found...)
	}
	if len(objects) == 0 {
		return nil, errors.New("it holds no object")
	}
	return objects, nil
}

func nextDocument(decoder *yaml.YAMLOrJSONDecoder) (objects []*unstructured.Unstructured, err error) {
	var raw runtime.RawExtension
	if err := decoder.Decode(&raw); err != nil || len(raw.Raw) == 0 {
		return nil, err
	}
	// The decoder's own errors quote the whole document, which may be a Secret.
	notAnObject := errors.New("it is not a Kubernetes object, which has an apiVersion, a kind and a name under metadata")
	decoded, _, err := unstructured.UnstructuredJSONScheme.Decode(raw.Raw, nil, nil)
	if err != nil {
		return nil, notAnObject
	}
	switch decoded := decoded.(type) {
	case *unstructured.Unstructured:
		objects = append(objects, decoded)
	case *unstructured.UnstructuredList:
		for i := range decoded.Items {
			objects = append(objects, &decoded.Items[i])
		}
	}
	for _, object := range objects {
		named := object.GetName() != "" || object.GetGenerateName() != ""
		if !named || object.GroupVersionKind().Version == "" || object.GetKind() == "" {
			return nil, notAnObject
		}
		if kind := object.GetAPIVersion() + object.GetKind(); printable.Line(kind) != kind {
			return nil, fmt.Errorf("the kind %q of %q has a character that no kind has", object.GetKind(), object.GetAPIVersion())
		}
	}
	return objects, nil
}
