package learn

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"gatehouse.dev/gatehouse/internal/document"
)

// Profile is a learned profile.
type Profile struct {
	// YAML is the document, with its comments.
	YAML []byte
	// Warnings point out what a person should read in it. They are safe to print.
	Warnings []string
}

// Profile covers the requests that were added.
func (l *Learner) Profile() (Profile, error) {
	switch {
	case l.requests == 0:
		return Profile{}, l.errNoRequests()
	case l.uses >= maxUses:
		return Profile{}, fmt.Errorf("%q used more than %d combinations of resource, namespace and verb, which is too many for a profile; give it a ClusterRole", l.options.User, maxUses)
	}
	rules := merge(l.buildRules())
	if len(rules) == 0 {
		return Profile{}, l.errNoRules()
	}
	trial, err := l.newTrial(rules)
	if err != nil {
		return Profile{}, err
	}
	for i := range rules {
		rules[i].blocked = trial.blocked(&rules[i])
	}

	omissions := l.omissions(trial)
	profile := Profile{YAML: l.write(rules, omissions), Warnings: l.warnings(rules)}
	for _, o := range omissions {
		profile.Warnings = append(profile.Warnings, o.heading)
	}
	return profile, nil
}

func (l *Learner) errNoRequests() error {
	users := l.otherUsers.sorted()
	if len(users) == 0 {
		return errors.New("the log has no requests")
	}
	// People leave out the source, or system:serviceaccount:NAMESPACE.
	for _, user := range users {
		if strings.HasSuffix(user, ":"+l.options.User) {
			return fmt.Errorf("the log has no request by %q; did you mean %q?", l.options.User, user)
		}
	}
	hint := document.Suggest(l.options.User, users)
	if !strings.HasPrefix(hint, "did you mean") {
		hint = "its users include " + strings.Join(quoteEach(users[:min(len(users), maxSamples)]), ", ")
	}
	return fmt.Errorf("the log has no request by %q; %s", l.options.User, hint)
}

func (l *Learner) errNoRules() error {
	why := "every member may use discovery, and no rule gives other paths"
	switch {
	case l.refused.count > 0:
		why = "the log has " + count(l.refused.count, "refused request") + ", which --include-refused covers"
	case l.impersonating.count > 0:
		why = fmt.Sprintf("it acted as %q, so give that as --user", l.impersonating.sorted()[0])
	case l.unwritable.count > 0:
		why = "no rule can name " + printable(l.unwritable.sorted()[0])
	}
	return fmt.Errorf("%q did nothing that a rule would give: %s", l.options.User, why)
}

// omission is a kind of request that the profile does not cover.
type omission struct {
	heading  string
	examples samples
}

func (l *Learner) omissions(trial *trial) []omission {
	paths := samples{most: len(l.paths)}
	for req := range l.paths {
		if trial.refusal(req) != "" {
			paths.add(req.String())
		}
	}
	all := []omission{
		{"left out " + count(l.refused.count, "refused request") + ", which --include-refused covers", l.refused},
		{"left out " + count(l.impersonating.count, "request") + " made as other users, since only a passthrough tenant may impersonate", l.impersonating},
		{"left out " + count(l.unwritable.count, "request") + " that no rule can name", l.unwritable},
		{`left out paths that are not resources, which only a tenant with the namespaces ["*"] can get`, paths},
	}
	return slices.DeleteFunc(all, func(o omission) bool { return o.examples.count == 0 })
}

func (l *Learner) warnings(rules []rule) []string {
	var warnings []string
	countRules := func(is func(*rule) bool, format string) {
		n := 0
		for i := range rules {
			if is(&rules[i]) {
				n++
			}
		}
		if n > 0 {
			warnings = append(warnings, fmt.Sprintf(format, count(n, "rule")))
		}
	}
	countRules(func(r *rule) bool { return len(r.dangers) > 0 }, "read the %s marked DANGER")
	countRules(func(r *rule) bool { return len(r.blocked) > 0 }, "Gatehouse will still refuse a part of the %s marked REFUSED")
	countRules((*rule).narrowsList, "the client will be shown less than it was by the lists of %s; see their comments")

	_, unknown := dryRunGroups(rules)
	for _, group := range unknown {
		warnings = append(warnings, fmt.Sprintf("if %s is an aggregated API, its creates are refused until the profile lists it in dryRunGroups", group))
	}

	used := l.usedParams(rules)
	for _, p := range l.params {
		if !slices.Contains(used, p) {
			warnings = append(warnings, fmt.Sprintf("no name, namespace or label in the rules has %q, so the profile has no param %s", p.value, p.name))
		}
	}
	return warnings
}

func (r *rule) narrowsList() bool {
	return slices.ContainsFunc(r.notes, func(note string) bool {
		return slices.Contains([]string{noteOwnObjects, noteItsNamespace, noteAcross, noteAtHome, noteTenant}, note)
	})
}

func (l *Learner) usedParams(rules []rule) params {
	var texts []string
	for _, r := range rules {
		texts = slices.AppendSeq(append(append(texts, r.names...), r.namespaces...), maps.Values(r.labels))
	}
	all := strings.Join(texts, " ")
	used := slices.DeleteFunc(slices.Clone(l.params), func(p param) bool { return !strings.Contains(all, p.reference()) })
	slices.SortFunc(used, func(a, b param) int { return strings.Compare(a.name, b.name) })
	return used
}

func (l *Learner) period() string {
	if l.first.IsZero() {
		return ""
	}
	return fmt.Sprintf(", from %s to %s", l.first.UTC().Format(time.RFC3339), l.last.UTC().Format(time.RFC3339))
}

func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
