package proxy

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strings"

	"gatehouse.dev/gatehouse/internal/kube/meter"
	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

// client-go joins what discovery says to the server's path, and resolves the
// dots. A group named .., or a schema at ../beta/api, would take the caller's
// token to another cluster. So a workload cluster's discovery is read before it is relayed.

// schemaIndexPath lists the URLs of the OpenAPI documents.
const schemaIndexPath = "/openapi/v3"

var errLeadsElsewhere = errors.New("its discovery names a path that could lead out of the cluster")

// discoversCluster reports whether a client will make paths of a workload cluster's answer.
func (r *request) discoversCluster() bool {
	if r.cluster == "" || r.isResource || r.in.Method != http.MethodGet {
		return false
	}
	first, _, _ := strings.Cut(r.url.Path[1:], "/")
	return first == "api" || first == "apis" || strings.TrimSuffix(r.url.Path, "/") == schemaIndexPath
}

// askForPlainJSON leaves a request only the form that vetDiscovery reads.
func askForPlainJSON(header http.Header) {
	header.Set("Accept", cmp.Or(wire.Accepting(strings.Join(header["Accept"], ","), wire.JSON), wire.JSON))
	header.Del("Accept-Encoding")
}

// vetDiscovery reads a successful answer whole, and puts it back if it is harmless.
func (b *backend) vetDiscovery(response *http.Response) error {
	if response.Header["Location"] != nil {
		return errors.New("it redirects discovery") // to where it would not be read
	}
	if response.StatusCode/100 != 2 {
		return nil
	}
	b.answers.Watch(response, meter.Objects())
	document, err := io.ReadAll(response.Body)
	if err != nil {
		return err
	}
	if response.Header["Content-Encoding"] != nil || !json.Valid(document) {
		return errors.New("its discovery is not plain JSON")
	}
	if leadsElsewhere(document) {
		return errLeadsElsewhere
	}
	response.Header.Set("Content-Type", cmp.Or(wire.Accepting(response.Header.Get("Content-Type"), wire.JSON), wire.JSON))
	response.Body = struct {
		io.Reader
		io.Closer
	}{bytes.NewReader(document), response.Body}
	return nil
}

// leadsElsewhere judges the text of valid JSON, since decoders differ on a key's
// case and on repeated keys. No honest name needs two dots or an escape.
func leadsElsewhere(document []byte) bool {
	if bytes.Contains(document, []byte("..")) || bytes.ContainsAny(document, `%\`) {
		return true
	}
	// Without escapes, the quotes part the text into strings and what is between them.
	var last, between []byte
	inString := false
	for part := range bytes.SplitSeq(document, []byte(`"`)) {
		if inString {
			isValue := string(bytes.TrimSpace(between)) == ":"
			if isValue && isForeignPath(last, part) {
				return true
			}
			last = part
		}
		between, inString = part, !inString
	}
	return false
}

func isForeignPath(key, value []byte) bool {
	switch {
	case bytes.EqualFold(key, []byte("serverRelativeURL")):
		// Older clients put the cluster's prefix before no other.
		return !bytes.HasPrefix(value, []byte(schemaIndexPath+"/"))
	case bytes.EqualFold(key, []byte("groupVersion")):
		// A client would look for its resources at a path that is not read here.
		return bytes.Count(value, []byte("/")) > 1
	}
	return false
}
