package server

import (
	"net/http"

	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/server/frontpage"
	"gatehouse.dev/gatehouse/internal/server/sources"
	"gatehouse.dev/gatehouse/internal/state/keyring"
)

func (s *server) frontPage(spec config.GatewaySpec, set *sources.Set) http.Handler {
	keys := s.sources.Authority().Keys()
	return frontpage.New(frontpage.Site{
		URL: spec.URL(), HelpURL: spec.HelpURL, Offer: set.WellKnown,
		OwnCA: func() *keyring.Ring { return keys.Ring(keyring.ServingCA) },
	})
}
