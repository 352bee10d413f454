package proxy

import (
	"cmp"
	"net/http"

	"gatehouse.dev/gatehouse/internal/audit"
	"gatehouse.dev/gatehouse/internal/protocol"
	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

func (x *exchange) serveOwnRoute() error {
	if x.proxy.routes == nil {
		return wire.Refuse(http.StatusNotFound, "this Gatehouse issues no credentials")
	}
	if x.url.Path == protocol.WellKnownPath {
		if err := x.limitAnswers(x.proxy.quotas.wellKnown); err != nil {
			return err
		}
	}
	r := x.in.WithContext(audit.NewContext(x.ctx, &x.record))
	r.URL = &x.url
	x.proxy.routes.ServeHTTP(x, r)
	x.WriteHeader(http.StatusOK)
	if x.record.Code >= http.StatusBadRequest {
		x.record.Refusal = truncate(cmp.Or(x.record.Refusal, http.StatusText(x.record.Code)))
	}
	return nil
}

func (x *exchange) serveWhoAmI() error {
	if x.in.Method != http.MethodGet {
		return wire.Refuse(http.StatusMethodNotAllowed, "%s answers only GET", protocol.WhoAmIPath)
	}
	if err := x.limitAnswers(x.proxy.quotas.whoAmI); err != nil {
		return err
	}
	who := protocol.WhoAmI{Source: x.caller.Source, User: x.caller.User, Groups: x.caller.Groups, Expires: x.caller.Expires, Grants: []protocol.Grant{}}
	for _, m := range x.snapshot.Policy.Memberships(x.caller, x.record.Received) {
		who.Grants = append(who.Grants, protocol.Grant{Tenant: m.Grant.Tenant(), Profile: m.Grant.Profile(), Namespaces: m.Grant.Namespaces(), Expires: m.Expires})
	}
	wire.WriteJSON(x, http.StatusOK, &who)
	return nil
}
