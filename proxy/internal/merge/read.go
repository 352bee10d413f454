package merge

import (
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"net/url"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

// fanOut is how many upstream requests one read has under way at a time.
const fanOut = 8

// Read is one caller's narrowed list or watch.
type Read struct {
	Send    wire.Sender
	Request *authz.Request
	Slices  []authz.Slice
	// Query has been through wire.Canonical.
	Query  url.Values
	Header http.Header
	// Caller is SOURCE:USER.
	Caller string
	// Payer is whose share of Memory the read takes.
	Payer string
	// Hold returns a reader that takes memory for what is read from it, until
	// the read ends. Its error is a Refusal if there is none.
	Hold func(io.Reader) io.Reader
	// Release gives that memory back early.
	Release func()
	// Address tells apart clients that share an identity.
	Address netip.Addr
	// Key authenticates continue tokens.
	Key []byte
}

type digest [sha256.Size]byte

// query identifies what is asked for and by whom. A list and the watch that
// follows it have the same one.
func (r *Read) query() digest {
	return sha256.Sum256(fmt.Appendf(nil, "%q", []string{
		r.Caller, r.Header.Get("User-Agent"), r.Request.APIGroup, r.Request.Resource, r.Request.Namespace,
		r.Query.Get("labelSelector"), r.Query.Get("fieldSelector"),
	}))
}

// client identifies whose positions these are. Two replicas of a controller
// make the same query, but what one was sent says nothing about the other.
func (r *Read) client() digest {
	query := r.query()
	return sha256.Sum256(r.Address.AppendTo(query[:]))
}

// fingerprint identifies what the slices cover, whoever they are fetched as.
func fingerprint(slices []authz.Slice) digest {
	var text []byte
	for i := range slices {
		text = fmt.Appendf(text, "%q%q%q", slices[i].Namespace, slices[i].Labels, slices[i].Fields)
	}
	return sha256.Sum256(text)
}

// SameSlices reports whether two sets of slices cover the same objects.
func SameSlices(a, b []authz.Slice) bool { return fingerprint(a) == fingerprint(b) }

func gone(format string, args ...any) *wire.Refusal {
	return wire.Refuse(http.StatusGone, format+"; list again", args...)
}

func notAcceptable() *wire.Refusal {
	return wire.Refuse(http.StatusNotAcceptable, "Gatehouse narrows this read to the caller's part of the cluster, which it can do in JSON or protobuf; accept one of them")
}

// copyWarnings passes on what the apiserver says of the resource as a whole.
func copyWarnings(to, from http.Header) {
	if warnings := from["Warning"]; warnings != nil {
		to["Warning"] = warnings
	}
}
