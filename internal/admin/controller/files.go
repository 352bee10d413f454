package controller

import (
	"cmp"
	"context"
	"errors"
	"reflect"
	"time"

	"gatehouse.dev/gatehouse/internal/admin/install"
	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/kube/manifest"
	"gatehouse.dev/gatehouse/internal/live"
)

const (
	// A change counts once two readings in a row show it, since half a file can be valid.
	fileInterval = 250 * time.Millisecond
	// reloadRetry is for good files that could not be held against the cluster.
	reloadRetry = 10 * time.Second
)

// configuration is one version of the files. Only the leader's passes use its
// plan and its assembler.
type configuration struct {
	*config.Config
	identity  config.RBAC
	plan      *install.Plan
	assembler *live.Assembler
}

func (c *controller) loadFirst(ctx context.Context) (config.Files, error) {
	files, err := config.Read(c.ConfigPath)
	if err != nil {
		return files, err
	}
	return files, c.load(ctx, files, c.Intent)
}

// load puts files in force, unless `apply` would refuse them.
func (c *controller) load(ctx context.Context, files config.Files, intent install.Intent) error {
	cfg, err := files.Load()
	if err != nil {
		return err
	}
	spec := cfg.Gateway.Spec
	intent.RBAC = spec.RBAC.Overridden(c.Intent.RBAC)
	warn := func(text string) { c.Logger.Warn("the configuration has a warning", "warning", text) }
	survey, err := c.Admin.Prepare(ctx, cfg, intent, warn)
	if err != nil {
		return err
	}
	spec.RBAC = survey.Identity()
	plan, err := install.NewHeldPlan(spec, cfg.Policy)
	if err != nil {
		return err
	}
	running := c.current.Load()
	if running != nil && (running.plan.Instance() != plan.Instance() || running.plan.ProbeName() != plan.ProbeName()) {
		return errors.New("rbac names another instance or identity; restart the controller")
	}
	docs := cfg.Documents
	docs.HomeNamespace = cmp.Or(manifest.Subject(spec.RBAC).Namespace, docs.HomeNamespace)
	cfg.Gateway.Spec.RBAC = spec.RBAC
	c.current.Store(&configuration{Config: cfg, identity: spec.RBAC, plan: plan, assembler: live.NewAssembler(cfg, docs)})
	c.askForPass()
	return nil
}

// followFiles loads the files again when they change, until ctx ends.
func (c *controller) followFiles(ctx context.Context, loaded config.Files) {
	// `serve` drops a tenant that has left the files, the last one too.
	intent := c.Intent
	intent.RemoveAllTenants = true
	previous, tried, retryAt := loaded, loaded, time.Time{}
	for wait := fileInterval; pause(ctx, wait); {
		started := time.Now()
		files, err := config.Read(c.ConfigPath)
		wait = min(max(fileInterval, 20*time.Since(started)), 2*time.Second)
		settled := reflect.DeepEqual(files, previous)
		previous = files
		retryDue := !retryAt.IsZero() && time.Now().After(retryAt)
		if !settled || (reflect.DeepEqual(files, tried) && !retryDue) {
			continue
		}
		if err == nil {
			err = c.load(ctx, files, intent)
		}
		tried, retryAt = files, time.Time{}
		setFlag(c.metrics.lastReload, err == nil)
		if err != nil {
			retryAt = time.Now().Add(reloadRetry)
			c.Logger.Error("reload failed; the previous configuration stays in force", "error", err)
			continue
		}
		c.Logger.Info("configuration reloaded")
	}
}
