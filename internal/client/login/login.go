package login

import (
	"context"
	"fmt"
	"slices"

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
	// Destination has its defaults filled in.
	Destination Destination
	// Renews is false when the person must sign in again once the token expires.
	Renews bool
}

// Login signs in, and makes a kubeconfig context that stays signed in the
// current one. Nothing is written unless Gatehouse accepts the credential.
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
	if err := a.choose(ctx); err != nil {
		return nil, err
	}
	fresh, who, err := a.signIn(ctx)
	if err != nil {
		return nil, err
	}

	a.method, err = a.method.lasting()
	if err != nil {
		return nil, err
	}
	if a.method.cached() {
		a.method.User = who.User
		fresh.Method = a.method
		if err := a.remember(ctx, fresh); err != nil {
			return nil, err
		}
	}
	if destination.Namespace == "" {
		destination.Namespace = defaultNamespace(who.Grants, target.namespace)
	}
	server, err = a.followAtLogin(ctx, fresh.Token, target.route)
	if err != nil {
		return nil, err
	}
	destination.Context = target.context
	destination.Kubeconfig, err = target.write(ctx, server, a.method, destination.Namespace)
	if err != nil {
		return nil, err
	}
	return &Result{Who: who, Destination: destination, Renews: fresh.RefreshToken != "" || a.method.unattended()}, nil
}

func (a *account) remember(ctx context.Context, fresh *session) error {
	slot, err := a.openSlot(ctx)
	if err != nil {
		return err
	}
	defer slot.close()
	return slot.save(fresh)
}

// defaultNamespace keeps the context's namespace while it is still granted.
func defaultNamespace(grants []protocol.Grant, previous string) string {
	var granted []string
	for _, grant := range grants {
		granted = append(granted, grant.Namespaces...)
	}
	if previous != "" && (slices.Contains(granted, previous) || slices.Contains(granted, "*")) {
		return previous
	}
	for _, namespace := range granted {
		if namespace != "*" {
			return namespace
		}
	}
	return ""
}
