package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/client"
	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/server/serving"
)

// nextSteps returns commands that can be pasted as they are. They write a
// kubeconfig of their own, so the administrator's context stays current.
func nextSteps(path string, cfg *config.Config) string {
	spec := cfg.Gateway.Spec
	configured, login := "--config "+client.ShellWord(path), "gatehouse login "+client.ShellWord(spec.URL())
	if file := serving.CAFile(spec); file != "" {
		login += " --ca-file " + client.ShellWord(relative(file))
	}
	text := "\nStart Gatehouse:\n\n  gatehouse serve " + configured + "\n"
	for _, tenant := range cfg.Documents.Tenants {
		i := slices.IndexFunc(tenant.Spec.Members, func(m authz.Member) bool {
			return m.Source == config.BuiltinSource && m.Group != "" && m.User == "" && m.Expires.IsZero()
		})
		if i < 0 {
			continue
		}
		name := tenant.Metadata.Name
		text += fmt.Sprintf("\nThen, in another terminal, work as a member of %[1]s:\n\n"+
			"  gatehouse token create %[2]s --user alice --group %[3]s --ttl 8h |\n    %[4]s --token-file - --kubeconfig %[1]s.kubeconfig\n"+
			"  kubectl --kubeconfig %[1]s.kubeconfig get namespaces\n", name, configured, client.ShellWord(tenant.Spec.Members[i].Group), login)
		break
	}
	if slices.ContainsFunc(spec.Sources, func(s config.Source) bool { return s.OIDC != nil && s.OIDC.Login != nil }) {
		text += "\nPeople sign in through the issuer with:\n\n  " + login + "\n"
	}
	return text
}

// relative shortens a path under the working directory.
func relative(path string) string {
	if dir, err := os.Getwd(); err == nil {
		if short, err := filepath.Rel(dir, path); err == nil && filepath.IsLocal(short) {
			return short
		}
	}
	return path
}
