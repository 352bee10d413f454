package transport

import (
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"time"

	"k8s.io/client-go/rest"

	"gatehouse.dev/gatehouse/internal/files/pemfile"
	"gatehouse.dev/gatehouse/internal/kube/kubeconfig"
)

// session is an immutable credential with the connections that go with it.
type session struct {
	authorization []string // the header's value; nil without a token
	servers       *serverSet
	// fingerprint covers what a connection is made with. A new token needs no new ones.
	fingerprint [sha256.Size]byte
	notAfter    time.Time
}

// Run follows the kubeconfig, the files that it names and its plugin, and
// probes the servers, until ctx ends. Connections then close as they fall idle.
func (t *Transport) Run(ctx context.Context) {
	var loops sync.WaitGroup
	// A slow plugin must not hold up the probes, nor a slow probe a new certificate.
	loops.Go(func() {
		eachSecond(ctx, func() {
			if s := t.current.Load(); s != nil {
				s.servers.maintain(ctx, s.authorization)
			}
		})
	})
	var failure string
	var reported bool
	var warned time.Time
	eachSecond(ctx, func() {
		err := t.reload(ctx)
		switch {
		case err == nil || ctx.Err() != nil:
			failure = ""
		case err.Error() != failure:
			// Files are normally inconsistent for a moment, while they are being replaced.
			failure, reported = err.Error(), false
		case !reported:
			reported = true
			t.logger.Error("cannot reload the upstream credential; keeping the current one", "error", err)
		}
		notAfter := t.NotAfter()
		expired := !notAfter.IsZero() && time.Now().After(notAfter)
		if expired && time.Since(warned) > time.Minute {
			warned = time.Now()
			t.logger.Error("the upstream credential has expired; replace it, or run gatehouse init again", "not_after", notAfter)
		}
	})
	loops.Wait()
	if s := t.current.Load(); s != nil {
		s.servers.retire()
	}
}

func eachSecond(ctx context.Context, step func()) {
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for ctx.Err() == nil {
		step()
		select {
		case <-ctx.Done():
		case <-ticker.C:
		}
	}
}

func (t *Transport) reload(ctx context.Context) error {
	select {
	case t.reloading <- struct{}{}:
		defer func() { <-t.reloading }()
	case <-ctx.Done():
		return ctx.Err()
	}
	config, err := t.load()
	if err != nil {
		return err
	}
	var notAfter time.Time
	if usesPlugin(config) {
		config, notAfter, err = t.plugin.complete(ctx, config, t.rejected.Swap(false))
		if err != nil {
			return err
		}
	} else if config == t.adopted {
		return nil
	}
	err = t.adopt(config, notAfter)
	if err == nil {
		t.adopted = config
	}
	return err
}

// load reads the connection, and refuses one that Gatehouse must not use.
func (t *Transport) load() (config *rest.Config, err error) {
	switch {
	case t.options.Load != nil:
		config, err = t.options.Load()
	case t.options.Config != nil:
		config, err = kubeconfig.Resolve(t.options.Config)
	default:
		config, err = kubeconfig.RESTConfig(t.options.Kubeconfig)
	}
	if err != nil {
		return nil, fmt.Errorf("upstream: %w", err)
	}
	as := config.Impersonate
	switch {
	case as.UserName != "" || as.UID != "" || len(as.Groups) > 0 || len(as.Extra) > 0:
		err = errors.New("it impersonates, and a request can carry only the tenant's identity; remove as, as-uid, as-groups and as-user-extra")
	case config.Username != "" || config.Password != "":
		err = errors.New("it uses Basic auth; give a client certificate, a token or an exec plugin")
	case config.AuthProvider != nil:
		err = errors.New("it uses an auth-provider; give a client certificate, a token or an exec plugin")
	case config.Transport != nil || config.WrapTransport != nil:
		err = errors.New("it has a Transport or WrapTransport, which would be ignored; remove it")
	case config.BearerToken == "" && len(config.CertData) == 0 && config.ExecProvider == nil:
		err = errors.New("it has no credential; give a client certificate, a token or an exec plugin, or run gatehouse init")
	case usesPlugin(config):
		err = checkPlugin(config.ExecProvider)
	}
	if err != nil {
		return nil, fmt.Errorf("upstream: kubeconfig %s: %w", cmp.Or(t.options.Kubeconfig, "in memory"), err)
	}
	return config, nil
}

// adopt makes a resolved connection the one that new requests use.
func (t *Transport) adopt(config *rest.Config, notAfter time.Time) error {
	addresses, fingerprint, err := t.describe(config)
	if err != nil {
		return err
	}
	tlsConfig, certificate, err := tlsConfigFor(config)
	if err != nil {
		return fmt.Errorf("upstream: %w", err)
	}
	next := &session{fingerprint: fingerprint, notAfter: notAfter}
	if config.BearerToken != "" {
		next.authorization = slices.Clip([]string{"Bearer " + config.BearerToken})
	}
	if certificate != nil && (notAfter.IsZero() || certificate.Leaf.NotAfter.Before(notAfter)) {
		next.notAfter = certificate.Leaf.NotAfter
	}

	old := t.current.Load()
	if old != nil && old.fingerprint == fingerprint {
		next.servers = old.servers
		t.current.Store(next)
		return nil
	}
	now := time.Now()
	oldStillWorks := old != nil && (old.notAfter.IsZero() || now.Before(old.notAfter))
	if oldStillWorks && certificate != nil {
		if leaf := certificate.Leaf; now.Before(leaf.NotBefore) || now.After(leaf.NotAfter) {
			return fmt.Errorf("upstream: the new client certificate is valid only from %s to %s; replace it, or correct the clock",
				leaf.NotBefore.Format(time.RFC3339), leaf.NotAfter.Format(time.RFC3339))
		}
	}
	next.servers = newServerSet(addresses, config, tlsConfig, t.options.Untrusted, t.logger)
	if old == nil {
		t.current.Store(next)
		return nil
	}
	for i, s := range next.servers.all[:min(len(addresses), len(old.servers.all))] {
		s.health.Store(old.servers.all[i].health.Load())
	}
	t.current.Store(next)
	// The apiserver verifies a connection's certificate on every request, so
	// one made with the old certificate would start to fail when that expires.
	old.servers.retire()
	t.logger.Info("upstream connection reloaded", "not_after", next.notAfter)
	return nil
}

// describe returns a connection's servers and its fingerprint.
func (t *Transport) describe(config *rest.Config) ([]*url.URL, [sha256.Size]byte, error) {
	server, err := kubeconfig.ParseServer(config.Host)
	var proxy *url.URL
	if err == nil && config.Proxy != nil {
		proxy, err = config.Proxy(&http.Request{URL: server})
	}
	if err != nil {
		return nil, [sha256.Size]byte{}, fmt.Errorf("upstream: %w", err)
	}
	addresses := t.servers
	if len(addresses) == 0 {
		addresses = []*url.URL{server}
	}
	return addresses, sha256.Sum256(fmt.Appendf(nil, "%v %v %q %q %q", addresses, proxy, config.ServerName, config.CAData, config.CertData)), nil
}

func tlsConfigFor(config *rest.Config) (tlsConfig *tls.Config, certificate *tls.Certificate, err error) {
	tlsConfig = &tls.Config{MinVersion: tls.VersionTLS12, ServerName: config.ServerName}
	if len(config.CAData) > 0 {
		tlsConfig.RootCAs, err = pemfile.Pool(config.CAData)
		if err != nil {
			return nil, nil, err
		}
	}
	if len(config.CertData) > 0 {
		certificate, err = pemfile.KeyPair(config.CertData, config.KeyData)
		if err != nil {
			return nil, nil, err
		}
		// Left to choose, crypto/tls sends none unless the server names its CA.
		tlsConfig.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return certificate, nil }
	}
	return tlsConfig, certificate, nil
}
