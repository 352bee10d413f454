package checked

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"sync"
	"time"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

const (
	apiLifetime = 30 * time.Second
	// A workload cluster can claim to have any API, so only so many names of this length are kept.
	maxLocalAPIs, maxAPINameBytes = 128, 128
)

// LocalAPIs remembers which APIs one apiserver serves itself. Those honour
// dryRun; an aggregated one may ignore it and store the object. Its zero value is ready.
type LocalAPIs struct {
	mu         sync.Mutex
	localUntil map[string]time.Time
}

func (a *LocalAPIs) aggregated(ctx context.Context, send wire.Sender, as *authz.Grant, req *authz.Request) (bool, error) {
	// These two groups, which the escapes guard checks, are always Kubernetes' own.
	if req.APIGroup == "" || req.APIGroup == "rbac.authorization.k8s.io" {
		return false, nil
	}
	name := req.APIVersion + "." + req.APIGroup
	a.mu.Lock()
	until := a.localUntil[name]
	a.mu.Unlock()
	if time.Now().Before(until) {
		return false, nil
	}

	answer, err := send.Fetch(ctx, wire.Call{As: as, Lookup: true, Method: http.MethodGet, Path: "/apis/apiregistration.k8s.io/v1/apiservices/" + name, Accept: wire.JSON})
	switch {
	case err != nil:
		return false, err
	case answer.Code == http.StatusNotFound:
		return false, nil // a CRD is served a moment before it has its APIService
	case answer.Code == http.StatusForbidden:
		return false, denial{errors.New("the write has to be checked, for which the tenant's upstream identity must get apiservices; an administrator can run `gatehouse apply`")}
	case !answer.OK():
		return false, answer
	}
	var service struct {
		Spec struct {
			Service *struct{} `json:"service"`
		} `json:"spec"`
	}
	if err := json.Unmarshal(answer.Body, &service); err != nil {
		return false, wire.Unreadable(err)
	}
	if service.Spec.Service != nil {
		return true, nil
	}
	a.remember(name)
	return false, nil
}

func (a *LocalAPIs) remember(name string) {
	if len(name) > maxAPINameBytes {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.localUntil == nil || len(a.localUntil) >= maxLocalAPIs {
		a.localUntil = map[string]time.Time{}
	}
	a.localUntil[name] = time.Now().Add(apiLifetime)
}
