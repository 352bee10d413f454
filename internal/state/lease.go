package state

import (
	"context"
	"time"

	"gatehouse.dev/gatehouse/internal/kube/lease"
)

const leaseDuration = 15 * time.Second

// Lock implements Store, with a Lease that its holder renews. A holder that
// cannot reach the apiserver for 15 seconds counts as dead, so a lock saves
// duplicate work; what must happen only once rests on Create or Delete.
func (n *Namespace) Lock(ctx context.Context, name string) (unlock func(), err error) {
	held, err := lease.Acquire(ctx, n.client, lease.Options{
		Namespace: n.name, Name: objectPrefix + nameOf(name), Labels: map[string]string{categoryLabel: "lock"}, Duration: leaseDuration,
	})
	if err != nil {
		return nil, n.failed("lock", err)
	}
	return held.Release, nil
}
