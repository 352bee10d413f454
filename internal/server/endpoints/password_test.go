package endpoints

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/server/sources"
	"gatehouse.dev/gatehouse/internal/testkit/authtest"
	"gatehouse.dev/gatehouse/internal/testkit/sourcetest"
)

func TestCryptHashesAreAccepted(t *testing.T) {
	// From `openssl passwd -6 -salt example old-secret`, and the like.
	for _, hash := range []string{
		"$1$example$.6M0nZgCLU4/4WTqrYNlj0",
		"$5$example$dYirpje4iwzwoZ6bkSJsRQhgsMngOj31LUBjgvsWhQA",
		"$6$example$EZGo3uu.0.vINrZvzVlsinxlTe8uGASgpajWNOPp4xPCHdYCvPLm3G94/fpVhMUsyFM1N5A1iJhrZnE/i3PPj/",
		"$6$rounds=1000$example$QQaGtNhBQ0BkNJ2IpyV3.6wH3ZlSuUHkrGABkLE9Egjey.a4FXexsESMmi6SUIQ7VZaqsN2dhtzt88fuLH7pH1",
	} {
		r := start(t, sourcetest.NewStore(t), sourcetest.Passwords(t, time.Hour, "bob:"+hash))
		r.want(basic("bob", "old-secret"), http.StatusOK)
		r.want(basic("bob", "another"), http.StatusUnauthorized)
	}
}

func TestOneUnusablePasswordCostsOnlyItsUser(t *testing.T) {
	legacy := sourcetest.Passwords(t, time.Hour,
		"alice:"+sourcetest.Hash("first"), "alice:"+sourcetest.Hash("second"),
		"plain:{PLAIN}s3cret", "locked:!"+sourcetest.Hash("s3cret"), "locked:"+sourcetest.Hash("s3cret"))
	r := start(t, sourcetest.NewStore(t), legacy)
	r.want(basic("alice", "first"), http.StatusOK)
	r.want(basic("alice", "second"), http.StatusUnauthorized) // as in nginx and Apache
	r.want(basic("plain", "s3cret"), http.StatusUnauthorized)
	r.want(basic("locked", "s3cret"), http.StatusUnauthorized)

	warnings := sources.Warnings(config.GatewaySpec{Sources: []config.Source{legacy}}).Error()
	authtest.Contains(t, warnings, "file:2: ", "earlier line", "file:3: ", "plaintext")
	if strings.Contains(warnings, "s3cret") {
		t.Errorf("a warning quotes a password: %s", warnings)
	}

	// Were this file refused, the old one would stay in force.
	r.reload(sourcetest.Passwords(t, time.Hour, "alice:!"+sourcetest.Hash("first")))
	r.want(basic("alice", "first"), http.StatusUnauthorized)
}
