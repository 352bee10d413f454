package main

import (
	_ "embed"
	"fmt"
	"strings"

	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"

	"gatehouse.dev/gatehouse/test/testbed"
)

//go:embed access.yaml
var onCallTenant string

// recordingsSpec is what that tenant needs of the Gateway.
const recordingsSpec = "recordings: {dir: recordings}\n"

// tourAccess shows a request, its approval, a recorded shell and the end.
func tourAccess(n *narrator, g *testbed.Gatehouse, c callers) {
	as := func(who caller, line string, want outcome) string {
		return n.gatehouse(g, who.name, line, want, "--kubeconfig", who.Kubeconfig)
	}
	const shell = "-n team-b exec billing -- echo restarting the queue"

	n.heading("Access on request: bob only views team-b, but can ask for more, and his shells are then recorded.\n")
	if !n.stopped() {
		n.indented(plain, onCallTenant)
	}
	n.kubectl(c.bob, shell, refused("Forbidden", "gatehouse access request --tenant team-b-on-call --profile admin"))
	id := as(c.bob, "access request --tenant team-b-on-call --profile admin --for 1h --reason INC-4711", shows("access approve"))
	as(c.bob, "access approve "+id, refused("its own"))
	as(c.alice, "access list", shows(id, "pending", "INC-4711"))
	as(c.alice, "access approve "+id, shows("approved by corp:alice"))
	as(c.bob, "whoami", shows("approval "+id, "recorded"))
	n.kubectl(c.bob, shell, shows("restarting the queue"))
	as(c.bob, "access end "+id, shows("ended by corp:bob"))
	n.kubectl(c.bob, shell, refused("Forbidden"))
	if n.stopped() {
		return
	}

	event, err := g.AwaitAuditEvent(auditv1.StageResponseComplete, "gatehouse.dev/recording")
	if err != nil {
		n.err = err
		return
	}
	n.gatehouse(g, "operator", "recording play "+string(event.AuditID), shows("restarting the queue", "exit code 0"), "--config", g.ConfigFile)
}

// gatehouse runs a command line with flags that it does not show, and returns its standard output.
func (n *narrator) gatehouse(g *testbed.Gatehouse, who, line string, want outcome, flags ...string) string {
	if n.stopped() {
		return ""
	}
	n.print(cyan, "\n  "+who+"$ gatehouse "+line)
	cmd := g.Command(append(strings.Fields(line), flags...)...)
	cmd.Dir = g.Dir
	result := testbed.Run(cmd)
	output, style := result.Stdout+result.Stderr, plain
	if result.Code != 0 {
		style = red
	}
	n.indented(style, output)
	if err := want.check(result.Code, output); err != nil {
		n.err = fmt.Errorf("gatehouse %s did not go as described: %w", line, err)
	}
	return strings.TrimSpace(result.Stdout)
}
