package live

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	v1 "gatehouse.dev/gatehouse/api/v1"
	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/recent"
	"gatehouse.dev/gatehouse/internal/tenantset"
)

// Assembler makes the policies for one configuration. It decodes and compiles
// only what has changed since the last one. It is not for concurrent use.
type Assembler struct {
	cfg      *config.Config
	compiler *authz.Compiler

	resources recent.Map[*Object, *Resource]
	tenants   recent.Map[meaning, *authz.Tenant]
	profiles  recent.Map[meaning, *authz.Profile]
	guards    recent.Map[meaning, *authz.Guard]
	sets      recent.Map[meaning, *decodedSet]
	clusters  recent.Map[meaning, *v1.WorkloadCluster]
	// refused has the stand-in for each made tenant whose cluster is not its own.
	refused recent.Map[*authz.Tenant, *authz.Tenant]

	compiled authz.Resources
	policy   *authz.Policy
	rejected map[*authz.Origin]error
}

// NewAssembler joins resources to files, which are cfg's documents or a variant of them.
func NewAssembler(cfg *config.Config, files authz.Documents) *Assembler {
	return &Assembler{cfg: cfg, compiler: authz.NewCompiler(files)}
}

// Assembly is a policy, and what became of each resource.
type Assembly struct {
	// Policy is the same as in the last Assembly, unless a document has changed.
	Policy *authz.Policy
	// Outcomes are in order of precedence.
	Outcomes []Outcome
	// ObjectSets are the sets in force that read objects, from files and resources.
	ObjectSets []*v1.TenantSet
	// SetUIDs are those of the TenantSet resources that could be read whole.
	SetUIDs []string
	// Tenants are the documents that come from resources, and are in force.
	Tenants []*authz.Tenant
	// Clusters are those of the files and of the resources.
	Clusters Clusters
}

// Outcome is what became of one resource.
type Outcome struct {
	*Resource
	// Problem is why it is not in force as written.
	Problem error
	// Made are the tenants in force that a set has made for its values.
	Made []string

	// origins are those of its documents.
	origins []*authz.Origin
	// clusters are those that a set makes for its values.
	clusters []*v1.WorkloadCluster
}

// Problems returns those of all resources.
func (a *Assembly) Problems() (problems []error) {
	for _, o := range a.Outcomes {
		if o.Problem != nil {
			problems = append(problems, fmt.Errorf("%s %s: %w", o.Kind, o.Name, o.Problem))
		}
	}
	return problems
}

// Assemble joins the resources to the files.
func (a *Assembler) Assemble(objects []*Object) *Assembly {
	resources := make([]*Resource, len(objects))
	for i, o := range objects {
		resources[i] = a.resources.Get(o, func() *Resource { return newResource(o) })
	}
	slices.SortFunc(resources, olderFirst)
	result := &Assembly{Outcomes: make([]Outcome, len(resources))}
	for i, r := range resources {
		result.Outcomes[i].Resource = r
	}

	docs := a.documents(result)
	same := slices.Equal(docs.Tenants, a.compiled.Tenants) && slices.Equal(docs.Profiles, a.compiled.Profiles) && slices.Equal(docs.Guards, a.compiled.Guards)
	if !same || a.policy == nil {
		a.compiled = docs
		a.policy, a.rejected = a.compiler.Compile(docs)
	}
	result.Policy = a.policy
	for i := range result.Outcomes {
		o := &result.Outcomes[i]
		for _, origin := range o.origins {
			o.Problem = errors.Join(o.Problem, a.rejected[origin])
		}
	}
	result.Tenants = slices.DeleteFunc(slices.Clone(docs.Tenants), func(t *authz.Tenant) bool { return a.rejected[&t.Origin] != nil })
	a.forgetUnused()
	return result
}

// documents puts what an administrator wrote before what sets make for values,
// and both before what sets make for objects, which tenants may have named.
func (a *Assembler) documents(result *Assembly) (docs authz.Resources) {
	sets, forValues := a.takeSets(result)
	a.takeClusters(result, sets)
	var forObjects []*authz.Tenant
	for i := range result.Outcomes {
		o := &result.Outcomes[i]
		switch {
		case o.Kind == "Guard":
			guard := a.guards.Get(o.meaning, o.guard)
			docs.Guards, o.origins = append(docs.Guards, guard), []*authz.Origin{&guard.Origin}
		case o.Kind == "Profile":
			profile := a.profiles.Get(o.meaning, o.profile)
			docs.Profiles, o.origins = append(docs.Profiles, profile), []*authz.Origin{&profile.Origin}
		case o.Kind != "Tenant":
		case o.deleting:
			o.Problem = errDeleting
		case o.MadeBy == "":
			tenant := a.tenants.Get(o.meaning, func() *authz.Tenant { return a.withSources(o.tenant()) })
			docs.Tenants, o.origins = append(docs.Tenants, tenant), []*authz.Origin{&tenant.Origin}
		default:
			key := o.meaning
			key.set = sets[o.MadeBy]
			tenant := a.tenants.Get(key, func() *authz.Tenant { return a.withSources(o.madeTenant(key.set)) })
			tenant = a.withOwnCluster(tenant, result.Clusters)
			forObjects, o.origins = append(forObjects, tenant), []*authz.Origin{&tenant.Origin}
		}
	}
	docs.Tenants = slices.Concat(docs.Tenants, forValues, forObjects)
	return docs
}

var errDeleting = errors.New("it is being deleted")

// ErrUnconfirmed is the problem of a made Tenant that has UnconfirmedAnnotation.
var ErrUnconfirmed = errors.New("the controller cannot tell whether its object still exists; the status of its set, or the controller's log, says why")

// decodedSet is a set, with the documents for its values.
type decodedSet struct {
	v1.TenantSet
	tenants  []*authz.Tenant
	clusters []*v1.WorkloadCluster
}

// takeSets returns the sets that read objects by name, and the Tenants of those that have values.
func (a *Assembler) takeSets(result *Assembly) (byName map[string]*v1.TenantSet, forValues []*authz.Tenant) {
	var names tenantset.Names
	byName, inFiles := map[string]*v1.TenantSet{}, map[string]authz.Position{}
	take := func(set *v1.TenantSet) error {
		err := names.Take(set).Err()
		if err == nil && tenantset.ByObjects(set) {
			byName[set.Metadata.Name] = set
			result.ObjectSets = append(result.ObjectSets, set)
		}
		return err
	}
	for i := range a.cfg.Sets {
		set := &a.cfg.Sets[i]
		inFiles[set.Metadata.Name] = set.Position
		_ = take(set) // Load has refused files in which this fails
	}
	for i := range result.Outcomes {
		o := &result.Outcomes[i]
		if o.Kind != "TenantSet" {
			continue
		}
		set := a.sets.Get(o.meaning, func() *decodedSet { return a.decodeSet(o.Resource) })
		inFile, taken := inFiles[o.Name]
		switch {
		case o.deleting:
			o.Problem = errDeleting
		case set.Origin.Err != nil:
			o.Problem = set.Origin.Err
		case taken && tenantset.ByObjects(&set.TenantSet):
			o.Problem = fmt.Errorf("%w: %s wins", authz.ErrNameTaken, inFile)
		default:
			o.Problem, o.clusters = take(&set.TenantSet), set.clusters
			result.SetUIDs = append(result.SetUIDs, set.Origin.UID)
			// The file's Tenants win one by one, so that each can pass to this set's.
			for _, tenant := range set.tenants {
				forValues, o.origins, o.Made = append(forValues, tenant), append(o.origins, &tenant.Origin), append(o.Made, tenant.Metadata.Name)
			}
		}
	}
	return byName, forValues
}

func (a *Assembler) decodeSet(r *Resource) *decodedSet {
	doc, origin, at := decode[v1.TenantSet](r)
	set := &decodedSet{TenantSet: doc}
	set.Origin, set.Position, set.Metadata.Name = origin, at, r.Name
	set.Origin.Err = cmp.Or(set.Origin.Err, tenantset.Check(&set.TenantSet).Err())
	if set.Origin.Err == nil {
		made := tenantset.Values(&set.TenantSet)
		for _, tenant := range made.Tenants {
			set.tenants = append(set.tenants, a.withSources(&tenant))
		}
		for _, cluster := range made.Clusters {
			set.clusters = append(set.clusters, a.checked(&cluster))
		}
	}
	return set
}

func (a *Assembler) withSources(tenant *authz.Tenant) *authz.Tenant {
	tenant.Origin.Err = cmp.Or(tenant.Origin.Err, a.cfg.Gateway.Spec.CheckSources(tenant).Err())
	return tenant
}

func (r *Resource) guard() *authz.Guard {
	doc, origin, at := decode[authz.Guard](r)
	return &authz.Guard{Position: at, Origin: origin, Metadata: authz.Metadata{Name: r.Name}, Spec: doc.Spec}
}

func (r *Resource) profile() *authz.Profile {
	doc, origin, at := decode[authz.Profile](r)
	return &authz.Profile{Position: at, Origin: origin, Metadata: authz.Metadata{Name: r.Name}, Spec: doc.Spec}
}

func (r *Resource) tenant() *authz.Tenant {
	doc, origin, at := decode[authz.Tenant](r)
	return &authz.Tenant{Position: at, Origin: origin, Metadata: authz.Metadata{Name: r.Name}, Spec: doc.Spec}
}

// madeTenant fills in the set, which is nil if it is gone or broken, for the resource's object.
func (r *Resource) madeTenant(set *v1.TenantSet) *authz.Tenant {
	tenant := &authz.Tenant{Metadata: authz.Metadata{Name: r.Name}, Origin: r.unmade()}
	if set != nil {
		made, problems := tenantset.Fill(set, r.source)
		tenant.Origin.Err = cmp.Or(problems.Err(), tenant.Origin.Err)
		if i := slices.IndexFunc(made.Tenants, func(t authz.Tenant) bool { return t.Metadata.Name == r.Name }); i >= 0 {
			tenant = &made.Tenants[i]
		}
	}
	if r.unconfirmed && tenant.Origin.Err == nil {
		tenant.Origin.Err, tenant.Origin.Unconfirmed = ErrUnconfirmed, true
	}
	r.markMade(&tenant.Origin)
	return tenant
}

// unmade is the origin of a made resource until its set is found to make it.
func (r *Resource) unmade() authz.Origin {
	return authz.Origin{Set: r.MadeBy, Err: fmt.Errorf("its set %q is gone or broken, or no longer makes it", r.MadeBy)}
}

func (r *Resource) markMade(origin *authz.Origin) {
	origin.UID, origin.Object, origin.Ending = string(r.UID), r.source.String(), r.ending
}

func (a *Assembler) forgetUnused() {
	a.resources.Turn()
	a.tenants.Turn()
	a.profiles.Turn()
	a.guards.Turn()
	a.sets.Turn()
	a.clusters.Turn()
	a.refused.Turn()
}
