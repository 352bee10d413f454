// Package lease lets one of several processes hold a Kubernetes Lease.
//
// It trusts no clock but its own: a holder is dead when its Lease has stood
// still for the Lease's duration. A holder that cannot renew is told so before
// then. client-go's own election would link every API group into the binary.
package lease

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

const pollInterval = 250 * time.Millisecond

// Options name a Lease.
type Options struct {
	Namespace, Name string
	Labels          map[string]string
	// Duration is in whole seconds.
	Duration time.Duration
	// Holder starts the holder's identity, for people to read.
	Holder string
	// Poll is how often a Lease that another holds is read. The default is 250 ms.
	Poll time.Duration
}

// Held is a Lease that is renewed until it is released.
type Held struct {
	// Lost is closed when another process may soon take the Lease, or has.
	Lost <-chan struct{}
	// Release gives up after a short time: the Lease then lapses by itself.
	Release func()
}

// Acquire waits until the Lease is free, and takes it. It outlives ctx.
func Acquire(ctx context.Context, client *kube.Client, options Options) (*Held, error) {
	c := &claim{Options: options, client: client, holder: options.Holder + rand.Text()}
	for {
		asked := time.Now()
		held, err := c.try(ctx)
		if err != nil {
			return nil, err
		}
		if held {
			return c.hold(context.WithoutCancel(ctx), asked), nil
		}
		if err := pause(ctx, max(options.Poll, pollInterval)); err != nil {
			return nil, err
		}
	}
}

func (c *claim) hold(ctx context.Context, since time.Time) *Held {
	lost := make(chan struct{})
	lose := sync.OnceFunc(func() { close(lost) })
	safeFor := c.Duration * 2 / 3
	doubt := time.AfterFunc(time.Until(since.Add(safeFor)), lose)
	renewing, stop := context.WithCancel(ctx)
	var renewer sync.WaitGroup
	renewer.Go(func() {
		for pause(renewing, c.Duration/5) == nil {
			asked := time.Now()
			ours, err := c.renew(renewing)
			switch {
			case err != nil: // the next renewal tries again
			case ours:
				doubt.Reset(time.Until(asked.Add(safeFor)))
			default:
				lose()
			}
		}
	})
	return &Held{Lost: lost, Release: sync.OnceFunc(func() {
		stop()
		renewer.Wait()
		doubt.Stop()
		c.release(ctx)
	})}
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
	Options
	client *kube.Client
	holder string
	// seenVersion is another holder's, which has stood still since seenAt.
	seenVersion string
	seenAt      time.Time
}

func (c *claim) collection() string {
	return "/apis/coordination.k8s.io/v1/namespaces/" + c.Namespace + "/leases"
}

func (c *claim) path() string { return c.collection() + "/" + c.Name }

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
		ObjectMeta: metav1.ObjectMeta{Name: c.Name, ResourceVersion: version, Labels: c.Labels},
		Spec: coordinationv1.LeaseSpec{
			HolderIdentity:       &c.holder,
			LeaseDurationSeconds: new(int32(c.Duration / time.Second)),
			RenewTime:            new(metav1.NowMicro()),
		},
	}
}

func (c *claim) try(ctx context.Context) (held bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, kube.CallTimeout)
	defer cancel()
	current, _, getErr := c.get(ctx)
	switch {
	case kube.Absent(getErr):
		_, err = kube.Create(ctx, c.client, c.collection(), c.lease(""))
	case getErr != nil:
		return false, getErr
	case current.ResourceVersion != c.seenVersion:
		c.seenVersion, c.seenAt = current.ResourceVersion, time.Now()
		return false, nil
	case time.Since(c.seenAt) < c.durationOf(current):
		return false, nil
	default:
		_, err = kube.Update(ctx, c.client, c.path(), c.lease(current.ResourceVersion))
	}
	if apierrors.IsAlreadyExists(err) || apierrors.IsConflict(err) {
		return false, nil
	}
	return err == nil, err
}

// durationOf takes the holder's word, since the holder goes by it.
func (c *claim) durationOf(lease *coordinationv1.Lease) time.Duration {
	if seconds := lease.Spec.LeaseDurationSeconds; seconds != nil {
		return time.Duration(*seconds) * time.Second
	}
	return c.Duration
}

func (c *claim) renew(ctx context.Context) (ours bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, c.Duration/2)
	defer cancel()
	current, ours, err := c.get(ctx)
	if kube.Absent(err) {
		return false, nil
	}
	if ours {
		_, err = kube.Update(ctx, c.client, c.path(), c.lease(current.ResourceVersion))
	}
	return ours, err
}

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
