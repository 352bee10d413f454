package merge

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/proxy/internal/barrier"
	"gatehouse.dev/gatehouse/proxy/internal/events"
	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

// fanOut is how many upstream requests one read has under way at a time.
const fanOut = 8

// Read is one caller's list or watch.
type Read struct {
	In      *http.Request
	Request *authz.Request
	// Query has been through wire.Canonical, if there are slices.
	Query url.Values
	// Slices are empty for a read that needs no narrowing, which runs as Grant.
	Slices []authz.Slice
	Grant  *authz.Grant
	// ViewKeys name the parts of the policy that decide the slices, and
	// StillGranted reports whether the current policy gives the same ones, from the same source.
	ViewKeys     []string
	StillGranted func() bool
	// Shared says that a watch may read the cluster-wide feed.
	Shared bool
	// HasReplicas says that other processes serve these callers, and keep no record in the state.
	HasReplicas bool

	// Caller is SOURCE:USER, and Key authenticates its continue tokens.
	Caller string
	Key    []byte
	// Send makes the calls that stand in for the request. Lasting makes those that
	// may outlive it, and makes a call without a grant as the watcher.
	Send, Lasting wire.Sender
	// Identity returns who a grant is to the apiserver.
	Identity func(*authz.Grant) authz.Upstream

	// Payer is whose share of memory the read takes.
	Payer string
	// Owner is who chooses the answers of a workload cluster. It may have any
	// number of payers, whose feeds take one share together.
	Owner string
	// Hold returns a reader that takes memory for what is read from it, until
	// Release or the read's end. Its error is a Refusal if there is none.
	Hold    func(io.Reader) io.Reader
	Release func()
	// ChargeFeed counts a feed of these slices against their tenants. It may outlive the request.
	ChargeFeed func(slices []authz.Slice, shared bool) (release func(), err error)
	// End ends a watch, whether or not its client is reading.
	End func(error)
	// LeftOut is told of the slices that the read goes without.
	LeftOut func([]authz.Slice)
}

type digest [sha256.Size]byte

func digestOf(parts ...string) digest { return sha256.Sum256(fmt.Appendf(nil, "%q", parts)) }

func (d digest) String() string { return string(d[:]) }

// fingerprint identifies what the slices cover, whoever they are fetched as.
func fingerprint(slices []authz.Slice) digest {
	parts := make([]string, 0, 3*len(slices))
	for i := range slices {
		parts = append(parts, slices[i].Namespace, slices[i].Labels, slices[i].Fields)
	}
	return digestOf(parts...)
}

// identities identifies who the slices are fetched as.
func (r *Read) identities(slices []authz.Slice) digest {
	var parts []string
	for i := range slices {
		if i == 0 || slices[i].Grant != slices[i-1].Grant {
			as := r.Identity(slices[i].Grant)
			parts = append(parts, strconv.Itoa(i), as.User, fmt.Sprintf("%q", as.Groups))
		}
	}
	return digestOf(parts...)
}

// SameSlices reports whether two sets of slices cover the same objects.
func SameSlices(a, b []authz.Slice) bool { return fingerprint(a) == fingerprint(b) }

// flag reads a boolean as the apiserver does.
func (r *Read) flag(name string) (set bool) {
	values := r.Query[name]
	_ = runtime.Convert_Slice_string_To_bool(&values, &set, nil) // it never fails
	return set
}

// endSoon ends the watch without waiting.
func (r *Read) endSoon(why *events.Gone) { go r.End(why) }

func (r *Read) resourceName() string { return r.Request.APIGroup + "/" + r.Request.Resource }

func (r *Read) resource() barrier.Resource {
	return barrier.Resource{Name: r.resourceName(), Clock: r.currentVersion}
}

// currentVersion reads the resource's version from a list of at most one item.
func (r *Read) currentVersion(ctx context.Context) (uint64, error) {
	slice := &authz.Slice{Option: authz.Option{Membership: authz.Membership{Grant: r.Grant}}, Namespace: r.Request.Namespace}
	if len(r.Slices) > 0 {
		slice = &r.Slices[0]
	}
	query := url.Values{"limit": {"1"}}
	if r.Request.Name != "" {
		query.Set("fieldSelector", r.Query.Get("fieldSelector"))
	}
	const metadataOnly = wire.JSON + ";as=PartialObjectMetadataList;g=meta.k8s.io;v=v1," + wire.JSON
	answer, err := r.Send.Fetch(ctx, wire.SliceCall(r.Request, slice, query, metadataOnly))
	if err != nil {
		return 0, err
	}
	if !answer.OK() {
		return 0, answer
	}
	var list struct {
		metav1.ListMeta `json:"metadata"`
	}
	if err := json.Unmarshal(answer.Body, &list); err != nil {
		return 0, wire.Unreadable(err)
	}
	return parseVersion(list.ResourceVersion)
}

func parseVersion(text string) (uint64, error) {
	version, err := strconv.ParseUint(text, 10, 64)
	if err != nil {
		return 0, wire.Refuse(http.StatusBadGateway, "this API's resourceVersions are not numbers, so its namespaces cannot be merged; watch one namespace at a time")
	}
	return version, nil
}

// ErrSlicesChanged ends a read whose caller's grants have changed.
var ErrSlicesChanged = &events.Gone{Reason: events.GrantsChanged, Message: "the caller's grants changed"}
