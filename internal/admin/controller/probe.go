package controller

import (
	"context"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gatehouse.dev/gatehouse/internal/kube"
	"gatehouse.dev/gatehouse/internal/kube/nsmark"
)

const probeLabel = nsmark.Domain + "probe"

// answerProbes tells `serve` that a new namespace would be finished, for as
// long as the passes can do their work.
func (t *term) answerProbes(ctx context.Context) {
	name := t.current.Load().plan.ProbeName()
	probes := kube.Collection[*coordinationv1.Lease]{Client: t.client, Path: nsmark.ProbeLeases, LabelSelector: probeLabel + "=" + name}
	keep := func(lease *coordinationv1.Lease) (*coordinationv1.Lease, error) { return lease, nil }
	kube.Follow(ctx, probes, keep, func(found map[string]*coordinationv1.Lease, err error) {
		if err != nil {
			return // the election fails with it, and says why
		}
		for t.answer(ctx, name, found[name]) != nil {
			if !pause(ctx, 100*time.Millisecond) {
				return
			}
		}
	})
}

// answer makes the Lease if it is nil.
func (t *term) answer(ctx context.Context, name string, lease *coordinationv1.Lease) error {
	ctx, cancel := context.WithTimeout(ctx, kube.CallTimeout)
	defer cancel()
	path := nsmark.ProbeLeases + "/" + name
	if lease == nil {
		_, err := kube.Apply(ctx, t.client, path, nil, &coordinationv1.Lease{
			TypeMeta:   metav1.TypeMeta{APIVersion: coordinationv1.SchemeGroupVersion.String(), Kind: "Lease"},
			ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{probeLabel: name}},
		})
		return t.afterRefusal(ctx, err)
	}
	asked := lease.Annotations[nsmark.AskedAnnotation]
	if asked == lease.Annotations[nsmark.AnsweredAnnotation] {
		return nil
	}
	if !t.working.Load() {
		return errNotListed
	}
	_, err := kube.PatchMetadata[coordinationv1.Lease](ctx, t.client, path, kube.MetadataPatch{Annotations: map[string]*string{nsmark.AnsweredAnnotation: &asked}})
	if kube.Absent(err) {
		return nil // its deletion is the next event
	}
	return t.afterRefusal(ctx, err)
}

func (t *term) afterRefusal(ctx context.Context, err error) error {
	if err != nil && ctx.Err() == nil {
		t.Logger.Warn("cannot tell `gatehouse serve` that the controller is there; trying again", "error", err)
		pause(ctx, 2*time.Second)
	}
	return err
}
