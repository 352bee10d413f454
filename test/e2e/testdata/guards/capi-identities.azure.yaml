# The Azure provider.
- name: an AzureCluster with an identity of its namespace
  object:
    apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
    kind: AzureCluster
    spec: {location: westeurope, identityRef: {name: team, namespace: team-a}}
  refused: identityRef must be in
  allowedBy: &team {infrastructureIdentities: [AzureClusterIdentity/team]}
- name: an AzureCluster without an identity
  params: *team
  object:
    apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
    kind: AzureCluster
    spec: {location: westeurope}
  refused: leaving it out
  allowedBy: &controller {controllerAccounts: [azure]}
- name: an AzureClusterTemplate with another namespace's identity of the listed name
  params: *team
  object:
    apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
    kind: AzureClusterTemplate
    spec: {template: {spec: {location: westeurope, identityRef: {name: team, namespace: shared}}}}
  refused: identityRef must be in
  allowedBy: {infrastructureIdentities: [AzureClusterIdentity/shared/team]}
- name: an AzureManagedControlPlane
  object:
    apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
    kind: AzureManagedControlPlane
    spec: &managed {location: westeurope, resourceGroupName: team, version: v1.34.0, identityRef: {name: team}}
  refused: identityRef must be in
  allowedBy: *team
- name: an AzureManagedControlPlaneTemplate
  object:
    apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
    kind: AzureManagedControlPlaneTemplate
    spec: {template: {spec: *managed}}
  refused: identityRef must be in
  allowedBy: *team

- name: a service principal with its own Secret
  object:
    apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
    kind: AzureClusterIdentity
    spec: {type: ServicePrincipal, tenantID: corp, clientID: team, clientSecret: {name: own, namespace: team-a}}
- name: a service principal with another namespace's Secret
  object:
    apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
    kind: AzureClusterIdentity
    spec: {type: ServicePrincipal, tenantID: corp, clientID: team, clientSecret: {name: admin, namespace: capz-system}}
  refused: own namespace
  allowedBy: {infrastructureIdentities: [Secret/capz-system/admin]}
- name: a certificate in the controller's pod
  object:
    apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
    kind: AzureClusterIdentity
    spec: {type: ServicePrincipalCertificate, tenantID: corp, clientID: team, certPath: /etc/team}
  refused: reads a file
  allowedBy: &file {azureCredentialFiles: [/etc/team]}
- name: credentials in the controller's pod
  params: &client {azureClientIDs: [team]}
  object:
    apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
    kind: AzureClusterIdentity
    spec: &fromFile {type: UserAssignedIdentityCredential, tenantID: corp, clientID: team, userAssignedIdentityCredentialsPath: /etc/team}
  refused: reads a file
  allowedBy: *file
- name: a listed file with an unlisted client ID
  params: *file
  object:
    apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
    kind: AzureClusterIdentity
    spec: *fromFile
  refused: the controller's own token
  allowedBy: *client
- name: a workload identity
  params: {azureClientIDs: [other]}
  object:
    apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
    kind: AzureClusterIdentity
    spec: &workload {type: WorkloadIdentity, tenantID: corp, clientID: team, clientSecret: {}}
  refused: the controller's own token
  allowedBy: *client
- name: a managed identity
  object:
    apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
    kind: AzureClusterIdentity
    spec: {type: UserAssignedMSI, tenantID: corp, clientID: team}
  refused: the controller's own token
  allowedBy: *client
- name: an administrator's identity, applied unchanged
  stored:
    apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
    kind: AzureClusterIdentity
    spec: *workload
  object:
    apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
    kind: AzureClusterIdentity
    spec: *workload
  refused: the controller's own token
  allowedBy: {azureClientIDs: [team]}
- name: a listed identity, applied unchanged
  params: *team
  stored:
    apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
    kind: AzureClusterIdentity
    spec: &admins {type: WorkloadIdentity, tenantID: corp, clientID: team, certPath: /etc/team, clientSecret: {name: admin, namespace: capz-system}}
  object:
    apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
    kind: AzureClusterIdentity
    metadata: {name: team, labels: {applied: again}}
    spec: *admins
- name: a listed identity with a new client ID
  params: *team
  stored:
    apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
    kind: AzureClusterIdentity
    spec: *workload
  object:
    apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
    kind: AzureClusterIdentity
    metadata: {name: team}
    spec: {type: WorkloadIdentity, tenantID: corp, clientID: admin}
  refused: the controller's own token
  allowedBy: {azureClientIDs: [admin]}

- name: embedded Azure resources with the namespace's credential
  object:
    apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
    kind: AzureASOManagedCluster
    spec:
      resources:
        - apiVersion: resources.azure.com/v1api20200601
          kind: ResourceGroup
          metadata: {name: team, annotations: &credential {serviceoperator.azure.com/credential-from: own}}
- name: an embedded identity
  object:
    apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
    kind: AzureASOManagedCluster
    spec:
      resources:
        - apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
          kind: AzureClusterIdentity
          metadata: {name: team, annotations: *credential}
  refused: only Azure's own kinds
  allowedBy: {azureEmbeddedKinds: [infrastructure.cluster.x-k8s.io/v1beta1/AzureClusterIdentity]}
- name: an embedded kind of a group that only resembles Azure's, in the older version
  object:
    apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
    kind: AzureASOManagedClusterTemplate
    spec: {template: {spec: {resources: [{apiVersion: notazure.com/v1, kind: Thing}]}}}
  refused: only Azure's own kinds
  allowedBy: {azureEmbeddedKinds: [notazure.com/v1/Thing]}
- name: an embedded credential of another namespace
  object:
    apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
    kind: AzureASOManagedCluster
    spec:
      resources:
        - apiVersion: resources.azure.com/v1api20200601
          kind: ResourceGroup
          metadata: {name: team, annotations: {serviceoperator.azure.com/credential-from: capz-system/admin}}
  refused: must name a Secret of this namespace
  allowedBy: *controller
- name: embedded annotations that the controller would drop
  object:
    apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
    kind: AzureASOManagedCluster
    spec:
      resources:
        - apiVersion: resources.azure.com/v1api20200601
          kind: ResourceGroup
          metadata: {name: team, annotations: {serviceoperator.azure.com/credential-from: own, count: 1}}
  refused: must name a Secret of this namespace
  allowedBy: *controller
- name: an embedded operator's namespace
  object:
    apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
    kind: AzureASOManagedCluster
    spec:
      resources:
        - apiVersion: resources.azure.com/v1api20200601
          kind: ResourceGroup
          metadata: {name: team, annotations: {serviceoperator.azure.com/credential-from: own, serviceoperator.azure.com/operator-namespace: team-a}}
  refused: must name a Secret of this namespace
  allowedBy: *controller
- name: an AzureASOManagedControlPlane without a credential
  object:
    apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
    kind: AzureASOManagedControlPlane
    spec: &bare {resources: [{apiVersion: containerservice.azure.com/v1api20240901, kind: ManagedCluster}]}
  refused: must name a Secret of this namespace
  allowedBy: *controller
- name: an AzureASOManagedControlPlaneTemplate without a credential
  object:
    apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
    kind: AzureASOManagedControlPlaneTemplate
    spec: {template: {spec: *bare}}
  refused: must name a Secret of this namespace
  allowedBy: *controller
- name: an AzureASOManagedMachinePool without a credential
  object:
    apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
    kind: AzureASOManagedMachinePool
    spec: *bare
  refused: must name a Secret of this namespace
  allowedBy: *controller
- name: an AzureASOManagedMachinePoolTemplate without a credential
  object:
    apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
    kind: AzureASOManagedMachinePoolTemplate
    spec: {template: {spec: *bare}}
  refused: must name a Secret of this namespace
  allowedBy: *controller
