package main

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"gatehouse.dev/gatehouse/internal/admin/rotate"
	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/printable"
	"gatehouse.dev/gatehouse/internal/state/keyring"
)

func (r *rotation) sayf(format string, args ...any) {
	fmt.Fprintf(r.cmd.OutOrStdout(), format, args...)
}

func (r *rotation) reportStart(roll *keyring.Roll) {
	var names []string
	for _, ring := range r.rings {
		r.sayf("The old and the new %s both work now.\n", ring.Key)
		names = append(names, string(ring.Key))
		if ring.Key != keyring.ServingCA {
			continue
		}
		r.sayf("  Its new pin is %s.\n", ring.New.ID)
		r.sayf("  Give both CAs, from `gatehouse ca`, to whatever has a copy of the old one.\n" +
			"  A running program needs a restart once its kubeconfig has both, unless it reads its CA again.\n")
	}
	r.warnOfSilent(roll)
	r.sayf("\n`enroll --renew` follows within a minute, and its program may take five more. People follow at their next kubectl.\n"+
		"See who has not, and then end the overlap:\n\n  gatehouse rotate %[1]s --status\n  gatehouse rotate %[1]s --finish\n", strings.Join(names, " "))
}

func (r *rotation) reportState(roll *keyring.Roll, ring *keyring.Ring) {
	switch {
	case ring.Staged:
		r.sayf("The rotation of the %[1]s was cut off; run `gatehouse rotate %[1]s` again.\n", ring.Key)
	case inOverlap(ring):
		r.sayf("The %s has been moving from %s to %s since %s.\n", ring.Key, ring.Old.ID, ring.New.ID, tableTime(ring.Started))
	default:
		r.sayf("The %s is %s, with no overlap.\n", ring.Key, ring.New.ID)
	}
	if replicas := roll.InStep(ring); len(replicas) > 0 {
		r.sayf("  Confirmed by %s.\n", strings.Join(replicas, ", "))
	} else {
		r.sayf("  No running replica has confirmed it. Each reads it when it starts.\n")
	}
	exchanges := slices.ContainsFunc(r.spec.Sources, func(s config.Source) bool { return s.Htpasswd != nil || s.Gateway != nil })
	lastExpiry := ring.Started.Add(r.spec.Credentials.TokenLifetime)
	if ring.Key == keyring.SigningKey && exchanges && time.Now().Before(lastExpiry) {
		r.sayf("  Tokens that the token endpoint issued under the old key last until %s.\n", tableTime(lastExpiry))
	}
}

func (r *rotation) warnOfSilent(roll *keyring.Roll) {
	for _, replica := range roll.Silent() {
		r.cmd.PrintErrf("warning: the replica %s did not answer. If it still runs, it has only its old keys until it can read the state.\n", replica)
	}
	if count := roll.Unknown(); count > 0 {
		r.cmd.PrintErrf("warning: the state shows %d more replicas, which were killed or run an older version. An older one has only its old keys; upgrade it now.\n", count)
	}
}

func (r *rotation) warnOfReplicas(roll *keyring.Roll) {
	r.warnOfSilent(roll)
	for _, ring := range r.rings {
		for _, replica := range roll.OutOfStep(ring) {
			r.cmd.PrintErrf("warning: the replica %s has another %s than the state; read its log, and restart it.\n", replica, ring.Key)
		}
	}
}

func (r *rotation) reportBehind(behind []rotate.Straggler, heading string) error {
	if len(behind) == 0 {
		r.sayf("\nEvery caller that Gatehouse knows has followed.\n")
		return nil
	}
	r.sayf("\n%s\n", heading)
	return r.printBehind("table", behind)
}

// reportUnseen names those whom no list of callers can show.
func (r *rotation) reportUnseen() {
	if slices.ContainsFunc(r.rings, func(ring *keyring.Ring) bool { return ring.Key == keyring.ServingCA }) {
		r.sayf("\nGatehouse cannot see a running program that read its CA only once. Without the old serving-ca its next\n" +
			"connection fails, so restart it once its kubeconfig has the new one, unless `enroll --restart` does.\n")
	}
}

func (r *rotation) printBehind(format string, behind []rotate.Straggler) error {
	return printList(r.cmd.OutOrStdout(), format, behind, "KEY\tCALLER\tID\tWHY", func(s rotate.Straggler) []string {
		return []string{string(s.Key), printable.Line(s.Caller), s.ID, s.Why}
	})
}

// reportRemedies says how those who rested on the old keys get back in.
func (r *rotation) reportRemedies() {
	r.sayf("\n")
	for _, ring := range r.rings {
		switch ring.Key {
		case keyring.SigningKey:
			r.sayf("Whoever has a token from the old signing-key signs in again or, if it is an agent, needs a new join token.\n")
		case keyring.ClientCA:
			r.sayf("An agent with a certificate from the old client-ca needs a new join token.\n")
		case keyring.ServingCA:
			r.sayf("Whoever has only the old serving-ca runs login or enroll with --ca-pin %s, or gets the CA from `gatehouse ca`.\n", ring.New.ID)
		}
	}
}
