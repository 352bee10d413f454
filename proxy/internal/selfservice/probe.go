package selfservice

import (
	"context"
	"crypto/rand"
	"errors"
	"net/http"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"

	"gatehouse.dev/gatehouse/internal/kube"
	"gatehouse.dev/gatehouse/internal/kube/nsmark"
	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

const probeWait = 3 * time.Second

// askForController returns nil once a controller has written since the question.
// The age of its Lease would not do: one that was killed a moment ago would
// leave the namespace pending, and Gatehouse has no right to delete it.
func (r *Request) askForController(ctx context.Context) error {
	_, err, _ := r.Probes.Do("", func() (any, error) {
		// Others may be waiting for this answer after its first caller has left.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), probeWait)
		defer cancel()
		return nil, r.probe(ctx)
	})
	if err != nil {
		return wire.Refuse(http.StatusServiceUnavailable, "the Gatehouse controller, which prepares new namespaces, is not running or cannot work, so nothing was created; try again later, or tell an administrator").Because(err)
	}
	return nil
}

func (r *Request) probe(ctx context.Context) error {
	user, err := r.OwnUser(ctx)
	if err != nil {
		return err
	}
	client, path := r.Cluster.Client, nsmark.ProbeLeases+"/"+nsmark.ProbeName(user)
	question := kube.MetadataPatch{Annotations: map[string]*string{nsmark.AskedAnnotation: new(rand.Text())}}
	asked, err := kube.PatchMetadata[coordinationv1.Lease](ctx, client, path, question)
	if err != nil {
		return err
	}
	for pause := pollInterval; ; pause = min(2*pause, 250*time.Millisecond) {
		select {
		case <-ctx.Done():
			return errors.New("no controller answered on the Lease " + nsmark.ProbeNamespace + "/" + asked.Name)
		case <-time.After(pause):
		}
		// The answer to another replica's question proves as much.
		now, err := kube.Get[coordinationv1.Lease](ctx, client, path, nil)
		if err == nil && now.Annotations[nsmark.AnsweredAnnotation] != asked.Annotations[nsmark.AnsweredAnnotation] {
			return nil
		}
	}
}
