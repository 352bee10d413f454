package testbed

import (
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// LoadAsKarmada loads a kubeconfig by the rules that karmada-agent uses: those
// meant for editing one, which leave relative paths unresolved.
func LoadAsKarmada(path string) (*rest.Config, error) {
	rules := clientcmd.NewDefaultPathOptions().LoadingRules
	rules.ExplicitPath = path
	return clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{}).ClientConfig()
}
