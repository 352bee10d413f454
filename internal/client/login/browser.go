package login

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/coreos/go-oidc/v3/oidc"
	"golang.org/x/oauth2"

	"gatehouse.dev/gatehouse/internal/printable"
	"gatehouse.dev/gatehouse/internal/protocol"
)

// browser signs in by authorization code (RFC 8252). The browser's last page
// waits for confirm, so it says what Gatehouse said and not only the issuer.
func (i *issuer) browser(ctx context.Context, method Method, terminal Terminal, into *session, confirm func() (*protocol.WhoAmI, error)) (who *protocol.WhoAmI, err error) {
	if err := requireHTTPS(i.oauth.Endpoint.AuthURL); err != nil {
		return nil, err
	}
	state, nonce, verifier := rand.Text(), rand.Text(), oauth2.GenerateVerifier()
	callback, err := listenForCallback(ctx, cmp.Or(method.RedirectURL, i.login.RedirectURL), state)
	if err != nil {
		return nil, err
	}
	defer func() { callback.finish(ctx, who, err) }()

	config := i.oauth
	config.RedirectURL = callback.url
	options := []oauth2.AuthCodeOption{oidc.Nonce(nonce), oauth2.S256ChallengeOption(verifier)}
	if i.login.Issuer == "https://accounts.google.com" {
		// Google has this parameter in place of the offline_access scope.
		options = append(options, oauth2.AccessTypeOffline)
	}
	page := config.AuthCodeURL(state, append(options, i.signInParameters()...)...)
	terminal.sayf("Sign in with your browser. If it does not open, go to\n\n    %s\n\n", printable.Line(page))
	if err := openBrowser(ctx, page); err != nil {
		terminal.sayf("No browser was started (%v). On a machine without one, use --device.\n", err)
	}

	query, err := callback.wait(ctx)
	if err != nil {
		return nil, err
	}
	code, err := i.code(query)
	if err != nil {
		return nil, err
	}
	answer, err := config.Exchange(i.context(ctx), code, i.tokenParameters(verifier)...)
	if err != nil {
		return nil, i.explain("finish the sign-in", err)
	}
	if err := i.accept(ctx, answer, nonce, into); err != nil {
		return nil, err
	}
	return confirm()
}

func (i *issuer) code(query url.Values) (string, error) {
	switch {
	case query.Has("iss") && query.Get("iss") != i.login.Issuer: // RFC 9207
		return "", fmt.Errorf("the answer came from %q, not from %q; try again", query.Get("iss"), i.login.Issuer)
	case query.Has("error"):
		reason := printable.Line(oauthReason(query.Get("error"), query.Get("error_description")))
		remedy := "try again, or ask its administrator for access"
		if query.Get("error") == "invalid_scope" {
			remedy = "ask Gatehouse's administrator to correct the source's login.scopes"
		}
		return "", fmt.Errorf("the issuer refused the sign-in: %s; %s", reason, remedy)
	case query.Get("code") == "":
		return "", errors.New("the issuer sent no code; try again")
	}
	return query.Get("code"), nil
}

// openBrowser starts the first command that works, without a shell.
func openBrowser(ctx context.Context, page string) error {
	var first error
	for _, words := range browserCommands(os.Getenv("BROWSER"), page) {
		// The browser outlives this process, and gets none of its streams:
		// kubectl reads standard output until every holder has closed it.
		command := exec.CommandContext(context.WithoutCancel(ctx), words[0], words[1:]...)
		err := command.Start()
		if err == nil {
			go func() { _ = command.Wait() }()
			return nil
		}
		first = cmp.Or(first, err)
	}
	return first
}

// browserCommands reads BROWSER as other tools do: a list of commands, each
// with optional arguments, in which %s stands for the address.
func browserCommands(setting, page string) [][]string {
	var commands [][]string
	for _, entry := range filepath.SplitList(setting) {
		words := strings.Fields(entry)
		if _, err := exec.LookPath(entry); err == nil {
			words = []string{entry} // a path with spaces in it
		}
		if len(words) == 0 {
			continue
		}
		if at := slices.IndexFunc(words[1:], func(word string) bool { return strings.Contains(word, "%s") }); at >= 0 {
			words[at+1] = strings.Replace(words[at+1], "%s", page, 1)
		} else {
			words = append(words, page)
		}
		commands = append(commands, words)
	}
	switch {
	case len(commands) > 0:
		return commands
	case runtime.GOOS == "darwin":
		return [][]string{{"open", page}}
	case runtime.GOOS == "windows":
		return [][]string{{"rundll32", "url.dll,FileProtocolHandler", page}}
	}
	return [][]string{{"xdg-open", page}, {"wslview", page}, {"x-www-browser", page}}
}
