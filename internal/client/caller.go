package client

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"gatehouse.dev/gatehouse/internal/kube/kubeconfig"
	"gatehouse.dev/gatehouse/internal/protocol"
)

// maxListBytes has room for the requests of five tenants that are at their
// bound, if all their text is of the kind that JSON makes longest.
const maxListBytes = 256 << 20

// Caller reaches Gatehouse as kubectl does, with whatever credential a kubeconfig has.
type Caller struct {
	url    string
	client *http.Client
}

// NewCaller reads a kubeconfig, and contacts nobody. An empty path means
// kubectl's own files, and an empty context the current one.
func NewCaller(path, context string) (*Caller, error) {
	file, err := mergeKubeconfigs(path)
	if err != nil {
		return nil, err
	}
	if context != "" && file.Contexts[context] == nil {
		return nil, fmt.Errorf("the kubeconfig has no context %q; it has %q", context, slices.Sorted(maps.Keys(file.Contexts)))
	}
	file.CurrentContext = cmp.Or(context, file.CurrentContext)
	config, err := kubeconfig.Current(file)
	if err != nil {
		return nil, fmt.Errorf("the kubeconfig: %w", err)
	}
	config.UserAgent = "gatehouse"
	transport, err := rest.TransportFor(config)
	if err != nil {
		return nil, fmt.Errorf("the kubeconfig: %w", err)
	}
	// No timeout here: the kubeconfig's plugin may wait for a person to sign in.
	refuseRedirect := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return &Caller{url: strings.TrimRight(config.Host, "/"), client: &http.Client{Transport: transport, CheckRedirect: refuseRedirect}}, nil
}

// mergeKubeconfigs lets the first file that has an entry win, as kubectl does.
func mergeKubeconfigs(explicit string) (*clientcmdapi.Config, error) {
	if explicit != "" {
		return kubeconfig.Load(explicit)
	}
	merged, found := clientcmdapi.NewConfig(), false
	for _, path := range slices.Backward(clientcmd.NewDefaultClientConfigLoadingRules().Precedence) {
		file, err := kubeconfig.Load(path)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return nil, err
		}
		found = true
		maps.Copy(merged.Clusters, file.Clusters)
		maps.Copy(merged.AuthInfos, file.AuthInfos)
		maps.Copy(merged.Contexts, file.Contexts)
		merged.CurrentContext = cmp.Or(file.CurrentContext, merged.CurrentContext)
	}
	if !found {
		return nil, errors.New("there is no kubeconfig; run `gatehouse login`, or give --kubeconfig")
	}
	return merged, nil
}

// WhoAmI asks who the caller is, and what it holds.
func (c *Caller) WhoAmI(ctx context.Context) (*protocol.WhoAmI, error) {
	return callAs[protocol.WhoAmI](ctx, c, http.MethodGet, protocol.WhoAmIPath, nil)
}

// AccessRequests returns the requests that the caller made or may approve.
func (c *Caller) AccessRequests(ctx context.Context) (*protocol.AccessList, error) {
	return callAs[protocol.AccessList](ctx, c, http.MethodGet, protocol.AccessPath, nil)
}

// AccessRequest returns one of them.
func (c *Caller) AccessRequest(ctx context.Context, id string) (*protocol.AccessRequest, error) {
	list, err := callAs[protocol.AccessList](ctx, c, http.MethodGet, protocol.AccessPath+"?id="+url.QueryEscape(id), nil)
	if err != nil {
		return nil, err
	}
	if len(list.Requests) != 1 {
		return nil, c.notGatehouse()
	}
	return &list.Requests[0], nil
}

// RequestAccess makes a request.
func (c *Caller) RequestAccess(ctx context.Context, ask protocol.AccessAsk) (*protocol.AccessRequest, error) {
	return postAs(ctx, c, protocol.AccessRequestPath, ask)
}

// ActOnAccess approves, denies or ends a request, as the path says.
func (c *Caller) ActOnAccess(ctx context.Context, path string, action protocol.AccessAction) (*protocol.AccessRequest, error) {
	return postAs(ctx, c, path, action)
}

func postAs[T protocol.AccessAsk | protocol.AccessAction](ctx context.Context, c *Caller, path string, message T) (*protocol.AccessRequest, error) {
	body, err := json.Marshal(message)
	if err != nil {
		return nil, err
	}
	return callAs[protocol.AccessRequest](ctx, c, http.MethodPost, path, body)
}

func callAs[T any](ctx context.Context, c *Caller, method, path string, body []byte) (*T, error) {
	request, err := http.NewRequestWithContext(ctx, method, c.url+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Accept", "application/json")
	if body != nil {
		request.Header.Set("Content-Type", "application/json")
	}
	response, err := c.client.Do(request)
	if err != nil {
		return nil, fmt.Errorf("reach Gatehouse: %w", err)
	}
	defer response.Body.Close()
	data, err := io.ReadAll(io.LimitReader(response.Body, maxListBytes))
	if err != nil {
		return nil, fmt.Errorf("read the answer of %s: %w", c.url, err)
	}
	var failure protocol.Error
	_ = json.Unmarshal(data, &failure) // only Gatehouse's own 404 has a code
	var answer T
	switch {
	case response.StatusCode == http.StatusNotFound && failure.Code == "":
		return nil, c.notGatehouse()
	case response.StatusCode != http.StatusOK:
		return nil, newRefusal(c.url, response.StatusCode, data)
	case json.Unmarshal(data, &answer) != nil:
		return nil, c.notGatehouse()
	}
	return &answer, nil
}

func (c *Caller) notGatehouse() error {
	return fmt.Errorf("%s does not answer as Gatehouse does; choose the context that `gatehouse login` wrote, with --context or --kubeconfig", c.url)
}
