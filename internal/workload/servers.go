package workload

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"
)

const dialTimeout = 5 * time.Second

// ErrNotAllowed is the error for a server that the Gateway does not allow.
var ErrNotAllowed = errors.New("the Gateway's workloadClusters.allowedServers does not allow it")

// Servers are the addresses that a kubeconfig from a Secret may lead to. The zero value allows none.
type Servers struct {
	ranges []netip.Prefix
	// hosts are names, or domains that start with a dot.
	hosts []string
}

// ParseServers takes addresses, CIDR ranges, host names and patterns such as *.example.com.
func ParseServers(entries []string) (servers Servers, err error) {
	for _, entry := range entries {
		host := strings.ToLower(entry)
		addr, addrErr := netip.ParseAddr(entry)
		prefix, prefixErr := netip.ParsePrefix(entry)
		switch {
		case addrErr == nil && addr.Zone() == "":
			servers.ranges = append(servers.ranges, netip.PrefixFrom(addr.Unmap(), addr.Unmap().BitLen()))
		case prefixErr == nil:
			servers.ranges = append(servers.ranges, prefix.Masked())
		case len(validation.IsDNS1123Subdomain(strings.TrimPrefix(host, "*."))) == 0:
			servers.hosts = append(servers.hosts, strings.TrimPrefix(host, "*"))
		default:
			return Servers{}, fmt.Errorf("%q is not a range or a host; write 10.0.0.0/8, api.example.com or *.example.com, without a scheme or a port", entry)
		}
	}
	return servers, nil
}

// Equal reports whether two lists are the same.
func (s Servers) Equal(other Servers) bool {
	return slices.Equal(s.ranges, other.ranges) && slices.Equal(s.hosts, other.hosts)
}

func (s Servers) namesHost(host string) bool {
	host = strings.ToLower(strings.TrimSuffix(host, "."))
	_, err := netip.ParseAddr(host)
	return err != nil && slices.ContainsFunc(s.hosts, func(pattern string) bool {
		return pattern == host || (strings.HasPrefix(pattern, ".") && strings.HasSuffix(host, pattern))
	})
}

// allows judges an address that a host leads to. Whoever owns a name chooses its
// addresses, so a name never opens this machine or a metadata service. Nor does
// a range that only happens to hold them.
func (s Servers) allows(host string, addr netip.Addr) bool {
	addr = addr.Unmap().WithZone("")
	isOrdinary := addr.IsGlobalUnicast() && !isMetadataService(addr)
	inRange := slices.ContainsFunc(s.ranges, func(allowed netip.Prefix) bool {
		isMeant := isOrdinary || allowed.IsSingleIP() || allowed.Addr().IsLoopback()
		return isMeant && allowed.Contains(addr)
	})
	return inRange || (isOrdinary && s.namesHost(host))
}

// isMetadataService knows those that are not link-local: Alibaba's, Azure's, and AWS's and Google's over IPv6.
func isMetadataService(addr netip.Addr) bool {
	return slices.Contains([]string{"100.100.100.200", "168.63.129.16", "fd00:ec2::254", "fd00:ec2::23", "fd20:ce::254"}, addr.String())
}

// checkHost refuses what no lookup could make acceptable.
func (s Servers) checkHost(host string) error {
	addr, err := netip.ParseAddr(host)
	isName := err != nil
	mayPass := (isName && (s.namesHost(host) || len(s.ranges) > 0)) || (!isName && s.allows(host, addr))
	if !mayPass {
		return fmt.Errorf("its server is at %q, and %w", host, ErrNotAllowed)
	}
	return nil
}

// Dial judges each address just before it is connected to, so a name that is
// looked up again cannot lead elsewhere.
func (s Servers) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	host, _, err := net.SplitHostPort(address)
	if err == nil {
		err = s.checkHost(host)
	}
	if err != nil {
		return nil, err
	}
	dialer := net.Dialer{Timeout: dialTimeout, Control: func(_, resolved string, _ syscall.RawConn) error {
		target, err := netip.ParseAddrPort(resolved)
		if err != nil || !s.allows(host, target.Addr()) {
			return ErrNotAllowed
		}
		return nil
	}}
	return dialer.DialContext(ctx, network, address)
}
