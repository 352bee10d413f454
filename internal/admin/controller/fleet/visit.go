package fleet

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	v1 "gatehouse.dev/gatehouse/api/v1"
	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/admin/install"
	"gatehouse.dev/gatehouse/internal/kube"
	"gatehouse.dev/gatehouse/internal/kube/cluster"
	"gatehouse.dev/gatehouse/internal/kube/manifest"
)

const (
	// greetingTimeout is for the first answer, and visitTimeout for all. What a
	// visit has written stays, so the next goes on from there.
	greetingTimeout, visitTimeout = 5 * time.Second, time.Minute
	// A visit's answers may take this much memory, and more for each object that is wanted there.
	baseAllowance, allowancePerObject = 2 << 20, 48 << 10
	// largeAllowance is added for one visit at a time, as when many tenants have been removed.
	largeAllowance = 64 << 20
)

// visit is a round's talk with its cluster.
type visit struct {
	*round
	line   *line
	client *kube.Client
	plan   *install.Plan
	// namespaces are those that the cluster's tenants name.
	namespaces []string
	// account is Gatehouse's ServiceAccount there.
	account metav1.ObjectMeta
	// newAccount says that an earlier token is void, though the cluster may still take it for some seconds.
	newAccount bool
}

// visit waits for a turn, and does work within the bounds.
func (r *round) visit(ctx context.Context, work func(*visit, context.Context) error) error {
	done, err := r.fleet.abroad.take(ctx, turn{namespace: r.namespace(), failing: r.failures > 0, large: r.large})
	if err != nil {
		return err
	}
	defer done()

	document := &v1.WorkloadCluster{Metadata: authz.Metadata{Name: r.name}, Spec: v1.WorkloadClusterSpec{AdminSecret: r.adminSecret}}
	there := r.goal.cfg.ForCluster(document, r.goal.policy)
	subject := manifest.Subject(there.Gateway.Spec.RBAC)
	v := &visit{round: r, namespaces: there.Policy.Namespaces(), account: metav1.ObjectMeta{Namespace: subject.Namespace, Name: subject.Name}}
	v.plan, err = install.NewPlan(there.Gateway.Spec, there.Policy)
	if err != nil {
		return newProblem(ReasonInstallFailed, err.Error())
	}
	usual := baseAllowance + allowancePerObject*int64(v.plan.Size())
	allowance := usual
	if r.large {
		allowance += largeAllowance
	}
	ctx, cancel := context.WithTimeout(ctx, visitTimeout)
	defer cancel()
	v.line = newLine(ctx, allowance)
	ctx = v.line.open

	v.client, err = v.line.client(r.admin)
	if err == nil {
		err = work(v, ctx)
	}
	used := v.line.used.Load()
	r.large, r.endless = used > usual, used > usual+largeAllowance
	if err != nil && ctx.Err() != nil {
		r.failed, err = nil, context.Cause(ctx)
	}
	return asProblem(err)
}

// install gets a credential even if some objects fail, since the other tenants can work.
func (v *visit) install(ctx context.Context) error {
	survey, err := v.survey(ctx, v.plan)
	if err != nil {
		return err
	}
	v.installedWith = v.adminSecret
	if err := v.makeAccount(ctx); err != nil {
		return err
	}
	applyErr := v.apply(ctx, survey)
	if applyErr != nil && len(v.failed) == 0 {
		return applyErr
	}
	if err := v.keepCredential(ctx); err != nil {
		return err
	}
	return applyErr
}

// uninstall leaves the namespaces and their baselines, as the removal of a tenant does.
func (v *visit) uninstall(ctx context.Context) error {
	survey, err := v.survey(ctx, v.plan.Emptied())
	if err != nil {
		return err
	}
	err = kube.Delete(ctx, v.client, v.accountPath(), metav1.DeleteOptions{})
	if err == nil {
		v.noteWrites([]install.Change{{Action: install.Deleted, Object: v.describeAccount()}})
	} else if !kube.Absent(err) {
		return err
	}
	return v.apply(ctx, survey)
}

// survey refuses a cluster in which this instance's RBAC is somebody else's. It
// would be overwritten, and whoever uses it locked out.
func (v *visit) survey(ctx context.Context, plan *install.Plan) (*install.Survey, error) {
	greeting, cancel := context.WithTimeout(ctx, greetingTimeout)
	defer cancel()
	system, err := kube.Get[metav1.PartialObjectMetadata](greeting, v.client, cluster.NamespacesPath+"/"+metav1.NamespaceSystem, nil)
	if err != nil {
		return nil, err
	}
	if system.UID == v.goal.home {
		return nil, newProblem(ReasonInUse, "it is the management cluster itself, whose tenants name no cluster")
	}
	survey, err := plan.Survey(ctx, v.client, view{v.client, v.namespaces})
	if err != nil {
		return nil, err
	}
	name, isInstalled := survey.InstalledAs()
	others := name != v.name && (name == "" || v.fleet.latest().Clusters[name] != nil)
	// Whoever has a credential there was the first, and has only moved.
	otherGateway := v.stored == nil && survey.InstalledFor() != "" && survey.InstalledFor() != v.goal.cfg.Gateway.Spec.PublicURL
	if isInstalled && (others || otherGateway) {
		return nil, newProblem(ReasonInUse, fmt.Sprintf("another WorkloadCluster or another Gatehouse has the instance %s there; if it no longer needs it, delete the ClusterRole %s there",
			plan.Instance(), manifest.OwnName(plan.Instance())))
	}
	return survey, nil
}

func (v *visit) accountsPath() string {
	return cluster.NamespacesPath + "/" + v.account.Namespace + "/serviceaccounts"
}

func (v *visit) accountPath() string { return v.accountsPath() + "/" + v.account.Name }

func (v *visit) describeAccount() string {
	return manifest.DescribeName("ServiceAccount", v.account.Namespace, v.account.Name)
}

func (v *visit) makeAccount(ctx context.Context) error {
	_, err := kube.Get[metav1.PartialObjectMetadata](ctx, v.client, v.accountPath(), nil)
	if !kube.Absent(err) {
		return err
	}
	_, err = kube.Create(ctx, v.client, cluster.NamespacesPath, &corev1.Namespace{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Namespace"}, ObjectMeta: metav1.ObjectMeta{Name: v.account.Namespace},
	})
	if err == nil {
		v.noteWrites([]install.Change{{Action: install.Created, Object: manifest.DescribeName("Namespace", "", v.account.Namespace)}})
	} else if !apierrors.IsAlreadyExists(err) {
		return failedTo("create the namespace "+v.account.Namespace, err)
	}
	_, err = kube.Create(ctx, v.client, v.accountsPath(), &corev1.ServiceAccount{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "ServiceAccount"}, ObjectMeta: v.account, AutomountServiceAccountToken: new(false),
	})
	if err != nil {
		return failedTo("create the "+v.describeAccount(), err)
	}
	v.newAccount = true
	v.noteWrites([]install.Change{{Action: install.Created, Object: v.describeAccount()}})
	return nil
}

// apply leaves in failed nothing that the cluster has said, not even the name of an object to prune.
func (v *visit) apply(ctx context.Context, survey *install.Survey) error {
	changes, err := survey.Apply(ctx, false)
	v.noteWrites(changes)
	failures, someFailed := errors.AsType[install.Failures](err)
	if !someFailed {
		return err
	}
	lines := map[string]bool{}
	for _, f := range failures {
		if f.Action == install.Deleted {
			f.Change = install.Change{Action: install.Deleted, Object: "an object that is no longer needed"}
		}
		_, cause := causeOf(f.Err)
		f.Err = errors.New(cause)
		if line := f.Object + ": " + cause; !lines[line] {
			lines[line], v.failed = true, append(v.failed, f)
		}
	}
	const shown = 5
	text := strings.Join(slices.Sorted(maps.Keys(lines))[:min(shown, len(lines))], "\n")
	return &problem{reason: ReasonInstallFailed, text: text, detail: failures.Unwrap()[0]}
}

// noteWrites logs one line, however much a cluster claims to have had.
func (v *visit) noteWrites(changes []install.Change) {
	var written []string
	for _, c := range changes {
		switch c.Action {
		case install.Unchanged:
		case install.Waiting, install.PassedOver:
			v.unfinished = true
		default:
			v.fleet.Wrote(c.Action)
			written = append(written, fmt.Sprintf("%s %s", c.Action, c.Object))
		}
	}
	if len(written) > 0 {
		v.logger.Info("changed a workload cluster", "count", len(written), "objects", shorten(strings.Join(written, ", ")))
	}
}

// view asks the cluster each time, and for no Namespace but the tenants' own,
// so that the size of the answers follows from the policy.
type view struct {
	client     *kube.Client
	namespaces []string
}

type objects = map[string]*unstructured.Unstructured

func (v view) Read(ctx context.Context, selection install.Selection) (objects, error) {
	if selection != install.AllNamespaces() {
		return manifest.List(ctx, v.client, selection.Labels, selection.Path)
	}
	const namesPerList = 50
	named := objects{}
	for names := range slices.Chunk(v.namespaces, namesPerList) {
		found, err := manifest.List(ctx, v.client, corev1.LabelMetadataName+" in ("+strings.Join(names, ",")+")", selection.Path)
		if err != nil {
			return nil, err
		}
		for _, name := range names {
			if description := manifest.DescribeName(selection.Kind, "", name); found[description] != nil {
				named[description] = found[description]
			}
		}
	}
	return named, nil
}

func (view) Wrote(install.Selection, string, *unstructured.Unstructured) {}
