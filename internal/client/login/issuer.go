package login

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"golang.org/x/oauth2"

	"gatehouse.dev/gatehouse/internal/client"
	"gatehouse.dev/gatehouse/internal/files/pemfile"
	"gatehouse.dev/gatehouse/internal/httpsurl"
	"gatehouse.dev/gatehouse/internal/openid"
	"gatehouse.dev/gatehouse/internal/printable"
	"gatehouse.dev/gatehouse/internal/protocol"
)

// signInTimeout is how long a person has to finish in the browser.
const signInTimeout = 10 * time.Minute

// errSignInNeeded marks the failures that only a new sign-in cures.
var errSignInNeeded = errors.New("you are not signed in")

// issuer is an OpenID Connect provider and Gatehouse's public client there.
type issuer struct {
	login    protocol.Login
	metadata openid.Metadata
	keys     *openid.KeyRing
	// http is for requests that carry a credential, and follows no redirect.
	http  *http.Client
	oauth oauth2.Config
}

func discover(ctx context.Context, login protocol.Login) (*issuer, error) {
	if err := protocol.CheckParameters(login.Parameters); err != nil {
		return nil, fmt.Errorf("source %q cannot be used until its administrator changes it: %w", login.Source, err)
	}
	httpClient, err := client.NewHTTP([]byte(login.IssuerCA))
	if err != nil {
		return nil, fmt.Errorf("trust the issuer %q: %w", login.Issuer, err)
	}
	address := openid.Issuer{URL: login.Issuer, DiscoveryURL: login.DiscoveryURL}
	if login.IssuerCA != "" {
		address.Roots, err = pemfile.Pool([]byte(login.IssuerCA))
		if err != nil {
			return nil, fmt.Errorf("trust the issuer %q: %w", login.Issuer, err)
		}
	}
	metadata, err := findMetadata(ctx, address)
	if err != nil {
		return nil, fmt.Errorf("reach the issuer %q: %.800s", login.Issuer, printable.Line(err.Error()))
	}

	config := oauth2.Config{
		ClientID: login.ClientID, ClientSecret: login.ClientSecret, Scopes: login.Scopes,
		Endpoint: oauth2.Endpoint{AuthURL: metadata.AuthorizationURL, DeviceAuthURL: metadata.DeviceURL, TokenURL: metadata.TokenURL},
	}
	if !slices.Contains(config.Scopes, oidc.ScopeOpenID) {
		config.Scopes = append([]string{oidc.ScopeOpenID}, config.Scopes...)
	}
	// Left to guess, the library repeats a failed request in the other style,
	// which an issuer may take for the replay of a code or a refresh token.
	config.Endpoint.AuthStyle = oauth2.AuthStyleInParams
	if login.ClientSecret != "" && !slices.Contains(metadata.AuthMethods, "client_secret_post") {
		config.Endpoint.AuthStyle = oauth2.AuthStyleInHeader
	}
	keys := openid.NewKeyRing(openid.KeyRingOptions{Source: login.Source, Issuer: address, KeysURL: metadata.KeysURL})
	return &issuer{login: login, metadata: metadata, keys: keys, http: httpClient, oauth: config}, nil
}

// findMetadata takes the endpoints from the issuer's own document if it has one,
// so that a server cannot have a real issuer's code sent elsewhere. The keys
// come from the document that Gatehouse reads, unless only its network reaches that.
func findMetadata(ctx context.Context, address openid.Issuer) (openid.Metadata, error) {
	named, namedErr := address.Discover(ctx)
	if address.DiscoveryURL == "" {
		return named, namedErr
	}
	address.DiscoveryURL = ""
	own, ownErr := address.Discover(ctx)
	hasNamed, hasOwn := namedErr == nil, ownErr == nil
	switch {
	case !hasNamed && !hasOwn:
		return openid.Metadata{}, fmt.Errorf("%w. Nor did its own address serve: %w", namedErr, ownErr)
	case !hasNamed:
		return own, nil
	case lacksCA(ownErr):
		// The server supplies the CA, and so could cause this failure.
		return openid.Metadata{}, ownErr
	case !hasOwn, own.TokenURL == "":
		return named, nil
	}
	own.KeysURL = named.KeysURL
	return own, nil
}

// lacksCA reports whether other roots might have verified a server's certificate.
func lacksCA(err error) bool {
	_, unverified := errors.AsType[*tls.CertificateVerificationError](err)
	_, otherHost := errors.AsType[x509.HostnameError](err)
	return unverified && !otherHost
}

// signInParameters are the source's additions to the request that starts a sign-in.
func (i *issuer) signInParameters() []oauth2.AuthCodeOption {
	var options []oauth2.AuthCodeOption
	for name, value := range i.login.Parameters {
		options = append(options, oauth2.SetAuthURLParam(name, value))
	}
	return options
}

// tokenParameters go with the request that ends a sign-in. Of the source's
// additions, only a resource belongs there too (RFC 8707).
func (i *issuer) tokenParameters(verifier string) []oauth2.AuthCodeOption {
	options := []oauth2.AuthCodeOption{oauth2.VerifierOption(verifier)}
	if resource := i.login.Parameters["resource"]; resource != "" {
		options = append(options, oauth2.SetAuthURLParam("resource", resource))
	}
	return options
}

func (i *issuer) context(ctx context.Context) context.Context {
	return oidc.ClientContext(ctx, i.http)
}

// accept verifies the ID token of an answer and puts it in the session. The
// nonce is empty for the flows that have none.
func (i *issuer) accept(ctx context.Context, answer *oauth2.Token, nonce string, into *session) error {
	raw, _ := answer.Extra("id_token").(string)
	if raw == "" {
		return fmt.Errorf("%w: the issuer %q sent no ID token", errSignInNeeded, i.login.Issuer)
	}
	token, ok := openid.Parse(raw)
	if !ok {
		return fmt.Errorf("the ID token from %q is not a signed JWT; have the issuer sign it, and not encrypt it", i.login.Issuer)
	}
	verified, refusal := i.keys.Verify(ctx, token, []string{i.login.ClientID})
	if refusal != nil {
		reason := refusal.Message
		if refusal.Cause != nil {
			reason = refusal.Cause.Error()
		}
		return fmt.Errorf("verify the ID token from %q: %.400s", i.login.Issuer, printable.Line(reason))
	}
	if !time.Now().Before(verified.Expires) {
		return fmt.Errorf("the new ID token from %q expired at %s; check this machine's clock", i.login.Issuer, verified.Expires.UTC().Format(time.RFC3339))
	}
	if nonce != "" && token.Text("nonce") != nonce {
		return errors.New("the ID token belongs to another sign-in (its nonce differs); try again")
	}
	into.setToken(raw, verified.Expires)
	into.RefreshToken, into.Issuer = answer.RefreshToken, i.login
	return nil
}

// refresh renews the session. It saves a rotated refresh token before anything
// else can fail.
func (i *issuer) refresh(ctx context.Context, current *session, save func() error) error {
	// Once the request is out, the old refresh token may be spent, so an
	// interrupt must not stop the new one from being stored.
	uninterrupted := i.context(context.WithoutCancel(ctx))
	answer, err := i.oauth.TokenSource(uninterrupted, &oauth2.Token{RefreshToken: current.RefreshToken}).Token()
	if refusal, ok := errors.AsType[*oauth2.RetrieveError](err); ok && endsSession(refusal) {
		if refusal.ErrorCode == "invalid_grant" {
			current.RefreshToken = ""
		}
		return errors.Join(fmt.Errorf("%w: %w", errSignInNeeded, i.explain("renew the session", err)), save())
	} else if err != nil {
		return i.explain("renew the session", err)
	}
	current.RefreshToken = answer.RefreshToken
	if err := save(); err != nil {
		return err
	}
	return i.accept(ctx, answer, "", current)
}

// endsSession tells a refusal from an outage. Issuers differ on the code: Dex
// says invalid_request where others say invalid_grant.
func endsSession(refusal *oauth2.RetrieveError) bool {
	status := refusal.Response.StatusCode
	return refusal.ErrorCode != "" && refusal.ErrorCode != "temporarily_unavailable" &&
		status < http.StatusInternalServerError && status != http.StatusTooManyRequests
}

// device signs in with a code that the person enters on another device (RFC 8628).
func (i *issuer) device(ctx context.Context, terminal Terminal, into *session) error {
	if i.oauth.Endpoint.DeviceAuthURL == "" {
		return fmt.Errorf("the issuer %q does not offer device sign-in; leave out --device", i.login.Issuer)
	}
	ctx, cancel := context.WithTimeout(i.context(ctx), signInTimeout)
	defer cancel()
	// Keycloak demands PKCE here too of a client that is set to use it, and
	// issuers that do not know it ignore it.
	verifier := oauth2.GenerateVerifier()
	options := append(i.signInParameters(), oauth2.S256ChallengeOption(verifier))
	if i.login.ClientSecret != "" {
		options = append(options, oauth2.SetAuthURLParam("client_secret", i.login.ClientSecret))
	}
	grant, err := i.oauth.DeviceAuth(ctx, options...)
	if err != nil {
		return i.explain("start the device sign-in", err)
	}
	page := cmp.Or(grant.VerificationURIComplete, grant.VerificationURI)
	if err := requireHTTPS(page); err != nil {
		return err
	}
	terminal.sayf("On any device, open\n\n    %s\n\nand confirm the code %s\n", printable.Line(page), printable.Line(grant.UserCode))
	answer, err := i.oauth.DeviceAccessToken(ctx, grant, i.tokenParameters(verifier)...)
	if errors.Is(err, context.DeadlineExceeded) {
		return errors.New("the code was not confirmed in time; run the command again")
	} else if err != nil {
		return i.explain("finish the device sign-in", err)
	}
	return i.accept(ctx, answer, "", into)
}

// revoke asks the issuer to end a refresh token, if it offers that (RFC 7009).
func (i *issuer) revoke(ctx context.Context, refreshToken string) error {
	if i.metadata.RevocationURL == "" {
		return nil
	}
	form := url.Values{"token": {refreshToken}, "token_type_hint": {"refresh_token"}, "client_id": {i.login.ClientID}}
	inHeader := i.oauth.Endpoint.AuthStyle == oauth2.AuthStyleInHeader
	if i.login.ClientSecret != "" && !inHeader {
		form.Set("client_secret", i.login.ClientSecret)
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, i.metadata.RevocationURL, strings.NewReader(form.Encode()))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	if inHeader {
		request.SetBasicAuth(url.QueryEscape(i.login.ClientID), url.QueryEscape(i.login.ClientSecret))
	}
	response, err := i.http.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("the issuer %q answered %d", i.login.Issuer, response.StatusCode)
	}
	return nil
}

// explain leaves out the body of a failed answer, which may echo the request.
func (i *issuer) explain(action string, err error) error {
	refusal, ok := errors.AsType[*oauth2.RetrieveError](err)
	if !ok {
		return fmt.Errorf("%s at %q: %w", action, i.login.Issuer, err)
	}
	reason := cmp.Or(oauthReason(refusal.ErrorCode, refusal.ErrorDescription), refusal.Response.Status)
	return fmt.Errorf("%s: the issuer %q answered %s", action, i.login.Issuer, printable.Line(reason))
}

func oauthReason(code, description string) string {
	if description == "" {
		return code
	}
	return code + " (" + description + ")"
}

// requireHTTPS guards addresses that a person or a browser is sent to.
func requireHTTPS(page string) error {
	if _, err := httpsurl.ParseAny(page); err != nil {
		return errors.New("the issuer's sign-in page is not an https:// address; tell its administrator")
	}
	return nil
}
