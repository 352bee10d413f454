package state

import (
	"context"

	"gatehouse.dev/gatehouse/internal/config"
)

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
