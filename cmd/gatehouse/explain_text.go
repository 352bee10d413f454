package main

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"time"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/printable"
)

func printExplanation(out io.Writer, e authz.Explanation) error {
	var text strings.Builder
	line := func(label, format string, args ...any) {
		fmt.Fprintf(&text, "  %-13s %s\n", label, printable.Line(fmt.Sprintf(format, args...)))
	}
	switch e.Decision {
	case "allowed":
		fmt.Fprintf(&text, "allowed: %s\n", printable.Line(e.Caller+" may "+e.Request))
	case "unknown":
		fmt.Fprintf(&text, "unknown: %s; add --live to ask the cluster\n", printable.Line(e.Reason))
	default:
		reason := e.Reason
		if e.NearestMiss != nil {
			reason = e.Caller + " cannot " + e.Request
		}
		fmt.Fprintf(&text, "denied: %s\n", printable.Line(reason))
	}
	for _, g := range e.Grants {
		text.WriteString("\n")
		line("tenant", "%s", g.Tenant)
		line("member", "%s", g.Member)
		if g.Profile != nil {
			line("profile", "%s", g.Profile)
		}
		line("rule", "%s", g.Rule)
		for _, condition := range g.Conditions {
			line("only if", "%s", condition)
		}
		if !g.Expires.IsZero() {
			line("until", "%s", g.Expires.Format(time.RFC3339))
		}
		line("upstream", "user %s, groups %s", g.Upstream.User, cmp.Or(strings.Join(g.Upstream.Groups, ", "), "none"))
	}
	if e.RecordedBy != nil {
		line("recorded", "as the member %s", e.RecordedBy)
	}
	if len(e.Checks) > 0 || len(e.Warnings) > 0 {
		text.WriteString("\n")
	}
	for _, c := range e.Checks {
		switch {
		case c.Passed:
			line("passes", "%s", c.By)
		case c.Warns:
			line("warns", "%s: %s", c.By, c.Message)
		default:
			line("fails", "%s: %s", c.By, c.Message)
		}
	}
	for _, w := range e.Warnings {
		line("warns", "guard %q: %s", w.Guard, w.Message)
	}
	if len(e.Slices) > 0 || e.NearestMiss != nil || len(e.Owners) > 0 {
		text.WriteString("\n")
	}
	for _, s := range e.Slices {
		var parts []string
		for _, part := range [][2]string{{"namespace", s.Namespace}, {"labels", s.Labels}, {"fields", s.Fields}} {
			if part[1] != "" {
				parts = append(parts, part[0]+" "+part[1])
			}
		}
		line("slice", "%s, as tenant %s", cmp.Or(strings.Join(parts, ", "), "everything"), s.Tenant)
	}
	if e.Watch != nil {
		line("source", "%s", e.Watch.Source)
		if e.Watch.Reason != "" {
			line("because", "%s", e.Watch.Reason)
		}
	}
	if e.NearestMiss != nil {
		line("nearest miss", "%s", e.NearestMiss)
	}
	for _, o := range e.OnRequest {
		line("on request", "member %s of tenant %s, for up to %s", o.Member, o.Tenant, o.MaxDuration)
		line("approved by", "%s", strings.Join(o.Approvers, "; "))
	}
	for _, owner := range e.Owners {
		line("namespace of", "tenant %s", owner)
	}
	_, err := io.WriteString(out, text.String())
	return err
}
