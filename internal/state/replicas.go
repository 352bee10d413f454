package state

import (
	"context"
	"encoding/json"

	"gatehouse.dev/gatehouse/internal/config"
)

// CountRunning returns how many replicas have a record that does not say that
// they have stopped. It is a hint, and zero if the records cannot be read.
func CountRunning(ctx context.Context, store Store) (count int) {
	records, _ := store.List(ctx, "replicas/")
	for _, value := range records {
		var replica struct {
			Stopped bool `json:"stopped"`
		}
		if json.Unmarshal(value, &replica) == nil && !replica.Stopped {
			count++
		}
	}
	return count
}

// CountReplicas returns how many replicas have a record in the state, and
// creates nothing. Each proxy keeps one there, and removes those of the dead.
func CountReplicas(ctx context.Context, spec config.GatewaySpec) (int, error) {
	var store Store = &Dir{path: spec.State.Dir}
	if spec.State.Namespace != "" {
		namespace, err := Open(spec)
		if err != nil {
			return 0, err
		}
		store = namespace
	}
	records, err := store.List(ctx, "replicas/")
	return len(records), err
}
