package testbed

import (
	"errors"
	"net/http"
	"os/exec"
	"slices"
	"testing"
)

// FromCluster is the Spec that turns on resources. They are the whole cluster's,
// so such a Gatehouse needs a Bed of its own.
const FromCluster = "policy: {fromCluster: true}\n"

// A Controller is one `gatehouse controller`, with the cluster's administrator's credential.
type Controller struct {
	*Process
	AdminAddr string
}

// ControllerCommand returns an unstarted controller for the installation. Another
// takes over from it within two seconds of its death.
func (g *Gatehouse) ControllerCommand(adminAddr string, flags ...string) *exec.Cmd {
	name := g.Options.Instance
	return g.Command(slices.Concat([]string{
		"controller", "--config", g.ConfigFile, "--kubeconfig", g.bed.Cluster.AdminKubeconfig,
		"--user", name, "--instance", name, "--admin-listen", adminAddr, "--lease-duration", "2s",
	}, flags)...)
}

// LaunchController starts one without waiting for it.
func (g *Gatehouse) LaunchController(flags ...string) (_ *Controller, err error) {
	c := &Controller{}
	c.AdminAddr, err = FreeAddr()
	if err != nil {
		return nil, err
	}
	c.Process, err = StartProcess(g.ControllerCommand(c.AdminAddr, flags...))
	return c, err
}

// Controller is [Gatehouse.LaunchController] for the length of a test.
func (g *Gatehouse) Controller(t testing.TB, flags ...string) *Controller {
	t.Helper()
	c, err := g.LaunchController(flags...)
	Check(t, err)
	t.Cleanup(func() {
		c.Kill()
		report(t, "the controller", c.Output())
	})
	return c
}

// Metric is like [Gatehouse.Metric].
func (c *Controller) Metric(name string, labels ...string) (float64, error) {
	text, err := get(&http.Transport{}, "http://"+c.AdminAddr+"/metrics")
	if err != nil {
		return 0, err
	}
	return sumSeries(text, name, labels)
}

// AwaitPasses waits until the controller leads, and that many more passes have
// ended, the last of them without a failure.
func (c *Controller) AwaitPasses(count float64) error {
	var before float64
	err := c.Await(func() (err error) {
		before, err = c.Metric("gatehouse_controller_passes_total")
		return err
	})
	if err != nil {
		return err
	}
	return c.Await(func() error {
		now, _ := c.Metric("gatehouse_controller_passes_total")
		matches, err := c.Metric("gatehouse_controller_last_pass_successful")
		if err == nil && (now < before+count || matches != 1) {
			return errors.New("no pass has left the cluster as the policy needs it")
		}
		return err
	})
}
