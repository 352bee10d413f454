package login

import (
	"cmp"
	"context"
	"io"
	"time"

	"gatehouse.dev/gatehouse/internal/protocol"
)

// resumePatience keeps a kubectl that holds the session's lock, waiting for a person, from holding up a login.
const resumePatience = 20 * time.Second

// resume goes on with the sign-in behind a target, if that still works and the
// login has to do with workload clusters. Otherwise it returns nil, and a
// repeated login is a new sign-in.
func (a *account) resume(ctx context.Context, t *target) (*session, *protocol.WhoAmI) {
	earlier, found := t.method(a.server.URL)
	if !found || !a.method.continues(earlier) {
		return nil, nil
	}
	hadWorkloads := len(t.workloadContexts()) > 0
	ctx, cancel := context.WithTimeout(ctx, resumePatience)
	defer cancel()
	resumed := &account{server: a.server, method: earlier, terminal: Terminal{In: a.terminal.In, Err: io.Discard}}
	current, who := resumed.confirmedSession(ctx, "")
	if who == nil || (!hadWorkloads && !reachesOf(who).hasWorkloads()) {
		return nil, nil
	}
	// A new token has the groups that the caller is in now.
	if current.RefreshToken != "" {
		current, who = resumed.confirmedSession(ctx, current.Token)
	}
	if who != nil {
		a.method = earlier
	}
	return current, who
}

// confirmedSession keeps its failure to itself, since the sign-in that follows will meet any that matters.
func (a *account) confirmedSession(ctx context.Context, outgoing string) (*session, *protocol.WhoAmI) {
	current, err := a.session(ctx, false, outgoing)
	if err != nil {
		return nil, nil
	}
	who, err := a.confirm(ctx, current)
	if err != nil {
		return nil, nil
	}
	return current, who
}

// continues reports whether the flags of a login ask for nothing but what an earlier one had.
func (m Method) continues(earlier Method) bool {
	if m == (Method{}) {
		return true
	}
	bringsSecret := m.TokenFile != "" || m.unattended()
	sameKind := m.kind() == earlier.kind()
	m.Source, m.User = cmp.Or(m.Source, earlier.Source), cmp.Or(m.User, earlier.User)
	return !bringsSecret && sameKind && m == earlier
}

// method returns how the target's user signs in to a server, if it does.
func (t *target) method(server string) (_ Method, found bool) {
	user := t.files.merged.AuthInfos[t.entry]
	if user == nil || user.Exec == nil || !t.files.uses(t.entry) {
		return Method{}, false
	}
	args := user.Exec.Args
	if len(args) < 2 || args[1] != server {
		return Method{}, false
	}
	return methodOf(args[2:])
}
