// Package authn finds out who is calling. It has one Authenticator for each
// kind of source, and a Chain that joins them.
//
// It trusts the CAs, files and issuers that it is given, the apiserver's answer
// to a TokenReview, and the TLS server to have proved that a client holds the
// key of the first certificate it sent. It trusts nothing else in a request:
// the server should ask for client certificates without verifying them, since
// they are verified here, on every request.
//
// It guarantees that:
//
//   - an Identity from a Chain has a source, a user, groups and an address
//     that are safe in a header and a log;
//   - a request with an Authorization header is never judged by its
//     certificate, unless that is a gateway's and vouches for somebody;
//   - ReasonExpired is given only when nothing else is known to be wrong;
//   - a verifier that cannot be reached gives ReasonUnavailable, which is
//     never remembered as a refusal;
//   - no error or cache holds a credential, and every cache is bounded.
package authn
