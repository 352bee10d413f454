package proxy

import (
	"context"
	"strings"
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

// clusterState is the part of the state that holds one cluster's records.
type clusterState struct {
	whole  State
	prefix string
}

func stateOfCluster(whole State, name string) State {
	if whole == nil {
		return nil
	}
	return clusterState{whole, statePrefixOf(name)}
}

func statePrefixOf(cluster string) string {
	return clusterStatePrefix + digest.Of(cluster).String()[:24] + "/"
}

func (s clusterState) Put(ctx context.Context, key string, value []byte) error {
	return s.whole.Put(ctx, s.prefix+key, value)
}

func (s clusterState) Delete(ctx context.Context, key string) error {
	return s.whole.Delete(ctx, s.prefix+key)
}

func (s clusterState) List(ctx context.Context, prefix string) (map[string][]byte, error) {
	records, err := s.whole.List(ctx, s.prefix+prefix)
	return s.withoutPrefix(records), err
}

func (s clusterState) Watch(ctx context.Context, prefix string, changed func(map[string][]byte, error)) {
	s.whole.Watch(ctx, s.prefix+prefix, func(records map[string][]byte, err error) { changed(s.withoutPrefix(records), err) })
}

func (s clusterState) withoutPrefix(records map[string][]byte) map[string][]byte {
	own := make(map[string][]byte, len(records))
	for key, value := range records {
		own[strings.TrimPrefix(key, s.prefix)] = value
	}
	return own
}

// forgetGoneClusters deletes the records of clusters that have had no tenant
// at two looks in a row, until ctx ends.
func (f *fleet) forgetGoneClusters(ctx context.Context) {
	var unneeded map[string]bool
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(forgetInterval):
		}
		current := f.proxy.publisher.snapshot()
		if f.state == nil || !current.complete || current.Clusters.Connect == nil {
			continue
		}
		needed := map[string]bool{}
		for _, name := range current.Policy.Clusters() {
			needed[statePrefixOf(name)] = true
		}
		records, _ := f.state.List(ctx, clusterStatePrefix) // after a failure, the next looks start over
		wasUnneeded := unneeded
		unneeded = map[string]bool{}
		for key := range records {
			first, _, _ := strings.Cut(key, "/")
			unneeded[key] = !needed[first+"/"]
			if unneeded[key] && wasUnneeded[key] {
				_ = f.state.Delete(ctx, key) // as above
			}
		}
	}
}
