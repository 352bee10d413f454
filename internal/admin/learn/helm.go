package learn

import (
	"regexp"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"gatehouse.dev/gatehouse/authz"
)

// Helm stores each revision of a release in a Secret or a ConfigMap. Its name
// has the revision's number, so no list of names would last. Its labels do.
const helmPrefix = "sh.helm.release.v1."

var helmRecordName = regexp.MustCompile(`^` + regexp.QuoteMeta(helmPrefix) + `(.+)\.v\d+$`)

// helmRelease reports whether a request is for Helm's records, and of which
// release. That is "" for a list of every release.
func helmRelease(req authz.Request, selected map[string]string) (string, bool) {
	isStore := req.APIGroup == "" && req.Subresource == "" && (req.Resource == "secrets" || req.Resource == "configmaps")
	if !isStore {
		return "", false
	}
	if selected["owner"] == "helm" && req.Verb == "list" {
		return selected["name"], true
	}
	if !strings.HasPrefix(req.Name, helmPrefix) || req.Verb == "watch" || req.Verb == "patch" {
		return "", false
	}
	match := helmRecordName.FindStringSubmatch(req.Name)
	if match == nil || len(validation.IsValidLabelValue(match[1])) > 0 {
		return "", false
	}
	return match[1], true
}

// helmRules gives the records of the releases that were seen in one place.
func (b *builder) helmRules(at rule, verbs byVerb) {
	written := map[string]bool{} // by release
	for verb, u := range verbs {
		for release := range u.releases {
			written[release] = written[release] || (verb != "get" && verb != "list")
		}
	}
	if len(written) > 1 {
		delete(written, "") // `helm list` will show the releases that it works on
	}
	for release, writes := range written {
		r := at
		r.labels = map[string]string{"owner": "helm"}
		if release != "" && release != everywhere {
			r.labels["name"] = b.template(release)
		}
		r.verbs = []string{"get", "list", "watch"}
		r.notes = append(refusedNote(verbs), noteHelm)
		if writes {
			// Helm first deletes a record when a release has more than ten.
			r.verbs = append(r.verbs, "create", "update", "delete")
		}
		b.add(r)
	}
}
