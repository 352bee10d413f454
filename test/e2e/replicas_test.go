package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"
	"k8s.io/client-go/kubernetes"

	"gatehouse.dev/gatehouse/test/testbed"
)

// replicaPair is two Gatehouses behind HAProxy. They share nothing but a
// namespace of the apiserver, where their CA is too.
type replicaPair struct {
	replicas []*testbed.Gatehouse
	// front is the first replica with HAProxy's address.
	front   testbed.Gatehouse
	haproxy *testbed.Process
	team    string
}

const replicaPairBalancer = `
global
    maxconn 200
    log stdout format raw daemon notice
defaults
    mode tcp
    log global
    timeout connect 60s
    timeout check 60s
    timeout client 5m
    timeout server 5m
listen gatehouse
    bind %s
    balance roundrobin
    option redispatch 1
    option httpchk GET /readyz
    default-server check inter 250ms fall 2 rise 1
`

func startReplicaPair(t *testing.T) *replicaPair {
	haproxy := testbed.Need(t, "haproxy", "haproxy")
	addr, err := testbed.FreeAddr()
	testbed.Check(t, err)
	p, instance := &replicaPair{team: testbed.Name("team")}, testbed.Name("pair")
	options := testbed.GatehouseOptions{
		Instance:  instance,
		Documents: testbed.Tenant(p.team, "edit", p.team) + fmt.Sprintf("    - {source: gatehouse, group: %s, profile: edit}\n", p.team),
		Spec:      fmt.Sprintf("{tls: null, state: {dir: null, namespace: %s}, shutdownDelay: 3s, shutdownTimeout: 80s}", instance),
	}
	config := fmt.Sprintf(replicaPairBalancer, addr)
	for i := range 2 {
		g := bed.Gatehouse(t, options)
		_, adminPort, _ := net.SplitHostPort(g.AdminAddr)
		config += fmt.Sprintf("    server replica-%d %s port %s\n", i, g.Addr, adminPort)
		p.replicas = append(p.replicas, g)
	}
	first := p.replicas[0]
	first.CAPEM = []byte(first.Run("ca").OK(t))
	p.replicas[1].CAPEM = first.CAPEM
	p.front = *first
	p.front.Addr, p.front.URL = addr, "https://"+addr

	testbed.Check(t, testbed.WriteFile(first.Path("haproxy.cfg"), []byte(config)))
	p.haproxy = testbed.Background(t, exec.Command(haproxy, "-db", "-f", first.Path("haproxy.cfg")))
	testbed.Check(t, p.haproxy.Await(func() error {
		conn, err := net.Dial("tcp", addr)
		if err != nil {
			return err
		}
		return conn.Close()
	}))
	return p
}

func (p *replicaPair) createToken(t *testing.T, user string, flags ...string) string {
	args := append([]string{"token", "create", "--user", user, "--group", p.team, "--ttl", "1h"}, flags...)
	return strings.TrimSpace(p.front.Run(args...).OK(t))
}

func (p *replicaPair) configMaps() string { return "/api/v1/namespaces/" + p.team + "/configmaps" }

// openOnBoth opens a stream through HAProxy until each replica holds one more of its kind.
func (p *replicaPair) openOnBoth(t *testing.T, token, kind, path string) (streams []*http.Response) {
	open := func(i int) float64 {
		count, err := p.replicas[i].Metric("gatehouse_open_streams", "kind", kind)
		testbed.Check(t, err)
		return count
	}
	for first, second := open(0), open(1); open(0) == first || open(1) == second; {
		stream := p.front.Open(t, p.front.Request(t, token, "GET", path, ""))
		streams = append(streams, stream)
		if stream.StatusCode != http.StatusOK || len(streams) > 20 {
			t.Fatalf("stream %d got %s, and one replica still has none", len(streams), stream.Status)
		}
	}
	return streams
}

func TestTokensFromOneReplicaWorkOnTheOtherUntilRevoked(t *testing.T) {
	t.Parallel()
	p := startReplicaPair(t)
	a, b := p.replicas[0], p.replicas[1]
	created, join := p.createToken(t, "ci"), p.createToken(t, "agent", "--join")
	var signed struct {
		Token string `json:"token"`
	}
	enrolled := a.Do(t, a.Request(t, join, "POST", "/gatehouse/v1/enroll", "{}")).Want(t, 200)
	testbed.Check(t, json.Unmarshal([]byte(enrolled.Body), &signed))
	b.Do(t, b.Request(t, join, "POST", "/gatehouse/v1/enroll", "{}")).Want(t, 401)
	b.Get(t, signed.Token, p.configMaps()).Want(t, 200)
	b.Get(t, created, p.configMaps()).Want(t, 200)

	pod := bed.Pod(t, p.team)
	pod.Print("started")
	p.openOnBoth(t, created, "watch", p.configMaps()+"?watch=true")
	streams := append(p.openOnBoth(t, signed.Token, "watch", p.configMaps()+"?watch=true"),
		p.openOnBoth(t, signed.Token, "log", "/api/v1/namespaces/"+p.team+"/pods/"+pod.Name+"/log?follow=true")...)
	b.Run("revoke", "--source", "gatehouse", "--user", "agent").OK(t)
	revoked := time.Now()
	for _, stream := range streams {
		_, _ = io.Copy(io.Discard, stream.Body)
	}
	took := time.Since(revoked)
	t.Logf("%d streams ended %s after the revocation", len(streams), took)
	if took > 5*time.Second {
		t.Error("that is more than the promised 5 s")
	}
	for _, g := range p.replicas {
		g.AwaitAudit(t, auditv1.StageResponseComplete, `"gatehouse.dev/stream-ended":"revoked"`)
		g.Get(t, signed.Token, p.configMaps()).Want(t, 401)
		if open, err := g.Metric("gatehouse_open_streams", "kind", "watch"); err != nil || open == 0 {
			t.Errorf("another user's watch ended too: %v", err)
		}
	}
}

// createAndRead keeps a client busy until stop is called. Creates matter most:
// client-go does not send one again after a broken connection.
func (p *replicaPair) createAndRead(t *testing.T, client kubernetes.Interface, rounds *atomic.Int64) (stop func()) {
	configMaps := client.CoreV1().ConfigMaps(p.team)
	return testbed.Repeat(t, 50*time.Millisecond, func() error {
		name := testbed.Name("write")
		if _, err := configMaps.Create(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{}); err != nil {
			return err
		}
		if _, err := configMaps.Get(t.Context(), name, metav1.GetOptions{}); err != nil {
			return err
		}
		rounds.Add(1)
		return nil
	})
}

func TestRollingRestartBehindHAProxyFailsNoRequest(t *testing.T) {
	t.Parallel()
	p := startReplicaPair(t)
	token := p.createToken(t, "controller")
	var rounds atomic.Int64
	var stops []func()
	for _, protocol := range []string{"h2", "h2", "http/1.1", "http/1.1"} {
		config := p.front.Config(token)
		// A dialer of its own keeps client-go from sharing one connection.
		config.NextProtos, config.Dial = []string{protocol}, new(net.Dialer).DialContext
		client, err := kubernetes.NewForConfig(config)
		testbed.Check(t, err)
		stops = append(stops, p.createAndRead(t, client, &rounds))
	}
	seesChanges := startInformer(t, p.front.Client(t, token), p.team)
	keepsWorking := func() {
		seesChanges()
		goal := rounds.Load() + 12
		testbed.Eventually(t, func() error {
			if !t.Failed() && rounds.Load() < goal {
				return errors.New("the clients stand still")
			}
			return nil
		})
	}

	for i, g := range p.replicas {
		keepsWorking()
		if served, err := g.Metric("gatehouse_requests_total", "outcome", "served"); err != nil || served == 0 {
			t.Fatalf("replica %d has no clients to lose: %v", i, err)
		}
		testbed.Check(t, g.Stop())
		keepsWorking()
		testbed.Check(t, g.Start())
		testbed.Check(t, p.haproxy.AwaitOutput(fmt.Sprintf("gatehouse/replica-%d is UP", i)))
	}
	keepsWorking()
	for _, stop := range stops {
		stop()
	}

	var recorded int64
	for _, g := range p.replicas {
		testbed.Check(t, g.Stop())
		events, err := g.AuditEvents(`"code":201`)
		testbed.Check(t, err)
		recorded += int64(len(events))
	}
	if recorded != rounds.Load() {
		t.Errorf("the audit logs hold %d creates of %d", recorded, rounds.Load())
	}
}
