package barrier

import (
	"context"
	"sync"
	"time"

	"gatehouse.dev/gatehouse/internal/share"
)

// Barriers are versions of the cluster's main store. An aggregated API, or
// Events, may have a store of its own, whose versions say nothing about them.
// There a barrier is the first version that is read after it was raised.
const (
	// ownStoreMemory is for how long a barrier counts in such a store. It is not
	// recorded, so it would otherwise cost a 410 after every restart.
	ownStoreMemory = time.Hour
	// ownStoreTie is for how long that first version is itself refused. A quiet
	// store stays at it, and by then every running client has come back once.
	ownStoreTie = 2 * time.Minute
	// A workload cluster can claim to have any resource, so only so many names of this length are kept.
	maxReadings, maxResourceNameBytes = 1024, 320
	// readingBytes is the most that one takes, with its name.
	readingBytes = 512
)

// Clock reads a store's current resourceVersion.
type Clock func(context.Context) (uint64, error)

// Resource is a group and resource, and a way to read its current version.
type Resource struct {
	Name  string
	Clock Clock
}

// clocks remembers which resources have a store of their own.
type clocks struct {
	mu     sync.Mutex
	byName map[string]reading
}

// reading is a resource's version at some time after readAt.
type reading struct {
	ownStore bool
	version  uint64
	readAt   time.Time
}

// isBehind reports whether version may be from before the barrier.
func (b *Book) isBehind(ctx context.Context, version uint64, latest barrier, resource Resource) bool {
	if latest == (barrier{}) {
		return false
	}
	old := latest.age() > ownStoreMemory
	if old && version > latest.Version {
		return false
	}
	now, err := b.readingAfter(ctx, latest, resource)
	switch {
	case !now.ownStore:
		return version <= latest.Version
	case old:
		return false
	case err != nil:
		return true
	case version == now.version:
		return latest.age() < ownStoreTie
	}
	return version < now.version
}

// readingAfter returns, with an error, the reading that it had before, if any.
func (b *Book) readingAfter(ctx context.Context, latest barrier, resource Resource) (reading, error) {
	b.clocks.mu.Lock()
	known, found := b.clocks.byName[resource.Name]
	b.clocks.mu.Unlock()
	if found && (!known.ownStore || known.readAt.Unix() > latest.Raised) {
		return known, nil
	}
	// A version of the main store lies between two others that are read around it.
	now := reading{readAt: time.Now()}
	before, err := b.Revision(ctx)
	if err != nil {
		return known, err
	}
	now.version, err = resource.Clock(ctx)
	if err != nil {
		return known, err
	}
	after, err := b.Revision(ctx)
	if err != nil {
		return known, err
	}
	now.ownStore = now.version < before || now.version > after

	b.clocks.remember(resource.Name, now, b.Room)
	return now, nil
}

// remember may forget the other readings, as a restart does.
func (c *clocks) remember(name string, now reading, room share.Room) {
	if len(name) > maxResourceNameBytes {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	_, known := c.byName[name]
	count := int64(len(c.byName))
	fits := known || (count < maxReadings && room.Keep("clocks", (count+1)*readingBytes))
	if c.byName == nil || !fits {
		c.byName = map[string]reading{}
	}
	c.byName[name] = now
}
