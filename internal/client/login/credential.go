package login

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clientauth "k8s.io/client-go/pkg/apis/clientauthentication/v1"

	"gatehouse.dev/gatehouse/internal/client"
)

const (
	execAPIVersion = "client.authentication.k8s.io/v1"
	// recheckAfter bounds how long a refused token is served from the cache.
	// kubectl does not tell its plugin about a 401, so the plugin has to ask.
	recheckAfter   = 10 * time.Second
	recheckTimeout = 5 * time.Second
	// rereadAfter is how long a client keeps a token that is cheap to get again.
	rereadAfter = time.Minute
)

// Credential returns a token as the ExecCredential that kubectl expects. It
// asks a person for help only if kubectl says that there is one.
func Credential(ctx context.Context, options Options) (*clientauth.ExecCredential, error) {
	if err := options.Method.validate(); err != nil {
		return nil, err
	}
	// The v1beta1 form of the request has the same fields.
	request := clientauth.ExecCredential{Spec: clientauth.ExecCredentialSpec{Interactive: options.Terminal.interactive()}}
	if info := os.Getenv("KUBERNETES_EXEC_INFO"); info != "" {
		request.Spec.Interactive = false
		if err := json.Unmarshal([]byte(info), &request); err != nil {
			return nil, fmt.Errorf("read KUBERNETES_EXEC_INFO: %w; leave that variable to kubectl", err)
		}
	}
	server, workload, err := connect(ctx, options, request.Spec.Cluster)
	if err != nil {
		return nil, err
	}
	a := &account{server: server, method: options.Method, terminal: options.Terminal}
	current, err := a.session(ctx, request.Spec.Interactive, "")
	if err == nil && a.follow(ctx, current.Token) {
		current, err = a.session(ctx, request.Spec.Interactive, current.Token)
	}
	if err == nil && workload != "" {
		err = a.checkBorrower(ctx, current, workload)
	}
	if err != nil {
		return nil, err
	}
	status := &clientauth.ExecCredentialStatus{Token: current.Token}
	if until := current.askAgainAt(); !until.IsZero() {
		status.ExpirationTimestamp = &metav1.Time{Time: until}
	}
	return &clientauth.ExecCredential{
		TypeMeta: metav1.TypeMeta{APIVersion: cmp.Or(request.APIVersion, execAPIVersion), Kind: "ExecCredential"},
		Status:   status,
	}, nil
}

// askAgainAt is in the future even while a renewal is failing, or clients
// would run the plugin for every request.
func (s *session) askAgainAt() time.Time {
	if s.before(s.RenewAt) {
		return s.RenewAt
	}
	return s.Expires
}

// session returns a usable session: from the cache, renewed, or new. One that
// still has the outgoing token is renewed before its time.
func (a *account) session(ctx context.Context, interactive bool, outgoing string) (*session, error) {
	if !a.method.cached() {
		return a.uncached(ctx)
	}
	a.method = latestLogin(a.server.URL, a.method)
	if err := a.choose(ctx); err != nil {
		return nil, err
	}
	slot, err := a.openSlot(ctx)
	if err != nil {
		return nil, err
	}
	defer slot.close()
	current, err := slot.load()
	if err != nil {
		return nil, err
	}
	save := func() error { return slot.save(current) }
	if err := a.recheck(ctx, current, save); err != nil {
		return nil, err
	}
	if current.before(current.RenewAt) && current.Token != outgoing {
		return current, nil
	}

	err = a.renew(ctx, current, save)
	switch {
	case err == nil:
		return current, nil
	case current.before(current.Expires):
		return current, nil // an outage need not cost the token's last minute
	case !errors.Is(err, errSignInNeeded):
		return nil, err
	case !interactive || a.method.kind() == kindToken:
		return nil, fmt.Errorf("%w; run: %s", err, a.method.loginCommand(a.server.URL))
	}
	fresh, _, err := a.signIn(ctx)
	if err != nil {
		return nil, err
	}
	return fresh, slot.save(fresh)
}

func (a *account) uncached(ctx context.Context) (*session, error) {
	var token string
	var err error
	if a.method.GitHubActions {
		token, err = githubToken(ctx, cmp.Or(a.method.Audience, a.server.URL))
	} else {
		token, err = client.ReadToken(a.method.TokenFile, a.terminal.In)
	}
	current := &session{Token: token, RenewAt: time.Now().Add(rereadAfter)}
	if err == nil && a.method.User != "" {
		_, err = a.confirm(ctx, current)
	}
	return current, err
}

// openSlot lets scripts go on without a cache, as on a read-only file system.
func (a *account) openSlot(ctx context.Context) (slot, error) {
	opened, err := openSlot(ctx, a.server.URL, a.method, a.terminal)
	if err != nil && a.method.unattended() && ctx.Err() == nil {
		a.terminal.sayf("Going on without a cache: %v\n", err)
		return slot{}, nil
	}
	return opened, err
}

// recheck drops a cached token that the server refuses. If the server cannot
// say, the token stays and kubectl reports the outage.
func (a *account) recheck(ctx context.Context, current *session, save func() error) error {
	if !current.before(current.Expires) || time.Since(current.Checked).Abs() < recheckAfter {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, recheckTimeout)
	defer cancel()
	if _, err := a.confirm(ctx, current); refused(err) {
		// With nothing to renew from, this is the only chance to learn why.
		if current.RefreshToken == "" && !a.method.unattended() {
			a.terminal.sayf("%v\n", err)
		}
		current.setToken("", time.Time{})
	}
	current.Checked = time.Now()
	return save()
}

// renew replaces the session's token without a person's help.
func (a *account) renew(ctx context.Context, current *session, save func() error) error {
	if a.method.unattended() {
		fresh, _, err := a.signIn(ctx)
		if err != nil {
			return err
		}
		fresh.Started = cmp.Or(current.Started, fresh.Started)
		*current = *fresh
		return save()
	}
	if current.RefreshToken == "" {
		return fmt.Errorf("%w to %s, or the session has ended", errSignInNeeded, a.server.URL)
	}
	provider, err := a.issuer(ctx)
	if err != nil {
		return err
	}
	// The discovery document says where the refresh token goes.
	offered, signedInAt := provider.login, current.Issuer
	if offered.Issuer != signedInAt.Issuer || offered.DiscoveryURL != signedInAt.DiscoveryURL || offered.ClientID != signedInAt.ClientID {
		return fmt.Errorf("%w: %s has changed its issuer or client", errSignInNeeded, a.server.URL)
	}
	if err := provider.refresh(ctx, current, save); err != nil {
		return err
	}
	if _, err := a.confirm(ctx, current); refused(err) {
		current.setToken("", time.Time{})
		return errors.Join(err, save())
	}
	return save()
}
