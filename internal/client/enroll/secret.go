package enroll

import (
	"context"
	"fmt"
	"net/url"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"gatehouse.dev/gatehouse/internal/kube"
	"gatehouse.dev/gatehouse/internal/kube/kubeconfig"
)

const secretTimeout = 30 * time.Second

// Secret is a Store in a Secret of the machine's own cluster. Keys that an
// enrollment does not use are left alone.
type Secret struct {
	kubeconfig, namespace, name string
}

// NewSecret returns the Store in the Secret written as NAMESPACE/NAME, in the
// cluster of a kubeconfig file or, without one, of this pod.
func NewSecret(kubeconfigPath, reference string) (*Secret, error) {
	namespace, name, _ := strings.Cut(reference, "/")
	if len(validation.IsDNS1123Label(namespace)) > 0 || len(validation.IsDNS1123Subdomain(name)) > 0 {
		return nil, fmt.Errorf("%q does not name a Secret; write --secret NAMESPACE/NAME", reference)
	}
	return &Secret{kubeconfig: kubeconfigPath, namespace: namespace, name: name}, nil
}

func (s *Secret) String() string { return "the Secret " + s.namespace + "/" + s.name }

func (s *Secret) path() string { return "/api/v1/namespaces/" + s.namespace + "/secrets/" + s.name }

// connect reads the credential anew each time, because a pod's token is
// replaced many times between two renewals.
func (s *Secret) connect() (*kube.Client, error) {
	config, err := kubeconfig.RESTConfig(s.kubeconfig)
	if err != nil {
		return nil, fmt.Errorf("reach its cluster (--secret-kubeconfig): %w", err)
	}
	return kube.ForConfig(config)
}

// data is empty for a Secret that does not exist yet.
func (s *Secret) data(ctx context.Context) (map[string][]byte, error) {
	cluster, err := s.connect()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, secretTimeout)
	defer cancel()
	secret, err := kube.Get[corev1.Secret](ctx, cluster, s.path(), nil)
	if apierrors.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, withRBACRemedy(err)
	}
	return secret.Data, nil
}

func (s *Secret) load(ctx context.Context) (*Enrollment, error) {
	data, err := s.data(ctx)
	if err != nil || data[recordFile] == nil {
		return nil, err
	}
	return parseEnrollment(data[recordFile])
}

func (s *Secret) probe(ctx context.Context) error {
	data, err := s.data(ctx)
	if err != nil {
		return err
	}
	for _, key := range []string{KubeconfigFile, certificateFile, tokenFile} {
		if len(data[recordFile]) == 0 && len(data[key]) > 0 {
			return fmt.Errorf("its key %s is not part of an enrollment; remove it, or choose another --secret", key)
		}
	}
	return s.apply(ctx, []file{{recordFile, []byte("{}")}}, url.Values{"dryRun": {metav1.DryRunAll}})
}

// save changes all keys in one write, and the kubelet shows them to pods in one step.
func (s *Secret) save(ctx context.Context, enrollment *Enrollment) error {
	files, err := enrollment.files("")
	if err != nil {
		return err
	}
	return s.apply(ctx, files, nil)
}

func (s *Secret) apply(ctx context.Context, files []file, query url.Values) error {
	secret := &corev1.Secret{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"},
		ObjectMeta: metav1.ObjectMeta{Namespace: s.namespace, Name: s.name},
		Data:       map[string][]byte{},
	}
	for _, file := range files {
		secret.Data[file.name] = file.data
	}
	cluster, err := s.connect()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, secretTimeout)
	defer cancel()
	_, err = kube.Apply(ctx, cluster, s.path(), query, secret)
	return withRBACRemedy(err)
}

func withRBACRemedy(err error) error {
	if apierrors.IsForbidden(err) {
		return fmt.Errorf("%w; grant get, create and patch on that Secret", err)
	}
	return err
}
