# GCP, OpenStack, and what the always-on guard leaves to this one.
- name: a GCPCluster with its own Secret and endpoints
  object:
    apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
    kind: GCPCluster
    spec: {project: team, region: us-east1, credentialsRef: {name: own, namespace: team-a}, serviceEndpoints: &endpoints {compute: "https://compute.example/"}}
- name: a GCPCluster with another namespace's Secret
  object:
    apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
    kind: GCPCluster
    spec: &foreign {project: team, region: us-east1, credentialsRef: &admin {name: admin, namespace: capg-system}}
  refused: credentialsRef must name
  allowedBy: &secret {infrastructureIdentities: [Secret/capg-system/admin]}
- name: a GCPClusterTemplate with another namespace's Secret
  object:
    apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
    kind: GCPClusterTemplate
    spec: {template: {spec: *foreign}}
  refused: credentialsRef must name
  allowedBy: *secret
- name: a GCPManagedCluster without credentials
  object:
    apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
    kind: GCPManagedCluster
    spec: &bare {project: team, region: us-east1}
  refused: credentialsRef must name
  allowedBy: &gcp {controllerAccounts: [gcp]}
- name: a GCPManagedClusterTemplate without credentials
  object:
    apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
    kind: GCPManagedClusterTemplate
    spec: {template: {spec: *bare}}
  refused: credentialsRef must name
  allowedBy: *gcp
- name: a shared credential sent to the tenant's endpoint
  params: *secret
  object:
    apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
    kind: GCPCluster
    spec: {project: team, region: us-east1, credentialsRef: *admin, serviceEndpoints: *endpoints}
  refused: serviceEndpoints
  allowedBy: {gcpEndpoints: ["https://compute.example/"]}

- name: an OpenStackCluster with its own Secret
  object:
    apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
    kind: OpenStackCluster
    spec: {identityRef: &own {name: own, cloudName: cloud}}
- name: an OpenStackCluster with a shared identity
  object:
    apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
    kind: OpenStackCluster
    spec: {identityRef: &shared {type: ClusterIdentity, name: team, cloudName: cloud}}
  refused: a ClusterIdentity must be
  allowedBy: &team {infrastructureIdentities: [OpenStackClusterIdentity/team]}
- name: a bastion with a shared identity
  object:
    apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
    kind: OpenStackClusterTemplate
    spec: {template: {spec: {identityRef: *own, bastion: {spec: &machine {flavor: small, image: &image {filter: {name: ubuntu}}, identityRef: *shared}}}}}
  refused: a ClusterIdentity must be
  allowedBy: *team
- name: an OpenStackMachine with a shared identity
  object:
    apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
    kind: OpenStackMachine
    spec: *machine
  refused: a ClusterIdentity must be
  allowedBy: *team
- name: an OpenStackMachineTemplate with a shared identity
  object:
    apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
    kind: OpenStackMachineTemplate
    spec: {template: {spec: *machine}}
  refused: a ClusterIdentity must be
  allowedBy: *team
- name: an OpenStackServer with a shared identity
  object:
    apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
    kind: OpenStackServer
    spec: {flavor: small, image: *image, ports: [], sshKeyName: team, identityRef: *shared}
  refused: a ClusterIdentity must be
  allowedBy: *team
- name: an OpenStackFloatingIPPool with a shared identity
  object:
    apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
    kind: OpenStackFloatingIPPool
    spec: {reclaimPolicy: Retain, identityRef: *shared}
  refused: a ClusterIdentity must be
  allowedBy: *team
- name: writing an OpenStackClusterIdentity
  clusterScoped: true
  object:
    apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
    kind: OpenStackClusterIdentity
    spec: {secretRef: {name: admin, namespace: capo-system}}
  refused: the administrator's to write
  allowedBy: {clusterScopedObjects: [OpenStackClusterIdentity/x]}

- name: writing a VSphereFailureDomain
  clusterScoped: true
  object:
    apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
    kind: VSphereFailureDomain
    spec: {region: &tag {name: east, tagCategory: site, type: Datacenter}, zone: *tag, topology: {datacenter: east}}
  refused: the administrator's to write
  allowedBy: {clusterScopedObjects: [VSphereFailureDomain/x]}
- name: a ProviderServiceAccount, whose rules the controller grants
  object:
    apiVersion: vmware.infrastructure.cluster.x-k8s.io/v1beta2
    kind: ProviderServiceAccount
    spec: {ref: {name: alpha}, rules: [{verbs: ["*"]}], targetNamespace: default, targetSecretName: token}
  refused: acts on it with its own rights
  allowedBy: {providerKinds: [providerserviceaccounts.vmware.infrastructure.cluster.x-k8s.io]}
- name: an entry of clusterctl's inventory
  object:
    apiVersion: clusterctl.cluster.x-k8s.io/v1alpha3
    kind: Provider
  refused: acts on it with its own rights
  allowedBy: {providerKinds: [providers.clusterctl.cluster.x-k8s.io]}
- name: a kind that no guard knows
  params: {providerKinds: [exampleclusters.controlplane.cluster.x-k8s.io]}
  object:
    apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
    kind: ExampleCluster
    spec: {}
  refused: no guard knows
  allowedBy: {providerKinds: [exampleclusters.infrastructure.cluster.x-k8s.io]}
- name: a kind that names only what is in its namespace
  object:
    apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
    kind: KubeadmConfig
    spec: {files: [{path: /etc/key, contentFrom: {secret: {name: any, key: value}}}]}

- name: patches that cannot reach a credential
  object:
    apiVersion: cluster.x-k8s.io/v1beta2
    kind: ClusterClass
    spec:
      infrastructure: &infrastructure {templateRef: {apiVersion: infrastructure.cluster.x-k8s.io/v1beta2, kind: AWSClusterTemplate, name: own}}
      controlPlane: &controlPlane {templateRef: {apiVersion: controlplane.cluster.x-k8s.io/v1beta2, kind: KubeadmControlPlaneTemplate, name: own}}
      patches:
        - name: patch
          definitions:
            - selector: {apiVersion: infrastructure.cluster.x-k8s.io/v1beta1, kind: GCPClusterTemplate, matchResources: {infrastructureCluster: true}}
              jsonPatches: [{op: remove, path: /spec/template/spec/region}]
            - selector: {apiVersion: infrastructure.cluster.x-k8s.io/v1beta1, kind: GCPMachineTemplate, matchResources: {controlPlane: true}}
              jsonPatches: [{op: remove, path: /spec/template/spec}]
            - selector: {apiVersion: infrastructure.cluster.x-k8s.io/v1beta1, kind: OpenStackClusterTemplate, matchResources: {infrastructureCluster: true}}
              jsonPatches: [{op: remove, path: /spec/template/spec/bastion/spec/flavor}]
- name: a patch of credentialsRef
  object:
    apiVersion: cluster.x-k8s.io/v1beta2
    kind: ClusterClass
    spec:
      infrastructure: *infrastructure
      controlPlane: *controlPlane
      patches:
        - name: patch
          definitions:
            - selector: {apiVersion: infrastructure.cluster.x-k8s.io/v1beta1, kind: GCPManagedClusterTemplate, matchResources: {infrastructureCluster: true}}
              jsonPatches: [{op: remove, path: /spec/template/spec/credentialsRef/namespace}]
  refused: patches must leave the credentials
  allowedBy: &unchecked {uncheckedClasses: [x]}
- name: a patch of an endpoint
  object:
    apiVersion: cluster.x-k8s.io/v1beta2
    kind: ClusterClass
    spec:
      infrastructure: *infrastructure
      controlPlane: *controlPlane
      patches:
        - name: patch
          definitions:
            - selector: {apiVersion: infrastructure.cluster.x-k8s.io/v1beta1, kind: GCPClusterTemplate, matchResources: {infrastructureCluster: true}}
              jsonPatches: [{op: remove, path: /spec/template/spec/serviceEndpoints/compute}]
  refused: patches must leave the credentials
  allowedBy: *unchecked
- name: a patch of a whole bastion
  object:
    apiVersion: cluster.x-k8s.io/v1beta2
    kind: ClusterClass
    spec:
      infrastructure: *infrastructure
      controlPlane: *controlPlane
      patches:
        - name: patch
          definitions:
            - selector: {apiVersion: infrastructure.cluster.x-k8s.io/v1beta1, kind: OpenStackClusterTemplate, matchResources: {infrastructureCluster: true}}
              jsonPatches: [{op: remove, path: /spec/template/spec/bastion}]
  refused: OpenStack template
  allowedBy: *unchecked
- name: a patch of an OpenStack machine's whole spec
  object:
    apiVersion: cluster.x-k8s.io/v1beta2
    kind: ClusterClass
    spec:
      infrastructure: *infrastructure
      controlPlane: *controlPlane
      patches:
        - name: patch
          definitions:
            - selector: {apiVersion: infrastructure.cluster.x-k8s.io/v1beta1, kind: OpenStackMachineTemplate, matchResources: {controlPlane: true}}
              jsonPatches: [{op: remove, path: /spec/template/spec}]
  refused: OpenStack template
  allowedBy: *unchecked
- name: a patch of a vSphere machine's server
  object:
    apiVersion: cluster.x-k8s.io/v1beta1
    kind: ClusterClass
    spec:
      patches:
        - name: patch
          definitions:
            - selector: {apiVersion: infrastructure.cluster.x-k8s.io/v1beta2, kind: VSphereMachineTemplate, matchResources: {controlPlane: true}}
              jsonPatches: [{op: remove, path: /spec/template/spec/server}]
  refused: the server of a vSphere template
  allowedBy: *unchecked

- name: a VSphereCluster with no server listed
  object:
    apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
    kind: VSphereCluster
    spec: &vcenter {server: vcenter.example, identityRef: {kind: Secret, name: own}}
  refused: sends passwords to a server
  allowedBy: &server {vsphereServers: [vcenter.example]}
- name: a VSphereClusterTemplate with no server listed
  object: {apiVersion: infrastructure.cluster.x-k8s.io/v1beta2, kind: VSphereClusterTemplate, spec: {template: {spec: *vcenter}}}
  refused: sends passwords to a server
  allowedBy: *server
- name: a VSphereMachine with no server listed
  object:
    apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
    kind: VSphereMachine
    spec: &clone {server: vcenter.example, template: ubuntu, network: {devices: [{networkName: lan}]}}
  refused: sends passwords to a server
  allowedBy: *server
- name: a VSphereMachineTemplate with no server listed
  object: {apiVersion: infrastructure.cluster.x-k8s.io/v1beta2, kind: VSphereMachineTemplate, spec: {template: {spec: *clone}}}
  refused: sends passwords to a server
  allowedBy: *server
- name: a VSphereVM with no server listed
  params: {controllerAccounts: [vsphere]}
  object: {apiVersion: infrastructure.cluster.x-k8s.io/v1beta2, kind: VSphereVM, spec: *clone}
  refused: sends passwords to a server
  allowedBy: *server

- name: an Azure resource with the namespace's credential, after the operator has marked it
  stored: &marked
    apiVersion: resources.azure.com/v1api20200601
    kind: ResourceGroup
    metadata:
      annotations: {serviceoperator.azure.com/credential-from: own, serviceoperator.azure.com/operator-namespace: capz-system}
  object: *marked
- name: an Azure resource that names the operator's namespace itself
  object: *marked
  refused: leave operator-namespace alone
  allowedBy: &azure {controllerAccounts: [azure]}
- name: an Azure resource without a credential
  object: {apiVersion: resources.azure.com/v1api20200601, kind: ResourceGroup}
  refused: must name a Secret of this namespace
  allowedBy: *azure
- name: a kind of Azure's that is not the operator's
  object: {apiVersion: example.azure.com/v1, kind: Network}
