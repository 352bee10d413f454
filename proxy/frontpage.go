package proxy

import (
	"net/http"
	"slices"

	"gatehouse.dev/gatehouse/internal/refusal"
	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

// wantsFrontPage reports whether a browser has come to the public address. A
// request with a token is the API's, whatever it accepts.
func (r *request) wantsFrontPage(settings *Settings) bool {
	isRoot := r.url.Path == "/" || r.in.URL.Path == settings.PathPrefix
	if !isRoot || r.cluster != "" || settings.FrontPage == nil || !r.onlyReads() || r.in.Header["Authorization"] != nil {
		return false
	}
	isHTML := func(accepted string) bool { return wire.MediaType(accepted) == "text/html" }
	return slices.ContainsFunc(wire.Tokens(r.in.Header["Accept"]), isHTML)
}

// pointToHelp is for the messages that are not refusals.
func (w *response) pointToHelp(message string) string { return refusal.PointTo(w.helpURL, message) }

// serveFrontPage shares the well-known route's quota, whose content it repeats.
func (p *Proxy) serveFrontPage(w *response, req *request, record *recorder, page http.Handler) error {
	if err := record.limitAnswers(p.quotas.wellKnown, req.url.Path); err != nil {
		return err
	}
	page.ServeHTTP(w, req.in)
	w.WriteHeader(http.StatusOK)
	return nil
}
