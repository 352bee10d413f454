package login

import (
	"encoding/json"
	"encoding/pem"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"gatehouse.dev/gatehouse/internal/client"
	"gatehouse.dev/gatehouse/internal/testkit/authtest"
)

// loginTo signs in with a password, and returns options without a CA and what the kubeconfig got.
func (f *fake) loginTo(path, roots string) (Options, *clientcmdapi.Cluster, *clientcmdapi.ExecConfig) {
	options := f.options(Method{User: "alice", PasswordFile: f.write("password", "secret")})
	options.Trust.CAFile = f.write("bundle.crt", roots)
	result, err := Login(f.t.Context(), options, Destination{Kubeconfig: path})
	check(f.t, err)
	check(f.t, os.Remove(options.Trust.CAFile))
	options.Trust = client.Trust{}
	f.t.Setenv(cacheVariable, f.t.TempDir()) // so that the token must be got again

	config, err := clientcmd.LoadFromFile(result.Destination.Kubeconfig)
	check(f.t, err)
	entry := config.Contexts[config.CurrentContext]
	return options, config.Clusters[entry.Cluster], config.AuthInfos[entry.AuthInfo].Exec
}

func TestRenewalNeedsNoClusterInfoFromTheClient(t *testing.T) {
	for _, info := range []string{"", `{"spec": {"interactive": false}}`} {
		f := newFake(t)
		options, _, plugin := f.loginTo(filepath.Join(f.home, "elsewhere"), string(f.roots))
		for _, variable := range plugin.Env {
			t.Setenv(variable.Name, variable.Value)
		}
		t.Setenv("KUBERNETES_EXEC_INFO", info)
		_, err := Credential(t.Context(), options)
		check(t, err)
	}
}

// An earlier version's kubeconfig records nothing, and a person sets no variable.
func TestRenewalFindsTheCAInTheDefaultKubeconfig(t *testing.T) {
	f := newFake(t)
	options, _, _ := f.loginTo("", string(f.roots))
	_, err := Credential(t.Context(), options)
	check(t, err)
}

func TestRecordedCAServesNoOtherServer(t *testing.T) {
	f := newFake(t)
	options, _, plugin := f.loginTo(filepath.Join(f.home, "elsewhere"), string(f.roots))
	for _, variable := range plugin.Env {
		t.Setenv(variable.Name, variable.Value)
	}
	options.URL = newFake(t).URL // which has the same certificate
	_, err := Credential(t.Context(), options)
	wantError(t, err, "unknown authority")
}

func TestLoginTakesTheBundlesThatKubectlTakes(t *testing.T) {
	unparsable := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: authtest.NegativeSerial()})
	var large strings.Builder
	for i := 0; large.Len() < 200<<10; i++ {
		large.WriteString(authtest.PEM(authtest.NewCA(fmt.Sprint("root ", i)).Certificate))
	}
	for name, others := range map[string]string{"a negative serial": string(unparsable), "a system's whole bundle": large.String()} {
		t.Run(name, func(t *testing.T) {
			f := newFake(t)
			options, cluster, _ := f.loginTo("", others+string(f.roots))
			info, err := json.Marshal(map[string][]byte{"certificate-authority-data": cluster.CertificateAuthorityData})
			check(t, err)
			if len(info) > 128<<10 {
				t.Errorf("kubectl would put %d bytes in one variable, and Linux would not start the plugin", len(info))
			}
			_, err = Credential(t.Context(), options)
			check(t, err)
		})
	}
}
