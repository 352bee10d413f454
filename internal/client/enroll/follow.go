package enroll

import (
	"context"
	"slices"
	"strings"
	"time"

	"gatehouse.dev/gatehouse/certs"
	"gatehouse.dev/gatehouse/internal/client"
	"gatehouse.dev/gatehouse/internal/files/pemfile"
)

// followEvery is how soon a running agent learns of a rotation.
const followEvery = time.Minute

// follow takes over the server's next CA, and reports whether the credential
// should be renewed early. A server that cannot be asked is asked again later.
func (m *machine) follow(ctx context.Context) (renew bool, err error) {
	m.adoptStored(ctx)
	if !m.current.ServerRotates && len(client.OwnCAs([]byte(m.current.Roots))) == 0 {
		return false, nil
	}
	credential, err := m.current.credential()
	if err != nil {
		return false, err
	}
	// A program that still waits for its restart has not followed.
	trusted := []byte(m.current.Roots)
	notRestarted := m.restartProgram(ctx)
	if notRestarted != nil {
		trusted = nil
	}
	answer, unanswered := m.server.Keys(ctx, credential, trusted)
	if unanswered != nil {
		m.Logger.Debug("cannot ask whether a key is being rotated", "error", unanswered)
		return false, notRestarted
	}
	roots, changed := client.FollowCA([]byte(m.current.Roots), answer)
	if !changed {
		return answer.Renew, notRestarted
	}

	next := *m.current
	next.Roots, next.ReplacedCAs = string(roots), slices.Clone(next.ReplacedCAs)
	for _, pin := range client.OwnCAs([]byte(m.current.Roots)) {
		isLeaving := pin == answer.OutgoingCA || slices.Contains(answer.ReplacedCAs, pin)
		if isLeaving && !slices.Contains(next.ReplacedCAs, pin) {
			next.ReplacedCAs = append(next.ReplacedCAs, pin)
		}
	}
	// Only what has been stored counts as followed.
	if err := m.store(ctx, &next); err != nil {
		return answer.Renew, err
	}
	if err := m.use(&next); err != nil {
		return answer.Renew, err
	}
	if err := m.restartProgram(ctx); err != nil {
		return answer.Renew, err
	}
	if m.Restart != nil {
		m.Logger.Info("followed a rotation of the server's CA, and restarted the program", "trusted", client.OwnCAs(roots))
	} else {
		m.Logger.Info("followed a rotation of the server's CA; restart the program if it reads its CA only once", "trusted", client.OwnCAs(roots))
	}
	_, _ = m.server.Keys(ctx, credential, roots) // it only tells the server sooner
	return answer.Renew, nil
}

// restartProgram goes by what is stored, so it also makes up for a restart
// that a crash or a refusal has put off.
func (m *machine) restartProgram(ctx context.Context) error {
	pins := strings.Join(client.OwnCAs([]byte(m.current.Roots)), ",")
	hasFollowed := len(m.current.ReplacedCAs) > 0
	if m.Restart == nil || !hasFollowed || pins == m.restartedFor {
		return nil
	}
	if err := m.Restart.restartFor(ctx, pins); err != nil {
		return err
	}
	m.restartedFor = pins
	return nil
}

// use makes an enrollment the current one, and verifies the server as it says.
func (m *machine) use(next *Enrollment) error {
	server, err := client.New(m.server.URL, []byte(next.Roots), client.Route{})
	if err == nil {
		m.current, m.server = next, server
	}
	return err
}

// outdates reports whether a --ca-pin or --ca-file names a CA that a rotation
// has replaced, and no unknown one. Such a flag stays in a Deployment for years,
// and must not undo what the enrollment has followed.
func (e *Enrollment) outdates(trust client.Trust) bool {
	if trust.CAFile == "" {
		return slices.Contains(e.ReplacedCAs, strings.ToLower(strings.TrimSpace(trust.CAPin)))
	}
	given, _ := pemfile.Read(trust.CAFile) // Trust.Roots reports a faulty file
	stored, outdated := pinsOf([]byte(e.Roots)), false
	for _, pin := range pinsOf(given) {
		replaced := slices.Contains(e.ReplacedCAs, pin)
		if !replaced && !slices.Contains(stored, pin) {
			return false
		}
		outdated = outdated || replaced
	}
	return outdated
}

func pinsOf(roots []byte) (pins []string) {
	parsed, _ := pemfile.Roots(roots)
	for _, root := range parsed {
		pins = append(pins, certs.Pin(root))
	}
	return pins
}
