package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"gatehouse.dev/gatehouse/internal/admin/rotate"
	"gatehouse.dev/gatehouse/internal/audit"
	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/state"
	"gatehouse.dev/gatehouse/internal/state/keyring"
)

func newRotateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "rotate (signing-key | client-ca | serving-ca)... [--status | --finish | --now]",
		Short: "Replace the signing key, the client CA or the serving CA",
		Long: `Start an overlap, in which a key's old and new version both work. Replicas,
enrolled agents and the kubeconfigs of "gatehouse login" follow by themselves.
--status lists who has not, and --finish ends the old version whoever has not.

For a key that has leaked use --now. It has no overlap, in which a thief could
follow too. Revocations, and the tokens of "gatehouse token create", always stay.`,
		Example: `  gatehouse rotate client-ca
  gatehouse rotate client-ca --status
  gatehouse rotate client-ca --finish
  gatehouse rotate signing-key client-ca serving-ca --now`,
		Args:      knownKeys,
		ValidArgs: []string{string(keyring.SigningKey), string(keyring.ClientCA), string(keyring.ServingCA)},
	}
	path, output := configFlag(cmd), listOutputFlag(cmd)
	status := cmd.Flags().Bool("status", false, "change no key, and list who has not followed")
	finish := cmd.Flags().Bool("finish", false, "end the overlap, and list who had not followed")
	now := cmd.Flags().Bool("now", false, "replace the key at once, and end all that rests on it")
	cmd.MarkFlagsMutuallyExclusive("status", "finish", "now")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *output != "table" && (*output != "json" || !*status) {
			return errors.New("--output is table or, with --status, json")
		}
		cfg, store, err := openState(*path)
		if err != nil {
			return err
		}
		if err := store.Verify(cmd.Context()); err != nil {
			return err
		}
		unlock, err := keyring.Lock(cmd.Context(), store)
		if err != nil {
			return err
		}
		defer unlock()
		r := &rotation{cmd: cmd, spec: cfg.Gateway.Spec, store: store}
		if err := r.read(args); err != nil {
			return err
		}
		switch {
		case *status:
			return r.status(*output)
		case *finish:
			return r.finish()
		case *now:
			return r.replace()
		}
		return r.start()
	}
	return cmd
}

// knownKeys does not quote a stray argument, which may be a secret.
func knownKeys(cmd *cobra.Command, args []string) error {
	unknown := slices.ContainsFunc(args, func(arg string) bool { return !slices.Contains(cmd.ValidArgs, arg) })
	if len(args) == 0 || unknown {
		return fmt.Errorf("name one or more of %s", strings.Join(cmd.ValidArgs, ", "))
	}
	return nil
}

// rotation is one run of the command, for the keys that it names.
type rotation struct {
	cmd   *cobra.Command
	spec  config.GatewaySpec
	store state.Marked
	// rings are kept as the store has them.
	rings []*keyring.Ring
}

func (r *rotation) read(names []string) error {
	for _, key := range keyring.Keys() {
		if !slices.Contains(names, string(key)) {
			continue
		}
		if key == keyring.ServingCA && !r.spec.OwnCA() {
			return errors.New("changed nothing: this Gateway's certificate comes from tls.certFile or tls.acme, so it has no serving-ca to rotate")
		}
		ring, err := keyring.Read(r.cmd.Context(), r.store, key)
		if errors.Is(err, state.ErrNotFound) {
			return fmt.Errorf("changed nothing: %s holds no %s; run the command where the server's state.dir is, or with its state.namespace", r.store.Place, key)
		}
		if err != nil {
			return err
		}
		r.rings = append(r.rings, ring)
	}
	return nil
}

// start also completes a start that was cut off.
func (r *rotation) start() error {
	ctx := r.cmd.Context()
	for i, ring := range r.rings {
		if ring.Old != nil {
			r.sayf("The %s has been in an overlap since %s, which goes on.\n", ring.Key, tableTime(ring.Started))
			continue
		}
		err := r.change(i, "start", func() (*keyring.Ring, error) { return ring.Stage(ctx, r.store) })
		if err != nil {
			return err
		}
	}
	roll, err := keyring.Call(ctx, r.store)
	if err != nil {
		return fmt.Errorf("%w; run the command again", err)
	}
	for i, ring := range r.rings {
		if !ring.Staged {
			continue
		}
		if others := roll.OutOfStep(ring); len(others) > 0 {
			return fmt.Errorf("the new %s is not handed out yet, since %s cannot follow it; read the log there, restart it, and run the command again", ring.Key, strings.Join(others, ", "))
		}
		r.rings[i], err = ring.Switch(ctx, r.store)
		if err != nil {
			return fmt.Errorf("%w; run the command again", err)
		}
	}
	// Replicas are not waited for twice. Nothing fails if one is a moment late.
	if len(roll.Silent()) == 0 {
		roll, err = keyring.Call(ctx, r.store)
		if err != nil {
			return err
		}
	}
	r.reportStart(roll)
	return nil
}

func (r *rotation) status(format string) error {
	roll, err := keyring.Call(r.cmd.Context(), r.store)
	if err != nil {
		return err
	}
	behind, err := r.behind(roll)
	if err != nil {
		return err
	}
	r.warnOfReplicas(roll)
	if format == "json" {
		return r.printBehind(format, behind)
	}
	for _, ring := range r.rings {
		r.reportState(roll, ring)
	}
	if !slices.ContainsFunc(r.rings, inOverlap) {
		return nil
	}
	err = r.reportBehind(behind, "These have not followed, and --finish would shut them out:")
	r.reportUnseen()
	return err
}

// finish also completes a finish that was cut off between two keys.
func (r *rotation) finish() error {
	ctx := r.cmd.Context()
	if !slices.ContainsFunc(r.rings, inOverlap) {
		return fmt.Errorf("changed nothing: the %[1]s is not being rotated; start with `gatehouse rotate %[1]s`", r.rings[0].Key)
	}
	var overlapping []*keyring.Ring
	for _, ring := range r.rings {
		switch {
		case ring.Staged:
			return fmt.Errorf("changed nothing: the new %[1]s has not been handed out, so nobody can have followed; run `gatehouse rotate %[1]s` again", ring.Key)
		case inOverlap(ring):
			overlapping = append(overlapping, ring)
		default:
			r.sayf("The %s has no overlap, and stays as it is.\n", ring.Key)
		}
	}
	r.rings = overlapping
	roll, err := keyring.Call(ctx, r.store)
	if err != nil {
		return err
	}
	behind, err := r.behind(roll)
	if err != nil {
		return err
	}
	for i, ring := range r.rings {
		err := r.change(i, "finish", func() (*keyring.Ring, error) { return ring.Finish(ctx, r.store) })
		if err != nil {
			return err
		}
	}
	confirmed := r.confirmEnd()
	printed := r.reportBehind(behind, "These had not followed:")
	if len(behind) > 0 {
		r.reportRemedies()
	}
	r.reportUnseen()
	return errors.Join(confirmed, printed)
}

func (r *rotation) replace() error {
	for i, ring := range r.rings {
		err := r.change(i, "replace", func() (*keyring.Ring, error) { return ring.Replace(r.cmd.Context(), r.store) })
		if err != nil {
			return err
		}
	}
	confirmed := r.confirmEnd()
	r.reportRemedies()
	return confirmed
}

// confirmEnd fails if a replica is known to have kept an old key.
func (r *rotation) confirmEnd() error {
	roll, err := keyring.Call(r.cmd.Context(), r.store)
	if err != nil {
		return fmt.Errorf("the old key is gone from the state, but no replica has confirmed it: %w", err)
	}
	var ended []keyring.Key
	var faults []error
	for _, ring := range r.rings {
		r.sayf("The old %s is refused from now on.\n", ring.Key)
		r.reportState(roll, ring)
		ended = append(ended, ring.Key)
		if others := roll.OutOfStep(ring); len(others) > 0 {
			faults = append(faults, fmt.Errorf("%s still has an old %s; restart it", strings.Join(others, ", "), ring.Key))
		}
	}
	r.warnOfSilent(roll)
	return errors.Join(append(faults, roll.Forget(r.cmd.Context(), r.store, ended))...)
}

// change takes a step with one of the rings, and records it.
func (r *rotation) change(i int, verb string, step func() (*keyring.Ring, error)) error {
	before := r.rings[i]
	change := audit.Change{Verb: verb, Resource: "rotations", Name: string(before.Key)}
	return makeChange(r.cmd, r.store, change, func(change *audit.Change) error {
		after, err := step()
		if err != nil {
			return err
		}
		var old []string
		for _, version := range before.Accepted() {
			if version.ID != after.New.ID {
				old = append(old, version.ID)
			}
		}
		change.Details = map[string]string{"old": strings.Join(old, ","), "new": after.New.ID}
		r.rings[i] = after
		return nil
	})
}

func (r *rotation) behind(roll *keyring.Roll) ([]rotate.Straggler, error) {
	all := []rotate.Straggler{}
	for _, ring := range r.rings {
		if !inOverlap(ring) {
			continue
		}
		behind, err := rotate.Behind(r.cmd.Context(), r.spec, r.store, ring, roll.Uses(ring))
		if err != nil {
			return nil, fmt.Errorf("changed nothing, since it is unknown who has followed: %w", err)
		}
		all = append(all, behind...)
	}
	return all, nil
}

func inOverlap(ring *keyring.Ring) bool { return ring.Old != nil }
