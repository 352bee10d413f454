package proxy

import (
	"cmp"
	"net/http"
	"net/url"
	"strings"
)

// keepRedirectLocal reports whether the redirect stays on Gatehouse, and gives
// it Gatehouse's address and public path prefix in place of the apiserver's.
func (s *sender) keepRedirectLocal(response *http.Response) bool {
	location := response.Header.Get("Location")
	target, err := url.Parse(location)
	if err != nil || len(response.Header["Location"]) > 1 || target.User != nil || strings.Contains(location, `\`) {
		return false
	}
	relative := target.Scheme == "" && !strings.HasPrefix(location, "//")
	switch {
	case relative:
		if strings.HasPrefix(location, "/") {
			response.Header.Set("Location", s.pathPrefix+location)
		}
		return true
	case target.Host == "" || strings.HasPrefix(target.Path, "//"):
		return false
	case namesApiserver(target, response):
		// A pod builds this from the Host that the apiserver was asked for.
		target.Scheme, target.Host, target.Path = "", "", cmp.Or(target.Path, "/")
		response.Header.Set("Location", s.ownOrigin()+s.pathPrefix+target.String())
		return true
	}
	return target.Scheme == "https" && strings.EqualFold(target.Host, s.request.in.Host)
}

func namesApiserver(target *url.URL, response *http.Response) bool {
	web := target.Scheme == "https" || target.Scheme == "http" || target.Scheme == ""
	return web && response.Request != nil && strings.EqualFold(target.Host, response.Request.URL.Host)
}

// ownOrigin returns the origin that the caller used. Behind a gateway, which may
// have changed Host, it is empty, and the client resolves the path by itself.
func (s *sender) ownOrigin() string {
	if s.request.in.TLS == nil || s.request.in.Host == "" || s.request.in.Header["X-Forwarded-For"] != nil {
		return ""
	}
	return "https://" + s.request.in.Host
}
