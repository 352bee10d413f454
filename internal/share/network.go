package share

import "net/netip"

// Network returns what an address counts as in a limit. One IPv6 host usually
// has a whole /64.
func Network(address netip.Addr) netip.Prefix {
	address = address.Unmap()
	network, _ := address.Prefix(min(address.BitLen(), 64)) // the length always fits
	return network
}
