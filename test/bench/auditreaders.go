package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	"gatehouse.dev/gatehouse/test/testbed"
)

const (
	readingCPU    = "CPU for a million records, s"
	readingMemory = "Peak memory for a million records, MiB"

	plainLog  = "audit.log"
	zippedLog = "audit.log.gz"
)

// auditReader is a command that takes --audit.
type auditReader struct {
	name string
	// args come before --audit. They may name the files, which are written first.
	args  []string
	files map[string]string
	// exitCode, and a text that it prints, show that it did its work.
	exitCode int
	prints   string
}

func auditReaders() []auditReader {
	return []auditReader{
		{name: "profile learn", args: []string{"profile", "learn", "--user", "corp:agent-0", "--param", "team=team-0"}, prints: "names: [leader]"},
		{
			name: "diff --audit", args: []string{"diff", "old.yaml", "new.yaml"},
			files:    map[string]string{"old.yaml": loggedPolicy("edit"), "new.yaml": loggedPolicy("agent") + agentProfile},
			exitCode: 1, prints: fmt.Sprintf("team-%d", loggedTenants-1),
		},
	}
}

// agentProfile serves some of the log's requests, refuses some, and leaves some to a check.
const agentProfile = `---
apiVersion: gatehouse.dev/v1
kind: Profile
metadata: {name: agent}
spec:
  rules:
    - {apiGroups: ["", apps], resources: [configmaps, pods, services, deployments], verbs: [get, list, watch]}
    - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [update], names: [leader]}
    - apiGroups: [apps]
      resources: [deployments]
      verbs: [patch]
      checks: [{expression: "object.spec.replicas <= 10", message: at most 10 replicas}]
`

// loggedPolicy gives the member of each of the log's tenants that profile.
func loggedPolicy(profile string) string {
	var documents strings.Builder
	documents.WriteString(`apiVersion: gatehouse.dev/v1
kind: Gateway
spec:
  sources: [{name: corp, oidc: {issuer: "https://id.example.com", audiences: [gatehouse]}}]
`)
	for index := range loggedTenants {
		name := fmt.Sprint("team-", index)
		documents.WriteString(tenant(name, profile, 100, name))
	}
	return documents.String()
}

func (r auditReader) subject(log string) string { return "`" + r.name + "` on " + log }

// auditMeasures run before all others. Linux counts the peak memory of this
// process as that of a child too, so it must still be small.
func (b *bench) auditMeasures() []measure { return []measure{{"audit", b.readAuditLogs}} }

func (b *bench) readAuditLogs(ctx context.Context) error {
	binary, err := b.bed.Binary()
	if err != nil {
		return err
	}
	dir := b.bed.Dir
	err = writeAuditLogs(filepath.Join(dir, plainLog), filepath.Join(dir, zippedLog))
	if err != nil {
		return err
	}
	for range b.rounds {
		for _, reader := range auditReaders() {
			for _, log := range []string{plainLog, zippedLog} {
				state, err := reader.run(ctx, binary, dir, log)
				if err != nil {
					return fmt.Errorf("%s: %w", reader.subject(log), err)
				}
				b.samples.add(readingCPU, reader.subject(log), (state.UserTime() + state.SystemTime()).Seconds())
				b.samples.add(readingMemory, reader.subject(log), peakMiB(state))
			}
		}
	}
	return nil
}

func (r auditReader) run(ctx context.Context, binary, dir, log string) (*os.ProcessState, error) {
	for name, content := range r.files {
		err := testbed.WriteFile(filepath.Join(dir, name), []byte(content))
		if err != nil {
			return nil, err
		}
	}
	cmd := exec.CommandContext(ctx, binary, r.args...)
	cmd.Args, cmd.Dir = append(cmd.Args, "--audit", log), dir
	printed, err := cmd.CombinedOutput()
	var exited *exec.ExitError
	if err != nil && !errors.As(err, &exited) {
		return nil, err
	}

	code := cmd.ProcessState.ExitCode()
	skippedLines := strings.Contains(string(printed), "skipped ")
	if code != r.exitCode || skippedLines || !strings.Contains(string(printed), r.prints) {
		return nil, fmt.Errorf("want exit code %d, %q and no line skipped; got exit code %d and:\n%s", r.exitCode, r.prints, code, printed)
	}
	return cmd.ProcessState, nil
}

func peakMiB(state *os.ProcessState) float64 {
	usage, _ := state.SysUsage().(*syscall.Rusage)
	return float64(usage.Maxrss) / 1024 // from KiB
}

// reportAuditReaders prints the targets of the commands that read logs, as Markdown.
func (s samples) reportAuditReaders(w io.Writer) {
	t := &targetTable{w: w, samples: s}
	for _, reader := range auditReaders() {
		for _, log := range []string{plainLog, zippedLog} {
			t.absolute("CPU for a million records: "+reader.subject(log), readingCPU, reader.subject(log), 15, "s")
			t.absolute("Its peak memory", readingMemory, reader.subject(log), 200, "MiB")
		}
	}
}
