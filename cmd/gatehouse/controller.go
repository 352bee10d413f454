package main

import (
	"errors"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/klog/v2"

	"gatehouse.dev/gatehouse/internal/admin/controller"
)

func newControllerCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "controller --kubeconfig ADMIN",
		Short: "Keep the cluster's RBAC, namespaces and baselines as the tenants need them",
		Long: `Do what "gatehouse apply" does, whenever the files or the cluster change. It also
serves the Tenants that are resources, selected and self-service namespaces, and
the sets that read objects. Several can run, and they elect one.

It holds an administrator's credential, so keep that from "gatehouse serve".`,
		Example: "  gatehouse controller --config gatehouse.yaml --kubeconfig admin.kubeconfig --renew-certificate",
		Args:    cobra.NoArgs,
	}
	path, names, connect, newLog := configFlag(cmd), rbacFlags(cmd), adminFlags(cmd), logFlags(cmd)
	var options controller.Options
	safeguardFlags(cmd, &options.Intent)
	flags := cmd.Flags()
	flags.StringVar(&options.AdminListen, "admin-listen", "", "`address` for /livez, /readyz and /metrics, in plain HTTP")
	flags.BoolVar(&options.Renew, "renew-certificate", false, "renew the certificate that init wrote to upstream.kubeconfig, two thirds through its life")
	flags.DurationVar(&options.LeaseDuration, "lease-duration", 15*time.Second, "how long the others wait for a leader that has died")
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if options.LeaseDuration < time.Second || options.LeaseDuration%time.Second != 0 {
			return errors.New("--lease-duration takes whole seconds, such as 15s")
		}
		if err := names.Validate(); err != nil {
			return err
		}
		options.Logger, err = newLog()
		if err != nil {
			return err
		}
		klog.SetSlogLogger(options.Logger)
		options.Admin, err = connect()
		if err != nil {
			return err
		}
		options.ConfigPath, options.Intent.RBAC = *path, *names
		options.Intent.Rebind = names.User != "" || names.ServiceAccount != ""
		return controller.Run(cmd.Context(), options)
	}
	return cmd
}
