package e2e

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"testing"
	"time"

	"gatehouse.dev/gatehouse/test/testbed"
)

const acmeName = "gatehouse.test"

// acmeCertificate makes a request to each replica, with and without SNI, and
// returns the one certificate that they all presented.
func acmeCertificate(t *testing.T, pebble *testbed.Pebble, team string, replicas ...*testbed.Gatehouse) (*x509.Certificate, error) {
	var shared *x509.Certificate
	for _, g := range replicas {
		for _, serverName := range []string{acmeName, ""} {
			// The chain is verified below, for the name also when none was sent.
			transport := &http.Transport{TLSClientConfig: &tls.Config{ServerName: serverName, InsecureSkipVerify: true}, ForceAttemptHTTP2: true, DisableKeepAlives: true}
			response, err := transport.RoundTrip(g.Request(t, bed.Provider.Token("alice", team), "GET", "/api/v1/namespaces/"+team+"/configmaps", ""))
			if err != nil {
				return nil, err
			}
			response.Body.Close()
			chain := response.TLS.PeerCertificates
			// These certificates live seconds, which a slow restart may outlast.
			options := x509.VerifyOptions{DNSName: acmeName, Roots: pebble.Roots, Intermediates: x509.NewCertPool(), CurrentTime: chain[0].NotAfter}
			for _, intermediate := range chain[1:] {
				options.Intermediates.AddCert(intermediate)
			}
			if _, err := chain[0].Verify(options); err != nil || response.StatusCode != http.StatusOK || response.ProtoMajor != 2 {
				return nil, errors.Join(err, fmt.Errorf("%s %s", response.Proto, response.Status))
			}
			if shared != nil && !shared.Equal(chain[0]) {
				return nil, errors.New("the replicas present different certificates")
			}
			shared = chain[0]
		}
	}
	return shared, nil
}

// acmeReplicas returns two unstarted replicas of one installation.
func acmeReplicas(t *testing.T, team string) []*testbed.Gatehouse {
	options := testbed.GatehouseOptions{Instance: testbed.Name("gatehouse"), Documents: testbed.Tenant(team, "view", team)}
	return []*testbed.Gatehouse{bed.UnstartedGatehouse(t, options), bed.UnstartedGatehouse(t, options)}
}

// acmeBalancer spreads the CA's three validations of a challenge over the
// replicas, so the one that did not order must answer too.
func acmeBalancer(t *testing.T, targets ...string) string {
	balancer, err := testbed.StartTCPRelay(targets...)
	testbed.Check(t, err)
	t.Cleanup(balancer.Close)
	return balancer.Addr
}

func TestReplicasShareAndRenewOneACMECertificateAndOutliveTheCA(t *testing.T) {
	t.Parallel()
	const validity = 24 * time.Second
	team, namespace := testbed.Name("team"), testbed.Name("state")
	replicas := acmeReplicas(t, team)
	pebble := bed.UnstartedPebble(t, testbed.PebbleOptions{ChallengeAddr: acmeBalancer(t, replicas[0].Addr, replicas[1].Addr), Validity: validity})
	for _, g := range replicas {
		g.Options.Spec = fmt.Sprintf(`
publicURL: https://%s
state: {dir: null, namespace: %s}
tls: {certFile: null, keyFile: null, acme: {directory: %q, caFile: ca.crt, agreeToTerms: true}}`, acmeName, namespace, pebble.Directory)
		testbed.Check(t, g.WriteConfig())
	}
	testbed.Check(t, replicas[0].Apply())
	// Ready without a certificate, or a balancer would never let the CA through.
	for _, g := range replicas {
		testbed.Check(t, g.Start())
	}
	testbed.Check(t, replicas[0].AwaitOutput("cannot obtain a certificate"))
	started := time.Now()
	testbed.Check(t, pebble.Start())

	var current *x509.Certificate
	for range 2 {
		previous := current
		testbed.Eventually(t, func() (err error) {
			current, err = acmeCertificate(t, pebble, team, replicas...)
			if err == nil && current.Equal(previous) {
				return errors.New("the certificate is not renewed")
			}
			return err
		})
		// One renewal falls due after each two thirds of the validity, less rounding.
		if issued, due := pebble.Issued(), 1+int(time.Since(started)/(validity*2/3-2*time.Second)); issued > due {
			t.Fatalf("the CA has issued %d certificates, where %d were due", issued, due)
		}
	}

	pebble.Kill()
	for _, g := range replicas {
		testbed.Check(t, g.Stop())
	}
	for _, g := range replicas {
		testbed.Check(t, g.Start())
	}
	// No waiting: a replica that is ready has the stored certificate.
	stored, err := acmeCertificate(t, pebble, team, replicas...)
	testbed.Check(t, err)
	if stored.NotAfter.Before(current.NotAfter) {
		t.Errorf("after the restart the certificate ends at %v, before %v", stored.NotAfter, current.NotAfter)
	}
}

func TestACMEByHTTPChallengeWithAnExternalAccount(t *testing.T) {
	t.Parallel()
	team, dir, macKey := testbed.Name("team"), t.TempDir(), []byte("\xfb\xff a key that needs base64's last two letters")
	replicas := acmeReplicas(t, team)
	var challengeAddrs []string
	for range replicas {
		addr, err := testbed.FreeAddr()
		testbed.Check(t, err)
		challengeAddrs = append(challengeAddrs, addr)
	}
	pebble := bed.UnstartedPebble(t, testbed.PebbleOptions{ChallengeAddr: acmeBalancer(t, challengeAddrs...), Validity: time.Hour, KeyID: "site", MACKey: macKey})
	for i, g := range replicas {
		g.Options.Spec = fmt.Sprintf(`
publicURL: https://%s
state: {dir: %q}
tls:
  certFile: null
  keyFile: null
  names: [second.test]
  acme:
    directory: %s
    caFile: ca.crt
    email: platform@example.com
    agreeToTerms: true
    httpListen: %s
    externalAccount: {keyID: site, macKeyFile: mac.key}`, acmeName, dir, pebble.Directory, challengeAddrs[i])
		testbed.Check(t, errors.Join(g.WriteConfig(), testbed.WriteFile(g.Path("mac.key"), []byte(base64.StdEncoding.EncodeToString(macKey)+"\r\n"))))
	}
	testbed.Check(t, errors.Join(replicas[0].Apply(), replicas[0].Start(), replicas[1].Start(), pebble.Start()))

	var certificate *x509.Certificate
	testbed.Eventually(t, func() (err error) {
		certificate, err = acmeCertificate(t, pebble, team, replicas...)
		return err
	})
	if err := certificate.VerifyHostname("second.test"); err != nil || pebble.Issued() != 1 {
		t.Errorf("%d certificates were issued; %v", pebble.Issued(), err)
	}
	// The plain listener serves nothing else.
	response, err := new(http.Client).Get("http://" + challengeAddrs[0] + "/version")
	testbed.Check(t, err)
	if response.Body.Close() != nil || response.StatusCode != http.StatusNotFound {
		t.Errorf("the challenge listener answers /version with %s", response.Status)
	}
}
