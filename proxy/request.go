package proxy

import (
	"net/http"
	"net/url"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/protocol"
)

// request is what the caller asks for. After parse, only its Scope is filled in.
type request struct {
	authz.Request
	// in is the request as it arrived, and headerBytes the memory for its URL and headers.
	in          *http.Request
	headerBytes int64
	// cluster is the workload cluster that the path names, or "".
	cluster string
	// url is what goes to the apiserver, without the public path prefix and the cluster.
	url url.URL
	// recordedURI is the URL for the audit log.
	recordedURI string
	isResource  bool
	// upgrade is the protocol to switch to, or "".
	upgrade string
}

func (r *request) hasBody() bool { return r.in.ContentLength != 0 }

func (r *request) isWatch() bool { return r.Verb == "watch" }

// proxies reports whether the request is for whatever listens in a pod,
// service, node or member cluster, rather than for the apiserver.
func (r *request) proxies() bool { return r.Subresource == "proxy" }

// uploads reports whether the body is passed on as it arrives.
func (r *request) uploads() bool { return r.proxies() && r.hasBody() }

// streaming reports whether the response may stay open for as long as it likes.
func (r *request) streaming() bool {
	readsLog := r.Subresource == "log" && r.Verb == "get"
	return r.isWatch() || r.upgrade != "" || r.proxies() || r.RunsCommands() || readsLog
}

// onlyReads reports whether the request is known to change nothing.
func (r *request) onlyReads() bool {
	readMethod := r.in.Method == http.MethodGet || r.in.Method == http.MethodHead
	twoWay := r.upgrade != "" && !r.isWatch()
	return readMethod && !twoWay && !r.RunsCommands()
}

// isOwnRoute reports whether the request is for Options.Routes.
func (r *request) isOwnRoute() bool {
	path := r.url.Path
	return path == protocol.WellKnownPath || (strings.HasPrefix(path, protocol.Prefix) && path != protocol.WhoAmIPath)
}

// isSelfReview reports whether the request is `kubectl auth can-i`. The
// apiserver would answer for one tenant's RBAC, which is not what is served.
func (r *request) isSelfReview() bool {
	isReview := r.APIGroup == authorizationv1.GroupName && (r.Resource == accessReviews || r.Resource == rulesReviews)
	return isReview && r.Verb == "create" && r.Namespace == "" && r.Subresource == ""
}

// namesObjectInBody reports whether the request creates an object that its URL does not name.
func (r *request) namesObjectInBody() bool {
	return r.Verb == "create" && r.Name == "" && !r.isSelfReview()
}

// headerFieldBytes is what net/http needs for a header besides its text.
const headerFieldBytes = 100

// estimateHeaderBytes returns about how much memory the URL and the headers take.
func estimateHeaderBytes(in *http.Request) int64 {
	size := len(in.URL.Path) + len(in.URL.RawQuery)
	for key, values := range in.Header {
		for _, value := range values {
			size += len(key) + len(value) + headerFieldBytes
		}
	}
	return int64(size)
}
