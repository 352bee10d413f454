package diagnose

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/client-go/rest"

	v1 "gatehouse.dev/gatehouse/api/v1"
	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/kube"
	"gatehouse.dev/gatehouse/internal/live"
)

// resources reports on the cluster's Tenants, sets, Profiles and Guards, and
// returns the policy and the clusters that `serve` would have.
func (d doctor) resources(ctx context.Context, connection *rest.Config) *live.Assembly {
	client, err := kube.ForConfig(connection)
	var assembly *live.Assembly
	if err == nil {
		assembly, err = live.Current(ctx, client, d.cfg)
	}
	if err != nil {
		d.failf("resources", runApply, "%v", err)
		return &live.Assembly{Policy: d.cfg.Policy, Clusters: live.FileClusters(d.cfg)}
	}
	if !d.spec.Policy.FromCluster {
		return assembly
	}
	var unseen []string
	inForce := 0
	for _, o := range assembly.Outcomes {
		name := o.Kind + " " + o.Name
		ready := meta.FindStatusCondition(o.Status.Conditions, v1.ConditionReady)
		switch {
		case errors.Is(o.Problem, authz.ErrNameTaken):
			d.report(Finding{Warning, "resources", name + " is not in force: " + oneLine(o.Problem.Error()), "remove the one of the two that you no longer need"})
		case o.Problem != nil:
			d.failf("resources", "mend it with `kubectl edit`, or delete it", "%s is not in force: %s", name, oneLine(o.Problem.Error()))
		case ready == nil || ready.ObservedGeneration != o.Object.GetGeneration():
			unseen = append(unseen, name)
		case !meta.IsStatusConditionTrue(o.Status.Conditions, v1.ConditionReady):
			d.failf("resources", "mend the cause; the controller keeps trying", "%s is not ready: %s", name, oneLine(ready.Message))
		default:
			inForce++
		}
	}
	if len(unseen) > 0 {
		text := fmt.Sprintf("the controller has not reported on %d resources as they are now, such as %s", len(unseen), unseen[0])
		d.report(Finding{Warning, "resources", text, "see that `gatehouse controller` is running"})
	}
	known := d.cfg.Policy.Warnings()
	for _, warning := range assembly.Policy.Warnings() {
		if !slices.Contains(known, warning) {
			d.report(Finding{Warning, "resources", warning, "change it, unless that is meant"})
		}
	}
	d.okf("resources", "%d of the cluster's %d resources are ready", inForce, len(assembly.Outcomes))
	return assembly
}

func oneLine(text string) string { return strings.ReplaceAll(text, "\n", "; ") }
