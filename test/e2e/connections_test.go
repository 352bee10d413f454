package e2e

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"gatehouse.dev/gatehouse/test/testbed"
)

// dialFrom opens an HTTP/1.1 connection from one of the loopback addresses.
func dialFrom(t *testing.T, g *testbed.Gatehouse, address string) (*tls.Conn, error) {
	dialer := &net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(address)}, Timeout: testbed.Patience}
	conn, err := tls.DialWithDialer(dialer, "tcp", g.Addr, &tls.Config{RootCAs: bed.CA.Pool()})
	if err != nil {
		return nil, err
	}
	t.Cleanup(func() { conn.Close() })
	return conn, conn.SetDeadline(time.Now().Add(testbed.Patience))
}

// getVersion sends one request, and leaves the connection open.
func getVersion(t *testing.T, conn *tls.Conn, token string) testbed.Response {
	t.Helper()
	_, err := fmt.Fprintf(conn, "GET /version HTTP/1.1\r\nHost: gatehouse\r\nAuthorization: Bearer %s\r\n\r\n", token)
	testbed.Check(t, err)
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	testbed.Check(t, err)
	body, err := io.ReadAll(response.Body)
	testbed.Check(t, err)
	return testbed.Response{Code: response.StatusCode, Header: response.Header, Body: string(body)}
}

func TestOneCallerCannotHoldEveryConnection(t *testing.T) {
	t.Parallel()
	team := startOneTeam(t, "view", testbed.GatehouseOptions{Spec: "limits: {connections: 20}"})
	connect := func(token string) (*tls.Conn, testbed.Response) {
		conn, err := dialFrom(t, team.Gatehouse, "127.0.0.1")
		testbed.Check(t, err)
		return conn, getVersion(t, conn, token)
	}
	var open []*tls.Conn
	for range 10 {
		conn, answer := connect(team.token)
		answer.Want(t, 200)
		open = append(open, conn)
	}
	_, answer := connect(team.token)
	answer.Want(t, 429, "corp:alice", "connections")
	_, answer = connect(bed.Provider.Token("bob", team.name))
	answer.Want(t, 200)

	// Her open connections go on working, and closing them makes room.
	for _, conn := range open {
		getVersion(t, conn, team.token).Want(t, 200)
		testbed.Check(t, conn.Close())
	}
	testbed.Eventually(t, func() error {
		_, answer := connect(team.token)
		return codeIs(answer, 200)
	})
}

func TestUnfinishedHeadersAreBoundedForEachAddress(t *testing.T) {
	t.Parallel()
	team := startOneTeam(t, "view", testbed.GatehouseOptions{Spec: "limits: {headerTimeout: 5m}"})
	var headers strings.Builder
	headers.WriteString("GET /version HTTP/1.1\r\n")
	for i := 0; headers.Len() < 120<<10; i++ {
		fmt.Fprintf(&headers, "%x:\r\n", i)
	}
	for name, c := range map[string]struct{ address, token string }{
		"of a stranger":         {"127.0.0.2", ""},
		"after a first request": {"127.0.0.3", team.token},
	} {
		before, err := team.Metric("gatehouse_connections_refused_total")
		testbed.Check(t, err)
		for range 48 {
			conn, err := dialFrom(t, team.Gatehouse, c.address)
			if err != nil {
				break // the address has its share
			}
			if c.token != "" {
				getVersion(t, conn, c.token).Want(t, 200)
			}
			if _, err := io.WriteString(conn, headers.String()); err != nil {
				break
			}
			if refused, _ := team.Metric("gatehouse_connections_refused_total"); refused > before {
				break
			}
		}
		testbed.Eventually(t, func() error {
			refused, err := team.Metric("gatehouse_connections_refused_total")
			if err == nil && refused == before {
				return fmt.Errorf("no connection with unfinished headers %s was closed", name)
			}
			return err
		})
		team.Get(t, team.token, "/version").Want(t, 200)
	}
}
