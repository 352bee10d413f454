package learn

import (
	"maps"
	"net/http"
	"net/url"
	"strings"

	"k8s.io/apimachinery/pkg/labels"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/admin/auditlog"
)

// use sums up the requests with one verb, on one resource in one namespace.
type use struct {
	// names are those asked for, unless they are tooMany.
	names   map[string]found
	tooMany bool
	// inferred says that the names are not from these requests' own records.
	inferred bool
	// releases are the Helm releases whose records were asked for. "" is a list
	// that named none, and everywhere stands for too many.
	releases map[string]bool
	// unnamed says that a request had no name. Then labels are the ones that
	// every such request selected by.
	unnamed bool
	labels  map[string]string
	// nameUnknown says that a create ended before its name was recorded.
	nameUnknown bool
	// bodySeen says that Gatehouse recorded a request, which reads a create's
	// name whatever serves the API.
	bodySeen bool

	watched, refused bool
}

// found is what the answers showed of an object, at one time or another.
type found uint8

const (
	absent found = 1 << iota
	present
)

func foundBy(code int) found {
	switch {
	case code == http.StatusNotFound:
		return absent
	case succeeded(code):
		return present
	}
	return 0
}

func succeeded(code int) bool { return code >= http.StatusOK && code < http.StatusMultipleChoices }

func (u *use) add(req authz.Request, record *auditlog.Record, maxNames int) {
	u.watched = u.watched || req.Verb == "watch"
	u.refused = u.refused || record.Refused
	u.bodySeen = u.bodySeen || record.Tenant != ""

	var selected map[string]string
	if req.Name == "" && req.Verb != "create" {
		selected = selectedLabels(record.URI)
	}
	release, isHelm := helmRelease(req, selected)
	switch {
	case isHelm:
		u.addRelease(release, maxNames)
	case req.Name != "":
		u.addName(req.Name, foundBy(record.Code), maxNames)
	case req.Verb == "create" && !record.Refused && bodyMayBeUnread(record.Code):
		u.nameUnknown = true
	default:
		u.addUnnamed(selected)
	}
}

// isUnnamed and watchesAll are false for a nil use.
func (u *use) isUnnamed() bool  { return u != nil && u.unnamed }
func (u *use) watchesAll() bool { return u.isUnnamed() && u.watched }

// mayHideNames reports whether these creates may have had names that the log lacks.
func (u *use) mayHideNames() bool {
	return u.isUnnamed() && !u.bodySeen && len(u.names) == 0 && !u.tooMany
}

func bodyMayBeUnread(code int) bool {
	return code == 0 || code >= http.StatusBadRequest
}

func (u *use) addName(name string, f found, maxNames int) {
	if u.tooMany {
		return
	}
	if u.names == nil {
		u.names = map[string]found{}
	}
	u.names[name] |= f
	if len(u.names) > maxNames {
		u.names, u.tooMany = nil, true
	}
}

func (u *use) addRelease(release string, maxNames int) {
	if u.releases == nil {
		u.releases = map[string]bool{}
	}
	if u.releases[everywhere] {
		return
	}
	u.releases[release] = true
	if release == everywhere || len(u.releases) > maxNames+1 {
		u.releases = map[string]bool{everywhere: true}
	}
}

func (u *use) addUnnamed(selected map[string]string) {
	if !u.unnamed {
		u.unnamed, u.labels = true, maps.Clone(selected)
		return
	}
	maps.DeleteFunc(u.labels, func(key, value string) bool { return selected[key] != value })
}

func (u *use) join(other *use, maxNames int) {
	for name, f := range other.names {
		u.addName(name, f, maxNames)
	}
	if other.tooMany {
		u.names, u.tooMany = nil, true
	}
	for release := range other.releases {
		u.addRelease(release, maxNames)
	}
	if other.unnamed {
		u.addUnnamed(other.labels)
	}
	u.nameUnknown = u.nameUnknown || other.nameUnknown
	u.inferred = u.inferred || other.inferred
	u.bodySeen = u.bodySeen || other.bodySeen
	u.watched = u.watched || other.watched
	u.refused = u.refused || other.refused
}

// maxLabels bounds what is kept of a selector.
const maxLabels = 8

// selectedLabels returns the labels that a request's selector holds to one value.
func selectedLabels(uri string) map[string]string {
	_, rawQuery, _ := strings.Cut(uri, "?")
	if !strings.Contains(rawQuery, "labelSelector=") {
		return nil
	}
	query, _ := url.ParseQuery(rawQuery) // the apiserver also keeps the pairs that parse
	terms, err := labels.ParseToRequirements(query.Get("labelSelector"))
	if err != nil {
		return nil
	}
	selector := labels.NewSelector().Add(terms...)
	selected := map[string]string{}
	for _, term := range terms {
		value, isExact := selector.RequiresExactMatch(term.Key())
		if isExact && value != "" && len(selected) < maxLabels {
			// A copy, so as not to hold on to the whole selector.
			selected[strings.Clone(term.Key())] = strings.Clone(value)
		}
	}
	return selected
}
