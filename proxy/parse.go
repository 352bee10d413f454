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
	"k8s.io/apiserver/pkg/endpoints/request"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/audit"
	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

// requestInfo is kube-apiserver's own parser, set up as it is there. Nothing
// changes it.
var requestInfo = request.RequestInfoFactory{APIPrefixes: sets.NewString("api", "apis"), GrouplessAPIPrefixes: sets.NewString("api")}

// maxParameters is where net/url stops reading a query, in the versions that have a limit.
const maxParameters = 10000

// parse works out what is asked for, exactly as the apiserver will. It gives the
// URL a form that every parser reads alike, and refuses one that has no such form.
func (x *exchange) parse() error {
	in := x.in
	x.url = url.URL{Path: in.URL.Path, RawPath: in.URL.RawPath, RawQuery: in.URL.RawQuery}
	if x.snapshot != nil {
		stripPrefix(&x.url, x.snapshot.PathPrefix)
	}
	x.record.URI, x.record.Verb = recordedURI(x.url), strings.ToLower(in.Method)
	if !strings.HasPrefix(x.url.Path, "/") || in.Method == http.MethodConnect {
		return wire.Refuse(http.StatusBadRequest, "the request has no path; give one such as /api/v1/namespaces")
	}

	info, err := requestInfo.NewRequestInfo(&http.Request{Method: in.Method, URL: withoutBadListOptions(&x.url)})
	if err != nil {
		return wire.Refuse(http.StatusBadRequest, "the path names no resource")
	}
	x.request = authz.Request{Verb: info.Verb, Path: x.url.Path}
	if info.IsResourceRequest {
		x.request = authz.Request{
			Verb: info.Verb, APIGroup: info.APIGroup, APIVersion: info.APIVersion,
			Resource: info.Resource, Subresource: info.Subresource, Namespace: info.Namespace, Name: info.Name,
			MayCreate: in.Method == http.MethodPut || (in.Method == http.MethodPatch && isApply(in.Header.Get("Content-Type"))),
		}
		x.record.Verb = info.Verb
		x.record.Object = audit.ObjectRef{
			APIGroup: info.APIGroup, APIVersion: info.APIVersion,
			Resource: info.Resource, Subresource: info.Subresource, Namespace: info.Namespace, Name: info.Name,
		}
	}
	if err := x.checkURL(info); err != nil {
		return err
	}
	if !x.proxies() {
		x.url.RawPath = "" // so that the path is encoded afresh
		x.url.RawQuery = canonicalQuery(x.url.RawQuery)
	}
	return x.parseUpgrade()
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

func (x *exchange) checkURL(info *request.RequestInfo) error {
	// What follows the proxy subresource belongs to the pod or service.
	segments := strings.Count(strings.Trim(x.url.Path, "/"), "/") + 1
	if x.proxies() {
		segments -= len(info.Parts) - 3
	}
	rest := strings.TrimPrefix(x.url.EscapedPath(), "/")
	for ; rest != "" && (segments > 0 || !x.proxies()); segments-- {
		var segment string
		segment, rest, _ = strings.Cut(rest, "/")
		decoded, err := url.PathUnescape(segment)
		if err != nil || decoded == "" || decoded == "." || decoded == ".." || strings.Contains(decoded, "/") {
			return wire.Refuse(http.StatusBadRequest, "the path is ambiguous; remove its empty and dot segments and its encoded slashes")
		}
	}

	switch {
	case strings.Count(x.url.RawQuery, "&") >= maxParameters:
		return wire.Refuse(http.StatusBadRequest, "the query has more than %d parameters; send fewer", maxParameters)
	case !info.IsResourceRequest:
	case info.Verb == "proxy", info.Verb == "watch" && (x.in.Method != http.MethodGet || info.Subresource != ""):
		return wire.Refuse(http.StatusBadRequest, "the path starts with an old-style verb that does not fit the request; put the resource first")
	case info.Verb == "list" && x.in.Method != http.MethodGet:
		return wire.Refuse(http.StatusMethodNotAllowed, "a collection is read with GET")
	case info.Name == "" && (info.Verb == "update" || info.Verb == "patch"), info.Name != "" && info.Verb == "create" && info.Subresource == "":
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

// proxies reports whether the request is for whatever listens in a pod,
// service, node or member cluster, rather than for the apiserver.
func (x *exchange) proxies() bool { return x.request.Subresource == "proxy" }

// uploads reports whether the body is passed on as it arrives.
func (x *exchange) uploads() bool { return x.proxies() && x.in.ContentLength != 0 }

func (x *exchange) parseUpgrade() error {
	protocols := x.in.Header["Upgrade"]
	if len(protocols) == 0 || !slices.ContainsFunc(wire.Tokens(x.in.Header["Connection"]), func(token string) bool { return strings.EqualFold(token, "upgrade") }) {
		return nil
	}
	subresource := x.request.Subresource
	ordinary := x.request.Verb != "watch" && (subresource == "" || subresource == "status" || subresource == "scale")
	known := strings.EqualFold(protocols[0], "websocket") || strings.EqualFold(protocols[0], "SPDY/3.1")
	switch {
	case ordinary, strings.EqualFold(protocols[0], "h2c"):
		return nil // a server may pass over the offer, as the apiserver does
	case len(protocols) > 1 || !known:
		return wire.Refuse(http.StatusBadRequest, "a connection can be upgraded only to websocket or SPDY/3.1")
	case x.in.ContentLength != 0:
		return wire.Refuse(http.StatusBadRequest, "a request to upgrade cannot have a body")
	}
	x.upgrade = protocols[0]
	return nil
}

// streaming reports whether the response may stay open for as long as it likes.
func (x *exchange) streaming() bool {
	return x.request.Verb == "watch" || x.upgrade != "" || x.proxies() || x.request.RunsCommands() ||
		(x.request.Subresource == "log" && x.request.Verb == "get")
}

// recordedURI leaves out the values of parameters in which clients are known
// to put credentials, though Gatehouse never reads one from a URL.
func recordedURI(u url.URL) string {
	if u.RawQuery == "" {
		return u.EscapedPath()
	}
	pairs := strings.Split(u.RawQuery, "&")
	for i, pair := range pairs {
		switch key, _, _ := strings.Cut(pair, "="); strings.ToLower(key) {
		case "access_token", "id_token", "refresh_token", "token", "client_secret", "password", "authorization":
			pairs[i] = key + "=redacted"
		}
	}
	return u.EscapedPath() + "?" + strings.Join(pairs, "&")
}
