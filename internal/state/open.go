package state

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/kube"
	"gatehouse.dev/gatehouse/internal/kube/kubeconfig"
)

// Open returns the store that a configuration names, for a command. It reads
// the credential once; a server passes its own client to OpenNamespace.
func Open(spec config.GatewaySpec) (Marked, error) {
	if spec.State.Namespace == "" {
		dir, err := OpenDir(spec.State.Dir)
		if err != nil {
			return Marked{}, err
		}
		return dir.marked(spec), nil
	}
	connection, err := kubeconfig.RESTConfig(cmp.Or(spec.State.Kubeconfig, spec.Upstream.Kubeconfig))
	if err != nil {
		return Marked{}, err
	}
	client, err := kube.ForConfig(connection)
	if err != nil {
		return Marked{}, err
	}
	return OpenNamespace(client, spec.State.Namespace).Marked(), nil
}

// Marked returns the store with its mark.
func (n *Namespace) Marked() Marked {
	return Marked{Store: n, Mark: leaseMark{client: n.client, name: MarkName(n.name)}, Place: "the namespace " + n.name}
}

func (d *Dir) marked(spec config.GatewaySpec) Marked {
	return Marked{Store: d, Mark: newFileMark(spec), Place: d.path}
}

// VerifyDir is [Marked.Verify] for a state directory, which it does not create.
func VerifyDir(ctx context.Context, spec config.GatewaySpec) error {
	store := (&Dir{path: spec.State.Dir}).marked(spec)
	_, err := os.Stat(filepath.Join(spec.State.Dir, formatFile))
	if !errors.Is(err, fs.ErrNotExist) {
		return store.Verify(ctx)
	}
	used, err := store.Mark.IsSet(ctx)
	if used {
		return store.lost()
	}
	return err
}
