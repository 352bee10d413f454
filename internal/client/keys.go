package client

import (
	"context"
	"crypto/x509"
	"encoding/json"
	"slices"
	"strings"

	certutil "k8s.io/client-go/util/cert"

	"gatehouse.dev/gatehouse/certs"
	"gatehouse.dev/gatehouse/internal/files/pemfile"
	"gatehouse.dev/gatehouse/internal/protocol"
)

// Keys asks whether a rotation needs anything of this client, and tells the
// server which of its CAs the client trusts.
func (s *Server) Keys(ctx context.Context, credential Credential, roots []byte) (*protocol.KeysResponse, error) {
	body, err := json.Marshal(protocol.KeysRequest{Trusts: OwnCAs(roots)})
	if err != nil {
		return nil, err
	}
	return call[protocol.KeysResponse](ctx, s, credential, protocol.KeysPath, "application/json", body)
}

// OwnCAs returns the pins of those PEM roots that are a Gatehouse's own CA.
func OwnCAs(roots []byte) (pins []string) {
	parsed, _ := pemfile.Roots(roots) // what cannot be read is no such CA
	for _, root := range parsed {
		if strings.HasPrefix(root.Subject.CommonName, protocol.ServingCAPrefix) {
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
	if err != nil || len(offered) != 1 || !offered[0].IsCA {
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
