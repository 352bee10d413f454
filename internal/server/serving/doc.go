// Package serving chooses the serving certificate that a Gateway asks for:
// files, ACME, or Gatehouse's own CA.
//
// It trusts the configuration and the state store. It guarantees that opening
// a certificate waits for no network, so that a server starts during an outage.
package serving
