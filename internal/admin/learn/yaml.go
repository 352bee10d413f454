package learn

import (
	"bytes"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"gatehouse.dev/gatehouse/internal/document"
)

// write lays the profile out as a person would. Every value goes through
// scalar, and every comment through printable.
func (l *Learner) write(rules []rule, omissions []omission) []byte {
	var out bytes.Buffer
	comment := func(indent, text string) { fmt.Fprintf(&out, "%s# %s\n", indent, printable(text)) }

	// The marker lets the document be appended to a configuration.
	out.WriteString("---\n")
	comment("", fmt.Sprintf("Learned from %s by %q%s.", count(l.requests, "request"), l.options.User, l.period()))
	comment("", "It covers only what happened then. Read each rule before you grant it.")
	for _, o := range omissions {
		comment("", strings.ToUpper(o.heading[:1])+o.heading[1:]+":")
		for _, example := range o.examples.sorted() {
			comment("", "  "+example)
		}
		if o.examples.more {
			comment("", "  and more")
		}
	}
	fmt.Fprintf(&out, "apiVersion: %s\nkind: Profile\nmetadata: {name: %s}\nspec:\n", document.APIVersion, scalar(l.options.Name))

	used := l.usedParams(rules)
	if len(used) > 0 {
		out.WriteString("  params:\n")
	}
	for _, p := range used {
		fmt.Fprintf(&out, "    %s: {description: %s}\n", scalar(p.name), scalar("It was "+p.value+" in the log."))
	}
	known, unknown := dryRunGroups(rules)
	if len(known) > 0 {
		comment("  ", "Aggregated APIs that honour dryRun, by which Gatehouse checks a create's name.")
		fmt.Fprintf(&out, "  dryRunGroups: %s\n", list(known))
	}
	if len(unknown) > 0 {
		comment("  ", "If one of these is an aggregated API, its creates are refused until you list it. Do so only if it honours dryRun.")
		comment("  ", "dryRunGroups: "+list(slices.Concat(known, unknown)))
	}

	out.WriteString("  rules:\n")
	for _, r := range rules {
		const indent = "    "
		for _, text := range r.dangers {
			comment(indent, "DANGER: "+text+".")
		}
		for _, text := range r.blocked {
			comment(indent, "REFUSED all the same: "+text+".")
		}
		for _, text := range r.notes {
			comment(indent, text)
		}
		r.write(&out)
	}
	return out.Bytes()
}

func (r *rule) write(out *bytes.Buffer) {
	fmt.Fprintf(out, "    - apiGroups: %s\n", list([]string{r.group}))
	field := func(key, value string) { fmt.Fprintf(out, "      %s: %s\n", key, value) }
	field("resources", list(r.resources))
	field("verbs", list(r.verbs))
	if r.clusterScoped {
		field("clusterScoped", "true")
	}
	if len(r.namespaces) > 0 {
		field("namespaces", list(r.namespaces))
	}
	if len(r.names) > 0 {
		field("names", list(r.names))
	}
	if len(r.labels) > 0 {
		field("labels", formatLabels(r.labels))
	}
	if r.stampLabels {
		field("stampLabels", "true")
	}
}

var (
	plainScalar = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9./_-]*$`)
	// notAString has the words that some version of YAML reads as another type.
	notAString = regexp.MustCompile(`(?i)^(null|true|false|y|n|yes|no|on|off)$`)
)

// scalar quotes all but simple words. For valid UTF-8, each of Go's escapes
// means the same in YAML.
func scalar(text string) string {
	if plainScalar.MatchString(text) && !notAString.MatchString(text) {
		return text
	}
	return strconv.QuoteToASCII(text)
}

func list(values []string) string {
	scalars := make([]string, len(values))
	for i, value := range values {
		scalars[i] = scalar(value)
	}
	return "[" + strings.Join(scalars, ", ") + "]"
}

func formatLabels(labels map[string]string) string {
	var pairs []string
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		pairs = append(pairs, scalar(key)+": "+scalar(labels[key]))
	}
	return "{" + strings.Join(pairs, ", ") + "}"
}

func quoteEach(texts []string) []string {
	quoted := make([]string, len(texts))
	for i, text := range texts {
		quoted[i] = strconv.Quote(text)
	}
	return quoted
}

// printable keeps text on one line, of YAML or of a terminal.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return '?'
	}, text)
}
