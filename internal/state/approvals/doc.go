// Package approvals keeps requests for access, and what became of them.
//
// A request has up to three records: itself, its answer and its end. Each is
// created once and never changed, and the store lets only one of several racing
// writers create it. So no race and no crash gives a request a second answer or
// a later end, and a reader that has seen a record may keep it.
//
// It trusts the store, and its callers to decide who may write what.
package approvals
