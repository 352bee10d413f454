// Package access takes requests for the members that are on request, decides who
// may see, approve, deny and end them, and tells the proxy which approvals are
// in force.
//
// It trusts the state, and that its callers are verified and not revoked. It
// guarantees that an approval opens only the members that its approver could
// approve, for the requester and the duration in the request, and that one whose
// requester was revoked or stopped being eligible stays ended.
package access
