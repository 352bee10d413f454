package fleet

import (
	"context"
	"log/slog"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gatehouse.dev/gatehouse/internal/kube"
)

// secretVersions follows the Secrets of some namespaces, to tell when one
// changes. It is sent none of their data.
type secretVersions struct {
	ctx     context.Context
	tasks   *sync.WaitGroup
	client  *kube.Client
	logger  *slog.Logger
	changed func()

	mu       sync.Mutex
	followed map[secretSelection]*followedSecrets
}

type secretSelection struct{ namespace, labels string }

type followedSecrets struct {
	stop                 context.CancelFunc
	versions             map[string]string
	tried, failing, used bool
}

func secretsPath(namespace string) string { return "/api/v1/namespaces/" + namespace + "/secrets" }

// in returns the last known resourceVersions by name, and whether the first list has succeeded or failed.
func (s *secretVersions) in(namespace, labels string) (versions map[string]string, tried bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.followed == nil {
		s.followed = map[secretSelection]*followedSecrets{}
	}
	selection := secretSelection{namespace, labels}
	held := s.followed[selection]
	if held == nil {
		ctx, stop := context.WithCancel(s.ctx)
		held = &followedSecrets{stop: stop}
		s.followed[selection] = held
		s.tasks.Go(func() { s.follow(ctx, selection, held) })
	}
	held.used = true
	return held.versions, held.tried
}

func (s *secretVersions) follow(ctx context.Context, selection secretSelection, held *followedSecrets) {
	type secret = metav1.PartialObjectMetadata
	collection := kube.Collection[*secret]{
		Client: s.client, Path: secretsPath(selection.namespace), LabelSelector: selection.labels, MetadataOnly: true,
		Trim: func(o *secret, _ int) {
			o.ObjectMeta = metav1.ObjectMeta{Name: o.Name, ResourceVersion: o.ResourceVersion}
		},
	}
	versionOf := func(o *secret) (string, error) { return o.ResourceVersion, nil }
	kube.Follow(ctx, collection, versionOf, func(versions map[string]string, err error) {
		s.mu.Lock()
		defer s.mu.Unlock()
		if err == nil {
			held.versions = versions
		} else if !held.failing {
			s.logger.Warn("cannot follow the Secrets of workload clusters; trying again", "namespace", selection.namespace, "error", err)
		}
		held.tried, held.failing = true, err != nil
		s.changed()
	})
}

// dropUnused stops following what has not been asked for since the last call.
func (s *secretVersions) dropUnused() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for selection, held := range s.followed {
		if !held.used {
			held.stop()
			delete(s.followed, selection)
		}
		held.used = false
	}
}
