package fleet

import (
	"context"
	"log/slog"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	v1 "gatehouse.dev/gatehouse/api/v1"
)

const (
	// driftInterval is how long a cluster in which nothing is known to have changed is left alone.
	driftInterval = 2 * time.Minute
	// The pause after a failure doubles from firstPause to longestPause.
	firstPause, longestPause = 500 * time.Millisecond, 30 * time.Second
	// endlessPause follows a visit that has used up the large allowance, which costs much CPU.
	endlessPause = 10 * time.Minute
	// jitter lengthens each wait by up to this part, so that the clusters fall out of step.
	jitter = 0.25
	// removalPatience is for how long a cluster that is gone is tried, to take the
	// RBAC away. It keeps keepers from piling up while clusters come and go.
	removalPatience = time.Minute
)

// keeper makes one cluster's rounds, one at a time.
type keeper struct {
	fleet  *Fleet
	name   string
	logger *slog.Logger
	wake   chan struct{}

	// The fleet's lock guards these. interrupt ends the round in progress, and
	// credentialVersion is the last that the keeper has read or written itself.
	goal              goal
	interrupt         context.CancelFunc
	credentialVersion string

	// store is where the credential was last looked for.
	store store
	// installedWith is nil while nothing is known to be installed in the cluster.
	installedWith *v1.SecretKey
	// failures counts the rounds in a row that must be made again.
	failures int
	// large says that the last visit needed more than its allowance.
	large bool
	// logged is the last error in the log, and loggedAt its time.
	logged   string
	loggedAt time.Time
}

func newKeeper(f *Fleet, name string, g goal) *keeper {
	return &keeper{
		fleet: f, name: name, logger: f.Logger.With("cluster", name), wake: make(chan struct{}, 1),
		goal: g, interrupt: func() {}, store: storeOf(g.cfg),
	}
}

// aimAt needs the fleet's lock. Whatever could void the credential does not wait for a visit to end.
func (k *keeper) aimAt(next goal) {
	was := k.goal
	if next.unread {
		return
	}
	k.goal = next
	otherKubeconfig := next.cluster != was.cluster || next.cfg != was.cfg || next.adminVersion != was.adminVersion
	otherTenants := next.cluster != nil && !next.policy.SameTenants(was.policy)
	credentialTouched := next.credentialVersion != was.credentialVersion && next.credentialVersion != k.credentialVersion
	if otherKubeconfig {
		k.interrupt()
	}
	if otherKubeconfig || otherTenants || credentialTouched {
		signal(k.wake)
	}
}

// run returns when ctx ends, or the cluster is gone and has been cleaned up after.
func (k *keeper) run(ctx context.Context) {
	ctx = klog.NewContext(ctx, klog.Logger{}) // client-go would log what a cluster says
	var giveUpAt time.Time
	for ctx.Err() == nil {
		round, g := k.begin(ctx)
		var pause time.Duration
		if g.cluster != nil {
			giveUpAt, pause = time.Time{}, k.maintain(round, g)
		} else {
			if giveUpAt.IsZero() {
				giveUpAt, k.failures = time.Now().Add(removalPatience), 0
			}
			err := k.remove(round, g, giveUpAt)
			if err == nil && k.retire() {
				return
			}
			pause = k.backOff()
		}
		select {
		case <-ctx.Done():
		case <-k.wake:
		case <-time.After(wait.Jitter(pause, jitter)):
		}
	}
}

func (k *keeper) begin(ctx context.Context) (context.Context, goal) {
	k.fleet.mu.Lock()
	defer k.fleet.mu.Unlock()
	select {
	case <-k.wake:
	default:
	}
	k.interrupt()
	ctx, k.interrupt = context.WithCancel(ctx)
	return ctx, k.goal
}

// retire takes the keeper out of the fleet, unless its cluster has come back.
func (k *keeper) retire() bool {
	k.fleet.mu.Lock()
	defer k.fleet.mu.Unlock()
	if k.goal.cluster != nil {
		return false
	}
	k.interrupt()
	delete(k.fleet.keepers, k.name)
	delete(k.fleet.reports, k.name)
	return true
}

func (k *keeper) backOff() time.Duration {
	k.failures++
	return min(firstPause<<min(k.failures-1, 10), longestPause)
}

// maintain makes a round, reports it, and returns how long the next may wait.
func (k *keeper) maintain(ctx context.Context, g goal) time.Duration {
	r := &round{keeper: k, goal: g, adminSecret: g.cluster.Spec.AdminSecret}
	err := r.maintain(ctx)
	if ctx.Err() != nil {
		return 0
	}
	report := Report{Cluster: g.cluster, Policy: g.policy, Reason: ReasonReady, Failures: r.failed}
	if r.admin != nil {
		report.Server = shorten(r.admin.Host)
	}
	if r.credential != nil {
		report.Expires = r.credential.expires
	}
	if err != nil {
		report.Reason, report.Message = explain(err)
	}
	k.publish(report, err)

	waitsForSecret := report.Reason == ReasonNoSecret || (report.Reason == ReasonRefused && r.admin == nil)
	switch {
	case waitsForSecret:
		k.failures = 0
		return driftInterval
	case r.endless:
		return endlessPause
	case err != nil || r.unfinished:
		return k.backOff()
	}
	k.failures = 0
	return min(driftInterval, max(time.Until(r.credential.renewAfter), firstPause))
}

func (k *keeper) publish(report Report, err error) {
	k.fleet.mu.Lock()
	was := k.fleet.reports[k.name]
	k.fleet.reports[k.name] = report
	k.fleet.mu.Unlock()

	sameOutcome := was.Reason == report.Reason && was.Message == report.Message
	switch {
	case err != nil:
		// One message has many causes, and a cluster can give a new one each time.
		text := shorten(err.Error())
		if !sameOutcome || (text != k.logged && time.Since(k.loggedAt) > driftInterval) {
			k.logged, k.loggedAt = text, time.Now()
			k.logger.Warn("a workload cluster is not ready", "reason", report.Reason, "error", text)
		}
	case !sameOutcome && was.Reason != "":
		k.logger.Info("a workload cluster is ready")
	}
	sameGoal := was.Cluster == report.Cluster && was.Policy.SameTenants(report.Policy)
	if !sameOutcome || !sameGoal || was.Server != report.Server || !was.Expires.Equal(report.Expires) {
		k.fleet.Reported()
	}
}
