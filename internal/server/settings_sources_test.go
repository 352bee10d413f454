package server_test

import (
	"net/http"

	"gatehouse.dev/gatehouse/internal/protocol"
	"gatehouse.dev/gatehouse/internal/testkit/authtest"
	"gatehouse.dev/gatehouse/internal/testkit/servertest"
)

func sourceSettings() []setting {
	const who, source = protocol.WhoAmIPath, "Gateway.sources."
	alice := request{user: "alice", path: who, claims: authtest.Claims{"nick": "ali", "groups": "red", "roles": "blue"}}.send
	static, machine := request{path: who, header: bearer("a-static-token")}.send, request{path: who, certificate: "node"}.send
	vouched := request{path: who, certificate: "edge", header: http.Header{"X-Remote-User": {"erin"}}}.send
	logins, pod := get("", protocol.WellKnownPath), request{path: who, header: bearer(servertest.PodToken)}.send
	return []setting{
		{source + "name", "name: machines", "name: nodes", machine, `"source":"machines"`, `"source":"nodes"`},
		{source + "oidc.issuer", "$ISSUER", "$ISSUER/other", alice, served, "no source"},
		{source + "oidc.discoveryURL", "keyRefresh: 1h", "keyRefresh: 1h\n        discoveryURL: $ISSUER/nothing", alice, served, "cannot be fetched"},
		{source + "oidc.audiences", "[gatehouse, other]", "[other]", alice, served, "the token's audience"},
		{source + "oidc.caFile", "issuer.crt", "other.crt", alice, served, "cannot be fetched"},
		{source + "oidc.usernameClaim", "usernameClaim: sub", "usernameClaim: nick", alice, `"user":"alice"`, `"user":"ali"`},
		{source + "oidc.groupsClaim", "groupsClaim: groups", "groupsClaim: roles", alice, `["red"]`, `["blue"]`},
		{source + "oidc.requiredClaims", "hd: example.com", "hd: example.org", alice, served, "requires the claim hd"},
		{source + "oidc.keyRefresh", "keyRefresh: 1h", "keyRefresh: 10ms", keyFetches, "false", "true"},
		{source + "oidc.login.clientID", "clientID: first", "clientID: second", logins, `"clientID":"first"`, `"clientID":"second"`},
		{source + "oidc.login.clientSecret", "clientSecret: first", "clientSecret: second", logins, `"clientSecret":"first"`, `"clientSecret":"second"`},
		{source + "oidc.login.scopes", "[openid]", "[openid, email]", logins, `["openid"]`, `["openid","email"]`},
		{source + "oidc.login.parameters", "prompt: login", "prompt: consent", logins, `{"prompt":"login"}`, `{"prompt":"consent"}`},
		{source + "oidc.login.redirectURL", "localhost:8000", "localhost:18000", logins, "localhost:8000", "localhost:18000"},
		{source + "tokenFile.path", "first.csv", "second.csv", static, `"user":"first"`, `"user":"second"`},
		{source + "clientCert.caFile", "clientCert: {caFile: ca.crt", "clientCert: {caFile: other.crt", machine, served, "no valid chain"},
		{source + "htpasswd.path", "first.htpasswd", "second.htpasswd", password, served, "password is wrong"},
		{source + "htpasswd.until", "2999-01-01", "2001-01-01", password, served, "stopped accepting passwords"},
		{source + "gateway.caFile", "gateway: {caFile: ca.crt", "gateway: {caFile: other.crt", vouched, `"user":"erin"`, "no valid chain"},
		{source + "gateway.allowedNames", "[edge]", "[other]", vouched, `"user":"erin"`, `"source":"machines"`},
		{source + "serviceAccounts.audiences", "{audiences: [gatehouse]}", "{audiences: [other]}", pod, served, unknown},
	}
}
