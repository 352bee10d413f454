package client

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"slices"
	"strings"
	"sync/atomic"

	certutil "k8s.io/client-go/util/cert"

	"gatehouse.dev/gatehouse/certs"
	"gatehouse.dev/gatehouse/internal/files/pemfile"
	"gatehouse.dev/gatehouse/internal/protocol"
)

// Keys asks whether a rotation needs anything of this client, and tells the
// server which of its CAs the client trusts. The answer names CAs only if
// Gatehouse's own verified it: another of the roots has no say over them.
func (s *Server) Keys(ctx context.Context, credential Credential, roots []byte) (*protocol.KeysResponse, error) {
	body, err := json.Marshal(protocol.KeysRequest{Trusts: OwnCAs(roots)})
	if err != nil {
		return nil, err
	}
	var byOwnCA atomic.Bool
	watched := &Server{URL: s.URL, Roots: s.Roots, transport: s.transport.Clone()}
	watched.transport.TLSClientConfig.VerifyConnection = func(state tls.ConnectionState) error {
		byOwnCA.Store(slices.ContainsFunc(state.VerifiedChains, func(chain []*x509.Certificate) bool { return isOwnCA(chain[len(chain)-1]) }))
		return nil
	}
	answer, err := call[protocol.KeysResponse](ctx, watched, credential, protocol.KeysPath, "application/json", body)
	if err == nil && !byOwnCA.Load() {
		return &protocol.KeysResponse{Renew: answer.Renew}, nil
	}
	return answer, err
}

func isOwnCA(root *x509.Certificate) bool {
	return strings.HasPrefix(root.Subject.CommonName, protocol.ServingCAPrefix)
}

// OwnCAs returns the pins of those PEM roots that are a Gatehouse's own CA.
func OwnCAs(roots []byte) (pins []string) {
	parsed, _ := pemfile.Roots(roots) // what cannot be read is no such CA
	for _, root := range parsed {
		if isOwnCA(root) {
			pins = append(pins, certs.Pin(root))
		}
	}
	return pins
}

// FollowCA returns the PEM roots to trust in place of those that verified the
// server's answer, and whether they differ. It changes them only if one of them
// is the server's own CA, and leaves those that the answer does not name.
func FollowCA(roots []byte, answer *protocol.KeysResponse) (next []byte, changed bool) {
	present, err := pemfile.Roots(roots)
	if err != nil {
		return roots, false
	}
	offered, err := pemfile.Roots([]byte(answer.ServingCA))
	if err != nil || len(offered) != 1 || !offered[0].IsCA || !isOwnCA(offered[0]) {
		return roots, false
	}
	newest, own := certs.Pin(offered[0]), OwnCAs(roots)
	hasNewest := slices.Contains(own, newest)
	if !hasNewest && !slices.Contains(own, answer.OutgoingCA) {
		return roots, false
	}
	kept := slices.DeleteFunc(slices.Clone(present), func(root *x509.Certificate) bool {
		pin := certs.Pin(root)
		return pin != newest && slices.Contains(own, pin) && slices.Contains(answer.ReplacedCAs, pin)
	})
	if hasNewest && len(kept) == len(present) {
		return roots, false
	}
	if !hasNewest {
		kept = append(offered, kept...)
	}
	next, err = certutil.EncodeCertificates(kept...)
	if err != nil {
		return roots, false
	}
	return next, true
}
