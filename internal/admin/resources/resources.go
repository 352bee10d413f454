// Package resources knows the names by which people call Kubernetes' own
// resources, so that a command can understand them without a cluster.
//
// Its table is a convenience for people. Nothing that serves requests uses it.
package resources

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"gatehouse.dev/gatehouse/authz"
)

// Each line is a group (- for the core one) followed by its resources, as
// PLURAL,SINGULAR[,SHORT]. A leading / marks a cluster-scoped one.
const table = `
- pods,pod,po services,service,svc configmaps,configmap,cm secrets,secret serviceaccounts,serviceaccount,sa
- endpoints,ep events,event,ev limitranges,limitrange,limits persistentvolumeclaims,persistentvolumeclaim,pvc
- podtemplates,podtemplate replicationcontrollers,replicationcontroller,rc resourcequotas,resourcequota,quota bindings,binding
- /namespaces,namespace,ns /nodes,node,no /persistentvolumes,persistentvolume,pv /componentstatuses,componentstatus,cs
apps deployments,deployment,deploy daemonsets,daemonset,ds replicasets,replicaset,rs statefulsets,statefulset,sts controllerrevisions,controllerrevision
batch jobs,job cronjobs,cronjob,cj
autoscaling horizontalpodautoscalers,horizontalpodautoscaler,hpa
policy poddisruptionbudgets,poddisruptionbudget,pdb
coordination.k8s.io leases,lease
discovery.k8s.io endpointslices,endpointslice
events.k8s.io events,event,ev
networking.k8s.io ingresses,ingress,ing networkpolicies,networkpolicy,netpol /ingressclasses,ingressclass
rbac.authorization.k8s.io roles,role rolebindings,rolebinding /clusterroles,clusterrole /clusterrolebindings,clusterrolebinding
storage.k8s.io /storageclasses,storageclass,sc /volumeattachments,volumeattachment /csidrivers,csidriver /csinodes,csinode
scheduling.k8s.io /priorityclasses,priorityclass,pc
node.k8s.io /runtimeclasses,runtimeclass
certificates.k8s.io /certificatesigningrequests,certificatesigningrequest,csr
apiextensions.k8s.io /customresourcedefinitions,customresourcedefinition,crd,crds
apiregistration.k8s.io /apiservices,apiservice
admissionregistration.k8s.io /mutatingwebhookconfigurations,mutatingwebhookconfiguration /validatingwebhookconfigurations,validatingwebhookconfiguration
admissionregistration.k8s.io /validatingadmissionpolicies,validatingadmissionpolicy /validatingadmissionpolicybindings,validatingadmissionpolicybinding
flowcontrol.apiserver.k8s.io /flowschemas,flowschema /prioritylevelconfigurations,prioritylevelconfiguration
authentication.k8s.io /tokenreviews,tokenreview /selfsubjectreviews,selfsubjectreview
authorization.k8s.io /subjectaccessreviews,subjectaccessreview /selfsubjectaccessreviews,selfsubjectaccessreview /selfsubjectrulesreviews,selfsubjectrulesreview
`

// Resource is a resource as the API names it.
type Resource struct {
	Group, Plural string
	Scope         authz.Scope
}

// Find returns the resource with a plural, singular or short name. Without a
// group it may be in any, as with kubectl.
func Find(name, group string) (Resource, bool) {
	for line := range strings.Lines(strings.TrimSpace(table)) {
		fields := strings.Fields(line)
		found := Resource{Group: strings.TrimPrefix(fields[0], "-")}
		if group != "" && group != found.Group {
			continue
		}
		for _, field := range fields[1:] {
			field, clusterScoped := strings.CutPrefix(field, "/")
			if names := strings.Split(field, ","); slices.Contains(names, name) {
				found.Plural, found.Scope = names[0], authz.Namespaced
				if clusterScoped {
					found.Scope = authz.ClusterScoped
				}
				return found, true
			}
		}
	}
	return Resource{}, false
}

// Scope returns the scope of the resource with exactly this group and plural
// name, if the table has it.
func Scope(group, plural string) authz.Scope {
	known, found := Find(plural, group)
	if found && known.Group == group && known.Plural == plural {
		return known.Scope
	}
	return authz.ScopeUnknown
}

// Name is what a request is for, as kubectl writes it: deployments.apps/scale, or a URL path.
func Name(request authz.Request) string {
	if request.Resource == "" {
		return request.Path
	}
	name := schema.GroupResource{Group: request.APIGroup, Resource: request.Resource}.String()
	return strings.TrimSuffix(name+"/"+request.Subresource, "/")
}
