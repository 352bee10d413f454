# What each resource needs, besides its kind and metadata, to be valid. A
# subresource's entry is the body of a POST to it. $NAME is the object's name,
# and $N a number that no other object of the resource has.
bindings: {target: {kind: Node, name: nowhere}}
configmaps: {data: {key: value}}
events: {involvedObject: {kind: Pod, name: web, namespace: $NAMESPACE}}
persistentvolumeclaims: {spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}
persistentvolumes: {spec: {accessModes: [ReadWriteOnce], capacity: {storage: 1Gi}, csi: {driver: e2e.test, volumeHandle: one}}}
pods: {spec: &pod {automountServiceAccountToken: false, containers: [{name: main, image: example}]}}
pods/binding: {apiVersion: v1, kind: Binding, target: {kind: Node, name: nowhere}}
pods/eviction: {apiVersion: policy/v1, kind: Eviction}
podtemplates: {template: &template {metadata: {labels: {app: web}}, spec: *pod}}
replicationcontrollers: {spec: {selector: {app: web}, template: *template}}
secrets: {stringData: {key: value}}
serviceaccounts/token: {apiVersion: authentication.k8s.io/v1, kind: TokenRequest}
services: {spec: {clusterIP: None, ports: [{port: 80}]}}

apiservices.apiregistration.k8s.io:
  metadata: {name: v1.$NAME.e2e.test}
  spec: {group: $NAME.e2e.test, version: v1, groupPriorityMinimum: 1, versionPriority: 1}
customresourcedefinitions.apiextensions.k8s.io:
  metadata: {name: things.$NAME.kinds.e2e.test}
  spec:
    group: $NAME.kinds.e2e.test
    scope: Namespaced
    names: {kind: Thing, plural: things}
    versions: [{name: v1, served: false, storage: true, schema: {openAPIV3Schema: {type: object}}}]
validatingadmissionpolicies.admissionregistration.k8s.io:
  spec:
    matchConstraints: &nothing {resourceRules: [{apiGroups: [none.e2e.test], apiVersions: [v1], resources: [none], operations: [CREATE]}]}
    validations: [{expression: "true"}]
validatingadmissionpolicybindings.admissionregistration.k8s.io: {spec: {policyName: none, validationActions: [Audit]}}
mutatingadmissionpolicies.admissionregistration.k8s.io:
  spec:
    matchConstraints: *nothing
    reinvocationPolicy: Never
    mutations: [{patchType: JSONPatch, jsonPatch: {expression: "[]"}}]
mutatingadmissionpolicybindings.admissionregistration.k8s.io: {spec: {policyName: none}}

controllerrevisions.apps: {revision: 1, data: {}}
daemonsets.apps: &workload {spec: {selector: {matchLabels: {app: web}}, template: *template}}
deployments.apps: *workload
replicasets.apps: *workload
statefulsets.apps: *workload
horizontalpodautoscalers.autoscaling: {spec: {maxReplicas: 2, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}}}
jobs.batch: &job {spec: {template: {spec: {restartPolicy: Never, containers: [{name: main, image: example}]}}}}
cronjobs.batch: {spec: {schedule: "@daily", jobTemplate: *job}}

tokenreviews.authentication.k8s.io: {metadata: null, spec: {token: none}}
localsubjectaccessreviews.authorization.k8s.io: &review
  metadata: null
  spec: {user: nobody, resourceAttributes: {namespace: $NAMESPACE, verb: get, resource: pods}}
subjectaccessreviews.authorization.k8s.io: *review
selfsubjectaccessreviews.authorization.k8s.io: {metadata: null, spec: {resourceAttributes: {namespace: $NAMESPACE, verb: get, resource: pods}}}
selfsubjectrulesreviews.authorization.k8s.io: {metadata: null, spec: {namespace: $NAMESPACE}}
certificatesigningrequests.certificates.k8s.io: {spec: {signerName: e2e.test/none, usages: [client auth], request: $CSR}}
clusterrolebindings.rbac.authorization.k8s.io: &binding {roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: view}}
rolebindings.rbac.authorization.k8s.io: *binding

endpointslices.discovery.k8s.io: {addressType: IPv4}
events.events.k8s.io:
  {eventTime: "2026-01-01T00:00:00.000000Z", type: Normal, action: Test, reason: Test, reportingController: e2e.test/test, reportingInstance: one,
   regarding: {kind: Pod, name: web, namespace: $NAMESPACE}}
flowschemas.flowcontrol.apiserver.k8s.io: {spec: {priorityLevelConfiguration: {name: catch-all}}}
prioritylevelconfigurations.flowcontrol.apiserver.k8s.io: {spec: {type: Limited, limited: {nominalConcurrencyShares: 0, limitResponse: {type: Reject}}}}
ingressclasses.networking.k8s.io: {spec: {controller: e2e.test/none}}
ingresses.networking.k8s.io: {spec: {defaultBackend: {service: {name: web, port: {number: 80}}}}}
ipaddresses.networking.k8s.io: {metadata: {name: 192.0.2.$N}, spec: {parentRef: {resource: pods, name: web}}}
servicecidrs.networking.k8s.io: {spec: {cidrs: [198.51.100.0/24]}}
runtimeclasses.node.k8s.io: {handler: none}

resourceslices.resource.k8s.io: {spec: {driver: e2e.test, allNodes: true, pool: {name: one, resourceSliceCount: 1}}}
csidrivers.storage.k8s.io: {spec: {}}
csistoragecapacities.storage.k8s.io: {storageClassName: none}
storageclasses.storage.k8s.io: {provisioner: e2e.test/none}
volumeattachments.storage.k8s.io: {spec: {attacher: e2e.test, nodeName: nowhere, source: {persistentVolumeName: none}}}
volumeattributesclasses.storage.k8s.io: {driverName: e2e.test, parameters: {key: value}}

widgets.compared.e2e.test: {spec: {replicas: 1}}
