// Package merge serves a list or a watch of the slices that a caller may have.
//
// A list reads the first slice at the current resourceVersion and every other at
// exactly that one, and writes their items as they come. It is one version of
// every slice or an error, never a part. The next few slices are fetched ahead,
// whole, into a bounded budget. No answer is left unread while another is
// awaited, since an unread list keeps its seats at the apiserver.
//
// A watch first asks package barrier whether the client's version is from before
// a change of its slices. If the client wants the current state, that is a merged
// list written as events. It then reads a feed, which package feed shares among
// clients. A watch of one slice needs no feed, and is relayed.
//
// A read across namespaces goes without those that the apiserver refuses, and
// says so in a warning. Access reviews tell which they are.
//
// The package trusts the apiserver to apply each slice's namespace and selectors.
package merge
