package proxy

import (
	"net/http"
	"strings"

	"gatehouse.dev/gatehouse/internal/protocol"
	"gatehouse.dev/gatehouse/internal/workload"
	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

// takeCluster moves /clusters/NAME from the start of the URL to r.cluster.
func (r *request) takeCluster() error {
	rest, named := strings.CutPrefix(r.url.Path, protocol.ClustersPrefix)
	if !named {
		return nil
	}
	name, _, _ := strings.Cut(rest, "/")
	prefix := protocol.ClustersPrefix + name
	// A gateway in front may judge the path as it is spelt, so a name has one spelling.
	escaped, spelt := strings.CutPrefix(r.url.EscapedPath(), prefix)
	if !spelt || !workload.IsName(name) || (escaped != "" && escaped[0] != '/') {
		return wire.Refuse(http.StatusBadRequest, "the path names no cluster; write /clusters/NAME/api, with nothing escaped in the name")
	}
	r.cluster, r.url.Path, r.url.RawPath = name, r.url.Path[len(prefix):], escaped
	if r.url.Path == "" {
		r.url.Path = "/"
	}
	return nil
}

// publicPrefix is what stands before the paths of the request's cluster.
func (r *request) publicPrefix(pathPrefix string) string {
	if r.cluster == "" {
		return pathPrefix
	}
	return pathPrefix + protocol.ClustersPrefix + r.cluster
}
