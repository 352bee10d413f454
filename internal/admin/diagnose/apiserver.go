package diagnose

import (
	"context"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"

	"gatehouse.dev/gatehouse/internal/admin/install"
	"gatehouse.dev/gatehouse/internal/files/pemfile"
	"gatehouse.dev/gatehouse/internal/kube/kubeconfig"
)

const maxSkew = 30 * time.Second

// apiservers tries every server, and returns a connection that works, if any does.
func (d doctor) apiservers(ctx context.Context) *rest.Config {
	base, err := kubeconfig.RESTConfig(d.spec.Upstream.Kubeconfig)
	if err != nil {
		d.failf("upstream", "set upstream.kubeconfig, or run this check in Gatehouse's pod", "%v", err)
		return nil
	}
	return d.tryServers(ctx, base)
}

func (d doctor) tryServers(ctx context.Context, base *rest.Config) (working *rest.Config) {
	d.credentialExpiry(base)
	servers := d.spec.Upstream.Servers
	if len(servers) == 0 {
		servers = []string{base.Host}
	}
	for _, server := range servers {
		connection := rest.CopyConfig(base)
		connection.Host = server
		if d.reach(ctx, connection) && d.authenticate(ctx, connection) {
			working = connection
		}
	}
	return working
}

func (d doctor) credentialExpiry(connection *rest.Config) {
	if chain, err := pemfile.Certificates(connection.CertData); err == nil {
		d.expiry("the upstream client certificate", chain[0].NotBefore, chain[0].NotAfter, d.renew())
	}
	if claims := install.TokenClaims(connection); claims.Expiry != nil {
		d.expiry("the upstream token", claims.NotBefore.Time(), claims.Expiry.Time(), d.renew())
	}
}

// reach is content with any answer: a refusal too proves the route and the
// trust, and carries the server's time.
func (d doctor) reach(ctx context.Context, connection *rest.Config) bool {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	host := connection.Host
	before := time.Now()
	header, err := install.VersionHeader(ctx, connection)
	if untrusted(err) {
		d.failf("trust", "give the kubeconfig the cluster's certificate-authority and an address that the apiserver's certificate names, and check this machine's clock", "%s: %v", host, err)
		return false
	} else if err != nil {
		d.failf("upstream", "check the server's address, that the apiserver is running, and any firewall or proxy on the way", "%s cannot be reached: %v", host, err)
		return false
	}
	d.okf("upstream", "%s answers, with a trusted certificate", host)

	theirs, err := http.ParseTime(header.Get("Date"))
	if err != nil {
		d.report(Finding{Warning, "clock", host + " does not tell its time", "compare the two clocks by hand"})
	} else if skew := max(before.Sub(theirs), time.Until(theirs)); skew > maxSkew {
		d.failf("clock", "run NTP on both machines; tokens and certificates depend on the time", "this machine's clock and that of %s differ by %s", host, skew.Round(time.Second))
	} else {
		d.okf("clock", "within %s of the apiserver's", maxSkew)
	}
	return true
}

func (d doctor) authenticate(ctx context.Context, connection *rest.Config) bool {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	user, err := install.WhoAmI(ctx, connection)
	switch {
	case err == nil:
		d.okf("credential", "%s knows Gatehouse as %s", connection.Host, user)
	case apierrors.IsUnauthorized(err), apierrors.IsForbidden(err):
		d.failf("credential", d.renew(), "%s does not accept Gatehouse's credential: %v", connection.Host, err)
	default:
		d.failf("credential", "check that the address is an apiserver's, and that kubectl works with Gatehouse's kubeconfig for it", "%s: %v", connection.Host, err)
	}
	return err == nil
}
