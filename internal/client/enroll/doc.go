// Package enroll turns a one-time join token into a machine's credential, and
// keeps that credential fresh for a program that knows only kubeconfigs.
//
// It trusts the Gatehouse, once verified by TLS, and the directory or Secret
// that it writes to. It guarantees that the private key goes nowhere else, that
// a join token is not spent before that place proves writable, and that a
// renewal never shows a reader a certificate and a key that do not match.
package enroll
