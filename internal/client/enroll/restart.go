package enroll

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	"gatehouse.dev/gatehouse/internal/kube"
)

// serverCAAnnotation, on a Deployment's pods, holds the pins that they started with.
const serverCAAnnotation = "gatehouse.dev/server-ca"

// Deployment runs a program that mounts a Secret, and reads its CA only once.
type Deployment struct {
	secret *Secret
	name   string
}

// Deployment returns the one of that name in the Secret's namespace.
func (s *Secret) Deployment(name string) (*Deployment, error) {
	if len(validation.IsDNS1123Subdomain(name)) > 0 {
		return nil, fmt.Errorf("%q does not name a Deployment; write --restart NAME, for one in the Secret's namespace", name)
	}
	return &Deployment{secret: s, name: name}, nil
}

// templatePatch is a merge patch of the metadata of a Deployment's pods.
type templatePatch struct {
	Spec struct {
		Template struct {
			Metadata kube.MetadataPatch `json:"metadata"`
		} `json:"template"`
	} `json:"spec"`
}

// restartFor replaces the pods as `kubectl rollout restart` does, unless they
// started with just these pins.
func (d *Deployment) restartFor(ctx context.Context, pins string) error {
	cluster, err := d.secret.connect()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, secretTimeout)
	defer cancel()
	var patch templatePatch
	patch.Spec.Template.Metadata.Annotations = map[string]*string{serverCAAnnotation: &pins}
	path := "/apis/apps/v1/namespaces/" + d.secret.namespace + "/deployments/" + d.name
	_, err = kube.Patch[metav1.PartialObjectMetadata](ctx, cluster, path, types.MergePatchType, patch)
	if apierrors.IsForbidden(err) {
		err = fmt.Errorf("%w; grant patch on that Deployment", err)
	}
	if err != nil {
		return fmt.Errorf("restart the Deployment %s/%s: %w", d.secret.namespace, d.name, err)
	}
	return nil
}
