package learn

import (
	"slices"

	"k8s.io/apimachinery/pkg/util/validation"
)

func isEvents(what resource) bool {
	return what.name == "events" && slices.Contains([]string{"", "events.k8s.io"}, what.group)
}

// stampSharedEvents keeps the agents of a fleet from reading and changing each
// other's Events where they all record some. An Event's name cannot say whose
// it is, so Gatehouse adds labels that do.
func (b *builder) stampSharedEvents() {
	var owner map[string]string
	for _, p := range b.usedParams(b.rules) {
		key := "gatehouse.dev/" + p.name
		if len(validation.IsQualifiedName(key)) == 0 && len(validation.IsValidLabelValue(p.value)) == 0 {
			owner = withLabel(owner, key, p.reference())
		}
	}
	if owner == nil {
		return
	}
	for i := range b.rules {
		r := &b.rules[i]
		shared := len(r.namespaces) > 0 && !hasParam(r.namespaces[0])
		onlyRecords := r.hasAny("create") && !r.hasAny("get list delete deletecollection")
		if isEvents(resource{r.group, r.resources[0]}) && shared && onlyRecords {
			r.labels, r.stampLabels, r.notes = owner, true, append(r.notes, noteStamped)
			r.dangers = dangersOf(r)
		}
	}
}
