package login

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"time"

	"gatehouse.dev/gatehouse/internal/client"
	"gatehouse.dev/gatehouse/internal/printable"
	"gatehouse.dev/gatehouse/internal/protocol"
)

// account is one way of signing in to one server.
type account struct {
	server   *client.Server
	method   Method
	terminal Terminal
}

// signIn gets a new session, with the person's help where the method needs
// it, and has Gatehouse confirm it.
func (a *account) signIn(ctx context.Context) (*session, *protocol.WhoAmI, error) {
	fresh := &session{Method: a.method, Started: time.Now()}
	confirm := func() (*protocol.WhoAmI, error) { return a.confirm(ctx, fresh) }
	var err error
	switch a.method.kind() {
	case kindIssuer, kindUnchosen:
		var provider *issuer
		provider, err = a.issuer(ctx)
		if err != nil {
			return nil, nil, err
		}
		if !a.method.Device {
			who, err := provider.browser(ctx, a.method, a.terminal, fresh, confirm)
			return fresh, who, err
		}
		err = provider.device(ctx, a.terminal, fresh)
	case kindPassword:
		err = a.signInWithPassword(ctx, fresh)
	case kindNegotiate:
		err = a.signInWithTicket(ctx, fresh)
	case kindToken:
		fresh.Token, err = client.ReadToken(a.method.TokenFile, a.terminal.In)
	case kindGitHub:
		fresh.Token, err = githubToken(ctx, cmp.Or(a.method.Audience, a.server.URL))
	}
	if err != nil {
		return nil, nil, err
	}
	who, err := confirm()
	return fresh, who, err
}

// confirm asks Gatehouse whose the session's token is.
func (a *account) confirm(ctx context.Context, current *session) (*protocol.WhoAmI, error) {
	who, err := a.server.WhoAmI(ctx, client.Bearer(current.Token))
	if err != nil {
		return nil, err
	}
	if a.method.User != "" && who.User != a.method.User {
		return nil, &otherUserError{got: who.User, want: a.method.User}
	}
	if current.Expires.IsZero() {
		current.setToken(current.Token, who.Expires)
	}
	current.Checked = time.Now()
	return who, nil
}

type otherUserError struct{ got, want string }

func (e *otherUserError) Error() string {
	return fmt.Sprintf("the credential belongs to %q, not to %q; to change user, run gatehouse login without --user", e.got, e.want)
}

// refused reports whether confirm failed because of the token itself.
func refused(err error) bool {
	_, other := errors.AsType[*otherUserError](err)
	return other || client.Unauthorized(err)
}

func (a *account) signInWithPassword(ctx context.Context, into *session) error {
	// Nobody should type a password for a server that cannot use it.
	offer, err := a.server.WellKnown(ctx)
	if err != nil {
		return err
	}
	if !offer.Password {
		return fmt.Errorf("%s does not accept passwords; run gatehouse login without --user", a.server.URL)
	}
	var password string
	if a.method.PasswordFile != "" {
		password, err = client.ReadPassword(a.method.PasswordFile, a.terminal.In)
	} else {
		password, err = a.terminal.askSecret(ctx, fmt.Sprintf("Password for %s at %s: ", printable.Line(a.method.User), a.server.URL))
	}
	if err != nil {
		return err
	}
	// The form has one encoding, where Basic auth has two.
	return a.requestToken(ctx, client.Credential{}, url.Values{"client_id": {a.method.User}, "client_secret": {password}}, into)
}

func (a *account) signInWithTicket(ctx context.Context, into *session) error {
	address, err := url.Parse(a.server.URL)
	if err != nil {
		return err
	}
	// The host is not canonicalised through DNS, which could name any service.
	spn := cmp.Or(a.method.SPN, "HTTP/"+address.Hostname())
	ticket, err := negotiate(spn)
	if err != nil {
		return err
	}
	err = a.requestToken(ctx, ticket, nil, into)
	if client.Unauthorized(err) {
		return fmt.Errorf("%w; check that the address is the Kerberos gateway's, and that its keytab has %s", err, spn)
	}
	return err
}

func (a *account) requestToken(ctx context.Context, credential client.Credential, form url.Values, into *session) error {
	// Whole seconds are rounded somewhere, so the count starts early.
	start := time.Now().Truncate(time.Second)
	token, err := a.server.Token(ctx, credential, form)
	if err != nil {
		return err
	}
	into.setToken(token.AccessToken, start.Add(time.Duration(token.ExpiresIn)*time.Second))
	return nil
}

// issuer finds the method's issuer among those that the server offers now.
func (a *account) issuer(ctx context.Context) (*issuer, error) {
	offer, err := a.server.WellKnown(ctx)
	if err != nil {
		return nil, err
	}
	onlyChoice := a.method.Source == "" && len(offer.Logins) == 1
	for _, login := range offer.Logins {
		if login.Source == a.method.Source || onlyChoice {
			return discover(ctx, login)
		}
	}
	return nil, fmt.Errorf("%s has no issuer named %q; use %s", a.server.URL, a.method.Source, describeChoices(offer))
}

// choose completes a method that the flags left open. A lone issuer is taken
// even beside passwords, which are on their way out.
func (a *account) choose(ctx context.Context) error {
	kind := a.method.kind()
	mayUseIssuer := kind == kindIssuer || kind == kindUnchosen
	if a.method.Source != "" || !mayUseIssuer {
		return nil
	}
	offer, err := a.server.WellKnown(ctx)
	switch {
	case err != nil:
		return err
	case len(offer.Logins) == 1:
		a.method.Source = offer.Logins[0].Source
		return nil
	case len(offer.Logins) > 1 && a.terminal.interactive():
		return a.askForSource(ctx, offer.Logins)
	case len(offer.Logins) > 1:
		return fmt.Errorf("%s has several ways to sign in; use %s", a.server.URL, describeChoices(offer))
	case kind == kindUnchosen && offer.Password && a.terminal.interactive():
		a.method.User, err = a.terminal.ask(ctx, "User: ")
		if err != nil || a.method.User != "" {
			return err
		}
	}
	return fmt.Errorf("%s offers no sign-in through a browser; use %s", a.server.URL, describeChoices(offer))
}

func (a *account) askForSource(ctx context.Context, logins []protocol.Login) error {
	for i, login := range logins {
		a.terminal.sayf("  %d  %s  %s\n", i+1, printable.Line(login.Source), printable.Line(login.Issuer))
	}
	for {
		answer, err := a.terminal.ask(ctx, fmt.Sprintf("Sign in with (1-%d): ", len(logins)))
		if err != nil {
			return err
		}
		for i, login := range logins {
			if answer == login.Source || answer == strconv.Itoa(i+1) {
				a.method.Source = login.Source
				return nil
			}
		}
	}
}

func describeChoices(offer *protocol.WellKnown) string {
	var choices []string
	for _, login := range offer.Logins {
		choices = append(choices, "--source "+printable.Line(login.Source))
	}
	if offer.Password {
		choices = append(choices, "--user NAME for a password")
	}
	if offer.Gateway {
		choices = append(choices, "--negotiate for Kerberos")
	}
	return strings.Join(append(choices, "--token-file FILE with a token from the administrator"), ", or ")
}
