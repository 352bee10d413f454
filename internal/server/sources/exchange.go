package sources

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"time"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/internal/audit"
	"gatehouse.dev/gatehouse/internal/protocol"
)

// token exchanges a gateway's word or a password for a bearer token. Nothing
// else is exchanged, so a token cannot prolong itself.
func (m *Manager) token(set *Set, r *http.Request) (*protocol.TokenResponse, error) {
	const form = "send grant_type=client_credentials as application/x-www-form-urlencoded"
	if err := r.ParseForm(); err != nil {
		return nil, unreadableBody(err, form)
	}
	switch grants := r.PostForm["grant_type"]; {
	case r.URL.Query().Has("client_secret"):
		return nil, badRequest("a password in the URL ends up in logs; change it, and send it as Basic auth")
	case len(grants) != 1:
		return nil, badRequest("the body needs one grant_type; %s", form)
	case grants[0] != "client_credentials":
		return nil, &refusal{status: http.StatusBadRequest, code: codeUnsupportedGrant, description: "the grant type is not supported; " + form}
	}

	record := audit.FromContext(r.Context())
	method, identify := "password", m.byPassword
	if set.vouchedFor(r) {
		method, identify = "gateway", byGateway
	}
	record.Annotate("gatehouse.dev/exchange", method)
	id, basis, err := identify(set, r)
	if err != nil {
		return nil, err
	}
	if err := m.admit(r, id); err != nil {
		return nil, err
	}
	if err := m.limitExchanges(id.String()); err != nil {
		return nil, err
	}
	m.exchanges.Charge(id.String())
	m.sightings.Note(id)

	now := time.Now()
	// Rounded up, since a token's expiry is in whole seconds.
	expires := now.Add(set.spec.Credentials.TokenLifetime + time.Second - 1)
	if id.Expires.Before(expires) {
		expires = id.Expires
	}
	token, issued, err := m.authority.Exchange(id, basis, expires)
	if err != nil {
		return nil, err
	}
	record.SetUser(issued)
	if err := commit(r); err != nil {
		return nil, err
	}
	if method == "password" {
		m.metrics.passwordUsed(id)
	}
	// To OAuth clients, an expires_in of zero means never.
	return &protocol.TokenResponse{AccessToken: token, TokenType: "Bearer", ExpiresIn: max(1, int64(issued.Expires.Sub(now)/time.Second))}, nil
}

// limitExchanges keeps one user's loop from taking the hashing and the audit log.
func (m *Manager) limitExchanges(caller string) error {
	if wait := m.exchanges.Wait(caller); wait > 0 {
		return tooMany("this user asks for tokens too often, and should keep a token until it expires", wait)
	}
	return nil
}

// vouchedFor reports whether r has identity headers from what claims to be a
// gateway. Anybody else's are ignored.
func (s *Set) vouchedFor(r *http.Request) bool {
	if len(r.Header["X-Remote-User"])+len(r.Header["X-Remote-Group"]) == 0 || r.TLS == nil || len(r.TLS.PeerCertificates) == 0 {
		return false
	}
	return slices.ContainsFunc(s.sources, func(source *source) bool {
		return source.Gateway != nil && slices.Contains(source.Gateway.AllowedNames, r.TLS.PeerCertificates[0].Subject.CommonName)
	})
}

func byGateway(set *Set, r *http.Request) (*authn.Identity, string, error) {
	id, err := set.gateways.Authenticate(r)
	return id, gatewayBasis + r.TLS.PeerCertificates[0].Subject.CommonName, err
}

func (m *Manager) byPassword(set *Set, r *http.Request) (*authn.Identity, string, error) {
	logins, err := loginsIn(r)
	if err != nil {
		return nil, "", err
	}
	sources := set.passwordSources(time.Now())
	if len(sources) == 0 {
		return nil, "", set.whyNoPasswords()
	}
	// Ahead of the hashing, which is the costly part.
	for _, s := range sources {
		for _, l := range logins {
			if err := m.limitExchanges(s.Name + ":" + l.user); err != nil {
				return nil, "", err
			}
		}
	}
	record := audit.FromContext(r.Context())
	s, user, err := m.passwords.check(r.Context(), sources, logins, record.ClientAddr())
	if err != nil {
		// Only a real name is recorded: an unknown one may be a mistyped password.
		for _, s := range sources {
			for _, l := range logins {
				if s.passwords.entries[l.user] != nil {
					record.Annotate("gatehouse.dev/attempted-user", s.Name+":"+l.user)
				}
			}
		}
		return nil, "", err
	}
	return &authn.Identity{Source: s.Name, User: user, Expires: s.Htpasswd.Until}, s.passwords.entries[user].basis, nil
}

func (s *Set) whyNoPasswords() error {
	why := "this Gatehouse accepts no passwords"
	for _, source := range s.sources {
		if source.passwords != nil {
			why = fmt.Sprintf("source %s stopped accepting passwords at %s", source.Name, source.Htpasswd.Until.UTC().Format(time.RFC3339))
		}
	}
	return unauthorized("%s; run `gatehouse login`, or ask for a token", why)
}

// loginsIn returns the ways to read r's name and password. RFC 6749 has OAuth
// libraries form-encode both before Basic encoding, and curl does not.
func loginsIn(r *http.Request) ([]login, error) {
	user, password, basic := r.BasicAuth()
	users, passwords := r.PostForm["client_id"], r.PostForm["client_secret"]
	switch {
	case len(users) > 1, len(passwords) > 1, basic && len(passwords) > 0:
		return nil, badRequest("the request has more than one credential; send Basic auth, or one client_id and client_secret")
	case !basic && (len(users) == 0 || len(passwords) == 0):
		return nil, unauthorized("the request has no password, and no gateway vouches for it; send Basic auth, or client_id and client_secret")
	case !basic:
		user, password = users[0], passwords[0]
	}
	if password == "" || len(password) > maxPasswordBytes {
		return nil, unauthorized("the password is empty, or longer than %d bytes; check the file that it comes from", maxPasswordBytes)
	}
	logins := []login{{user, password}}
	decodedUser, userErr := url.QueryUnescape(user)
	decodedPassword, passwordErr := url.QueryUnescape(password)
	if decoded := (login{decodedUser, decodedPassword}); basic && userErr == nil && passwordErr == nil && decoded != logins[0] {
		logins = append(logins, decoded)
	}
	return logins, nil
}
