package sources_test

import (
	"testing"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/server/sources"
	"gatehouse.dev/gatehouse/internal/testkit/authtest"
	"gatehouse.dev/gatehouse/internal/testkit/sourcetest"
)

func TestBlankingATokenEndsItAndNoOther(t *testing.T) {
	static := func(token string) config.Source {
		return config.Source{Name: "static", TokenFile: &config.TokenFile{Path: sourcetest.File(t, token+",ci,1\nkept-secret,cd,2")}}
	}
	r := sourcetest.Start(t, sourcetest.NewStore(t))
	for _, blank := range []string{"", "revoked"} {
		r.Reload(static("old-secret"))
		r.Reload(static(blank))
		authtest.Refuses(t, r, authtest.Request("old-secret"), authn.ReasonUnknown)
		authtest.Accepts(t, r, authtest.Request("kept-secret"), "static:cd")
		authtest.Contains(t, sources.Warnings(config.GatewaySpec{Sources: []config.Source{static(blank)}}).Error(), "file:1: ")
	}
	authtest.Refuses(t, r, authtest.Request("revoked"), authn.ReasonUnknown)
}
