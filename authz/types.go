package authz

import (
	"encoding/json"
	"time"

	"gatehouse.dev/gatehouse/internal/document"
)

// Position is the file and line of a document or of a part of one. It is zero
// for values built in Go.
type Position = document.Position

// Metadata names a document. Labels and annotations are for other tools.
type Metadata struct {
	Name        string            `yaml:"name"`
	Labels      map[string]string `yaml:"labels"`
	Annotations map[string]string `yaml:"annotations"`
}

// Origin says where a document is from. It is zero for one that is written out in a file.
type Origin struct {
	// UID is that of the resource in the cluster.
	UID string
	// Err is why the document could not be read whole.
	Err error
	// Set is the TenantSet that made a tenant, and Object the one that it was made for, if any.
	Set, Object string
	// ChosenParams hold text that whoever wrote the set's object was free to choose.
	ChosenParams []string
	// Ending says that the set's object is being deleted.
	Ending bool
	// Unconfirmed says that Err is only that the set's object cannot be read.
	Unconfirmed bool
}

// Tenant is a set of namespaces and the callers who may work in them.
type Tenant struct {
	Position Position   `json:"-" yaml:"-"`
	Origin   Origin     `json:"-" yaml:"-"`
	Metadata Metadata   `yaml:"metadata"`
	Spec     TenantSpec `yaml:"spec"`
}

// TenantSpec is the body of a Tenant.
type TenantSpec struct {
	Position Position `json:"-" yaml:"-"`
	// Namespaces are the tenant's namespaces, or ["*"] for the whole cluster.
	Namespaces []string `yaml:"namespaces"`
	// NamespaceSelector adds the namespaces that have certain labels.
	NamespaceSelector *LabelSelector `yaml:"namespaceSelector"`
	// SelfService lets members create and delete namespaces. It needs `gatehouse controller`.
	SelfService *SelfService `yaml:"selfService"`
	// Baseline is what each of the tenant's namespaces must have. No confined tenant can change it.
	Baseline *Baseline `yaml:"baseline"`
	// Suspended leaves the members only their reads.
	Suspended bool `yaml:"suspended"`
	// Params are values for the ${name} references and checks of profiles and guards.
	Params map[string]Param `yaml:"params"`
	// Members are the callers who act as this tenant.
	Members []Member `yaml:"members"`
	// Limits bound the tenant's load on each replica.
	Limits Limits `yaml:"limits"`
	// SkipGuards names the guards that do not hold for this tenant.
	SkipGuards []string `yaml:"skipGuards"`
	// Passthrough sends members upstream under their own names, for clusters
	// that already have RBAC for each person.
	Passthrough *Passthrough `yaml:"passthrough"`
	// Record has the execs and attaches of every member recorded, whichever
	// tenant they open them in.
	Record bool `yaml:"record"`
	// Cluster is the WorkloadCluster that the tenant is in. The default is the management cluster.
	Cluster string `json:",omitempty" yaml:"cluster"`
}

// LabelSelector is Kubernetes' own. Every term must hold.
type LabelSelector struct {
	Position Position `json:"-" yaml:"-"`
	// MatchLabels are labels with their values.
	MatchLabels map[string]string `yaml:"matchLabels"`
	// MatchExpressions are further conditions on labels.
	MatchExpressions []LabelExpression `yaml:"matchExpressions"`
}

// LabelExpression is one condition on a label.
type LabelExpression struct {
	// Key is the label's name.
	Key string `yaml:"key"`
	// Operator is In, NotIn, Exists or DoesNotExist.
	Operator string `yaml:"operator"`
	// Values are for In and NotIn.
	Values []string `yaml:"values"`
}

// SelfService says which namespaces a tenant's members may make for themselves.
type SelfService struct {
	Position Position `json:"-" yaml:"-"`
	// Prefix starts the name of each such namespace.
	Prefix string `yaml:"prefix"`
	// Max is how many there may be, those that are being deleted included.
	Max int `yaml:"max"`
	// Profiles are those whose members may create and delete them.
	Profiles []string `yaml:"profiles"`
	// Labels are the keys of the labels that a new namespace may have, besides Helm's.
	Labels []string `yaml:"labels"`
	// Annotations are the keys of the annotations that it may have, besides Helm's and kubectl's.
	Annotations []string `yaml:"annotations"`
}

// Baseline is what is installed in a namespace before the tenant gets into it.
type Baseline struct {
	Position Position `json:"-" yaml:"-"`
	// Labels are set on the Namespace. A stricter Pod Security level that it already has stays.
	Labels map[string]string `yaml:"labels"`
	// Quota is the `hard` of a ResourceQuota.
	Quota map[string]string `yaml:"quota"`
	// Objects are whole objects without a namespace, such as a NetworkPolicy or a LimitRange.
	Objects []json.RawMessage `yaml:"objects"`
}

// Param is a string or a list of strings. A string is a list of one.
type Param []string

// Member admits the callers of one source. Every condition given must hold.
type Member struct {
	Position Position `json:"-" yaml:"-"`
	// Source is the name of a source in the Gateway, or gatehouse.
	Source string `yaml:"source"`
	// User matches one user of the source.
	User string `yaml:"user"`
	// Group matches the members of one group of the source.
	Group string `yaml:"group"`
	// Claims match tokens in which each claim has, or contains, the value.
	Claims map[string]string `yaml:"claims"`
	// Everyone matches every caller that the source verifies.
	Everyone bool `yaml:"everyone"`
	// Profile is what the member may do. Passthrough members have none.
	Profile string `yaml:"profile"`
	// Namespaces limits the member to some of the tenant's namespaces. An entry
	// may end in *, as in payments-pr-*.
	Namespaces []string `yaml:"namespaces"`
	// Expires ends the grant. A date alone means the start of that day, UTC.
	Expires time.Time `yaml:"expires"`
	// OnRequest makes the member grant nothing until a request for it is approved.
	OnRequest *OnRequest `yaml:"onRequest"`
	// Record has these callers' execs and attaches recorded, whichever grant
	// admits them, and refuses them nodes/proxy.
	Record bool `yaml:"record"`
}

// Limits bound a tenant's load on one replica. Zero means the default.
type Limits struct {
	// RequestsPerSecond is the sustained rate of requests.
	RequestsPerSecond int `yaml:"requestsPerSecond"`
	// Burst is how many requests may arrive at once above that rate.
	Burst int `yaml:"burst"`
	// InFlight is how many ordinary requests may be unanswered at a time.
	InFlight int `yaml:"inFlight"`
	// Streams is how many watches, logs, execs and port-forwards may be open.
	Streams int `yaml:"streams"`
}

// Passthrough says how members are named upstream.
type Passthrough struct {
	Position Position `json:"-" yaml:"-"`
	// UsernamePrefix goes before the caller's user name. Two sources cannot use
	// corp: and corp:eu:, since a user of the first could then pose as one of
	// the second.
	UsernamePrefix string `yaml:"usernamePrefix"`
	// GroupsPrefix goes before each group that is passed on. A source with
	// groups ["*"] cannot use corp: if another passes on corp:ops, since its
	// callers could then join that group.
	GroupsPrefix string `yaml:"groupsPrefix"`
	// Groups are the caller's groups that are passed on, or ["*"] for all.
	Groups []string `yaml:"groups"`
}

// Profile is what a member may do: a ClusterRole, or rules.
type Profile struct {
	Position Position    `json:"-" yaml:"-"`
	Origin   Origin      `json:"-" yaml:"-"`
	Metadata Metadata    `yaml:"metadata"`
	Spec     ProfileSpec `yaml:"spec"`
}

// ProfileSpec is the body of a Profile.
type ProfileSpec struct {
	Position Position `json:"-" yaml:"-"`
	// Description is one line for `gatehouse profile list`.
	Description string `yaml:"description"`
	// ClusterRole names a ClusterRole to bind in the tenant's namespaces.
	ClusterRole string `yaml:"clusterRole"`
	// Rules are the profile's own grants, in place of a ClusterRole.
	Rules []Rule `yaml:"rules"`
	// Params declares the params that are optional or restricted. Any other
	// param that the rules name is required.
	Params map[string]ParamSpec `yaml:"params"`
	// DryRunGroups lists the aggregated API groups known to honour dryRun.
	// Writes to any other aggregated API cannot be checked, and are refused.
	DryRunGroups []string `yaml:"dryRunGroups"`
}

// ParamSpec declares a param.
type ParamSpec struct {
	Position Position `json:"-" yaml:"-"`
	// Description says what the value means.
	Description string `yaml:"description"`
	// Optional lets a tenant omit the param. It is then an empty list, and a
	// rule that refers to it with ${name} grants nothing for it.
	Optional bool `yaml:"optional"`
	// Checks must hold for each value, which they see as `value`.
	Checks []Check `yaml:"checks"`
}

// Rule grants verbs on resources, as an RBAC rule does, and can be narrower.
type Rule struct {
	Position Position `json:"-" yaml:"-"`
	// APIGroups are the resources' groups; "" is the core group.
	APIGroups []string `yaml:"apiGroups"`
	// Resources are plural names, with a subresource after a slash.
	Resources []string `yaml:"resources"`
	// Verbs are Kubernetes verbs.
	Verbs []string `yaml:"verbs"`
	// Names limits the rule to these objects, for create, list and watch too.
	Names []string `yaml:"names"`
	// Labels limits the rule to objects with these labels, before and after a write.
	Labels map[string]string `yaml:"labels"`
	// StampLabels adds Labels to objects that the caller creates, for clients
	// that cannot set them.
	StampLabels bool `yaml:"stampLabels"`
	// EventsAbout limits a list or watch of Events to those about these objects,
	// each written as Kind/name.
	EventsAbout []string `yaml:"eventsAbout"`
	// Namespaces is where the rule holds: the tenant's by default, or ["*"].
	Namespaces []string `yaml:"namespaces"`
	// ClusterScoped makes this a rule for resources outside any namespace.
	ClusterScoped bool `yaml:"clusterScoped"`
	// Checks must hold for the object that a write would store.
	Checks []Check `yaml:"checks"`
}

// Check is a condition in CEL.
type Check struct {
	Position Position `json:"-" yaml:"-"`
	// Expression must be true. It sees object, oldObject, request and params.
	Expression string `yaml:"expression"`
	// Message tells the caller what is wrong.
	Message string `yaml:"message"`
}

// Guard holds for every confined tenant, whatever its profile, until the
// tenant lists it in skipGuards.
type Guard struct {
	Position Position  `json:"-" yaml:"-"`
	Origin   Origin    `json:"-" yaml:"-"`
	Metadata Metadata  `yaml:"metadata"`
	Spec     GuardSpec `yaml:"spec"`
}

// GuardSpec is the body of a Guard.
type GuardSpec struct {
	Position Position `json:"-" yaml:"-"`
	// Description is one line for `gatehouse profile list`.
	Description string `yaml:"description"`
	// Mode is enforce, the default, or warn, which serves what the guard would refuse and says so.
	Mode string `yaml:"mode"`
	// Rules are the guarded resources.
	Rules []GuardRule `yaml:"rules"`
	// Params declares the params that the checks read. All are optional.
	Params map[string]ParamSpec `yaml:"params"`
	// DryRunGroups lists the aggregated API groups known to honour dryRun.
	DryRunGroups []string `yaml:"dryRunGroups"`
}

// GuardRule refuses requests outright, or checks what they would store.
type GuardRule struct {
	Position Position `json:"-" yaml:"-"`
	// APIGroups are the resources' groups; "" is the core group, and
	// *.example.com is every group below that domain.
	APIGroups []string `yaml:"apiGroups"`
	// Resources are plural names. Each covers its status subresource too.
	Resources []string `yaml:"resources"`
	// Except lists resources that the rule leaves out, with their subresources.
	Except []string `yaml:"except"`
	// Verbs are the guarded verbs: create, update and patch by default.
	Verbs []string `yaml:"verbs"`
	// Deny refuses every such request, with this message.
	Deny string `yaml:"deny"`
	// Checks must hold for the object that a write would store, or, in a rule
	// whose only verb is delete, for the object that would be deleted.
	Checks []Check `yaml:"checks"`
}
