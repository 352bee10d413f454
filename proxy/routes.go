package proxy

import (
	"cmp"
	"net/http"
	"time"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/audit"
	"gatehouse.dev/gatehouse/internal/protocol"
	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

func (p *Proxy) serveOwnRoute(w *response, req *request, record *recorder) error {
	if p.routes == nil {
		return wire.Refuse(http.StatusNotFound, "this Gatehouse issues no credentials")
	}
	if req.url.Path == protocol.WellKnownPath {
		if err := record.limitAnswers(p.quotas.wellKnown, req.url.Path); err != nil {
			return err
		}
	}
	r := req.in.WithContext(audit.NewContext(req.in.Context(), &record.Record))
	r.URL = &req.url
	r.SetPathValue(protocol.ClusterValue, req.cluster)
	p.routes.ServeHTTP(w, r)
	w.WriteHeader(http.StatusOK)
	if record.Code >= http.StatusBadRequest {
		record.Refusal = truncate(cmp.Or(record.Refusal, http.StatusText(record.Code)))
	}
	return nil
}

func (p *Proxy) serveWhoAmI(w *response, req *request, record *recorder, caller *authn.Identity, policy *authz.Policy) error {
	if req.in.Method != http.MethodGet {
		return wire.Refuse(http.StatusMethodNotAllowed, "%s answers only GET", protocol.WhoAmIPath)
	}
	if err := record.limitAnswers(p.quotas.whoAmI, req.url.Path); err != nil {
		return err
	}
	policy = policy.Everywhere()
	who := protocol.WhoAmI{Source: caller.Source, User: caller.User, Groups: caller.Groups, Expires: caller.Expires, Grants: []protocol.Grant{}}
	for _, m := range policy.Memberships(caller, record.Received) {
		who.Grants = append(who.Grants, protocol.Grant{
			Cluster: m.Grant.Cluster(), Tenant: m.Grant.Tenant(), Profile: m.Grant.Profile(), Namespaces: m.Grant.Namespaces(), Expires: m.Expires, Approval: m.Approval,
		})
	}
	for _, o := range policy.OffersTo(caller, record.Received) {
		who.OnRequest = append(who.OnRequest, protocol.Offer{
			Cluster: o.Grant.Cluster(), Tenant: o.Grant.Tenant(), Profile: o.Grant.Profile(), Namespaces: o.Grant.Namespaces(), MaxSeconds: int64(o.MaxDuration / time.Second),
		})
	}
	who.Recorded = policy.Records(caller, record.Received)
	who.HelpURL = w.helpURL
	wire.WriteJSON(w, http.StatusOK, &who)
	return nil
}
