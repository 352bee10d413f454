package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"
	"k8s.io/client-go/kubernetes"

	"gatehouse.dev/gatehouse/test/testbed"
)

const (
	tenantTime    = "from kubectl apply to the first answer, s"
	namespaceTime = "a self-service namespace, s"
	tenantWrites  = "writes for one more tenant"
	idleWrites    = "writes when idle"
	restartWrites = "writes on a restart"

	fewTenants, manyTenants = "20 tenants", "2,000 tenants"

	// newTenantsPerRound lets a median pass over the apiserver's garbage collections.
	newTenantsPerRound = 3
)

func liveTenant(name string) string {
	return strings.ReplaceAll(`{"apiVersion": "gatehouse.dev/v1", "kind": "Tenant", "metadata": {"name": "TEAM"}, "spec": {
		"namespaces": ["TEAM"], "selfService": {"prefix": "TEAM-pr-", "max": 5, "profiles": ["edit"]},
		"baseline": {"labels": {"pod-security.kubernetes.io/enforce": "baseline"}, "quota": {"pods": "50"}},
		"members": [{"source": "corp", "group": "TEAM", "profile": "edit"}]}}`, "TEAM", name)
}

// liveRun is a Gatehouse and its controller. The controller shares Gatehouse's core.
type liveRun struct {
	*bench
	i          *installation
	controller *testbed.Controller
	tenants    int
}

// liveTenants adds tenants and namespaces to a cluster that has few, and then many.
func (b *bench) liveTenants(ctx context.Context) error {
	g, err := b.bed.NewGatehouse(testbed.GatehouseOptions{Instance: instance, Spec: testbed.FromCluster})
	if err != nil {
		return err
	}
	r := &liveRun{bench: b, i: &installation{g, b.bed}}
	if err := errors.Join(g.Apply(), r.startController()); err != nil {
		return err
	}
	defer func() { r.controller.Kill() }()
	return r.i.during(func() error {
		return errors.Join(r.measureWith(ctx, 20, fewTenants), r.measureWith(ctx, 2000, manyTenants))
	})
}

func (r *liveRun) startController() (err error) {
	r.controller = &testbed.Controller{}
	r.controller.AdminAddr, err = testbed.FreeAddr()
	if err != nil {
		return err
	}
	r.controller.Process, err = testbed.StartProcess(pinned(r.i.ControllerCommand(r.controller.AdminAddr, "--lease-duration", "15s")))
	return err
}

func (r *liveRun) measureWith(ctx context.Context, tenants int, subject string) error {
	var group errgroup.Group
	group.SetLimit(8)
	for ; r.tenants < tenants; r.tenants++ {
		body := []byte(liveTenant(fmt.Sprint("t", r.tenants)))
		group.Go(func() error {
			return r.bed.Cluster.Client.RESTClient().Post().AbsPath("/apis/gatehouse.dev/v1/tenants").Body(body).Do(ctx).Error()
		})
	}
	if err := errors.Join(group.Wait(), r.awaitAllReady(ctx)); err != nil {
		return err
	}
	err := r.eachRound(ctx, func() (err error) {
		for range newTenantsPerRound {
			err = errors.Join(err, r.oneMore(ctx, subject))
		}
		return err
	})
	if err != nil {
		return err
	}
	// An idle controller makes a pass every five seconds.
	if err := r.countWrites(idleWrites, subject, func() error { return r.controller.AwaitPasses(2) }); err != nil {
		return err
	}
	return r.countWrites(restartWrites, subject, func() error {
		return errors.Join(r.controller.Stop(), r.startController(), r.controller.AwaitPasses(2))
	})
}

// awaitAllReady also waits for the statuses, and for Kubernetes' own controllers to catch up.
func (r *liveRun) awaitAllReady(ctx context.Context) error {
	for last := -1; ; {
		ready, _ := r.controller.Metric("gatehouse_controller_resources", "kind", "Tenant", "ready", "true")
		accounts, err := r.bed.Cluster.Client.CoreV1().ServiceAccounts("").List(ctx, metav1.ListOptions{})
		if err != nil {
			return err
		}
		writes, err := r.writes()
		if err != nil || (int(ready) == r.tenants && len(accounts.Items) >= r.tenants && writes == last) {
			return err
		}
		last = writes
		time.Sleep(2 * time.Second)
	}
}

func (r *liveRun) oneMore(ctx context.Context, subject string) error {
	name := fmt.Sprint("t", r.tenants)
	r.tenants++
	member := r.i.member(name, r.tenants)
	err := r.countWrites(tenantWrites, subject, func() error {
		started := time.Now()
		if err := r.bed.Cluster.Kubectl.Input(liveTenant(name), "apply", "-f", "-").Err(); err != nil {
			return err
		}
		err := wait.PollUntilContextTimeout(ctx, 10*time.Millisecond, testbed.Patience, true, func(ctx context.Context) (bool, error) {
			_, err := member.get(ctx, "/api/v1/namespaces/"+name+"/configmaps")
			return err == nil, nil
		})
		r.samples.add(tenantTime, subject, time.Since(started).Seconds())
		return errors.Join(err, r.bed.Cluster.Kubectl.Run("wait", "--for=condition=Ready", "tenant/"+name).Err())
	})
	if err != nil {
		return err
	}

	client, err := kubernetes.NewForConfig(r.i.Config(r.bed.Provider.Token("alice", name)))
	if err != nil {
		return err
	}
	started, own := time.Now(), metav1.ObjectMeta{Name: name + "-pr-1"}
	_, err = client.CoreV1().Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: own}, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	_, err = client.CoreV1().ConfigMaps(own.Name).Create(ctx, &corev1.ConfigMap{ObjectMeta: own}, metav1.CreateOptions{})
	r.samples.add(namespaceTime, subject, time.Since(started).Seconds())
	return errors.Join(err, r.bed.Cluster.Kubectl.Run("wait", "--for=jsonpath={.status.selfService}=1/5", "tenant/"+name).Err())
}

func (r *liveRun) countWrites(measure, subject string, work func() error) error {
	before, err := r.writes()
	if err := errors.Join(err, work()); err != nil {
		return err
	}
	after, err := r.writes()
	r.samples.add(measure, subject, float64(after-before))
	return err
}

// writes counts the controller's in the apiserver's own audit log, but for the election's.
func (r *liveRun) writes() (int, error) {
	events, err := r.bed.Cluster.APIServer.AuditEvents(`"userAgent":"gatehouse"`)
	return len(slices.DeleteFunc(events, func(e auditv1.Event) bool {
		reads := e.Verb == "get" || e.Verb == "list" || e.Verb == "watch"
		elects := e.ObjectRef != nil && e.ObjectRef.Resource == "leases" && strings.HasPrefix(e.ObjectRef.Name, "gatehouse-controller-")
		return reads || elects || e.User.Username != "admin"
	})), err
}
