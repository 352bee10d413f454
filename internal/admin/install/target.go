package install

import (
	"bytes"
	"context"
	"crypto/x509"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	flowcontrolv1 "k8s.io/api/flowcontrol/v1"
	"k8s.io/client-go/rest"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/files/pemfile"
	"gatehouse.dev/gatehouse/internal/kube"
	"gatehouse.dev/gatehouse/internal/kube/kubeconfig"
	"gatehouse.dev/gatehouse/internal/kube/manifest"
)

// probeTimeout is short, since an administrator's machine often has no route
// to the address that Gatehouse uses.
const probeTimeout = 5 * time.Second

// Target is the cluster that a configuration's upstream names.
type Target struct {
	// connection is nil if no kubeconfig is at hand, as for Gatehouse in a pod.
	connection *rest.Config
}

// TargetOf reads upstream.kubeconfig, with or without a usable credential.
func TargetOf(settings config.Upstream) Target {
	if settings.Kubeconfig == "" {
		return Target{}
	}
	file, err := kubeconfig.Load(settings.Kubeconfig)
	if err != nil {
		return Target{}
	}
	for _, user := range file.AuthInfos {
		user.Exec = nil // Gatehouse's plugin must not run with an administrator's rights
	}
	connection, err := kubeconfig.Current(file)
	if err != nil {
		for name := range file.AuthInfos {
			file.AuthInfos[name] = clientcmdapi.NewAuthInfo()
		}
		connection, err = kubeconfig.Current(file)
	}
	if err != nil {
		return Target{}
	}
	if len(settings.Servers) > 0 {
		connection.Host = settings.Servers[0]
	}
	return Target{connection}
}

// Host is the target's address, or empty if that is not known.
func (t Target) Host() string {
	if t.connection == nil {
		return ""
	}
	return t.connection.Host
}

// Resembles reports whether a connection has the target's address or one of
// its CAs. Any connection resembles a target that is not known.
func (t Target) Resembles(other *rest.Config) bool {
	return t.connection == nil || t.connection.Host == other.Host || t.sharesCA(other)
}

func (t Target) sharesCA(other *rest.Config) bool {
	ours, _ := pemfile.Roots(t.connection.CAData) // without any, nothing is shared
	theirs, _ := pemfile.Roots(other.CAData)
	return slices.ContainsFunc(ours, func(ca *x509.Certificate) bool { return slices.ContainsFunc(theirs, ca.Equal) })
}

// Match is what is known of whether two connections reach one cluster.
type Match int

// The matches.
const (
	// Different is proved by the apiservers' answers.
	Different Match = iota
	// NoSharedCA means that the target did not answer, and has other CAs.
	NoSharedCA
	// Unproved means that nothing speaks against it.
	Unproved
	// Same is proved by the apiservers' answers, or by one address and one trust.
	Same
)

// Match compares the target with an administrator's connection. Neither an
// address nor a CA settles it: a cluster can have several of each, and two
// clusters can share either. But an apiserver labels every answer, a refusal
// too, with the UID of one of its FlowSchemas, which an administrator can list.
func (t Target) Match(ctx context.Context, admin *rest.Config, client *kube.Client) (Match, error) {
	if t.connection == nil {
		return Unproved, nil
	}
	if t.connection.Host == admin.Host && bytes.Equal(t.connection.CAData, admin.CAData) {
		return Same, nil
	}
	uid := t.flowSchemaUID(ctx)
	if uid == "" && t.sharesCA(admin) {
		return Unproved, nil
	}
	if uid == "" {
		return NoSharedCA, nil
	}
	schemas, err := manifest.List(ctx, client, "", flowAPI+"/flowschemas")
	if err != nil {
		return Different, fmt.Errorf("tell which cluster this is: %w", err)
	}
	for _, schema := range schemas {
		if string(schema.GetUID()) == uid {
			return Same, nil
		}
	}
	return Different, nil
}

// flowSchemaUID is empty if the target cannot be asked, or does not say.
func (t Target) flowSchemaUID(ctx context.Context) string {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	header, err := VersionHeader(ctx, t.connection)
	if err != nil {
		return ""
	}
	return header.Get(flowcontrolv1.ResponseHeaderMatchedFlowSchemaUID)
}

// VersionHeader returns the header of an apiserver's answer for /version,
// whatever its status.
func VersionHeader(ctx context.Context, connection *rest.Config) (http.Header, error) {
	transport, err := rest.TransportFor(connection)
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, strings.TrimSuffix(connection.Host, "/")+"/version", nil)
	if err != nil {
		return nil, err
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	return response.Header, response.Body.Close()
}
