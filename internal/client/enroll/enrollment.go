package enroll

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"path/filepath"
	"time"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	certutil "k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	"gatehouse.dev/gatehouse/internal/client"
	"gatehouse.dev/gatehouse/internal/protocol"
)

// The files of a directory, which are also the keys of a Secret.
const (
	// KubeconfigFile is what the enrolled program reads.
	KubeconfigFile  = "kubeconfig"
	recordFile      = "enrollment.json"
	certificateFile = "client.pem"
	tokenFile       = "token"
	rootsFile       = "server-ca.pem"
)

const formatVersion = 1

// Enrollment is all that a restart needs. The other files derive from it.
type Enrollment struct {
	Version int    `json:"version"`
	Server  string `json:"server"`
	Roots   string `json:"roots,omitempty"`
	// RootsInFile has the kubeconfig name a file for the roots, which recent
	// versions of client-go read again. Otherwise it holds them.
	RootsInFile bool `json:"rootsInFile,omitempty"`
	// ReplacedCAs are the pins of the roots that rotations have taken out, or will.
	ReplacedCAs []string `json:"replacedCAs,omitempty"`
	// ServerRotates says that the server has protocol.KeysPath.
	ServerRotates bool   `json:"serverRotates,omitempty"`
	User          string `json:"user"`
	// Namespace is the kubeconfig's default.
	Namespace string `json:"namespace,omitempty"`
	// MountPath is where the program finds the files, if the user said so.
	MountPath string `json:"mountPath,omitempty"`
	// InPlace means that it otherwise finds them in the store's own directory.
	// With neither, the kubeconfig names them relative to itself.
	InPlace bool `json:"inPlace,omitempty"`
	// Key lasts as long as the enrollment. client-go reads the certificate and
	// the key one after the other, even from one file, so a renewal that
	// changed the key could be seen half done.
	Key         string `json:"key,omitempty"`
	Certificate string `json:"certificate,omitempty"`
	Token       string `json:"token,omitempty"`
	// Issued is by this machine's clock, and Expires by the server's.
	Issued  time.Time `json:"issued"`
	Expires time.Time `json:"expires"`
	// JoinDigest tells the spent join token, which a restart is often given
	// again, from a new one.
	JoinDigest string `json:"joinDigest"`
}

type file struct {
	name string
	data []byte
}

func parseEnrollment(data []byte) (*Enrollment, error) {
	var stored Enrollment
	err := json.Unmarshal(data, &stored)
	if stored.Version > formatVersion {
		return nil, fmt.Errorf("%s was written by a newer gatehouse; upgrade this one", recordFile)
	}
	if err == nil {
		_, err = stored.credential()
	}
	if err != nil || stored.Version != formatVersion {
		return nil, fmt.Errorf("%s is damaged; remove it and the files beside it, and enroll with a new join token", recordFile)
	}
	return &stored, nil
}

// files lists what to store, in an order that a crash may cut short anywhere.
// The store's directory is absolute, or empty if the store is not one.
func (e *Enrollment) files(storeDir string) ([]file, error) {
	record, err := json.MarshalIndent(e, "", "  ")
	if err != nil {
		return nil, err
	}
	// client-go reloads a credential only if the kubeconfig names its file.
	secret, user := file{tokenFile, []byte(e.Token)}, &clientcmdapi.AuthInfo{TokenFile: e.pathOf(tokenFile, storeDir)}
	if e.Key != "" {
		pair := e.pathOf(certificateFile, storeDir)
		secret = file{certificateFile, []byte(e.Certificate + "\n" + e.Key)}
		user = &clientcmdapi.AuthInfo{ClientCertificate: pair, ClientKey: pair}
	}
	files := []file{{recordFile, record}, secret}
	cluster := &clientcmdapi.Cluster{Server: e.Server, CertificateAuthorityData: []byte(e.Roots)}
	if e.RootsInFile {
		files = append(files, file{rootsFile, []byte(e.Roots)})
		cluster = &clientcmdapi.Cluster{Server: e.Server, CertificateAuthority: e.pathOf(rootsFile, storeDir)}
	}
	const name = "gatehouse"
	kubeconfig, err := clientcmd.Write(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: cluster},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: user},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name, Namespace: e.Namespace}},
		CurrentContext: name,
	})
	if err != nil {
		return nil, fmt.Errorf("encode the kubeconfig: %w", err)
	}
	return append(files, file{KubeconfigFile, kubeconfig}), nil
}

// pathOf is how the kubeconfig names a file. kubectl resolves a relative path
// against the kubeconfig, but Karmada and others against their working directory.
func (e *Enrollment) pathOf(name, storeDir string) string {
	switch {
	case e.MountPath != "":
		// The program may run on another system, so this one's separator is not used.
		return path.Join(e.MountPath, name)
	case e.InPlace:
		return filepath.Join(storeDir, name)
	}
	return name
}

func (e *Enrollment) credential() (client.Credential, error) {
	if e.Key == "" {
		token, err := client.ParseToken(e.Token)
		return client.Bearer(token), err
	}
	pair, err := tls.X509KeyPair([]byte(e.Certificate), []byte(e.Key))
	return client.Credential{Certificate: &pair}, err
}

func (e *Enrollment) request() (protocol.EnrollRequest, error) {
	if e.Key == "" {
		return protocol.EnrollRequest{}, nil
	}
	key, err := keyutil.ParsePrivateKeyPEM([]byte(e.Key))
	if err != nil {
		return protocol.EnrollRequest{}, fmt.Errorf("read the enrollment's key: %w", err)
	}
	// The server takes the name from the credential, never from the request.
	csr, err := certutil.MakeCSRFromTemplate(key, &x509.CertificateRequest{})
	if err != nil {
		return protocol.EnrollRequest{}, fmt.Errorf("make a certificate request: %w", err)
	}
	return protocol.EnrollRequest{CSR: string(csr)}, nil
}

// with returns the enrollment with a newly issued credential, if it is usable.
func (e *Enrollment) with(answer *protocol.EnrollResponse) (*Enrollment, error) {
	next := *e
	next.User, next.Certificate, next.Token = answer.User, answer.Certificate, answer.Token
	next.Issued, next.Expires = time.Now().UTC(), answer.Expires
	next.ServerRotates = answer.Rotates
	if _, err := next.credential(); err != nil {
		return nil, fmt.Errorf("the server sent an unusable credential: %w", err)
	}
	if next.Expires.IsZero() {
		return nil, errors.New("the server sent a credential without an expiry")
	}
	return &next, nil
}

func (e *Enrollment) lifetime() time.Duration { return e.Expires.Sub(e.Issued) }

func (e *Enrollment) expired() bool { return !time.Now().Before(e.Expires) }
