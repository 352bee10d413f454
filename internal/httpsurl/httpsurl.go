// Package httpsurl is the one test of whether an address is an https:// URL.
//
// Its errors continue a sentence that starts with what the address is for, as
// in "the issuer uses http". They never quote it, since it may hold a password.
package httpsurl

import (
	"errors"
	"net/url"
	"strings"
)

// ErrUser is the error for an address that holds a credential.
var ErrUser = errors.New("has a user name or password; remove it")

// ParseAny accepts every https:// URL that has a host.
func ParseAny(address string) (*url.URL, error) {
	u, err := url.Parse(address)
	switch {
	case err == nil && u.Scheme == "http":
		return nil, errors.New("uses http, and Gatehouse allows no plaintext hop; give an https:// address")
	case err != nil || u.Scheme != "https" || u.Hostname() == "":
		return nil, errors.New("is not an https:// URL; write it as https://HOST or https://HOST:PORT")
	}
	return u, nil
}

// Parse is ParseAny for an address that can have no user or password.
func Parse(address string) (*url.URL, error) {
	u, err := ParseAny(address)
	if err == nil && u.User != nil {
		return nil, ErrUser
	}
	return u, err
}

// ParseBase is Parse for an address to which paths will be added, and which
// can therefore have no query or fragment.
func ParseBase(address string) (*url.URL, error) {
	u, err := Parse(address)
	if err == nil && strings.ContainsAny(address, "?#") {
		return nil, errors.New("has a query or a fragment; keep only the host, the port and the path")
	}
	return u, err
}

// ParseServer is ParseBase for a server's address as kubectl takes it, which
// may end in an empty query or fragment. The result has neither.
func ParseServer(address string) (*url.URL, error) {
	address = strings.TrimSuffix(address, "#")
	return ParseBase(strings.TrimSuffix(address, "?"))
}
