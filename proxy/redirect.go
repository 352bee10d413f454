package proxy

import (
	"cmp"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"

	"gatehouse.dev/gatehouse/internal/protocol"
)

// keepRedirectLocal reports whether the redirect stays on Gatehouse and in the
// request's cluster, and gives it the public address of that in place of the apiserver's.
func (s *sender) keepRedirectLocal(response *http.Response) bool {
	return s.rewriteRedirect(response) && (!s.hasClusters || s.keepInCluster(response.Header))
}

// keepInCluster resolves the location as the client will, which repeats its request there with its token.
func (s *sender) keepInCluster(header http.Header) bool {
	location, err := url.Parse(header.Get("Location"))
	if err != nil {
		return false
	}
	prefix := s.request.publicPrefix(s.pathPrefix)
	target := (&url.URL{Path: prefix + s.request.url.Path, RawPath: prefix + s.request.url.EscapedPath()}).ResolveReference(location)
	if s.request.cluster != "" && climbs(location) {
		// Clients differ in how far that goes past escapes and empty segments, so none is left to them.
		if climbs(target) {
			return false
		}
		header.Set("Location", target.String())
	}
	return s.isInCluster(target, prefix)
}

func climbs(u *url.URL) bool { return slices.Contains(strings.Split(u.Path, "/"), "..") }

func (s *sender) isInCluster(target *url.URL, prefix string) bool {
	// Escaped dots and slashes are left by the client, and a gateway may then resolve them.
	cleaned := path.Clean(target.Path) + "/"
	if s.request.cluster == "" {
		return !strings.HasPrefix(cleaned, s.pathPrefix+protocol.ClustersPrefix) && !strings.HasPrefix(cleaned, protocol.ClustersPrefix)
	}
	rest, inCluster := strings.CutPrefix(cleaned, prefix)
	isOwnRoute := strings.HasPrefix(rest, protocol.Prefix) || rest == protocol.WellKnownPath+"/"
	return inCluster && strings.HasPrefix(rest, "/") && !isOwnRoute && strings.HasPrefix(target.EscapedPath()+"/", prefix+"/")
}

func (s *sender) rewriteRedirect(response *http.Response) bool {
	prefix := s.request.publicPrefix(s.pathPrefix)
	location := response.Header.Get("Location")
	target, err := url.Parse(location)
	// HTTP/1.1 drops a space that HTTP/2 has brought, and " //host" is then no longer a path.
	isAmbiguous := len(response.Header["Location"]) > 1 || strings.Contains(location, `\`) || location != strings.TrimSpace(location)
	if err != nil || isAmbiguous || target.User != nil {
		return false
	}
	relative := target.Scheme == "" && !strings.HasPrefix(location, "//")
	switch {
	case relative:
		if strings.HasPrefix(location, "/") {
			response.Header.Set("Location", prefix+location)
		}
		return true
	case target.Host == "" || strings.HasPrefix(target.Path, "//"):
		return false
	case namesApiserver(target, response):
		// A pod builds this from the Host that the apiserver was asked for.
		target.Scheme, target.Host, target.Path = "", "", cmp.Or(target.Path, "/")
		response.Header.Set("Location", s.ownOrigin()+prefix+target.String())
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
