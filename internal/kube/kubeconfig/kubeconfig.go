package kubeconfig

import (
	"bytes"
	"errors"
	"fmt"
	"net/url"
	"os"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"gatehouse.dev/gatehouse/internal/files/pemfile"
	"gatehouse.dev/gatehouse/internal/files/textfile"
	"gatehouse.dev/gatehouse/internal/httpsurl"
)

// Load parses a kubeconfig. Relative paths stay as they are written, so that
// it can be saved again; clientcmd.ResolveLocalPaths makes them absolute. The
// error for a missing file is an fs.ErrNotExist.
func Load(path string) (*clientcmdapi.Config, error) {
	data, err := textfile.Read(path)
	if err != nil {
		return nil, fmt.Errorf("read kubeconfig: %w", err)
	}
	config, err := clientcmd.Load(data)
	if err != nil {
		return nil, fmt.Errorf("%s is not a valid kubeconfig: %s", path, explain(data, err))
	}
	for _, cluster := range config.Clusters {
		cluster.LocationOfOrigin = path
	}
	for _, user := range config.AuthInfos {
		user.LocationOfOrigin = path
	}
	for _, context := range config.Contexts {
		context.LocationOfOrigin = path
	}
	return config, nil
}

// explain turns a parser's error into a cause and a remedy.
func explain(data []byte, err error) string {
	if runtime.IsNotRegisteredError(err) {
		return "its apiVersion and kind are not v1 and Config; correct them, or name another file"
	}
	// client-go goes on to print the list of users, with their credentials.
	cause, _, _ := strings.Cut(err.Error(), " in list: ")
	for number, line := range strings.Split(string(data), "\n") {
		switch {
		case strings.HasPrefix(strings.TrimLeft(line, " "), "\t"):
			return fmt.Sprintf("%s; line %d is indented with a tab, so use spaces", cause, number+1)
		case strings.Contains(line, "\u00a0"):
			return fmt.Sprintf("%s; line %d has a no-break space, so type a plain one", cause, number+1)
		case strings.HasPrefix(line, "```"):
			return fmt.Sprintf("%s; line %d is a Markdown fence, so remove it", cause, number+1)
		}
	}
	return cause + "; correct it or write it again"
}

// RESTConfig returns the resolved connection of a kubeconfig's current context
// or, if path is empty, that of the pod's ServiceAccount.
func RESTConfig(path string) (*rest.Config, error) {
	if path == "" {
		config, err := rest.InClusterConfig()
		if errors.Is(err, rest.ErrNotInCluster) {
			return nil, errors.New("no kubeconfig is named and this is not a Kubernetes pod; name a kubeconfig")
		}
		if err != nil {
			return nil, fmt.Errorf("read the pod's ServiceAccount: %w; mount its token or name a kubeconfig", err)
		}
		return Resolve(config)
	}
	file, err := Load(path)
	if err != nil {
		return nil, err
	}
	config, err := Current(file)
	if err != nil {
		return nil, fmt.Errorf("kubeconfig %s: %w", path, err)
	}
	return config, nil
}

// Current returns the resolved connection of a loaded kubeconfig's current context.
func Current(file *clientcmdapi.Config) (*rest.Config, error) {
	file = file.DeepCopy()
	context := file.Contexts[file.CurrentContext]
	switch {
	case len(file.Contexts) == 0:
		return nil, errors.New("it is empty or has no contexts; write it again, or name another file")
	case file.CurrentContext == "":
		return nil, errors.New("it has no current-context; choose one with kubectl config use-context")
	case context == nil:
		return nil, fmt.Errorf("its current-context %q is not among its contexts; choose one with kubectl config use-context", file.CurrentContext)
	case file.Clusters[context.Cluster] == nil:
		return nil, fmt.Errorf("context %q names the cluster %q, which is not among its clusters; add it", file.CurrentContext, context.Cluster)
	case context.AuthInfo != "" && file.AuthInfos[context.AuthInfo] == nil:
		return nil, fmt.Errorf("context %q names the user %q, who is not among its users; add that user", file.CurrentContext, context.AuthInfo)
	}
	if _, err := ParseServer(file.Clusters[context.Cluster].Server); err != nil {
		return nil, err
	}
	if err := clientcmd.ResolveLocalPaths(file); err != nil {
		return nil, err
	}
	config, err := clientcmd.NewNonInteractiveClientConfig(*file, file.CurrentContext, &clientcmd.ConfigOverrides{}, nil).ClientConfig()
	if err != nil {
		return nil, err
	}
	return Resolve(config)
}

// ParseServer parses an apiserver's https:// address, which may carry a path.
func ParseServer(server string) (*url.URL, error) {
	address, err := httpsurl.ParseServer(server)
	if err != nil {
		return nil, fmt.Errorf("the server %w", err)
	}
	return address, nil
}

// Resolve checks a connection and returns a copy that holds the present
// contents of the certificate, key and token files that it names.
func Resolve(config *rest.Config) (*rest.Config, error) {
	if _, err := ParseServer(config.Host); err != nil {
		return nil, err
	}
	if config.Insecure {
		return nil, errors.New("insecure-skip-tls-verify is set; remove it and give the server's CA as certificate-authority")
	}
	resolved := *config
	for _, part := range []struct {
		key  string
		file *string
		data *[]byte
	}{
		{"certificate-authority", &resolved.CAFile, &resolved.CAData},
		{"client-certificate", &resolved.CertFile, &resolved.CertData},
		{"client-key", &resolved.KeyFile, &resolved.KeyData},
	} {
		var err error
		if len(*part.data) > 0 {
			*part.data, err = pemfile.Normalize(*part.data)
		} else if *part.file != "" {
			*part.data, err = pemfile.Read(*part.file)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", part.key, err)
		}
		*part.file = ""
	}
	if len(resolved.CAData) > 0 {
		if _, err := pemfile.Roots(resolved.CAData); err != nil {
			return nil, fmt.Errorf("certificate-authority: %w", err)
		}
	}
	if len(resolved.CertData) > 0 {
		if _, err := pemfile.KeyPair(resolved.CertData, resolved.KeyData); err != nil {
			return nil, fmt.Errorf("client-certificate: %w", err)
		}
	}
	if err := resolveToken(&resolved); err != nil {
		return nil, err
	}
	return &resolved, nil
}

func resolveToken(config *rest.Config) error {
	if path := config.BearerTokenFile; path != "" {
		saved, err := os.ReadFile(path)
		if err != nil {
			return fmt.Errorf("tokenFile: %w", err)
		}
		text, err := textfile.Normalize(saved)
		if err != nil {
			return fmt.Errorf("tokenFile %s: %w", path, err)
		}
		config.BearerToken = string(bytes.TrimSpace(text))
		if config.BearerToken == "" {
			return fmt.Errorf("tokenFile %s is empty; write the token to it", path)
		}
		// client-go reads the file again from time to time, but only as plain text.
		if config.BearerToken != string(bytes.TrimSpace(saved)) {
			config.BearerTokenFile = ""
		}
	}
	config.BearerToken = strings.TrimSpace(config.BearerToken)
	if strings.ContainsFunc(config.BearerToken, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return errors.New("the token holds a space, a line break or a character outside ASCII; copy it again, on one line")
	}
	return nil
}
