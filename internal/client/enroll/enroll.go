package enroll

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"log/slog"
	"path"
	"path/filepath"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/keyutil"

	"gatehouse.dev/gatehouse/internal/client"
	"gatehouse.dev/gatehouse/internal/protocol"
)

// Options describe one machine's enrollment.
type Options struct {
	// URL is the Gatehouse's address, as the user typed it.
	URL   string
	Trust client.Trust
	// JoinToken may be empty, or already spent, when the store holds an enrollment.
	JoinToken string
	// Bearer asks for a token instead of a certificate.
	Bearer bool
	// Namespace is the kubeconfig's default.
	Namespace string
	// MountPath is the directory in which the program will find the store's
	// files, or "." for names relative to the kubeconfig. Once given, it is kept.
	MountPath string
	Store     Store
	// Restart, if set, is restarted whenever a rotation has changed the stored CAs.
	Restart *Deployment
	Logger  *slog.Logger
}

// ErrNoJoinToken is returned when there is no enrollment to resume and nothing to start one with.
var ErrNoJoinToken = errors.New("give a join token from `gatehouse token create --join`, with --join-token-file or in GATEHOUSE_JOIN_TOKEN")

// machine is an enrollment in progress.
type machine struct {
	Options
	server  *client.Server
	current *Enrollment
	// restartedFor are the pins that Restart is known to have been given.
	restartedFor string
}

// Once enrolls with a new join token or, without one, renews the stored credential.
func Once(ctx context.Context, options Options) (*Enrollment, error) {
	m, err := open(ctx, options)
	if err != nil {
		return nil, err
	}
	if m.hasNewJoinToken() {
		err = m.join(ctx)
	} else {
		err = m.renewStored(ctx)
	}
	if err == nil {
		_, err = m.follow(ctx)
	}
	return m.current, err
}

func (m *machine) renewStored(ctx context.Context) error {
	if err := m.resume(ctx); err != nil {
		return err
	}
	if err := m.renew(ctx); err != nil {
		return err
	}
	return m.save(ctx)
}

func open(ctx context.Context, options Options) (*machine, error) {
	address, err := client.ParseURL(options.URL)
	if err != nil {
		return nil, err
	}
	isAbsolute := path.IsAbs(options.MountPath) || filepath.IsAbs(options.MountPath)
	if !isAbsolute && options.MountPath != "" && options.MountPath != "." {
		return nil, fmt.Errorf("--mount-path %q is not an absolute path; give the directory as the program sees it, or . for names relative to the kubeconfig", options.MountPath)
	}
	m := &machine{Options: options}
	m.current, err = options.Store.load(ctx)
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", options.Store, err)
	}
	var known []byte
	if m.current != nil && m.current.Server == address {
		known = []byte(m.current.Roots)
		if m.current.outdates(options.Trust) {
			options.Trust = client.Trust{}
		}
	}
	roots, err := options.Trust.Roots(ctx, address, known)
	if err != nil {
		return nil, err
	}
	m.server, err = client.New(address, roots, client.Route{})
	return m, err
}

func (m *machine) joinDigest() string {
	sum := sha256.Sum256([]byte(m.JoinToken))
	return hex.EncodeToString(sum[:])
}

func (m *machine) hasNewJoinToken() bool {
	return m.JoinToken != "" && (m.current == nil || m.current.JoinDigest != m.joinDigest())
}

// join spends the join token, after everything that can be checked without it.
func (m *machine) join(ctx context.Context) error {
	if err := m.Store.probe(ctx); err != nil {
		return fmt.Errorf("the join token was not used, because %s cannot be written: %w", m.Store, err)
	}
	draft := &Enrollment{
		Version: formatVersion, Server: m.server.URL, Roots: string(m.server.Roots),
		Namespace: m.Namespace, JoinDigest: m.joinDigest(), MountPath: m.MountPath, InPlace: true,
	}
	// A Secret may be mounted key by key, so it gets no further one.
	_, inDirectory := m.Store.(Dir)
	draft.RootsInFile = inDirectory && len(client.OwnCAs(m.server.Roots)) > 0
	if m.current != nil {
		// The program that reads the files stays where it was.
		draft.MountPath = cmp.Or(m.MountPath, m.current.MountPath)
		draft.InPlace = m.current.InPlace
		draft.RootsInFile = m.current.RootsInFile && draft.Roots != ""
		draft.ReplacedCAs = m.current.ReplacedCAs
	}
	if !m.Bearer {
		asks, err := m.server.AsksForCertificate(ctx)
		if err != nil {
			return err
		}
		if !asks {
			return fmt.Errorf("the join token was not used, because %s does not ask for client certificates; "+
				"if a gateway ends TLS there, add --bearer, and otherwise have a tenant list this machine as a member", m.server.URL)
		}
		key, err := keyutil.MakeEllipticPrivateKeyPEM()
		if err != nil {
			return fmt.Errorf("make a key: %w", err)
		}
		draft.Key = string(key)
	}
	// From here the token may be spent, so the answer is awaited and stored
	// even after a signal.
	ctx = context.WithoutCancel(ctx)
	if err := m.obtain(ctx, draft, protocol.EnrollPath, client.Bearer(m.JoinToken)); err != nil {
		return fmt.Errorf("enroll: %w", err)
	}
	if err := m.savePatiently(ctx); err != nil {
		return fmt.Errorf("%w; the join token is spent, so ask for a new one", err)
	}
	return nil
}

// resume takes up the stored enrollment, and repairs the files that derive from it.
func (m *machine) resume(ctx context.Context) error {
	switch {
	case m.current == nil:
		return fmt.Errorf("%s holds no enrollment; %w", m.Store, ErrNoJoinToken)
	case m.current.Server != m.server.URL:
		return fmt.Errorf("%s holds an enrollment with %s; use that address, or %w", m.Store, m.current.Server, ErrNoJoinToken)
	case m.current.expired():
		return m.expiredError()
	case m.Bearer && m.current.Key != "":
		return fmt.Errorf("%s holds a certificate; leave out --bearer, or %w", m.Store, ErrNoJoinToken)
	}
	m.current.Namespace = cmp.Or(m.Namespace, m.current.Namespace)
	m.current.MountPath = cmp.Or(m.MountPath, m.current.MountPath)
	if string(m.server.Roots) != m.current.Roots {
		// A mistaken --ca-file must not replace the CA that the program relies on.
		if _, err := m.server.WellKnown(ctx); err != nil {
			return err
		}
		m.current.Roots = string(m.server.Roots)
	}
	return m.save(ctx)
}

func (m *machine) expiredError() error {
	return fmt.Errorf("the credential in %s expired at %s and cannot be renewed; %w", m.Store, m.current.Expires.Format(time.RFC3339), ErrNoJoinToken)
}

func (m *machine) renew(ctx context.Context) error {
	credential, err := m.current.credential()
	if err == nil {
		err = m.obtain(ctx, m.current, protocol.RenewPath, credential)
	}
	if err != nil {
		return fmt.Errorf("renew the credential: %w", err)
	}
	return nil
}

// obtain makes the server's answer the current enrollment.
func (m *machine) obtain(ctx context.Context, base *Enrollment, path string, credential client.Credential) error {
	request, err := base.request()
	if err != nil {
		return err
	}
	answer, err := m.server.Enroll(ctx, path, credential, request)
	if err != nil {
		return err
	}
	next, err := base.with(answer)
	if err == nil {
		m.current = next
	}
	return err
}

// savePatiently tries for about ten seconds, and returns the last error.
func (m *machine) savePatiently(ctx context.Context) (err error) {
	backoff := wait.Backoff{Duration: 700 * time.Millisecond, Factor: 2, Steps: 5}
	_ = wait.ExponentialBackoff(backoff, func() (bool, error) {
		err = m.save(ctx)
		return err == nil, nil
	})
	return err
}

func (m *machine) save(ctx context.Context) error { return m.store(ctx, m.current) }

func (m *machine) store(ctx context.Context, enrollment *Enrollment) error {
	if err := m.Store.save(ctx, enrollment); err != nil {
		return fmt.Errorf("write %s: %w", m.Store, err)
	}
	return nil
}
