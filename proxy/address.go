package proxy

import (
	"net/http"
	"net/netip"
	"slices"

	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

const maxHops = 16

// addresses returns the client's address, then each proxy's up to the peer.
// X-Forwarded-For is read from its end, and only as far as trusted proxies
// wrote it: whatever stands before that is the client's own claim.
func addresses(r *http.Request, trustedProxies []netip.Prefix) []netip.Addr {
	trusts := func(addr netip.Addr) bool {
		return slices.ContainsFunc(trustedProxies, func(p netip.Prefix) bool { return p.Contains(addr) })
	}
	peer, ok := parseAddress(r.RemoteAddr)
	if !ok {
		return nil
	}
	hops := []netip.Addr{peer}
	if !trusts(peer) {
		return hops
	}
	for _, text := range slices.Backward(wire.Tokens(r.Header["X-Forwarded-For"])) {
		hop, ok := parseAddress(text)
		if !ok || len(hops) == maxHops {
			break
		}
		hops = append(hops, hop)
		if !trusts(hop) {
			break
		}
	}
	slices.Reverse(hops)
	return hops
}

// parseAddress reads an address with or without a port.
func parseAddress(text string) (netip.Addr, bool) {
	withPort, err := netip.ParseAddrPort(text)
	addr := withPort.Addr()
	if err != nil {
		addr, err = netip.ParseAddr(text)
	}
	return addr.Unmap().WithZone(""), err == nil
}
