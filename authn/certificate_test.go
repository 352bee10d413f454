package authn_test

import (
	"crypto/x509"
	"net/http"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/internal/testkit/authtest"
)

func trusting(ca *authtest.CA) authn.Chain {
	return authn.Chain{authn.NewClientCert("machines", authtest.Pool(ca.Certificate))}
}

func TestCertificateNamesUserAndGroups(t *testing.T) {
	ca := authtest.NewCA("root")
	leaf := ca.Client("builder", func(c *x509.Certificate) { c.Subject.Organization = []string{"ci", "dev"} })
	other := authn.NewClientCert("other", authtest.Pool(authtest.NewCA("root").Certificate))
	id := authtest.Accepts(t, append(authn.Chain{other}, trusting(ca)...), authtest.Request("", leaf), "machines:builder")
	if !slices.Equal(id.Groups, []string{"ci", "dev"}) || !id.Expires.Equal(leaf.NotAfter) || id.CredentialID == "" {
		t.Errorf("got %+v", *id)
	}
}

func TestFaultyCertificatesAreRefused(t *testing.T) {
	ca, stranger := authtest.NewCA("root"), authtest.NewCA("root")
	expired := func(c *x509.Certificate) { c.NotAfter = time.Now().Add(-time.Minute) }
	for name, c := range map[string]struct {
		leaf   *x509.Certificate
		reason authn.Reason
	}{
		"another CA of the same name": {stranger.Client("a"), authn.ReasonSignature},
		"expired":                     {ca.Client("a", expired), authn.ReasonExpired},
		"expired, from another CA":    {stranger.Client("a", expired), authn.ReasonSignature},
		"not yet valid":               {ca.Client("a", func(c *x509.Certificate) { c.NotBefore = time.Now().Add(30 * time.Minute) }), authn.ReasonExpired},
		"for servers":                 {ca.Client("a", func(c *x509.Certificate) { c.ExtKeyUsage[0] = x509.ExtKeyUsageServerAuth }), authn.ReasonSignature},
		"no common name":              {ca.Client(""), authn.ReasonIdentity},
		"a control character":         {ca.Client("a\nb"), authn.ReasonIdentity},
	} {
		t.Run(name, func(t *testing.T) { authtest.Refuses(t, trusting(ca), authtest.Request("", c.leaf), c.reason) })
	}
	// Only the first certificate's key is proved by the handshake.
	authtest.Refuses(t, trusting(ca), authtest.Request("", stranger.Client("a"), ca.Client("a")), authn.ReasonSignature)
}

func TestCachedCertificateEndsWithAnyLinkOfItsChain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		root := authtest.NewCA("root")
		brief := root.Intermediate("brief", 10*time.Minute)
		chain, direct, indirect := trusting(root), root.Client("a"), brief.Client("b")
		authtest.Accepts(t, chain, authtest.Request("", direct), "machines:a")
		authtest.Accepts(t, chain, authtest.Request("", indirect, brief.Certificate), "machines:b")
		authtest.Refuses(t, chain, authtest.Request("", indirect), authn.ReasonSignature, "intermediates")

		time.Sleep(11 * time.Minute)
		authtest.Accepts(t, chain, authtest.Request("", direct), "machines:a")
		authtest.Refuses(t, chain, authtest.Request("", indirect, brief.Certificate), authn.ReasonSignature)
		time.Sleep(time.Hour)
		authtest.Refuses(t, chain, authtest.Request("", direct), authn.ReasonExpired)
	})
}

func TestTokenDecidesWhenACertificateIsSentToo(t *testing.T) {
	ca := authtest.NewCA("root")
	chain := append(trusting(ca), authtest.Must(authn.ParseTokenFile("static", "tokens.csv", []byte("good-secret,ci,1"))))
	authtest.Accepts(t, chain, authtest.Request("good-secret", ca.Client("builder")), "static:ci")
	authtest.Refuses(t, chain, authtest.Request("wrong-secret", ca.Client("builder")), authn.ReasonUnknown)
}

func TestIdentityHeadersAreBelievedOnlyFromAnAllowedGateway(t *testing.T) {
	ca := authtest.NewCA("root")
	chain := slices.Concat(
		authn.Chain{authn.NewGateway("edge", authtest.Pool(ca.Certificate), []string{"proxy"})},
		trusting(ca),
		authn.Chain{authtest.Must(authn.ParseTokenFile("static", "tokens.csv", []byte("good-secret,ci,1")))})
	gateway := ca.Client("proxy")
	as := func(r *http.Request, users ...string) *http.Request {
		r.Header["X-Remote-User"], r.Header["X-Remote-Group"] = users, []string{"dev", "CN=Ops,OU=Groups"}
		return r
	}

	id := authtest.Accepts(t, chain, as(authtest.Request("", gateway), "alice"), "edge:alice")
	if want := []string{"dev", "CN=Ops,OU=Groups"}; !slices.Equal(id.Groups, want) {
		t.Errorf("groups are %q, want %q", id.Groups, want)
	}
	authtest.Accepts(t, chain, as(authtest.Request("good-secret", gateway), "alice"), "edge:alice")
	authtest.Accepts(t, chain, authtest.Request("good-secret", gateway), "static:ci")

	// The gateway is nobody, although a clientCert source trusts its CA.
	authtest.Refuses(t, chain, authtest.Request("", gateway), authn.ReasonMissing)
	authtest.Refuses(t, chain, authtest.Request("wrong-secret", gateway), authn.ReasonUnknown)

	authtest.Refuses(t, chain, as(authtest.Request(""), "alice"), authn.ReasonMissing, "X-Remote-User")
	authtest.Refuses(t, chain, as(authtest.Request("", authtest.NewCA("root").Client("proxy")), "alice"), authn.ReasonSignature)
	authtest.Accepts(t, chain, as(authtest.Request("", ca.Client("builder")), "alice"), "machines:builder")
	authtest.Accepts(t, chain, as(authtest.Request("good-secret"), "alice"), "static:ci")

	authtest.Refuses(t, chain, as(authtest.Request("", gateway), "mallory", "alice"), authn.ReasonMalformed)
	authtest.Refuses(t, chain, as(authtest.Request("good-secret", gateway)), authn.ReasonMalformed)
	for _, user := range []string{"", "(null)", "system:anonymous"} {
		authtest.Refuses(t, chain, as(authtest.Request("", gateway), user), authn.ReasonIdentity)
	}
}

func TestRefusedCertificateIsNotKept(t *testing.T) {
	source := trusting(authtest.NewCA("root"))
	leaf := authtest.NewCA(strings.Repeat("x", 10_000)).Client("a")
	if _, err := source.Authenticate(authtest.Request("", leaf)); err == nil || len(err.Error()) > 1000 {
		t.Errorf("got %.100v", err)
	}
	kept := weak.Make(leaf)
	runtime.GC()
	if kept.Value() != nil {
		t.Error("the cache holds a stranger's certificate, which may be 256 KiB long")
	}
	runtime.KeepAlive(source)
}
