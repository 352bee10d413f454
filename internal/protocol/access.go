package protocol

import (
	"strings"
	"time"
)

// The routes of access on request. Any verified caller may use them, and sees
// only the requests that it made or may approve.
const (
	// AccessPath answers GET with an AccessList. The parameter id selects one request.
	AccessPath = Prefix + "access"
	// AccessRequestPath takes an AccessAsk by POST, and answers with the AccessRequest.
	AccessRequestPath = AccessPath + "/request"
	// These take an AccessAction by POST, and answer with the AccessRequest.
	AccessApprovePath = AccessPath + "/approve"
	AccessDenyPath    = AccessPath + "/deny"
	AccessEndPath     = AccessPath + "/end"
)

// AccessAsk asks for a profile in a tenant. A passthrough tenant has no profile.
type AccessAsk struct {
	Tenant  string `json:"tenant"`
	Profile string `json:"profile,omitempty"`
	Seconds int64  `json:"seconds"`
	Reason  string `json:"reason"`
}

// AccessAction approves, denies or ends a request.
type AccessAction struct {
	ID   string `json:"id"`
	Note string `json:"note,omitempty"`
}

// AccessStatus is where a request stands.
type AccessStatus string

// The statuses. Only a pending request can be answered, and only an approved one grants.
const (
	AccessPending   AccessStatus = "pending"
	AccessApproved  AccessStatus = "approved"
	AccessDenied    AccessStatus = "denied"
	AccessWithdrawn AccessStatus = "withdrawn"
	AccessExpired   AccessStatus = "expired" // without an answer
	AccessEnded     AccessStatus = "ended"   // after an approval
)

// AccessRequest is a request and what has become of it. People are SOURCE:USER.
type AccessRequest struct {
	ID        string       `json:"id"`
	Status    AccessStatus `json:"status"`
	Requester string       `json:"requester"`
	Email     string       `json:"email,omitempty"`
	// Cluster is the tenant's, or empty for the management cluster.
	Cluster string `json:"cluster,omitempty"`
	AccessAsk
	Created time.Time `json:"created"`
	// Until is when a pending request expires, or an approval ends or ended.
	Until time.Time `json:"until,omitzero"`
	// AnsweredBy and EndedBy are empty where Gatehouse acted by itself.
	AnsweredBy string `json:"answeredBy,omitempty"`
	EndedBy    string `json:"endedBy,omitempty"`
	// Note came with the answer or the end, whichever was last.
	Note string `json:"note,omitempty"`
}

// AccessList holds requests, oldest first.
type AccessList struct {
	Requests []AccessRequest `json:"requests"`
}

// Offer is a grant that a caller can ask for.
type Offer struct {
	// Cluster is empty for the management cluster.
	Cluster    string   `json:"cluster,omitempty"`
	Tenant     string   `json:"tenant"`
	Profile    string   `json:"profile,omitempty"`
	Namespaces []string `json:"namespaces"`
	MaxSeconds int64    `json:"maxSeconds"`
}

// ShortDuration writes a duration as a person would: 1h, not 1h0m0s.
func ShortDuration(d time.Duration) string {
	text := d.String()
	if strings.HasSuffix(text, "m0s") {
		text = strings.TrimSuffix(text, "0s")
	}
	if strings.HasSuffix(text, "h0m") {
		text = strings.TrimSuffix(text, "0m")
	}
	return text
}

// Duration is how long the access is to last.
func (a AccessAsk) Duration() time.Duration { return time.Duration(a.Seconds) * time.Second }

// Grant names the profile and the tenant for a person.
func (a AccessAsk) Grant() string {
	if a.Profile == "" {
		return "tenant " + a.Tenant
	}
	return a.Profile + " in tenant " + a.Tenant
}

// Grant also names a workload cluster.
func (r AccessRequest) Grant() string {
	if r.Cluster == "" {
		return r.AccessAsk.Grant()
	}
	return r.AccessAsk.Grant() + " of cluster " + r.Cluster
}
