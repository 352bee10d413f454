package endpoints

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"time"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/internal/server/sources"
)

const maxPasswordBytes = 1024

// login is one reading of the name and password in a request.
type login struct{ user, password string }

func (h *Handler) password(r *request) (caller, error) {
	logins, err := loginsIn(r.Request)
	if err != nil {
		return caller{}, err
	}
	files := slices.DeleteFunc(r.set.PasswordSources(), sources.PasswordSource.Ended)
	if len(files) == 0 {
		return caller{}, whyNoPasswords(r.set)
	}
	// Ahead of the hashing, which is the costly part.
	for _, file := range files {
		for _, l := range logins {
			if err := h.limitTokens(file.Name + ":" + l.user); err != nil {
				return caller{}, err
			}
		}
	}
	file, user, err := h.guesses.check(r.Context(), files, logins, r.record.ClientAddr())
	if err != nil {
		recordAttempt(r, files, logins)
		return caller{}, err
	}
	id := &authn.Identity{Source: file.Name, User: user, Expires: file.Until}
	return caller{Identity: id, exchangedFor: file.Entry(user).Fingerprint, hasPassword: true}, nil
}

// recordAttempt records only a real name: an unknown one may be a mistyped password.
func recordAttempt(r *request, files []sources.PasswordSource, logins []login) {
	for _, file := range files {
		for _, l := range logins {
			if file.Entry(l.user) != nil {
				r.record.Annotate("gatehouse.dev/attempted-user", file.Name+":"+l.user)
			}
		}
	}
}

func whyNoPasswords(set *sources.Set) error {
	why := "this Gatehouse accepts no passwords"
	for _, file := range set.PasswordSources() {
		why = fmt.Sprintf("source %s stopped accepting passwords at %s", file.Name, file.Until.UTC().Format(time.RFC3339))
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
	decoded := login{decodedUser, decodedPassword}
	mayBeEncoded := basic && userErr == nil && passwordErr == nil
	if mayBeEncoded && decoded != logins[0] {
		logins = append(logins, decoded)
	}
	return logins, nil
}
