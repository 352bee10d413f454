package workload

import (
	"errors"
	"net"
	"net/netip"
	"testing"
)

func serversOf(t *testing.T, entries ...string) Servers {
	t.Helper()
	servers, err := ParseServers(entries)
	if err != nil {
		t.Fatal(err)
	}
	return servers
}

// Nothing is dialled here.
func TestServersJudgeTheAddressThatAHostLeadsTo(t *testing.T) {
	servers := serversOf(t, "10.20.0.0/16", "192.0.2.7", "2001:db8::/32", "api.example.com", "*.clusters.example.com")
	for _, c := range []struct {
		host, addr string
		want       bool
	}{
		{"10.20.1.1", "10.20.1.1", true},
		{"any.example.org", "10.20.1.1", true},
		{"any.example.org", "::ffff:10.20.1.1", true},
		{"192.0.2.7", "192.0.2.7", true},
		{"2001:db8::1", "2001:db8::1", true},
		{"API.example.com.", "198.51.100.1", true},
		{"a.b.clusters.example.com", "10.99.0.1", true},
		{"10.21.0.1", "10.21.0.1", false},
		{"192.0.2.8", "192.0.2.8", false},
		{"any.example.org", "10.21.0.1", false},
		{"x.api.example.com", "198.51.100.1", false},
		{"clusters.example.com", "198.51.100.1", false},
		{"evilclusters.example.com", "198.51.100.1", false},
		{"a.clusters.example.com.example.org", "198.51.100.1", false},
		{"api.example.com", "127.0.0.1", false},
		{"api.example.com", "::1", false},
		{"api.example.com", "::ffff:127.0.0.1", false},
		{"api.example.com", "0.0.0.0", false},
		{"api.example.com", "169.254.169.254", false},
		{"api.example.com", "fe80::1%eth0", false},
		{"api.example.com", "100.100.100.200", false},
		{"api.example.com", "fd00:ec2::254", false},
	} {
		addr := netip.MustParseAddr(c.addr)
		if got := servers.checkHost(c.host) == nil && servers.allows(c.host, addr); got != c.want {
			t.Errorf("%s at %s: got %t", c.host, c.addr, got)
		}
		if (Servers{}).checkHost(c.host) == nil || (Servers{}).allows(c.host, addr) {
			t.Errorf("an empty list allows %s at %s", c.host, c.addr)
		}
	}
}

func TestMalformedServersAreRefused(t *testing.T) {
	for _, entry := range []string{"", "*", "*.", "a.*.com", "https://example.com", "example.com:6443", "10.0.0.0/33", "fe80::1%eth0"} {
		if _, err := ParseServers([]string{entry}); err == nil {
			t.Errorf("%q is accepted", entry)
		}
	}
}

func TestDialJudgesTheAddressAfterTheLookup(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	address := net.JoinHostPort("localhost", port)
	for _, servers := range []Servers{{}, serversOf(t, "localhost"), serversOf(t, "127.0.0.2")} {
		if _, err := servers.Dial(t.Context(), "tcp4", address); !errors.Is(err, ErrNotAllowed) {
			t.Errorf("%+v: got %v", servers, err)
		}
	}
	allowed, err := serversOf(t, "127.0.0.1").Dial(t.Context(), "tcp4", address)
	if err != nil {
		t.Fatal(err)
	}
	defer allowed.Close()
	first, err := listener.Accept()
	if err != nil {
		t.Fatal(err)
	}
	defer first.Close()
	if first.RemoteAddr().String() != allowed.LocalAddr().String() {
		t.Error("a refused address was connected to")
	}
}

// Nothing is dialled here.
func TestAWideRangeOpensNeitherThisMachineNorAMetadataService(t *testing.T) {
	wide := serversOf(t, "0.0.0.0/0", "::/0", "100.64.0.0/10", "169.254.0.0/16")
	for _, text := range []string{"127.0.0.1", "::1", "0.0.0.0", "::", "169.254.169.254", "fe80::1", "100.100.100.200", "fd00:ec2::254"} {
		addr := netip.MustParseAddr(text)
		if wide.allows(text, addr) {
			t.Errorf("a wide range allows %s", text)
		}
		if !serversOf(t, text).allows(text, addr) {
			t.Errorf("%s is refused, though it is listed by itself", text)
		}
	}
	if !wide.allows("10.0.0.1", netip.MustParseAddr("10.0.0.1")) {
		t.Error("a wide range refuses an ordinary address")
	}
	if !serversOf(t, "127.0.0.0/8").allows("localhost", netip.MustParseAddr("127.0.0.2")) {
		t.Error("a range of loopback addresses refuses one of them")
	}
}
