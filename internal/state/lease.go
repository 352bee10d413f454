package state

import (
	"context"
	"crypto/rand"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"gatehouse.dev/gatehouse/internal/kube"
)

const (
	leaseDuration = 15 * time.Second
	leaseRenewal  = 3 * time.Second
	leasePoll     = 250 * time.Millisecond
)

// Lock implements Store, with a Lease that its holder renews. A holder that
// cannot reach the apiserver for 15 seconds counts as dead, so a lock saves
// duplicate work; what must happen only once rests on Create or Delete.
func (n *Namespace) Lock(ctx context.Context, name string) (unlock func(), err error) {
	claim := claim{
		client:     n.client,
		collection: "/apis/coordination.k8s.io/v1/namespaces/" + n.name + "/leases",
		name:       objectPrefix + nameOf(name),
		holder:     rand.Text(),
	}
	for {
		held, err := claim.try(ctx)
		if err != nil {
			return nil, n.failed("lock", err)
		}
		if held {
			break
		}
		if err := pause(ctx, leasePoll); err != nil {
			return nil, n.failed("lock", err)
		}
	}
	// The lock outlives the context that waited for it.
	ctx = context.WithoutCancel(ctx)
	renewCtx, stop := context.WithCancel(ctx)
	var renewer sync.WaitGroup
	renewer.Go(func() {
		for pause(renewCtx, leaseRenewal) == nil {
			claim.renew(renewCtx)
		}
	})
	return sync.OnceFunc(func() {
		stop()
		renewer.Wait()
		claim.release(ctx)
	}), nil
}

// pause waits for about a delay, unevenly so that replicas fall out of step.
func pause(ctx context.Context, delay time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(wait.Jitter(delay/2, 2)):
		return nil
	}
}

// claim is one caller's attempt on a Lease.
type claim struct {
	client                   *kube.Client
	collection, name, holder string
	// A holder is dead when its Lease has stood still by this process's own
	// clock, so the replicas' clocks need not agree.
	seenVersion string
	seenAt      time.Time
}

func (c *claim) path() string { return c.collection + "/" + c.name }

func (c *claim) get(ctx context.Context) (lease *coordinationv1.Lease, ours bool, err error) {
	lease, err = kube.Get[coordinationv1.Lease](ctx, c.client, c.path(), nil)
	if err != nil {
		return nil, false, err
	}
	return lease, lease.Spec.HolderIdentity != nil && *lease.Spec.HolderIdentity == c.holder, nil
}

// lease returns the claim as an object that replaces the given version only.
func (c *claim) lease(version string) *coordinationv1.Lease {
	return &coordinationv1.Lease{
		TypeMeta:   metav1.TypeMeta{APIVersion: "coordination.k8s.io/v1", Kind: "Lease"},
		ObjectMeta: metav1.ObjectMeta{Name: c.name, ResourceVersion: version, Labels: map[string]string{categoryLabel: "lock"}},
		Spec: coordinationv1.LeaseSpec{
			HolderIdentity:       &c.holder,
			LeaseDurationSeconds: new(int32(leaseDuration / time.Second)),
			RenewTime:            new(metav1.NowMicro()),
		},
	}
}

func (c *claim) try(ctx context.Context) (held bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, kube.CallTimeout)
	defer cancel()
	current, _, getErr := c.get(ctx)
	switch {
	case absent(getErr):
		_, err = kube.Create(ctx, c.client, c.collection, c.lease(""))
	case getErr != nil:
		return false, getErr
	case current.ResourceVersion != c.seenVersion:
		c.seenVersion, c.seenAt = current.ResourceVersion, time.Now()
		return false, nil
	case time.Since(c.seenAt) < leaseDuration:
		return false, nil
	default:
		_, err = kube.Update(ctx, c.client, c.path(), c.lease(current.ResourceVersion))
	}
	if apierrors.IsAlreadyExists(err) || apierrors.IsConflict(err) {
		return false, nil
	}
	return err == nil, err
}

func (c *claim) renew(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, leaseDuration/2)
	defer cancel()
	if current, ours, _ := c.get(ctx); ours {
		_, _ = kube.Update(ctx, c.client, c.path(), c.lease(current.ResourceVersion)) // the next renewal tries again
	}
}

// release gives up after a short time: the Lease then lapses by itself.
func (c *claim) release(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	for {
		current, ours, _ := c.get(ctx)
		if !ours {
			return
		}
		// A renewal that was cancelled in flight may still land in between.
		options := metav1.DeleteOptions{Preconditions: &metav1.Preconditions{ResourceVersion: &current.ResourceVersion}}
		if !apierrors.IsConflict(kube.Delete(ctx, c.client, c.path(), options)) {
			return
		}
	}
}
