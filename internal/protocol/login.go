package protocol

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"net/url"
	"slices"
	"strings"
)

// CheckParameters refuses the Parameters of a Login that would replace a part
// of the flow, on which its safety rests.
func CheckParameters(parameters map[string]string) error {
	for _, name := range slices.Sorted(maps.Keys(parameters)) {
		remedy := "remove it"
		switch strings.ToLower(name) {
		case "scope":
			remedy = "use login.scopes"
		case "redirect_uri":
			remedy = "use login.redirectURL"
		case "client_id", "client_secret":
			remedy = "use login.clientID and login.clientSecret"
		case "", "state", "nonce", "code_challenge", "code_challenge_method", "response_type", "response_mode", "request", "request_uri":
		default:
			continue
		}
		return fmt.Errorf("the parameter %q is for gatehouse login itself to decide; %s", name, remedy)
	}
	return nil
}

// ParseRedirectURL accepts only an address on the caller's own machine. The
// error continues a sentence about the address.
func ParseRedirectURL(text string) (*url.URL, error) {
	wrong := errors.New("must be an http:// address on this machine, such as http://localhost:8000")
	address, err := url.Parse(text)
	if err != nil || address.Scheme != "http" || address.User != nil {
		return nil, wrong
	}
	if address.Hostname() != "localhost" && !net.ParseIP(address.Hostname()).IsLoopback() {
		return nil, wrong
	}
	return address, nil
}
