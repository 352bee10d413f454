package server_test

import (
	"encoding/json"
	"net/http"
	"strings"

	"gatehouse.dev/gatehouse/internal/protocol"
	"gatehouse.dev/gatehouse/internal/testkit/authtest"
)

func accessSettings() []setting {
	const terms, approver = "Tenant.members.onRequest.", "{source: corp, user: lena}"
	const approved, hidden = `"status":"approved"`, "has no request"
	lars := approval(request{user: "lars", claims: authtest.Claims{"groups": "leads", "role": "lead"}})
	return []setting{
		{terms + "maxDuration", "maxDuration: 4h", "maxDuration: 5m", askForAnHour, "pending", "at most 5m"},
		{terms + "selfApprove", "maxDuration: 4h", "maxDuration: 4h, selfApprove: true", approval(request{user: "olga"}), "its own", approved},
		{terms + "approvers.source", approver, "{source: static, user: lena}", approval(request{user: "lena"}), approved, hidden},
		{terms + "approvers.user", approver, "{source: corp, user: lars}", lars, hidden, approved},
		{terms + "approvers.group", approver, "{source: corp, group: leads}", lars, hidden, approved},
		{terms + "approvers.claims", approver, "{source: corp, claims: {role: lead}}", lars, hidden, approved},
		{terms + "approvers.everyone", approver, "{source: corp, everyone: true}", lars, hidden, approved},
		{"Gateway.accessRequests.expireAfter", "  streamGrace:", "  accessRequests: {expireAfter: 1ns}\n  streamGrace:", approval(request{user: "lena"}), approved, "has expired"},
		{"Gateway.accessRequests.webhook.url", "  streamGrace:", "  accessRequests: {webhook: {url: \"http://localhost\"}}\n  streamGrace:", withCluster("alpha"), "it loads", "uses http"},
	}
}

func askForAnHour(s *site) string {
	const body = `{"tenant": "team-a", "profile": "reader", "seconds": 3600, "reason": "why"}`
	return request{user: "olga", method: http.MethodPost, path: protocol.AccessRequestPath, body: body}.send(s)
}

// approval has a caller approve a new request.
func approval(by request) probe {
	return func(s *site) string {
		asked := askForAnHour(s)
		var made protocol.AccessRequest
		if json.Unmarshal([]byte(strings.TrimPrefix(asked, served)), &made) != nil {
			return asked
		}
		by := by
		by.method, by.path, by.body = http.MethodPost, protocol.AccessApprovePath, `{"id": "`+made.ID+`"}`
		return by.send(s)
	}
}
