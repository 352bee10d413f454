package auditlog

import (
	"net/http"
	"strconv"
	"strings"
	"time"

	jsoniter "github.com/json-iterator/go"
)

// event has the fields of an audit.k8s.io Event that a Record needs. The
// apiserver's own type would also keep the bodies, and takes longer to fill.
type event struct {
	Kind             string `json:"kind"`
	APIVersion       string `json:"apiVersion"`
	AuditID          string `json:"auditID"`
	Stage            string `json:"stage"`
	RequestURI       string `json:"requestURI"`
	Verb             string `json:"verb"`
	User             user   `json:"user"`
	ImpersonatedUser user   `json:"impersonatedUser"`
	ObjectRef        Object `json:"objectRef"`
	ResponseStatus   struct {
		Code statusCode `json:"code"`
	} `json:"responseStatus"`
	Received    string      `json:"requestReceivedTimestamp"`
	Annotations annotations `json:"annotations"`

	// Items are those of an EventList, which the apiserver sends to a webhook.
	// They are decoded one at a time.
	Items jsoniter.RawMessage `json:"items"`

	// time is Received, once it is parsed.
	time time.Time
}

// statusCode also reads 200.0 and "200", as log stores export it.
type statusCode int

func (c *statusCode) UnmarshalJSON(text []byte) error {
	if string(text) == "null" {
		return nil
	}
	code, err := strconv.Atoi(strings.TrimSuffix(strings.Trim(string(text), `"`), ".0"))
	*c = statusCode(code)
	return err
}

// parseTime reads RFC 3339, also with a space for its T or no colon in its offset.
func parseTime(text string) (time.Time, error) {
	text = strings.Replace(text, " ", "T", 1)
	parsed, err := time.Parse(time.RFC3339, text)
	if err != nil {
		return time.Parse("2006-01-02T15:04:05Z0700", text)
	}
	return parsed, nil
}

type user struct {
	Username string   `json:"username"`
	Groups   []string `json:"groups"`
}

type annotations struct {
	Decision        string `json:"authorization.k8s.io/decision"`
	Cluster         string `json:"gatehouse.dev/cluster"`
	Tenant          string `json:"gatehouse.dev/tenant"`
	Profile         string `json:"gatehouse.dev/profile"`
	Approval        string `json:"gatehouse.dev/approval"`
	Change          string `json:"gatehouse.dev/change"`
	RefusalsCounted string `json:"gatehouse.dev/refusals-counted"`
}

func (e *event) isAudit() bool { return strings.HasPrefix(e.APIVersion, "audit.k8s.io/") }

// isFinal reports whether no later stage of the request will be recorded.
func (e *event) isFinal() bool { return e.Stage != "RequestReceived" && e.Stage != "ResponseStarted" }

func (e *event) record() Record {
	r := Record{
		Time: e.time, User: e.User.Username, Groups: e.User.Groups, ImpersonatedUser: e.ImpersonatedUser.Username,
		Verb: e.Verb, URI: e.RequestURI, Object: e.ObjectRef, Code: int(e.ResponseStatus.Code),
		Decision: e.Annotations.Decision,
		Cluster:  e.Annotations.Cluster, Tenant: e.Annotations.Tenant, Profile: e.Annotations.Profile, Approval: e.Annotations.Approval,
	}

	// The apiserver copies a namespace from the body, even for a resource that has none.
	path, _, _ := strings.Cut(r.URI, "?")
	if !strings.Contains(path, "/namespaces/") {
		r.Object.Namespace = ""
	}

	// A 403 after the apiserver's own "allow" is about the object, as a full quota is.
	authorized := r.Decision == "allow" && r.Tenant == ""
	forbidden := r.Code == http.StatusForbidden && !authorized
	r.Refused = r.Decision == "forbid" || r.Code == http.StatusUnauthorized || forbidden
	return r
}
