// Package diagnose finds out why a valid configuration would not work: in the
// files that it names, at the apiserver and at the issuers.
//
// It uses Gatehouse's own credential, contacts only the hosts that the
// configuration names, and changes nothing. Every failure comes with a remedy,
// and none quotes a credential.
package diagnose
