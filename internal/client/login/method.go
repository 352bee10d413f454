package login

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"gatehouse.dev/gatehouse/internal/client"
)

// Method says how to get a token. It holds no secret: login writes it into
// the kubeconfig as the flags of the credential command.
type Method struct {
	// Source names the issuer to sign in with.
	Source string
	// Device signs in with a code on another device, instead of a browser here.
	Device bool
	// RedirectURL is the loopback address that the issuer sends the browser to.
	RedirectURL string
	// User is who the tokens must belong to. Alone, it asks for a password.
	User string
	// PasswordFile holds User's password.
	PasswordFile string
	// TokenFile holds a bearer token.
	TokenFile string
	// GitHubActions uses the job's OIDC token.
	GitHubActions bool
	// Audience is the one to ask GitHub for. The default is the server's URL.
	Audience string
	// Negotiate uses the Kerberos ticket cache.
	Negotiate bool
	// SPN is the gateway's service principal. The default is HTTP/HOST.
	SPN string
}

type kind string

const (
	kindUnchosen  kind = ""
	kindIssuer    kind = "issuer"
	kindPassword  kind = "password"
	kindToken     kind = "token"
	kindGitHub    kind = "github-actions"
	kindNegotiate kind = "negotiate"
)

func (m Method) usesIssuer() bool { return m.Source != "" || m.Device || m.RedirectURL != "" }

func (m Method) kind() kind {
	switch {
	case m.usesIssuer():
		return kindIssuer
	case m.TokenFile != "":
		return kindToken
	case m.GitHubActions:
		return kindGitHub
	case m.Negotiate:
		return kindNegotiate
	case m.User != "":
		return kindPassword
	}
	return kindUnchosen
}

func (m Method) validate() error {
	ways := 0
	for _, chosen := range []bool{m.usesIssuer(), m.PasswordFile != "", m.TokenFile != "", m.GitHubActions, m.Negotiate} {
		if chosen {
			ways++
		}
	}
	switch {
	case ways > 1:
		return errors.New("choose one way to sign in: an issuer (--source, --device, --redirect-url), --password-file, --token-file, --github-actions or --negotiate")
	case m.Device && m.RedirectURL != "":
		return errors.New("--device uses no redirect; remove --redirect-url")
	case m.PasswordFile != "" && m.User == "":
		return errors.New("--password-file needs --user")
	case m.Audience != "" && !m.GitHubActions:
		return errors.New("--audience needs --github-actions")
	case m.SPN != "" && !m.Negotiate:
		return errors.New("--spn needs --negotiate")
	}
	return nil
}

// readsFile reports whether a secret's path can be read again later, which
// standard input and a shell's pipe cannot.
func readsFile(path string) bool {
	if path == "" || path == client.Stdin || path == "/dev/stdin" || strings.HasPrefix(path, "/dev/fd/") {
		return false
	}
	info, err := os.Stat(path)
	return err != nil || info.Mode().IsRegular()
}

// lasting returns the method as later runs, in other directories, can repeat
// it. A token that cannot be read again is served from the cache.
func (m Method) lasting() (Method, error) {
	var err error
	if readsFile(m.PasswordFile) {
		m.PasswordFile, err = filepath.Abs(m.PasswordFile)
	} else {
		m.PasswordFile = ""
	}
	if readsFile(m.TokenFile) {
		m.TokenFile, err = filepath.Abs(m.TokenFile)
	} else if m.TokenFile != "" {
		m.TokenFile = client.Stdin
	}
	if err != nil {
		return m, fmt.Errorf("find the secret's file: %w", err)
	}
	return m, nil
}

// flags spells the method as login and credential accept it.
func (m Method) flags() []string {
	var flags []string
	for _, flag := range []struct {
		name string
		set  bool
	}{{"--device", m.Device}, {"--github-actions", m.GitHubActions}, {"--negotiate", m.Negotiate}} {
		if flag.set {
			flags = append(flags, flag.name)
		}
	}
	for _, flag := range [][2]string{
		{"--source", m.Source}, {"--redirect-url", m.RedirectURL}, {"--user", m.User},
		{"--password-file", m.PasswordFile}, {"--token-file", m.TokenFile}, {"--audience", m.Audience}, {"--spn", m.SPN},
	} {
		if flag[1] != "" {
			flags = append(flags, flag[0]+"="+flag[1])
		}
	}
	return flags
}

// methodOf undoes flags. It reports whether they are all as that writes them.
func methodOf(flags []string) (m Method, understood bool) {
	switches := map[string]*bool{"--device": &m.Device, "--github-actions": &m.GitHubActions, "--negotiate": &m.Negotiate}
	values := map[string]*string{
		"--source": &m.Source, "--redirect-url": &m.RedirectURL, "--user": &m.User,
		"--password-file": &m.PasswordFile, "--token-file": &m.TokenFile, "--audience": &m.Audience, "--spn": &m.SPN,
	}
	for _, flag := range flags {
		name, value, _ := strings.Cut(flag, "=")
		if switches[name] != nil {
			*switches[name] = true
		} else if values[name] != nil {
			*values[name] = value
		}
	}
	return m, slices.Equal(m.flags(), flags) && m.kind() != kindUnchosen
}

// loginCommand is the command that signs in again, quoted for a shell.
func (m Method) loginCommand(server string) string {
	if m.kind() != kindPassword {
		m.User = ""
	}
	words := append([]string{"gatehouse", "login", server}, m.flags()...)
	for i, word := range words {
		words[i] = client.ShellWord(word)
	}
	return strings.Join(words, " ")
}

// cached reports whether the method's tokens are kept between runs. A token
// file is its own store, and a CI job's token must not outlive the job on a
// runner that others share.
func (m Method) cached() bool {
	return !m.GitHubActions && (m.TokenFile == "" || m.TokenFile == client.Stdin)
}

// unattended reports whether the method signs in without a person.
func (m Method) unattended() bool {
	return m.Negotiate || m.PasswordFile != "" || !m.cached()
}
