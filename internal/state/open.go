package state

import (
	"cmp"

	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/kube"
	"gatehouse.dev/gatehouse/internal/kube/kubeconfig"
)

// Open returns the store that a configuration names, for a command. It reads
// the credential once; a server passes its own client to OpenNamespace.
func Open(spec config.GatewaySpec) (Store, error) {
	if spec.State.Namespace == "" {
		dir, err := OpenDir(spec.State.Dir)
		if err != nil {
			return nil, err
		}
		return dir, nil
	}
	connection, err := kubeconfig.RESTConfig(cmp.Or(spec.State.Kubeconfig, spec.Upstream.Kubeconfig))
	if err != nil {
		return nil, err
	}
	client, err := kube.ForConfig(connection)
	if err != nil {
		return nil, err
	}
	return OpenNamespace(client, spec.State.Namespace), nil
}
