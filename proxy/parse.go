package proxy

import (
	"net/http"
	"net/url"
	"slices"
	"strings"

	metainternalversion "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metascheme "k8s.io/apimachinery/pkg/apis/meta/internalversion/scheme"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

// requestInfo is kube-apiserver's own parser, set up as it is there. Nothing
// changes it.
var requestInfo = apirequest.RequestInfoFactory{APIPrefixes: sets.NewString("api", "apis"), GrouplessAPIPrefixes: sets.NewString("api")}

// maxParameters is where net/url stops reading a query, in the versions that have a limit.
const maxParameters = 10000

// parse works out what is asked for, exactly as the apiserver will. It gives the
// URL a form that every parser reads alike, and refuses one that has no such form.
func (r *request) parse(pathPrefix string, hasClusters bool) error {
	in := r.in
	r.url = url.URL{Path: in.URL.Path, RawPath: in.URL.RawPath, RawQuery: in.URL.RawQuery}
	stripPrefix(&r.url, pathPrefix)
	var misnamed error
	if hasClusters {
		misnamed = r.takeCluster()
	}
	r.recordedURI = recordedURI(r.url)
	if misnamed != nil {
		return misnamed
	}
	if !strings.HasPrefix(r.url.Path, "/") || in.Method == http.MethodConnect {
		return wire.Refuse(http.StatusBadRequest, "the request has no path; give one such as /api/v1/namespaces")
	}

	info, err := requestInfo.NewRequestInfo(&http.Request{Method: in.Method, URL: withoutBadListOptions(&r.url)})
	if err != nil {
		return wire.Refuse(http.StatusBadRequest, "the path names no resource")
	}
	r.Request = authz.Request{Verb: info.Verb, Path: r.url.Path}
	if info.IsResourceRequest {
		r.Request = authz.Request{
			Verb: info.Verb, APIGroup: info.APIGroup, APIVersion: info.APIVersion,
			Resource: info.Resource, Subresource: info.Subresource, Namespace: info.Namespace, Name: info.Name,
			MayCreate: in.Method == http.MethodPut || (in.Method == http.MethodPatch && isApply(in.Header.Get("Content-Type"))),
		}
	}
	r.isResource, r.Impersonating = info.IsResourceRequest, asksToImpersonate(in.Header)
	if err := r.checkURL(info); err != nil {
		return err
	}
	if !r.proxies() {
		r.url.RawPath = "" // so that the path is encoded afresh
		r.url.RawQuery = canonicalQuery(r.url.RawQuery)
	}
	return r.parseUpgrade()
}

// withoutBadListOptions keeps only what the parser falls back to when a list's
// options do not decode. It would log the whole query, for any stranger.
func withoutBadListOptions(u *url.URL) *url.URL {
	if u.RawQuery == "" {
		return u
	}
	query := u.Query()
	if metascheme.ParameterCodec.DecodeParameters(query, metav1.SchemeGroupVersion, &metainternalversion.ListOptions{}) == nil {
		return u
	}
	return &url.URL{Path: u.Path, RawQuery: url.Values{"watch": query["watch"]}.Encode()}
}

// isApply assumes so of any patch that is not plainly another kind.
func isApply(contentType string) bool {
	mediaType := types.PatchType(wire.MediaType(contentType))
	return mediaType != types.JSONPatchType && mediaType != types.MergePatchType && mediaType != types.StrategicMergePatchType
}

func stripPrefix(u *url.URL, prefix string) {
	if rest, ok := strings.CutPrefix(u.Path, prefix); ok && prefix != "" && strings.HasPrefix(rest, "/") {
		u.Path, u.RawPath = rest, strings.TrimPrefix(u.RawPath, (&url.URL{Path: prefix}).EscapedPath())
	}
}

func (r *request) checkURL(info *apirequest.RequestInfo) error {
	// What follows the proxy subresource belongs to the pod or service.
	segments := strings.Count(strings.Trim(r.url.Path, "/"), "/") + 1
	if r.proxies() {
		segments -= len(info.Parts) - 3
	}
	rest := strings.TrimPrefix(r.url.EscapedPath(), "/")
	for ; rest != "" && (segments > 0 || !r.proxies()); segments-- {
		var segment string
		segment, rest, _ = strings.Cut(rest, "/")
		decoded, err := url.PathUnescape(segment)
		if err != nil || decoded == "" || decoded == "." || decoded == ".." || strings.Contains(decoded, "/") {
			return wire.Refuse(http.StatusBadRequest, "the path is ambiguous; remove its empty and dot segments and its encoded slashes")
		}
	}

	if strings.Count(r.url.RawQuery, "&") >= maxParameters {
		return wire.Refuse(http.StatusBadRequest, "the query has more than %d parameters; send fewer", maxParameters)
	}
	if !r.isResource {
		return nil
	}
	return r.checkVerb()
}

// checkVerb refuses a verb that does not fit the method or the path.
func (r *request) checkVerb() error {
	isGet := r.in.Method == http.MethodGet
	oddWatch := r.isWatch() && (!isGet || r.Subresource != "")
	editsCollection := r.Name == "" && (r.Verb == "update" || r.Verb == "patch")
	postsToObject := r.Name != "" && r.Verb == "create" && r.Subresource == ""
	switch {
	case r.Verb == "proxy", oddWatch:
		return wire.Refuse(http.StatusBadRequest, "the path starts with an old-style verb that does not fit the request; put the resource first")
	case r.Verb == "list" && !isGet:
		return wire.Refuse(http.StatusMethodNotAllowed, "a collection is read with GET")
	case editsCollection, postsToObject:
		return wire.Refuse(http.StatusMethodNotAllowed, "POST goes to a collection, and PUT and PATCH to one object")
	}
	return nil
}

// canonicalQuery drops the pairs that the apiserver would, since it cannot parse
// them, and escapes what a server in between could take for the query's end.
func canonicalQuery(query string) string {
	if !strings.ContainsAny(query, ";%# ") {
		return query
	}
	var kept []string
	for pair := range strings.SplitSeq(query, "&") {
		if _, err := url.ParseQuery(pair); err == nil {
			kept = append(kept, pair)
		}
	}
	query = strings.Join(kept, "&")
	query = strings.ReplaceAll(query, "#", "%23")
	return strings.ReplaceAll(query, " ", "%20")
}

func (r *request) parseUpgrade() error {
	protocols := r.in.Header["Upgrade"]
	isUpgrade := func(token string) bool { return strings.EqualFold(token, "upgrade") }
	if len(protocols) == 0 || !slices.ContainsFunc(wire.Tokens(r.in.Header["Connection"]), isUpgrade) {
		return nil
	}
	subresource := r.Subresource
	ordinary := !r.isWatch() && (subresource == "" || subresource == "status" || subresource == "scale")
	known := strings.EqualFold(protocols[0], "websocket") || strings.EqualFold(protocols[0], "SPDY/3.1")
	switch {
	case ordinary, strings.EqualFold(protocols[0], "h2c"):
		return nil // a server may pass over the offer, as the apiserver does
	case len(protocols) > 1 || !known:
		return wire.Refuse(http.StatusBadRequest, "a connection can be upgraded only to websocket or SPDY/3.1")
	case r.hasBody():
		return wire.Refuse(http.StatusBadRequest, "a request to upgrade cannot have a body")
	}
	r.upgrade = protocols[0]
	return nil
}

// recordedURI leaves out the values of parameters in which clients are known
// to put credentials, though Gatehouse never reads one from a URL.
func recordedURI(u url.URL) string {
	if u.RawQuery == "" {
		return u.EscapedPath()
	}
	pairs := strings.Split(u.RawQuery, "&")
	for i, pair := range pairs {
		key, _, _ := strings.Cut(pair, "=")
		switch strings.ToLower(key) {
		case "access_token", "id_token", "refresh_token", "token", "client_secret", "password", "authorization":
			pairs[i] = key + "=redacted"
		}
	}
	return u.EscapedPath() + "?" + strings.Join(pairs, "&")
}
