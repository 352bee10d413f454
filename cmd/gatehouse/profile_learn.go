package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"gatehouse.dev/gatehouse/internal/admin/auditlog"
	"gatehouse.dev/gatehouse/internal/admin/learn"
)

func newProfileLearnCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "learn --audit FILE --user NAME",
		Short: "Write the narrowest Profile that covers what a user did",
		Long: `Write the narrowest Profile that covers what a user did, from Gatehouse's audit
log or the apiserver's. It needs no configuration and no cluster.

The Profile goes to standard output. Its comments mark the dangerous rules, say
why a rule is wider or narrower than what was seen, and list what was left out.`,
		Example: `  gatehouse profile learn --audit audit.log --user gatehouse:deployer
  gatehouse profile learn --audit 'audit*' --user system:node:member-1 --param cluster=member-1 --name agent
  kubectl logs deploy/gatehouse | gatehouse profile learn --audit - --user sso:alice@example.com`,
		Args: cobra.NoArgs,
	}
	var options learn.Options
	logs := auditFlag(cmd, "learn from")
	flags := cmd.Flags()
	flags.StringVar(&options.User, "user", "", "the user's `name` in the log: SOURCE:USER in Gatehouse's")
	flags.StringVar(&options.Name, "name", "", "the profile's `name`; by default the user's, followed by -learned")
	flags.StringArrayVar(&options.Params, "param", nil, "write ${NAME} wherever a name, namespace or label has VALUE, given as `NAME=VALUE`; may be repeated")
	flags.IntVar(&options.MaxNames, "max-names", learn.DefaultMaxNames, "give a verb every name once it has used more than this `number` in a namespace")
	flags.BoolVar(&options.IncludeRefused, "include-refused", false, "cover refused requests too")
	cluster := clusterFlag(cmd)

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		switch {
		case !logs.given():
			return errors.New("--audit is required; give a log, or - for standard input")
		case options.User == "":
			return errors.New("--user is required; give the name as the log has it, such as gatehouse:deployer")
		}
		learner, err := learn.New(options)
		if err != nil {
			return err
		}
		elsewhere := 0
		_, err = logs.read(cmd, func(record auditlog.Record) {
			if record.Cluster == *cluster {
				learner.Add(record)
			} else if record.User == options.User {
				elsewhere++
			}
		})
		if err != nil {
			return err
		}
		if elsewhere > 0 {
			warner(cmd)(fmt.Sprintf("left out %d of the user's requests, which were for another cluster; --cluster chooses one", elsewhere))
		}
		profile, err := learner.Profile()
		if err != nil {
			return err
		}
		_, err = cmd.OutOrStdout().Write(profile.YAML)
		for _, warning := range profile.Warnings {
			warner(cmd)(warning)
		}
		return err
	}
	return cmd
}
