package testbed

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"

	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"
	"k8s.io/client-go/rest"
)

// A Gatehouse is one installation of the real binary. The embedded Process is
// its latest "serve": after Stop or Kill, Start brings it back on the same ports.
type Gatehouse struct {
	*Process
	// Options can be changed, to take effect with WriteConfig or Reload.
	Options GatehouseOptions
	// Addr and AdminAddr are the listeners' host:port, and URL is Addr with https.
	Addr, AdminAddr, URL string
	// Dir holds ConfigFile and the files that it names.
	Dir, ConfigFile string
	// CAPEM is what the clients made here trust. Replace it when Gatehouse has its own CA.
	CAPEM []byte
	// Upstream is Gatehouse's own credential, pointed straight at the apiserver.
	Upstream *rest.Config
	// Relay is nil unless the options ask for one.
	Relay *Relay

	bed     *Bed
	binary  string
	earlier string // the output of earlier runs
}

// NewGatehouse writes an installation's files. Apply and Start come next, and Close last.
func (b *Bed) NewGatehouse(options GatehouseOptions) (_ *Gatehouse, err error) {
	options.Instance = cmp.Or(options.Instance, Name("gatehouse"))
	options.Provider = cmp.Or(options.Provider, b.Provider)
	g := &Gatehouse{Options: options, Dir: filepath.Join(b.Dir, Name("gatehouse")), CAPEM: b.CA.CertPEM, bed: b}
	g.ConfigFile = g.Path("gatehouse.yaml")
	g.binary, err = b.Binary()
	if err != nil {
		return nil, err
	}
	g.binary = cmp.Or(options.Binary, g.binary)
	g.Addr, err = FreeAddr()
	if err != nil {
		return nil, err
	}
	g.AdminAddr, err = FreeAddr()
	if err != nil {
		return nil, err
	}
	g.URL = "https://" + g.Addr
	if options.Relay {
		g.Relay, err = StartRelay(b.Cluster)
		if err != nil {
			return nil, err
		}
	}
	if err := g.writeFiles(); err != nil {
		g.Close()
		return nil, err
	}
	return g, nil
}

// Close kills the process and ends the relay.
func (g *Gatehouse) Close() {
	g.Kill()
	if g.Relay != nil {
		g.Relay.Close()
	}
}

// Path returns the place of a file beside the configuration.
func (g *Gatehouse) Path(name string) string { return filepath.Join(g.Dir, name) }

// Command returns gatehouse unstarted, with exactly these arguments and a home folder under Dir.
func (g *Gatehouse) Command(args ...string) *exec.Cmd {
	env := []string{"HOME=" + g.Path("home"), "XDG_CACHE_HOME=", "XDG_CONFIG_HOME="}
	binary := g.binary
	keepsRunning := len(args) > 0 && (args[0] == "serve" || args[0] == "enroll" || args[0] == "controller")
	if keepsRunning && !g.Options.WithoutRace && binary == os.Getenv(BinaryEnv) {
		binary = cmp.Or(os.Getenv(RaceBinaryEnv), binary)
	}
	return command(binary, append(env, g.Options.Env...), args...)
}

// Run runs a command on this installation, adding --config.
func (g *Gatehouse) Run(args ...string) Result {
	return Run(g.Command(slices.Concat(args, []string{"--config", g.ConfigFile})...))
}

// Apply installs the RBAC for the configuration, and waits until it is enforced.
func (g *Gatehouse) Apply() error { return g.apply(g.ConfigFile) }

func (g *Gatehouse) apply(config string) error {
	cluster, name := g.bed.Cluster, g.Options.Instance
	apply := g.Command("apply", "--config", config, "--kubeconfig", cluster.AdminKubeconfig, "--user", name, "--instance", name)
	if err := Run(apply).Err(); err != nil {
		return err
	}
	return cluster.SyncRBAC()
}

// Launch starts "serve" without waiting for it.
func (g *Gatehouse) Launch() error { return g.launch(g.Serve()) }

func (g *Gatehouse) launch(cmd *exec.Cmd) (err error) {
	g.earlier = g.Logs()
	g.Process, err = StartProcess(cmd)
	return err
}

// Serve returns the unstarted command that Start runs, with any further flags.
func (g *Gatehouse) Serve(flags ...string) *exec.Cmd {
	return g.Command(append([]string{"serve", "--config", g.ConfigFile}, flags...)...)
}

// Start starts "serve" and waits until it is ready.
func (g *Gatehouse) Start() error { return g.StartCommand(g.Serve()) }

// StartCommand is Start for a changed or wrapped [Gatehouse.Serve].
func (g *Gatehouse) StartCommand(cmd *exec.Cmd) error {
	if err := g.launch(cmd); err != nil {
		return err
	}
	return g.Await(func() error { return errorOf(g.AdminGet("/readyz")) })
}

// Reload replaces the documents as an administrator would: it applies their
// RBAC, then changes the file and waits until Gatehouse serves it.
func (g *Gatehouse) Reload(documents string) error {
	g.Options.Documents = documents
	next := g.Path("next.yaml")
	if err := g.writeConfig(next); err != nil {
		return err
	}
	if err := g.apply(next); err != nil {
		return err
	}
	return g.AwaitReload("success", func() error {
		return errors.Join(os.Rename(next, g.ConfigFile), g.Signal(syscall.SIGHUP))
	})
}

// AwaitReload calls change, then waits for a reload whose result is "success" or "failure".
func (g *Gatehouse) AwaitReload(result string, change func() error) error {
	reloads := func() (float64, error) { return g.Metric("gatehouse_config_reloads_total", "result", result) }
	before, err := reloads()
	if err != nil {
		return err
	}
	if err := change(); err != nil {
		return err
	}
	return g.Await(func() error {
		now, err := reloads()
		if err == nil && now == before {
			return fmt.Errorf("no reload has ended in %s", result)
		}
		return err
	})
}

// Config reaches Gatehouse with a bearer token, without client-side rate limits.
func (g *Gatehouse) Config(token string) *rest.Config {
	return &rest.Config{Host: g.URL, BearerToken: token, TLSClientConfig: rest.TLSClientConfig{CAData: g.CAPEM}, QPS: -1}
}

// Logs returns what every run of "serve" has printed.
func (g *Gatehouse) Logs() string {
	if g.Process == nil {
		return g.earlier
	}
	return g.earlier + g.Output()
}

// AuditEvents returns the records written so far whose JSON contains text.
func (g *Gatehouse) AuditEvents(text string) ([]auditv1.Event, error) {
	return ReadAuditLog(g.Path("audit.log"), text)
}

// AwaitAuditEvent waits for a record at stage whose JSON contains text, such as an audit id.
func (g *Gatehouse) AwaitAuditEvent(stage auditv1.Stage, text string) (event auditv1.Event, err error) {
	err = Await(func() error {
		events, err := g.AuditEvents(text)
		if err != nil {
			return err
		}
		i := slices.IndexFunc(events, func(e auditv1.Event) bool { return e.Stage == stage })
		if i < 0 {
			return fmt.Errorf("none of the %d audit records with %q is at the stage %s", len(events), text, stage)
		}
		event = events[i]
		return nil
	})
	return event, err
}

// AdminGet returns the body of a 200 answer from the admin listener.
func (g *Gatehouse) AdminGet(path string) (string, error) {
	return get(&http.Transport{}, "http://"+g.AdminAddr+path)
}
