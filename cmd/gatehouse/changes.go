package main

import (
	"cmp"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"gatehouse.dev/gatehouse/internal/audit"
	"gatehouse.dev/gatehouse/internal/state"
	"gatehouse.dev/gatehouse/internal/state/changes"
	"gatehouse.dev/gatehouse/internal/state/credentials"
)

// operatorVariable names the person who runs a command under a shared account.
const operatorVariable = "GATEHOUSE_OPERATOR"

// makeChange calls apply once the change is on its way to the audit log.
func makeChange(cmd *cobra.Command, store state.Store, change audit.Change, apply func(*audit.Change) error) error {
	change.By = audit.ProcessOwner()
	change.By.Operator = cmp.Or(os.Getenv(operatorVariable), os.Getenv("SUDO_USER"))
	return changes.Make(cmd.Context(), store, change, apply)
}

// createToken is credentials.Create with its record.
func createToken(cmd *cobra.Command, store state.Store, kind credentials.Kind, user string, groups []string, lifetime time.Duration) (secret string, token credentials.Token, err error) {
	subject := credentials.Token{User: user}.Identity().String()
	change := audit.Change{Verb: "create", Resource: "tokens", Details: map[string]string{
		"subject": subject, "kind": string(kind), "groups": strings.Join(groups, ","),
	}}
	err = makeChange(cmd, store, change, func(change *audit.Change) (err error) {
		secret, token, err = credentials.Create(cmd.Context(), store, kind, user, groups, lifetime)
		if err == nil {
			change.Name, change.Details["expires"] = token.ID, tableTime(token.Expires)
		}
		return err
	})
	return secret, token, err
}

// revocationChange describes a revocation, or the lifting of one.
func revocationChange(verb string, r credentials.Revocation) audit.Change {
	change := audit.Change{Verb: verb, Resource: "tokens", Name: r.TokenID, Details: map[string]string{
		"reason": r.Reason, "includes": strings.Join(r.Users, ","),
	}}
	if r.TokenID == "" {
		change.Resource, change.Name = "users", r.Source+":"+r.User
	}
	if r.User != "" {
		change.Details["subject"] = r.Source + ":" + r.User
	}
	return change
}
