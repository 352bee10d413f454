package compare

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/printable"
)

const (
	// maxListed is how many items of a list are named. The JSON has them all.
	maxListed = 8
	// maxValueBytes is the longest setting that is quoted.
	maxValueBytes = 160
	// maxSectionBytes keeps three sections within the 65,536 characters that GitHub allows a comment.
	maxSectionBytes = 20_000
	// maxLineBytes keeps one long name from pushing the other lines out of a comment.
	maxLineBytes = 1000
)

// section is a heading and lines. Each line starts with a mark, so no text of
// the policy's or the log's can end the code block that Markdown puts it in.
type section struct {
	heading string
	lines   []string
}

func (s *section) addf(mark string, depth int, format string, args ...any) {
	s.lines = append(s.lines, mark+" "+strings.Repeat("    ", depth)+printable.Line(fmt.Sprintf(format, args...)))
}

// Text words the report for a terminal.
func (r *Report) Text() string {
	paragraphs := append([]string{r.summary()}, r.Unseen...)
	for _, s := range r.sections() {
		paragraphs = append(paragraphs, strings.Join(append([]string{s.heading}, s.lines...), "\n"))
	}
	return strings.Join(paragraphs, "\n\n") + "\n"
}

// Markdown words the report for a pull request.
func (r *Report) Markdown() string {
	paragraphs := append([]string{"**" + r.summary() + "**"}, r.Unseen...)
	for _, s := range r.sections() {
		paragraphs = append(paragraphs, s.heading)
		for i, line := range s.lines {
			if len(line) > maxLineBytes {
				s.lines[i] = strings.ToValidUTF8(line[:maxLineBytes], "") + "..."
			}
		}
		shown, size := 0, 0
		for shown < len(s.lines) && size+len(s.lines[shown]) < maxSectionBytes {
			size += len(s.lines[shown]) + 1
			shown++
		}
		if shown > 0 {
			paragraphs = append(paragraphs, "```diff\n"+strings.Join(s.lines[:shown], "\n")+"\n```")
		}
		if shown < len(s.lines) {
			paragraphs = append(paragraphs, fmt.Sprintf("**Left out for length: %s.** `--output text` has them all.", count(len(s.lines)-shown, "line")))
		}
	}
	return strings.Join(paragraphs, "\n\n") + "\n"
}

func (r *Report) summary() string {
	if !r.Differs() {
		return "Nothing differs."
	}
	gains := 0
	for _, d := range r.Access {
		if d.Gains {
			gains++
		}
	}
	losses := count(len(r.Access)-gains, "loss")
	return fmt.Sprintf("%s and %s of access, and %s.", count(gains, "gain"), losses, count(len(r.Settings), "changed setting"))
}

func count(n int, noun string) string {
	switch {
	case n == 1:
		return "1 " + noun
	case strings.HasSuffix(noun, "s"):
		return fmt.Sprintf("%d %ses", n, noun)
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

func (r *Report) sections() (sections []section) {
	if len(r.Access) > 0 {
		sections = append(sections, accessSection(r.Access))
	}
	if len(r.Settings) > 0 {
		sections = append(sections, settingsSection(r.Settings))
	}
	if r.Traffic != nil {
		sections = append(sections, trafficSection(r.Traffic))
	}
	return sections
}

func accessSection(differences []authz.Difference) section {
	s := section{heading: "Access, the widest gains first:"}
	for _, d := range differences {
		mark, verb, instead := "-", "loses", "from now on only"
		if d.Gains {
			mark, verb, instead = "+", "gains", "until now only"
		}
		giver := "passthrough"
		if d.Profile != "" {
			giver = "profile " + d.Profile
		}
		s.addf(mark, 0, "%s %s, in %s:", d.Subject, verb, authz.Located{Text: describeTenant(d.Tenant, d.Cluster), Position: d.Position})
		for _, term := range d.Terms {
			s.addf(mark, 1, "(%s)", term)
		}
		for _, part := range d.Parts {
			s.addf(mark, 1, "%s %s", describeAccess(part, giver), describePlaces(part.Namespaces))
			for _, term := range part.Terms {
				s.addf(mark, 2, "%s", term)
			}
			for _, term := range part.Instead {
				s.addf(mark, 2, "%s %s", instead, term)
			}
		}
	}
	return s
}

func describeTenant(tenant, cluster string) string {
	if cluster == "" {
		return "tenant " + tenant
	}
	return "tenant " + tenant + " of the cluster " + cluster
}

func describeAccess(part authz.Part, giver string) string {
	if part.Whole {
		return "all that " + giver + " gives"
	}
	verbs := slices.DeleteFunc(slices.Clone(part.Verbs), func(verb string) bool { return verb == "*" })
	if len(verbs) < len(part.Verbs) {
		verbs = append(verbs, "any other verb") // such as bind or escalate
	}
	text := strings.Join(verbs, ", ") + " on " + describeResources(part.Resources)
	if len(part.Names) > 0 {
		text += " named " + brief(part.Names)
	}
	if len(part.Except) > 0 {
		text += " not named " + brief(part.Except)
	}
	return text
}

// describeResources puts the stand-ins first, which are for the resources that no rule or guard names.
func describeResources(resources []string) string {
	anyGroup := slices.Contains(resources, "*.*")
	var families, named []string
	for _, resource := range resources {
		parent, subresource, isSubresource := strings.Cut(resource, "/")
		group, isFamily := strings.CutPrefix(resource, "*.")
		switch {
		case resource == "*.*":
			families = append(families, "any resource that no rule or guard names")
		case parent == "*.*":
			families = append(families, "the "+subresource+" of any resource")
		case isSubresource && slices.Contains(resources, "*.*/"+subresource):
		case subresource == "status" && slices.Contains(resources, parent):
		case isSubresource || (!isFamily && resource != "*"):
			named = append(named, resource)
		case anyGroup:
		case resource == "*":
			families = append(families, "any other core resource")
		default:
			families = append(families, "any other resource of "+group)
		}
	}
	if anyGroup && len(named) > maxListed {
		return fmt.Sprintf("%s, and %d that they do name", brief(families), len(named))
	}
	return brief(slices.Concat(families, named))
}

func describePlaces(namespaces []string) string {
	named := slices.DeleteFunc(slices.Clone(namespaces), func(name string) bool { return name == "" || name == "*" })
	var places []string
	if len(named) > 0 {
		places = append(places, "in "+brief(named))
	}
	if slices.Contains(namespaces, "*") {
		places = append(places, "in any other namespace")
	}
	if slices.Contains(namespaces, "") {
		places = append(places, "outside namespaces")
	}
	return strings.Join(places, " and ")
}

func brief(list []string) string {
	if len(list) <= maxListed {
		return strings.Join(list, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(list[:maxListed], ", "), len(list)-maxListed)
}

func settingsSection(settings []Setting) section {
	s := section{heading: "Settings:"}
	for _, c := range settings {
		switch {
		case c.Key == "" && c.Before == "":
			s.addf("!", 0, "%s is added", c.Document)
		case c.Key == "":
			s.addf("!", 0, "%s is removed", c.Document)
		case c.Before == c.After || max(len(c.Before), len(c.After)) > maxValueBytes:
			s.addf("!", 0, "%s: %s changes", c.Document, c.Key)
		default:
			s.addf("!", 0, "%s: %s goes from %s to %s", c.Document, c.Key, cmp.Or(c.Before, "unset"), cmp.Or(c.After, "unset"))
		}
	}
	return s
}

func trafficSection(t *Traffic) section {
	served := 0
	for _, n := range t.Counts {
		served += n
	}
	s := section{heading: fmt.Sprintf("The log has %s that Gatehouse served, and %s. %d would be refused, %d would show less, and for %d a record cannot settle it.",
		count(served, "request"), count(t.Skipped, "other"), t.Counts[authz.NowRefused], t.Counts[authz.NowNarrowed], t.Counts[authz.Unsettled])}
	words := map[authz.Fate][2]string{
		authz.NowRefused: {"-", "refused"}, authz.NowNarrowed: {"-", "shows less"},
		authz.Unsettled: {"!", "not settled"}, authz.RefusedByBoth: {"#", "refused by both policies"},
	}
	for _, g := range t.Groups {
		mark, fate := words[g.Fate][0], words[g.Fate][1]
		request := g.Verb + " " + g.Resource
		if g.Namespace != "" {
			request += " in " + g.Namespace
		}
		s.addf(mark, 0, "%s: %s to %s, as %s", fate, count(g.Requests, "request"), request, describeTenant(g.Tenant, g.Cluster))
		s.addf(mark, 1, "by %s%s", g.Callers.describe(), describeRest(g))
		s.addf(mark, 1, "%s", g.Reason)
	}
	if t.Ungrouped > 0 {
		s.addf("!", 0, "and %s of further kinds", count(t.Ungrouped, "request"))
	}
	return s
}

func describeRest(g *Group) (text string) {
	if len(g.Names.First) > 0 {
		text += "; for " + g.Names.describe()
	}
	if !g.Last.IsZero() {
		text += "; last at " + g.Last.Format(time.RFC3339)
	}
	return text
}

func (e Examples) describe() string {
	if e.More {
		return strings.Join(e.First, ", ") + " and others"
	}
	return strings.Join(e.First, ", ")
}
