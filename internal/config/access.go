package config

import (
	"slices"
	"time"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/document"
	"gatehouse.dev/gatehouse/internal/httpsurl"
)

// AccessRequests is how requests for the members with onRequest are handled.
type AccessRequests struct {
	Position document.Position `yaml:"-"`
	// ExpireAfter is how long a request waits for an answer. The default is 1h.
	ExpireAfter time.Duration `yaml:"expireAfter"`
	// Webhook is told of each request and each answer, in a form that Slack accepts.
	Webhook *Webhook `yaml:"webhook"`
}

// Webhook is an HTTPS address that takes messages.
type Webhook struct {
	Position document.Position `yaml:"-"`
	// URL is the https:// address.
	URL string `yaml:"url"`
	// URLFile holds the address, in place of url. Slack's is a secret.
	URLFile string `yaml:"urlFile"`
	// CAFile holds the roots to verify it with. The default is the system's.
	CAFile string `yaml:"caFile"`
}

func (c *checker) accessRequests(a *AccessRequests) {
	positive(c, a.Position, "expireAfter", &a.ExpireAfter, time.Hour)
	hook := a.Webhook
	if hook == nil {
		return
	}
	if (hook.URL == "") == (hook.URLFile == "") {
		c.Addf(hook.Position, "the webhook needs either url or urlFile")
	}
	if _, err := httpsurl.Parse(hook.URL); hook.URL != "" && err != nil {
		c.Addf(hook.Position.At("url"), "the webhook's url %v", err)
	}
	c.path(hook.Position, &hook.URLFile)
	c.path(hook.Position, &hook.CAFile)
}

// approversOf returns the approvers of a member, if it is on request.
func approversOf(member authz.Member) []authz.Approver {
	if member.OnRequest == nil {
		return nil
	}
	return member.OnRequest.Approvers
}

func checkApprovers(member authz.Member, sources []string, problems *document.Problems) {
	for _, approver := range approversOf(member) {
		if approver.Source != "" && !slices.Contains(sources, approver.Source) {
			problems.Addf(approver.Position.At("source"), "the Gateway has no source named %q; %s", approver.Source, document.Suggest(approver.Source, sources))
		}
	}
}

// unmatchedApprovers warns of approvers that ask for what their source never gives.
func (s GatewaySpec) unmatchedApprovers(member authz.Member) (warnings []string) {
	for _, a := range approversOf(member) {
		if why := s.neverGives(authz.Member{Source: a.Source, Group: a.Group, Claims: a.Claims}); why != "" {
			warnings = append(warnings, document.Problem{Position: a.Position, Message: "the approver matches nobody: " + why}.Error())
		}
	}
	return warnings
}
