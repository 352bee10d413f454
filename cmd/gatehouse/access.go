package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"gatehouse.dev/gatehouse/internal/client"
	"gatehouse.dev/gatehouse/internal/printable"
	"gatehouse.dev/gatehouse/internal/protocol"
)

// callerFlags returns a function that reaches Gatehouse as kubectl would.
func callerFlags(cmd *cobra.Command) func() (*client.Caller, error) {
	path := cmd.Flags().String("kubeconfig", "", "your kubeconfig `file` for Gatehouse; the default is kubectl's")
	context := cmd.Flags().String("context", "", "the context's `name`; the default is the current one")
	return func() (*client.Caller, error) { return client.NewCaller(*path, *context) }
}

func newAccessCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "access",
		Short:   "Ask for access for a while, and answer such requests",
		Example: `  gatehouse access request --tenant payments --profile admin --for 1h --reason "INC-4711" --wait`,
	}
	cmd.AddCommand(
		newAccessRequestCommand(), newAccessListCommand(),
		newAccessActionCommand("approve", protocol.AccessApprovePath, "Approve a request, whose time starts now"),
		newAccessActionCommand("deny", protocol.AccessDenyPath, "Deny a request"),
		newAccessActionCommand("end", protocol.AccessEndPath, "End an approval early, or withdraw a pending request"),
	)
	return cmd
}

func newAccessRequestCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "request --tenant NAME --profile NAME --for DURATION --reason TEXT",
		Short: "Ask for a profile in a tenant",
		Long: `Ask for a profile in a tenant. "gatehouse whoami" shows what you can ask for.
Standard output holds the request's ID alone. With --wait the exit status is 0
only if it was approved.`,
		Example: `  gatehouse access request --tenant payments --profile admin --for 1h --reason "INC-4711" --wait`,
		Args:    cobra.NoArgs,
	}
	connect := callerFlags(cmd)
	var ask protocol.AccessAsk
	cmd.Flags().StringVar(&ask.Tenant, "tenant", "", "the tenant's `name`")
	cmd.Flags().StringVar(&ask.Profile, "profile", "", "the profile's `name`; a passthrough tenant has none")
	cmd.Flags().StringVar(&ask.Reason, "reason", "", "one line of `text` for the approvers and the audit log")
	duration := cmd.Flags().Duration("for", 0, "how long the access lasts once approved, as a `duration` such as 30m or 2h")
	wait := cmd.Flags().Bool("wait", false, "wait for the answer")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		switch {
		case ask.Tenant == "":
			return errors.New("--tenant is missing; `gatehouse whoami` shows what you can ask for")
		case *duration < time.Second || *duration%time.Second != 0:
			return errors.New("--for needs a duration in whole seconds, such as 30m or 2h")
		case strings.TrimSpace(ask.Reason) == "":
			return errors.New("--reason is missing; tell the approvers why")
		}
		ask.Seconds = int64(*duration / time.Second)
		caller, err := connect()
		if err != nil {
			return err
		}
		request, err := caller.RequestAccess(cmd.Context(), ask)
		if err != nil {
			return err
		}
		id := printable.Line(request.ID)
		if _, err := fmt.Fprintln(cmd.OutOrStdout(), id); err != nil {
			return err
		}
		// The tenant says which cluster it is for, whatever the context.
		if request.Cluster != "" {
			cmd.PrintErrf("You have asked for %s.\n", printable.Line(request.Grant()))
		}
		cmd.PrintErrf("Until %s, an approver can run: gatehouse access approve %s\n", tableTime(request.Until), id)
		if !*wait {
			return nil
		}
		return awaitApproval(cmd, caller, request)
	}
	return cmd
}

func awaitApproval(cmd *cobra.Command, caller *client.Caller, request *protocol.AccessRequest) error {
	answered, err := caller.AwaitAnswer(cmd.Context(), request)
	switch {
	case errors.Is(err, context.Canceled):
		return fmt.Errorf("stopped waiting, and the request stands; withdraw it with `gatehouse access end %s`", printable.Line(request.ID))
	case err != nil:
		return err
	case answered.Status != protocol.AccessApproved:
		return errors.New(describeOutcome(answered))
	}
	cmd.PrintErrln(describeOutcome(answered))
	return nil
}

// describeOutcome says in one line what has become of a request.
func describeOutcome(r *protocol.AccessRequest) string {
	text := "Request " + r.ID + " " + string(r.Status)
	by := r.AnsweredBy
	if r.Status == protocol.AccessEnded {
		by = r.EndedBy
	}
	if by != "" {
		text += " by " + by
	}
	if r.Status == protocol.AccessApproved {
		text += fmt.Sprintf(": %s holds %s until %s.", r.Requester, r.Grant(), tableTime(r.Until))
	} else {
		text += fmt.Sprintf(". It was for %s to hold %s.", r.Requester, r.Grant())
	}
	if r.Note != "" {
		text += " Note: " + r.Note
	}
	return printable.Line(text)
}

func newAccessListCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "list",
		Short:   "List the requests that you made or may approve",
		Long:    "List the requests that you made or may approve, oldest first. Each stays listed for at least a day after it is over.",
		Example: "  gatehouse access list",
		Args:    cobra.NoArgs,
	}
	connect, output := callerFlags(cmd), listOutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		caller, err := connect()
		if err != nil {
			return err
		}
		list, err := caller.AccessRequests(cmd.Context())
		if err != nil {
			return err
		}
		const header = "ID\tSTATUS\tREQUESTER\tTENANT\tPROFILE\tFOR\tUNTIL\tBY\tREASON"
		return printByCluster(cmd.OutOrStdout(), *output, list.Requests, header, "TENANT", requestCells, func(r protocol.AccessRequest) string { return r.Cluster })
	}
	return cmd
}

func requestCells(r protocol.AccessRequest) []string {
	return printableCells([]string{
		r.ID, string(r.Status), r.Requester, r.Tenant, r.Profile, protocol.ShortDuration(r.Duration()),
		optionalTime(r.Until), cmp.Or(r.EndedBy, r.AnsweredBy), r.Reason,
	})
}

func optionalTime(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return tableTime(t)
}

func newAccessActionCommand(verb, path, short string) *cobra.Command {
	cmd := &cobra.Command{
		Use:     verb + " ID",
		Short:   short,
		Example: "  gatehouse access " + verb + " 9c41d07be2a6f358",
		Args:    cobra.ExactArgs(1),
	}
	connect := callerFlags(cmd)
	note := cmd.Flags().String("note", "", "one line of `text` for the requester and the audit log")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		caller, err := connect()
		if err != nil {
			return err
		}
		request, err := caller.ActOnAccess(cmd.Context(), path, protocol.AccessAction{ID: strings.TrimSpace(args[0]), Note: *note})
		if err != nil {
			return err
		}
		_, err = fmt.Fprintln(cmd.OutOrStdout(), describeOutcome(request))
		return err
	}
	return cmd
}
