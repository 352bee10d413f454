package state

import (
	"context"
	"errors"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gatehouse.dev/gatehouse/internal/kube"
)

const (
	objectPrefix = "gatehouse-"
	// categoryLabel marks the store's objects. Its value is the record's category.
	categoryLabel = "gatehouse.dev/state"
	secretType    = "gatehouse.dev/state"
	dataKey       = "record"
)

// Namespace is a Store in a Kubernetes namespace, with one Secret for each key
// and one Lease for each held lock. It needs get, list, watch, create, update
// and delete on both.
type Namespace struct {
	client *kube.Client
	name   string
}

// OpenNamespace returns the store in a namespace. It makes no request, so it
// succeeds while the apiserver is down.
func OpenNamespace(client *kube.Client, namespace string) *Namespace {
	return &Namespace{client: client, name: namespace}
}

func (n *Namespace) secrets() string { return "/api/v1/namespaces/" + n.name + "/secrets" }

func (n *Namespace) secretPath(key string) string {
	return n.secrets() + "/" + objectPrefix + nameOf(key)
}

// failed explains an error from the apiserver.
func (n *Namespace) failed(action string, err error) error {
	switch {
	case err == nil:
		return nil
	case apierrors.IsForbidden(err), apierrors.IsNotFound(err):
		return fmt.Errorf("%s state in namespace %s: %w; create the namespace and its RBAC with gatehouse apply", action, n.name, err)
	}
	return fmt.Errorf("%s state in namespace %s: %w", action, n.name, err)
}

func (n *Namespace) decode(secret *corev1.Secret) (record, error) {
	return decode("Secret "+n.name+"/"+secret.Name, strings.TrimPrefix(secret.Name, objectPrefix), secret.Data[dataKey])
}

func secretFor(r record) (*corev1.Secret, error) {
	data, err := r.encode()
	return &corev1.Secret{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"},
		ObjectMeta: metav1.ObjectMeta{Name: objectPrefix + nameOf(r.key), Labels: map[string]string{categoryLabel: categoryOf(r.key)}},
		Type:       secretType,
		Data:       map[string][]byte{dataKey: data},
	}, err
}

// Get implements Store.
func (n *Namespace) Get(ctx context.Context, key string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, kube.CallTimeout)
	defer cancel()
	secret, err := kube.Get[corev1.Secret](ctx, n.client, n.secretPath(key), nil)
	if kube.Absent(err) {
		return nil, ErrNotFound
	}
	if err != nil {
		return nil, n.failed("read", err)
	}
	found, err := n.decode(secret)
	return found.value, err
}

// Create implements Store.
func (n *Namespace) Create(ctx context.Context, key string, value []byte) error {
	secret, err := secretFor(record{key, value})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, kube.CallTimeout)
	defer cancel()
	_, err = kube.Create(ctx, n.client, n.secrets(), secret)
	if apierrors.IsAlreadyExists(err) {
		return ErrExists
	}
	return n.failed("write", err)
}

// Put implements Store.
func (n *Namespace) Put(ctx context.Context, key string, value []byte) error {
	secret, err := secretFor(record{key, value})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, kube.CallTimeout)
	defer cancel()
	// Each further round means that another writer created or deleted the key.
	for {
		_, err := kube.Create(ctx, n.client, n.secrets(), secret)
		if !apierrors.IsAlreadyExists(err) {
			return n.failed("write", err)
		}
		_, err = kube.Update(ctx, n.client, n.secretPath(key), secret)
		if !kube.Absent(err) && !apierrors.IsConflict(err) {
			return n.failed("write", err)
		}
	}
}

// Delete implements Store.
func (n *Namespace) Delete(ctx context.Context, key string) error {
	ctx, cancel := context.WithTimeout(ctx, kube.CallTimeout)
	defer cancel()
	err := kube.Delete(ctx, n.client, n.secretPath(key), metav1.DeleteOptions{})
	if kube.Absent(err) {
		return ErrNotFound
	}
	return n.failed("delete", err)
}

// List implements Store.
func (n *Namespace) List(ctx context.Context, prefix string) (map[string][]byte, error) {
	secrets, _, err := n.collection(prefix).List(ctx)
	if err != nil {
		return nil, n.failed("list", err)
	}
	records := make(map[string]record, len(secrets))
	for _, secret := range secrets {
		records[secret.Name], err = n.decode(secret)
		if err != nil {
			return nil, err
		}
	}
	return valuesUnder(prefix, records), nil
}

// Watch implements Store, with one list and then the apiserver's watch.
func (n *Namespace) Watch(ctx context.Context, prefix string, changed func(map[string][]byte, error)) {
	kube.Follow(ctx, n.collection(prefix), n.decode, func(records map[string]record, err error) {
		switch {
		case err == nil:
			changed(valuesUnder(prefix, records), nil)
		case errors.Is(err, ErrUnusable):
			changed(nil, err)
		default:
			changed(nil, n.failed("watch", err))
		}
	})
}

// collection returns the Secrets that may hold a key with the prefix.
func (n *Namespace) collection(prefix string) kube.Collection[*corev1.Secret] {
	selector := categoryLabel
	if category, ok := categoryOfPrefix(prefix); ok {
		selector += "=" + category
	}
	return kube.Collection[*corev1.Secret]{Client: n.client, Path: n.secrets(), LabelSelector: selector, ListKind: "SecretList"}
}

func valuesUnder(prefix string, records map[string]record) map[string][]byte {
	values := make(map[string][]byte, len(records))
	for _, r := range records {
		if strings.HasPrefix(r.key, prefix) {
			values[r.key] = r.value
		}
	}
	return values
}
