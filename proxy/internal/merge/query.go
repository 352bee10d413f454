package merge

import (
	"crypto/rand"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/share"
	"gatehouse.dev/gatehouse/proxy/internal/feed"
	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

// selection returns the parameters that choose a watch's objects and their form,
// without those that say where it starts and ends.
func (r *Read) selection() url.Values {
	query := maps.Clone(r.Query)
	for _, key := range [...]string{
		"watch", "resourceVersion", "resourceVersionMatch", "sendInitialEvents", "allowWatchBookmarks",
		"timeoutSeconds", "timeout", "limit", "continue", "pretty",
	} {
		query.Del(key)
	}
	// A row needs its object's metadata, for the namespace and the version.
	if include := query.Get("includeObject"); include == string(metav1.IncludeNone) || include == string(metav1.IncludeMetadata) {
		query.Del("includeObject")
	}
	return query
}

// UsesSharedFeed reports whether a watch reads the cluster-wide feed. The watcher
// sends no parameter that Gatehouse does not know.
func (r *Read) UsesSharedFeed() bool {
	if !r.Shared {
		return false
	}
	for key := range r.selection() {
		if key != "labelSelector" && key != "fieldSelector" && key != "includeObject" {
			return false
		}
	}
	return true
}

func (v *view) feedPayer() share.Holder {
	if v.Owner == "" {
		return share.Holder{Group: v.Payer}
	}
	return share.Holder{Group: v.Owner, Member: v.Payer}
}

// feedQuery returns the feed that serves the read. It holds nothing of the request.
func (v *view) feedQuery(timeoutSeconds *int64) *feed.Query {
	selection, parts, shared, charge := v.selection(), v.Slices, v.UsesSharedFeed(), v.ChargeFeed
	q := &feed.Query{
		Resource: v.resourceName(), Shared: shared, Send: v.Lasting, Payer: v.feedPayer(),
		BareRows: v.Query.Get("includeObject") == string(metav1.IncludeNone),
		Charge:   func() (func(), error) { return charge(parts, shared) },
	}
	if timeoutSeconds != nil && *timeoutSeconds > 0 {
		q.FirstTimeout = strconv.FormatInt(*timeoutSeconds, 10)
	}
	sources, identities := parts, v.identities(parts).String()
	if shared {
		// The slices differ only by namespace. A call without a grant is the watcher's.
		sources, identities = []authz.Slice{{Labels: parts[0].Labels, Fields: parts[0].Fields}}, ""
	}
	for i := range parts {
		if !slices.Contains(q.Tenants, parts[i].Grant.Tenant()) {
			q.Tenants = append(q.Tenants, parts[i].Grant.Tenant())
		}
		if parts[i].Grant.Passthrough() {
			identities = rand.Text() // the apiserver judges each such watch itself
		}
	}
	accept := strings.Join(slices.Compact(wire.Tokens([]string{v.accepted()})), ",")
	for i := range sources {
		q.Streams = append(q.Streams, feed.Stream{Call: wire.SliceCall(v.Request, &sources[i], selection, accept), Movable: sources[i].Movable})
	}

	chosenBy := maps.Clone(selection)
	chosenBy.Del("includeObject")
	q.Scope = digestOf(q.Resource, strconv.FormatBool(shared), fingerprint(sources).String(), chosenBy.Encode()).String()
	q.Form = digestOf(v.Request.APIVersion, accept, selection.Get("includeObject"), strconv.FormatBool(q.BareRows), identities).String()
	return q
}
