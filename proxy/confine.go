package proxy

import (
	"fmt"
	"maps"
	"net/http"
	"strconv"
)

// All clusters share Gatehouse's origin, and perhaps a gateway in front. So only
// the headers that are about one message pass to and from a workload cluster.
// Others can carry the gateway's credentials, set cookies for the whole origin,
// or have the gateway send the request elsewhere, as X-Accel-Redirect does.

// sandbox gives a page an origin of its own, so that its scripts reach no cluster.
const sandbox = "sandbox allow-scripts allow-forms allow-popups allow-downloads"

// confined carries the requests for a workload cluster.
type confined struct{ next http.RoundTripper }

func (t confined) RoundTrip(r *http.Request) (*http.Response, error) {
	response, err := t.next.RoundTrip(r)
	if err != nil {
		return nil, err
	}
	code, header := response.StatusCode, response.Header
	if code < 100 || code > 599 {
		response.Body.Close()
		return nil, fmt.Errorf("it answered with the status %d", code)
	}
	maps.DeleteFunc(header, func(name string, _ []string) bool { return !mayLeaveCluster(name, code) })
	// HTTP/2 lets through lengths that a gateway could read otherwise than net/http does.
	_, hadLength := header["Content-Length"]
	delete(header, "Content-Length")
	if hadLength && response.ContentLength >= 0 {
		header.Set("Content-Length", strconv.FormatInt(response.ContentLength, 10))
	}
	header.Set("Content-Security-Policy", sandbox)
	header.Set("X-Content-Type-Options", "nosniff")
	return response, nil
}

func mayLeaveCluster(name string, code int) bool {
	switch name {
	case "Accept-Ranges", "Allow", "Cache-Control", "Content-Disposition", "Content-Encoding", "Content-Language", "Content-Length",
		"Content-Range", "Content-Type", "Date", "Etag", "Expires", "Last-Modified", "Retry-After", "Vary", "Warning",
		"X-Kubernetes-Pf-Flowschema-Uid", "X-Kubernetes-Pf-Prioritylevel-Uid",
		"Upgrade", "Sec-Websocket-Accept", "Sec-Websocket-Extensions", "Sec-Websocket-Protocol", "Sec-Websocket-Version",
		"X-Stream-Protocol-Version", "X-Accepted-Stream-Protocol-Versions":
		return true
	case "Location":
		return code/100 == 3 // keepRedirectLocal judges it
	}
	return false
}

// mayEnterCluster is for the caller's headers in a request for a pod or a service.
func mayEnterCluster(name string) bool {
	switch name {
	case "Accept", "Accept-Encoding", "Accept-Language", "Cache-Control", "Content-Encoding", "Content-Language", "Content-Type",
		"If-Match", "If-Modified-Since", "If-None-Match", "If-Range", "If-Unmodified-Since", "Last-Event-Id", "Origin", "Range",
		"Kubectl-Command", "Kubectl-Session", "Traceparent", "Tracestate",
		"Sec-Websocket-Extensions", "Sec-Websocket-Key", "Sec-Websocket-Version", "X-Stream-Protocol-Version":
		return true
	}
	return false
}
