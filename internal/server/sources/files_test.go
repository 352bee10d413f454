package sources

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/testkit/authtest"
)

func TestCryptHashesAreAccepted(t *testing.T) {
	// From `openssl passwd -6 -salt example old-secret`, and the like.
	for _, hash := range []string{
		"$1$example$.6M0nZgCLU4/4WTqrYNlj0",
		"$5$example$dYirpje4iwzwoZ6bkSJsRQhgsMngOj31LUBjgvsWhQA",
		"$6$example$EZGo3uu.0.vINrZvzVlsinxlTe8uGASgpajWNOPp4xPCHdYCvPLm3G94/fpVhMUsyFM1N5A1iJhrZnE/i3PPj/",
		"$6$rounds=1000$example$QQaGtNhBQ0BkNJ2IpyV3.6wH3ZlSuUHkrGABkLE9Egjey.a4FXexsESMmi6SUIQ7VZaqsN2dhtzt88fuLH7pH1",
	} {
		r := start(t, newStore(t), passwordSource(t, time.Hour, "bob:"+hash))
		r.want(basic("bob", "old-secret"), http.StatusOK)
		r.want(basic("bob", "another"), http.StatusUnauthorized)
	}
}

func TestOneUnusablePasswordCostsOnlyItsUser(t *testing.T) {
	legacy := passwordSource(t, time.Hour,
		"alice:"+hash("first"), "alice:"+hash("second"),
		"plain:{PLAIN}s3cret", "locked:!"+hash("s3cret"), "locked:"+hash("s3cret"))
	r := start(t, newStore(t), legacy)
	r.want(basic("alice", "first"), http.StatusOK)
	r.want(basic("alice", "second"), http.StatusUnauthorized) // as in nginx and Apache
	r.want(basic("plain", "s3cret"), http.StatusUnauthorized)
	r.want(basic("locked", "s3cret"), http.StatusUnauthorized)

	warnings := Warnings(config.GatewaySpec{Sources: []config.Source{legacy}}).Error()
	authtest.Contains(t, warnings, "file:2: ", "earlier line", "file:3: ", "plaintext")
	if strings.Contains(warnings, "s3cret") {
		t.Errorf("a warning quotes a password: %s", warnings)
	}

	// Were this file refused, the old one would stay in force.
	r.reload(passwordSource(t, time.Hour, "alice:!"+hash("first")))
	r.want(basic("alice", "first"), http.StatusUnauthorized)
}

func TestBlankingATokenEndsItAndNoOther(t *testing.T) {
	static := func(token string) config.Source {
		return config.Source{Name: "static", TokenFile: &config.TokenFile{Path: file(t, token+",ci,1\nkept-secret,cd,2")}}
	}
	r := start(t, newStore(t))
	for _, blank := range []string{"", "revoked"} {
		r.reload(static("old-secret"))
		r.reload(static(blank))
		authtest.Refuses(t, r, authtest.Request("old-secret"), authn.ReasonUnknown)
		authtest.Accepts(t, r, authtest.Request("kept-secret"), "static:cd")
		authtest.Contains(t, Warnings(config.GatewaySpec{Sources: []config.Source{static(blank)}}).Error(), "file:1: ")
	}
	authtest.Refuses(t, r, authtest.Request("revoked"), authn.ReasonUnknown)
}
