# Clusters, classes and extensions.
- name: a class in another of the tenant's namespaces
  object:
    apiVersion: cluster.x-k8s.io/v1beta2
    kind: Cluster
    spec: {topology: {version: v1.34.0, classRef: {name: any, namespace: team-a-2}}}
- name: a shared class
  params: {clusterClasses: [shared/small, other/big]}
  object:
    apiVersion: cluster.x-k8s.io/v1beta2
    kind: Cluster
    spec: {topology: {version: v1.34.0, classRef: {name: big, namespace: shared}}}
  refused: a ClusterClass outside
  allowedBy: &big {clusterClasses: [shared/big]}
- name: a shared class in the older version
  object:
    apiVersion: cluster.x-k8s.io/v1beta1
    kind: Cluster
    spec: {topology: {version: v1.34.0, class: big, classNamespace: shared}}
  refused: a ClusterClass outside
  allowedBy: *big
- name: another namespace's control plane
  object:
    apiVersion: cluster.x-k8s.io/v1beta1
    kind: Cluster
    spec: {infrastructureRef: {name: own, namespace: team-a}, controlPlaneRef: {name: beta, namespace: team-b}}
  refused: must stay in
  allowedBy: {clusterReferences: [team-b/beta]}
- name: writing an ExtensionConfig
  clusterScoped: true
  object:
    apiVersion: runtime.cluster.x-k8s.io/v1beta2
    kind: ExtensionConfig
    spec: {clientConfig: {url: "https://hooks.example"}}
  refused: the administrator's to write
  allowedBy: {clusterScopedObjects: [ExtensionConfig/x]}

- name: patches that cannot reach an identity
  object:
    apiVersion: cluster.x-k8s.io/v1beta2
    kind: ClusterClass
    spec:
      infrastructure: &infrastructure {templateRef: {apiVersion: infrastructure.cluster.x-k8s.io/v1beta2, kind: AWSClusterTemplate, name: own}}
      controlPlane: &controlPlane {templateRef: {apiVersion: controlplane.cluster.x-k8s.io/v1beta2, kind: KubeadmControlPlaneTemplate, name: own}}
      patches:
        - name: patch
          definitions:
            - selector: {apiVersion: infrastructure.cluster.x-k8s.io/v1beta2, kind: AWSClusterTemplate, matchResources: {infrastructureCluster: true}}
              jsonPatches: [{op: remove, path: /spec/template/spec/region}, {op: remove, path: /spec/template/metadata/labels}]
            - selector: {apiVersion: infrastructure.cluster.x-k8s.io/v1beta2, kind: AWSMachineTemplate, matchResources: {controlPlane: true}}
              jsonPatches: [{op: remove, path: /spec/template/spec}]
            - selector: {apiVersion: infrastructure.cluster.x-k8s.io/v1beta2, kind: VSphereMachineTemplate, matchResources: {controlPlane: true}}
              jsonPatches: [{op: remove, path: /spec/template/spec/numCPUs}]
            - selector: {apiVersion: vmware.infrastructure.cluster.x-k8s.io/v1beta2, kind: VSphereClusterTemplate, matchResources: {infrastructureCluster: true}}
              jsonPatches: [{op: remove, path: /spec}]
            - selector: {apiVersion: infrastructure.cluster.x-k8s.io/v1beta1, kind: AzureASOManagedControlPlaneTemplate, matchResources: {controlPlane: true}}
              jsonPatches: [{op: remove, path: /spec/template/spec/version}]
- name: a patch of an identity's name
  object:
    apiVersion: cluster.x-k8s.io/v1beta2
    kind: ClusterClass
    spec:
      infrastructure: *infrastructure
      controlPlane: *controlPlane
      patches:
        - name: patch
          definitions:
            - selector: {apiVersion: infrastructure.cluster.x-k8s.io/v1beta1, kind: AzureClusterTemplate, matchResources: {infrastructureCluster: true}}
              jsonPatches: [{op: remove, path: /spec/template/spec/location}, {op: remove, path: /spec/template/spec/identityRef/name}]
  refused: leave identityRef alone
  allowedBy: &unchecked {uncheckedClasses: [x]}
- name: a patch of a control plane's whole spec, in the older version
  object:
    apiVersion: cluster.x-k8s.io/v1beta1
    kind: ClusterClass
    spec:
      patches:
        - name: patch
          definitions:
            - selector: {apiVersion: controlplane.cluster.x-k8s.io/v1beta2, kind: AWSManagedControlPlaneTemplate, matchResources: {controlPlane: true}}
              jsonPatches: [{op: remove, path: /spec/template/spec}]
  refused: leave identityRef alone
  allowedBy: *unchecked
- name: a patch of the identity of a machine of another provider
  object:
    apiVersion: cluster.x-k8s.io/v1beta1
    kind: ClusterClass
    spec:
      patches:
        - name: patch
          definitions:
            - selector: {apiVersion: infrastructure.cluster.x-k8s.io/v1beta1, kind: OtherMachineTemplate, matchResources: {controlPlane: true}}
              jsonPatches: [{op: remove, path: /spec/template/spec/identityRef/type}]
  refused: leave identityRef alone
  allowedBy: *unchecked
- name: a patch of the whole spec of a cluster of another provider
  object:
    apiVersion: cluster.x-k8s.io/v1beta1
    kind: ClusterClass
    spec:
      patches:
        - name: patch
          definitions:
            - selector: {apiVersion: infrastructure.cluster.x-k8s.io/v1beta1, kind: OtherClusterTemplate, matchResources: {infrastructureCluster: true}}
              jsonPatches: [{op: remove, path: /spec/template/spec}]
  refused: leave identityRef alone
  allowedBy: *unchecked
- name: a patch of embedded resources
  object:
    apiVersion: cluster.x-k8s.io/v1beta2
    kind: ClusterClass
    spec:
      infrastructure: *infrastructure
      controlPlane: *controlPlane
      patches:
        - name: patch
          definitions:
            - selector: {apiVersion: infrastructure.cluster.x-k8s.io/v1beta1, kind: AzureASOManagedMachinePoolTemplate, matchResources: {controlPlane: true}}
              jsonPatches: [{op: remove, path: /spec/template/spec/resources/-}]
  refused: leave the resources
  allowedBy: *unchecked
- name: a patch of a vSphere machine's server
  params: {vsphereServers: [vcenter.example]}
  object:
    apiVersion: cluster.x-k8s.io/v1beta2
    kind: ClusterClass
    spec:
      infrastructure: *infrastructure
      controlPlane: *controlPlane
      patches:
        - name: patch
          definitions:
            - selector: {apiVersion: infrastructure.cluster.x-k8s.io/v1beta2, kind: VSphereMachineTemplate, matchResources: {controlPlane: true}}
              jsonPatches: [{op: remove, path: /spec/template/spec/server}]
  refused: server alone
  allowedBy: *unchecked
- name: an external patch
  params: {classExtensions: [generate.team]}
  object:
    apiVersion: cluster.x-k8s.io/v1beta2
    kind: ClusterClass
    spec:
      infrastructure: *infrastructure
      controlPlane: *controlPlane
      patches:
        - name: patch
          external: {generatePatchesExtension: generate.team, validateTopologyExtension: validate.team, settings: {size: small}}
  refused: or call extensions
  allowedBy: &extensions {classExtensions: [generate.team, validate.team]}
- name: an external patch in the older version
  object:
    apiVersion: cluster.x-k8s.io/v1beta1
    kind: ClusterClass
    spec:
      patches:
        - name: patch
          external: {generateExtension: generate.team}
  refused: or call extensions
  allowedBy: *extensions
