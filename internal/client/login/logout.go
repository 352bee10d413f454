package login

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"gatehouse.dev/gatehouse/internal/client"
	"gatehouse.dev/gatehouse/internal/protocol"
)

// LoggedOut describes a finished logout.
type LoggedOut struct {
	Server string
	// Sessions is how many were forgotten.
	Sessions int
	// Unattended are the contexts that will sign in again by themselves, from
	// a file, a Kerberos ticket or a CI job.
	Unattended []string
}

// Logout forgets every session with a server, by default the current
// context's, and asks issuers to revoke the refresh tokens. Contexts stay.
func Logout(ctx context.Context, address, kubeconfigPath string, terminal Terminal) (*LoggedOut, error) {
	// A broken kubeconfig must not keep anyone signed in.
	files, err := loadKubeconfigs(kubeconfigPath)
	if address == "" {
		if err != nil {
			return nil, err
		}
		address = files.serverOf(files.merged.CurrentContext)
		if address == "" {
			return nil, errors.New("the current context was not made by gatehouse login; give the address: gatehouse logout URL")
		}
	}
	result := &LoggedOut{}
	result.Server, err = client.ParseURL(address)
	if err != nil {
		return nil, err
	}
	paths, err := sessionFiles(result.Server)
	// A workload cluster's address stands for its Gatehouse, unless somebody signed in to that very address.
	gatehouse, cluster := protocol.SplitClusterURL(result.Server)
	isItsOwn := len(paths) > 0 || (files != nil && len(files.contextsOf(result.Server)) > 0)
	if cluster != "" && !isItsOwn {
		result.Server = gatehouse
		paths, err = sessionFiles(gatehouse)
	}
	if err != nil {
		return nil, err
	}
	if files != nil {
		result.Unattended = files.unattended(result.Server)
	}
	for _, path := range paths {
		if err := forget(ctx, path, terminal); err != nil {
			return nil, err
		}
		result.Sessions++
	}
	return result, nil
}

func forget(ctx context.Context, path string, terminal Terminal) error {
	slot, err := lockSlot(ctx, path, terminal)
	if err != nil {
		return err
	}
	defer slot.close()
	ended, unreadable := slot.load()
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("forget the session: %w", err)
	}
	err = unreadable
	if err == nil {
		err = revokeAtIssuer(ctx, ended)
	}
	if err != nil {
		terminal.sayf("The session is forgotten here, but was not revoked at its issuer: %v\n", err)
	}
	return nil
}

func revokeAtIssuer(ctx context.Context, ended *session) error {
	if ended.RefreshToken == "" {
		return nil
	}
	provider, err := discover(ctx, ended.Issuer)
	if err != nil {
		return err
	}
	return provider.revoke(ctx, ended.RefreshToken)
}
