package sources

import (
	"context"
	"crypto/x509"
	"sync"
	"sync/atomic"
	"time"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/digest"
)

// issuer is an authn.Issuer whose keys outlast a restart.
type issuer struct {
	*authn.Issuer
	ca string // PEM
	// storeKey covers the CA and the discovery document too: keys from one that
	// is no longer trusted must not come back.
	storeKey string
	fetched  atomic.Int64 // Unix time
}

func (m *Manager) newIssuer(s config.Source, roots *x509.CertPool, ca string) (*issuer, error) {
	o := s.OIDC
	origin := o.Issuer + "\x00" + ca
	if o.DiscoveryURL != "" {
		origin += "\x00" + o.DiscoveryURL
	}
	i := &issuer{ca: ca, storeKey: issuersPrefix + digest.Of(origin).String()}
	var err error
	i.Issuer, err = authn.NewIssuer(authn.IssuerOptions{
		Source: s.Name, URL: o.Issuer, DiscoveryURL: o.DiscoveryURL, Audiences: o.Audiences, Roots: roots,
		UsernameClaim: o.UsernameClaim, GroupsClaim: o.GroupsClaim, RequiredClaims: o.RequiredClaims,
		KeyRefresh: o.KeyRefresh, Logger: m.options.Logger,
		KeysFetched: func(keySet []byte, withdrawn bool) {
			now := time.Now().UTC()
			i.fetched.Store(now.Unix())
			m.keys.keep(i.storeKey, keptKeys{Issuer: o.Issuer, Fetched: now, KeySet: keySet})
			if withdrawn {
				m.options.Changed()
			}
		},
	})
	return i, err
}

// runIssuers runs each issuer for as long as it is in the active Set.
func (m *Manager) runIssuers(ctx context.Context) {
	var group sync.WaitGroup
	defer group.Wait()
	running := map[*issuer]context.CancelFunc{}
	for {
		select {
		case <-ctx.Done():
			return
		case <-m.activated:
		}
		set, next := m.active.Load(), map[*issuer]context.CancelFunc{}
		for _, s := range set.sources {
			if s.issuer == nil {
				continue
			}
			next[s.issuer] = running[s.issuer]
			if next[s.issuer] == nil {
				ctx, stop := context.WithCancel(ctx)
				next[s.issuer] = stop
				group.Go(func() { s.issuer.Run(ctx) })
			}
			delete(running, s.issuer)
		}
		for _, stop := range running {
			stop()
		}
		running = next
	}
}
