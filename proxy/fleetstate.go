package proxy

import (
	"bytes"
	"context"
	"maps"
	"strings"
	"sync"
	"time"

	"gatehouse.dev/gatehouse/internal/digest"
)

const (
	// clusterStatePrefix starts the keys of every workload cluster's records.
	clusterStatePrefix = "cluster-"
	// forgetInterval is longer than any apiserver lets a watch resume from, so
	// a cluster that has been gone for that long needs no barrier.
	forgetInterval = time.Hour
)

// fleetState divides the state among the clusters. One watch serves them all,
// since a directory is read whole for each.
type fleetState struct {
	whole State
	// needed is closed by the first cluster that watches.
	needed chan struct{}
	need   func()

	mu sync.Mutex
	// records are by the prefix of their cluster, and nil until they have been read.
	records map[string]map[string][]byte
	err     error
	// watchers have a value when their cluster's records may have changed.
	watchers map[chan struct{}]string
}

func newFleetState(whole State) *fleetState {
	s := &fleetState{whole: whole, needed: make(chan struct{}), watchers: map[chan struct{}]string{}}
	s.need = sync.OnceFunc(func() { close(s.needed) })
	return s
}

// of returns nil if there is no state.
func (s *fleetState) of(cluster string) State {
	if s.whole == nil {
		return nil
	}
	return clusterState{s, statePrefixOf(cluster)}
}

func statePrefixOf(cluster string) string {
	return clusterStatePrefix + digest.Of(cluster).Short() + "/"
}

func byCluster(records map[string][]byte) map[string]map[string][]byte {
	divided := map[string]map[string][]byte{}
	for key, value := range records {
		first, rest, _ := strings.Cut(key, "/")
		if divided[first+"/"] == nil {
			divided[first+"/"] = map[string][]byte{}
		}
		divided[first+"/"][rest] = value
	}
	return divided
}

// follow watches the records from when they are first needed until ctx ends.
func (s *fleetState) follow(ctx context.Context) {
	select {
	case <-ctx.Done():
		return
	case <-s.needed:
	}
	s.whole.Watch(ctx, clusterStatePrefix, func(records map[string][]byte, err error) {
		next := byCluster(records)
		s.mu.Lock()
		defer s.mu.Unlock()
		concernsAll := err != nil || s.err != nil || s.records == nil
		for woken, prefix := range s.watchers {
			if concernsAll || !maps.EqualFunc(s.records[prefix], next[prefix], bytes.Equal) {
				wake(woken)
			}
		}
		s.records, s.err = next, err
	})
}

func wake(sleeper chan struct{}) {
	select {
	case sleeper <- struct{}{}:
	default:
	}
}

// forgetGone deletes the records of clusters that were not among the current
// ones at two looks in a row, until ctx ends.
func (s *fleetState) forgetGone(ctx context.Context, current func() (clusters []string, known bool)) {
	var unneeded map[string]bool
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(forgetInterval):
		}
		clusters, known := current()
		if s.whole == nil || !known {
			continue
		}
		all, _ := s.whole.List(ctx, clusterStatePrefix) // after a failure, the next looks start over
		records := byCluster(all)
		for _, name := range clusters {
			delete(records, statePrefixOf(name))
		}
		wasUnneeded := unneeded
		unneeded = map[string]bool{}
		for prefix, own := range records {
			unneeded[prefix] = true
			for key := range own {
				if wasUnneeded[prefix] {
					_ = s.whole.Delete(ctx, prefix+key) // as above
				}
			}
		}
	}
}

// clusterState is the part of the state that holds one cluster's records.
type clusterState struct {
	fleet  *fleetState
	prefix string
}

func (s clusterState) Put(ctx context.Context, key string, value []byte) error {
	return s.fleet.whole.Put(ctx, s.prefix+key, value)
}

func (s clusterState) Delete(ctx context.Context, key string) error {
	return s.fleet.whole.Delete(ctx, s.prefix+key)
}

func (s clusterState) List(ctx context.Context, prefix string) (map[string][]byte, error) {
	records, err := s.fleet.whole.List(ctx, s.prefix+prefix)
	return byCluster(records)[s.prefix], err
}

func (s clusterState) Watch(ctx context.Context, prefix string, changed func(map[string][]byte, error)) {
	f, woken := s.fleet, make(chan struct{}, 1)
	f.need()
	f.mu.Lock()
	f.watchers[woken] = s.prefix
	f.mu.Unlock()
	defer func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		delete(f.watchers, woken)
	}()
	for {
		f.mu.Lock()
		own, read, err := maps.Clone(f.records[s.prefix]), f.records != nil, f.err
		f.mu.Unlock()
		maps.DeleteFunc(own, func(key string, _ []byte) bool { return !strings.HasPrefix(key, prefix) })
		if read {
			changed(own, err)
		}
		select {
		case <-ctx.Done():
			return
		case <-woken:
		}
	}
}
