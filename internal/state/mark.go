package state

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/kube"
)

const (
	// MarkNamespace holds the marks of state namespaces. Every cluster has it, it
	// cannot be deleted, and managed clusters let administrators write there.
	MarkNamespace = metav1.NamespacePublic
	// markAnnotation is added by a server, so a tool that applies the Lease again leaves it.
	markAnnotation = "gatehouse.dev/state-used"
)

// MarkName is the name of the Lease that is a state namespace's mark.
func MarkName(namespace string) string { return "gatehouse-state-" + namespace }

// leaseMark is an annotation on a Lease that an administrator created, since
// RBAC cannot limit a create to one name.
type leaseMark struct {
	client *kube.Client
	name   string
}

func (l leaseMark) path() string {
	return "/apis/coordination.k8s.io/v1/namespaces/" + MarkNamespace + "/leases/" + l.name
}

func (l leaseMark) failed(err error) error {
	if kube.Absent(err) || apierrors.IsForbidden(err) {
		return fmt.Errorf("%w, since Gatehouse cannot keep a mark on the Lease %s/%s; run `gatehouse apply`, "+
			"or with state.kubeconfig create that Lease and allow get and update on it", ErrNoMark, MarkNamespace, l.name)
	}
	return fmt.Errorf("use the Lease %s/%s: %w", MarkNamespace, l.name, err)
}

func (l leaseMark) read(ctx context.Context) (*coordinationv1.Lease, error) {
	lease, err := kube.Get[coordinationv1.Lease](ctx, l.client, l.path(), nil)
	if err != nil {
		return nil, l.failed(err)
	}
	return lease, nil
}

func (l leaseMark) IsSet(ctx context.Context) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, kube.CallTimeout)
	defer cancel()
	lease, err := l.read(ctx)
	if errors.Is(err, ErrNoMark) {
		return false, nil
	}
	return err == nil && metav1.HasAnnotation(lease.ObjectMeta, markAnnotation), err
}

func (l leaseMark) Set(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, kube.CallTimeout)
	defer cancel()
	for {
		lease, err := l.read(ctx)
		if err != nil || metav1.HasAnnotation(lease.ObjectMeta, markAnnotation) {
			return err
		}
		metav1.SetMetaDataAnnotation(&lease.ObjectMeta, markAnnotation, "true")
		_, err = kube.Update(ctx, l.client, l.path(), lease)
		if err == nil {
			return nil
		}
		if !apierrors.IsConflict(err) {
			return l.failed(err)
		}
	}
}

// fileMark is a hidden file in each of the places near a state directory that
// a server may be able to write to. Any one of them is enough.
type fileMark struct {
	dir   string
	files []string
}

func newFileMark(spec config.GatewaySpec) fileMark {
	dir := filepath.Clean(spec.State.Dir)
	sum := sha256.Sum256([]byte(dir))
	name := fmt.Sprintf(".gatehouse-state-%x", sum[:6])
	mark := fileMark{dir: dir, files: []string{filepath.Join(filepath.Dir(dir), name)}}
	if spec.Audit.Path == "" {
		return mark
	}
	info, err := os.Lstat(spec.Audit.Path)
	special := err == nil && !info.Mode().IsRegular() // such as /dev/stdout
	if logs := filepath.Dir(spec.Audit.Path); !special && logs != dir {
		mark.files = append(mark.files, filepath.Join(logs, name))
	}
	return mark
}

func (f fileMark) IsSet(context.Context) (bool, error) {
	for _, file := range f.files {
		if _, err := os.Stat(file); err == nil {
			return true, nil
		}
	}
	return false, nil
}

func (f fileMark) Set(context.Context) error {
	text := fmt.Appendf(nil, "Gatehouse has run on %s. By this file it tells a lost state from a first start.\n", f.dir)
	kept := false
	for _, file := range f.files {
		_, err := os.Stat(file)
		if err != nil {
			err = os.WriteFile(file, text, 0o600)
		}
		kept = kept || err == nil
	}
	if !kept {
		return fmt.Errorf("%w, since Gatehouse cannot keep a mark beside %s or beside an audit file; set audit.path to a file outside it", ErrNoMark, f.dir)
	}
	return nil
}
