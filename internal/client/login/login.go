package login

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/util/validation"

	"gatehouse.dev/gatehouse/internal/client"
	"gatehouse.dev/gatehouse/internal/protocol"
)

// Options are what login and credential share.
type Options struct {
	// URL is the Gatehouse's address, as the user typed it.
	URL      string
	Trust    client.Trust
	Method   Method
	Terminal Terminal
	// Fresh makes a login sign in, even where it could go on with the last sign-in.
	Fresh bool
}

// Destination says where a login goes. Every field has a default.
type Destination struct {
	// Kubeconfig is a file to use instead of KUBECONFIG and ~/.kube/config.
	Kubeconfig string
	Context    string
	Namespace  string
}

// Result describes a finished login.
type Result struct {
	Who *protocol.WhoAmI
	// Destination is the current context.
	Destination Destination
	// Contexts has one for each cluster. Removed are those of clusters that the caller has left.
	Contexts []Context
	Removed  []string
	// Resumed says that no sign-in was needed.
	Resumed bool
	// Renews is false when the person must sign in again once the token expires.
	Renews bool
}

// Login signs in, writes a context that stays signed in for each of the caller's
// clusters, and makes one current. Nothing is written unless Gatehouse accepts the credential.
func Login(ctx context.Context, options Options, destination Destination) (*Result, error) {
	address, err := client.ParseURL(options.URL)
	if err != nil {
		return nil, err
	}
	if err := options.Method.validate(); err != nil {
		return nil, err
	}
	if destination.Namespace != "" && len(validation.IsDNS1123Label(destination.Namespace)) > 0 {
		return nil, fmt.Errorf("%q is not a namespace's name; correct --namespace", destination.Namespace)
	}
	address, cluster, err := splitAddress(ctx, options.Trust, destination.Kubeconfig, address)
	if err != nil {
		return nil, err
	}
	// Problems with the kubeconfig surface before anyone goes to a browser.
	target, err := findTarget(destination, address)
	if err != nil {
		return nil, err
	}
	roots, err := options.Trust.Roots(ctx, address, target.roots)
	if err != nil {
		return nil, err
	}
	server, err := client.New(address, roots, target.route)
	if err != nil {
		return nil, err
	}
	server, err = fitRoots(ctx, server, target.route, options.Terminal)
	if err != nil {
		return nil, err
	}
	a := &account{server: server, method: options.Method, terminal: options.Terminal}
	result := &Result{}
	var current *session
	if !options.Fresh {
		current, result.Who = a.resume(ctx, target)
	}
	result.Resumed = result.Who != nil
	if !result.Resumed {
		current, result.Who, err = a.begin(ctx)
		if err != nil {
			return nil, err
		}
	}

	contexts, err := target.lay(reachesOf(result.Who), cluster, destination.Namespace)
	if err != nil {
		return nil, err
	}
	server, err = a.followAtLogin(ctx, current.Token, target.route)
	if err != nil {
		return nil, err
	}
	file, err := target.write(ctx, server, a.method, contexts)
	if err != nil {
		return nil, err
	}
	result.Destination = Destination{Kubeconfig: file, Context: contexts.current.Name, Namespace: contexts.current.Namespace}
	result.Contexts, result.Removed = contexts.contexts, contexts.removed
	result.Renews = current.RefreshToken != "" || a.method.unattended()
	return result, nil
}

// begin signs in, and leaves the method as later runs can repeat it.
func (a *account) begin(ctx context.Context) (*session, *protocol.WhoAmI, error) {
	if err := a.choose(ctx); err != nil {
		return nil, nil, err
	}
	fresh, who, err := a.signIn(ctx)
	if err != nil {
		return nil, nil, err
	}
	a.method, err = a.method.lasting()
	if err != nil || !a.method.cached() {
		return fresh, who, err
	}
	a.method.User = who.User
	fresh.Method = a.method
	return fresh, who, a.remember(ctx, fresh)
}

func (a *account) remember(ctx context.Context, fresh *session) error {
	slot, err := a.openSlot(ctx)
	if err != nil {
		return err
	}
	defer slot.close()
	return slot.save(fresh)
}
