package transport

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"reflect"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clientauthv1 "k8s.io/client-go/pkg/apis/clientauthentication/v1"
	"k8s.io/client-go/rest"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"gatehouse.dev/gatehouse/internal/files/pemfile"
	"gatehouse.dev/gatehouse/internal/kube/kubeconfig"
)

const (
	pluginTimeout = time.Minute
	// pluginPause is the least time between runs after a failure or a 401.
	pluginPause = 3 * time.Second
)

// usesPlugin follows client-go, for which a static credential wins.
func usesPlugin(config *rest.Config) bool {
	return config.ExecProvider != nil && config.BearerToken == "" && len(config.CertData) == 0
}

func checkPlugin(plugin *clientcmdapi.ExecConfig) error {
	if group := clientauthv1.GroupName; plugin.APIVersion != group+"/v1" && plugin.APIVersion != group+"/v1beta1" {
		return fmt.Errorf("its exec plugin has apiVersion %q; use %s/v1", plugin.APIVersion, group)
	}
	if plugin.InteractiveMode == clientcmdapi.AlwaysExecInteractiveMode {
		return errors.New("its exec plugin needs a terminal; use one whose interactiveMode is Never or IfAvailable")
	}
	return nil
}

// pluginCache holds an exec plugin's last answer. It stands in for client-go's,
// which asks again only after expiry, while requests wait, without a time
// limit, and then cuts every connection.
type pluginCache struct {
	plugin   *clientcmdapi.ExecConfig
	status   *clientauthv1.ExecCredentialStatus
	failure  error
	ranAt    time.Time
	notAfter time.Time
	renewAt  time.Time // zero is never
}

// complete returns config with the plugin's credential, and when that expires.
func (c *pluginCache) complete(ctx context.Context, config *rest.Config, rejected bool) (*rest.Config, time.Time, error) {
	if !reflect.DeepEqual(c.plugin, config.ExecProvider) {
		*c = pluginCache{plugin: config.ExecProvider, renewAt: time.Now()}
	}
	if soon := c.ranAt.Add(pluginPause); rejected && (c.renewAt.IsZero() || soon.Before(c.renewAt)) {
		c.renewAt = soon
	}
	if !c.renewAt.IsZero() && !time.Now().Before(c.renewAt) {
		status, err := runPlugin(ctx, config)
		if ctx.Err() != nil {
			return nil, time.Time{}, ctx.Err()
		}
		c.record(status, err)
	}
	if c.failure != nil {
		return nil, time.Time{}, fmt.Errorf("upstream: exec plugin %s: %w", c.plugin.Command, c.failure)
	}
	completed := *config
	completed.BearerToken, completed.CertData, completed.KeyData = c.status.Token, []byte(c.status.ClientCertificateData), []byte(c.status.ClientKeyData)
	resolved, err := kubeconfig.Resolve(&completed)
	if err != nil {
		c.record(nil, err)
		return nil, time.Time{}, fmt.Errorf("upstream: exec plugin %s: %w", c.plugin.Command, err)
	}
	return resolved, c.notAfter, nil
}

// record plans the next run for when half of the credential's life has passed.
func (c *pluginCache) record(status *clientauthv1.ExecCredentialStatus, err error) {
	c.status, c.failure, c.ranAt = status, err, time.Now()
	c.notAfter, c.renewAt = time.Time{}, time.Time{}
	if err != nil {
		c.renewAt = c.ranAt.Add(pluginPause)
		return
	}
	if status.ExpirationTimestamp != nil {
		c.notAfter = status.ExpirationTimestamp.Time
	}
	if chain, err := pemfile.Certificates([]byte(status.ClientCertificateData)); err == nil && (c.notAfter.IsZero() || chain[0].NotAfter.Before(c.notAfter)) {
		c.notAfter = chain[0].NotAfter
	}
	if !c.notAfter.IsZero() {
		c.renewAt = c.ranAt.Add(max(c.notAfter.Sub(c.ranAt)/2, time.Second/2))
	}
}

func runPlugin(ctx context.Context, config *rest.Config) (*clientauthv1.ExecCredentialStatus, error) {
	plugin := config.ExecProvider
	info, err := pluginInfo(config)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, pluginTimeout)
	defer cancel()
	command := exec.CommandContext(ctx, plugin.Command, plugin.Args...)
	command.Env = os.Environ()
	for _, variable := range plugin.Env {
		command.Env = append(command.Env, variable.Name+"="+variable.Value)
	}
	command.Env = append(command.Env, "KUBERNETES_EXEC_INFO="+string(info))
	var output bytes.Buffer
	// What a plugin prints may hold a credential, so none of it goes into an error.
	command.Stdout, command.WaitDelay = &output, time.Second
	if err := command.Run(); err != nil && !errors.Is(err, exec.ErrWaitDelay) {
		return nil, fmt.Errorf("%w; %s", err, strings.TrimSpace("run it by hand as Gatehouse's user to see why. "+plugin.InstallHint))
	}
	var answer clientauthv1.ExecCredential // v1beta1 has the same fields
	err = json.Unmarshal(output.Bytes(), &answer)
	hasCredential := answer.Status != nil && (answer.Status.Token != "" || answer.Status.ClientCertificateData != "")
	if err != nil || answer.APIVersion != plugin.APIVersion || !hasCredential {
		return nil, fmt.Errorf("it printed no %s ExecCredential in JSON with a token or a certificate; run it by hand to see what it prints", plugin.APIVersion)
	}
	return answer.Status, nil
}

func pluginInfo(config *rest.Config) ([]byte, error) {
	info := clientauthv1.ExecCredential{TypeMeta: metav1.TypeMeta{APIVersion: config.ExecProvider.APIVersion, Kind: "ExecCredential"}}
	if config.ExecProvider.ProvideClusterInfo {
		cluster, err := rest.ConfigToExecCluster(config)
		if err != nil {
			return nil, err
		}
		info.Spec.Cluster = &clientauthv1.Cluster{
			Server:                   cluster.Server,
			TLSServerName:            cluster.TLSServerName,
			CertificateAuthorityData: cluster.CertificateAuthorityData,
			ProxyURL:                 cluster.ProxyURL,
			Config:                   runtime.RawExtension{Object: cluster.Config},
		}
	}
	return json.Marshal(info)
}
