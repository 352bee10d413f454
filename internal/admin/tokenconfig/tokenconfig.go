// Package tokenconfig writes a kubeconfig that holds a token, for people and
// jobs without Gatehouse's binary. It guarantees that it replaces no file but one
// of its own, and that the file is private and never skips verification.
package tokenconfig

import (
	"bytes"
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	certutil "k8s.io/client-go/util/cert"

	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/files/atomicfile"
	"gatehouse.dev/gatehouse/internal/files/pemfile"
	"gatehouse.dev/gatehouse/internal/kube/kubeconfig"
	"gatehouse.dev/gatehouse/internal/protocol"
	"gatehouse.dev/gatehouse/internal/state"
	"gatehouse.dev/gatehouse/internal/state/keyring"
)

// heading marks a file as this package's.
const heading = "# From `gatehouse token create`. It holds a token, so keep it private.\n"

// Kubeconfig is one user's way to one Gatehouse.
type Kubeconfig struct {
	Server string
	// Roots are PEM, or nil for the system's.
	Roots       []byte
	User, Token string
	// Contexts has the current one first.
	Contexts []Context
}

// Context is one cluster's. Cluster is empty for the management cluster.
type Context struct{ Cluster, Namespace string }

// Encode returns the file's text.
func (k Kubeconfig) Encode() ([]byte, error) {
	host := strings.TrimPrefix(k.Server, "https://")
	user, file := k.User+"@"+host, clientcmdapi.NewConfig()
	file.AuthInfos[user] = &clientcmdapi.AuthInfo{Token: k.Token}
	for _, c := range k.Contexts {
		name, cluster := contextName(user, c.Cluster), protocol.ClusterURL(host, c.Cluster)
		file.Clusters[cluster] = &clientcmdapi.Cluster{Server: protocol.ClusterURL(k.Server, c.Cluster), CertificateAuthorityData: k.Roots}
		file.Contexts[name] = &clientcmdapi.Context{Cluster: cluster, AuthInfo: user, Namespace: c.Namespace}
		file.CurrentContext = cmp.Or(file.CurrentContext, name)
	}
	text, err := clientcmd.Write(*file)
	return append([]byte(heading), text...), err
}

func contextName(user, cluster string) string {
	if cluster == "" {
		return user
	}
	return user + "/" + cluster
}

// CheckPath fails unless path is free, or holds an earlier kubeconfig from
// here, and can be written. To other commands --kubeconfig is an administrator's file.
func CheckPath(path string) error {
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return err
	case !info.Mode().IsRegular():
		return fmt.Errorf("%s is not a regular file; name another, or - for standard output", path)
	case info.Size() > 0 && !isOwn(path):
		return fmt.Errorf("%s exists, and is not from `gatehouse token create`; here --kubeconfig names the file to write, so name a new one", path)
	}
	probe, err := os.CreateTemp(filepath.Dir(path), ".gatehouse-probe-")
	if err != nil {
		return fmt.Errorf("%s cannot be written: %w", path, errors.Unwrap(err))
	}
	return errors.Join(probe.Close(), os.Remove(probe.Name()))
}

// isOwn is false once somebody has added to the file.
func isOwn(path string) bool {
	text, err := os.ReadFile(path)
	if err != nil || !bytes.HasPrefix(text, []byte(heading)) {
		return false
	}
	file, err := kubeconfig.Load(path)
	if err != nil || len(file.AuthInfos) != 1 || len(file.Clusters) != len(file.Contexts) {
		return false
	}
	for name, context := range file.Contexts {
		_, cluster := protocol.SplitClusterURL("https://" + context.Cluster)
		if len(file.Contexts) > 1 && name != contextName(context.AuthInfo, cluster) {
			return false
		}
	}
	return len(file.Contexts) > 0
}

// Write replaces the file at a path that has passed CheckPath. In a directory
// such as /tmp anybody may have put a file or a link there, so the token then
// goes neither to that file's owner nor through that link.
func Write(path string, text []byte) error {
	parent, err := os.Stat(filepath.Dir(path))
	if err != nil {
		return err
	}
	const writableByAll = 0o002
	if parent.Mode()&writableByAll == 0 {
		return atomicfile.Write(path, text, 0o600)
	}
	dir, err := atomicfile.OpenDir(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.Write(filepath.Base(path), text, 0o600)
}

// Roots returns the CA behind the Gateway's certificate, or nil if that is one
// of the system's. It warns where it cannot tell.
func Roots(ctx context.Context, spec config.GatewaySpec, store state.Marked, warn func(string)) ([]byte, error) {
	const remedy = ", so the kubeconfig relies on the system's CAs; if those do not do, give --ca-file"
	switch {
	case spec.OwnCA():
		if err := store.Verify(ctx); err != nil {
			return nil, err
		}
		ring, err := keyring.Open(ctx, store, keyring.ServingCA)
		if err != nil {
			return nil, err
		}
		return ring.PEM(), nil
	case spec.TLS.ACME != nil:
		if spec.TLS.ACME.CAFile != "" {
			warn("the root of a private ACME CA's certificates is not known here" + remedy)
		}
		return nil, nil
	}
	root, known := rootOf(spec.TLS.CertFile)
	if !known {
		warn("the CA of tls.certFile is neither in that file nor in a ca.crt beside it" + remedy)
	}
	if root == nil {
		return nil, nil
	}
	return certutil.EncodeCertificates(root)
}

// rootOf returns the private root of a certificate's file: from the file itself,
// or from the ca.crt that cert-manager puts beside it. A public one is nil, and known.
func rootOf(certFile string) (root *x509.Certificate, known bool) {
	chain := certificatesIn(certFile)
	if len(chain) == 0 {
		return nil, false
	}
	options := x509.VerifyOptions{Intermediates: x509.NewCertPool()}
	for _, certificate := range chain[1:] {
		options.Intermediates.AddCert(certificate)
	}
	if _, err := chain[0].Verify(options); err == nil {
		return nil, true
	}
	options.Roots = x509.NewCertPool()
	for _, certificate := range certificatesIn(filepath.Join(filepath.Dir(certFile), "ca.crt")) {
		options.Roots.AddCert(certificate)
	}
	if last := chain[len(chain)-1]; bytes.Equal(last.RawIssuer, last.RawSubject) {
		options.Roots.AddCert(last)
	}
	paths, err := chain[0].Verify(options)
	if err != nil {
		return nil, false
	}
	return paths[0][len(paths[0])-1], true
}

func certificatesIn(path string) []*x509.Certificate {
	plain, err := pemfile.Read(path)
	if err != nil {
		return nil
	}
	certificates, _ := pemfile.Certificates(plain)
	return certificates
}
