# `make generate` writes this file from the documents' types.
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    app.kubernetes.io/managed-by: gatehouse
  name: tenants.gatehouse.dev
spec:
  conversion:
    strategy: None
  group: gatehouse.dev
  names:
    categories:
    - gatehouse
    kind: Tenant
    listKind: TenantList
    plural: tenants
    singular: tenant
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.namespaceCount
      name: Namespaces
      type: string
    - jsonPath: .status.selfService
      name: Self-service
      type: string
    - jsonPath: .status.members
      name: Members
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        properties:
          metadata:
            properties:
              name:
                maxLength: 63
                type: string
            type: object
          spec:
            nullable: true
            properties:
              baseline:
                description: What each of the tenant's namespaces must have. No confined
                  tenant can change it.
                nullable: true
                properties:
                  labels:
                    description: Set on the Namespace. A stricter Pod Security level
                      that it already has stays.
                    nullable: true
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  objects:
                    description: Whole objects without a namespace, such as a NetworkPolicy
                      or a LimitRange.
                    items:
                      nullable: true
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    nullable: true
                    type: array
                  quota:
                    description: The `hard` of a ResourceQuota.
                    nullable: true
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                type: object
                x-kubernetes-preserve-unknown-fields: true
              cluster:
                description: The WorkloadCluster that the tenant is in. The default
                  is the management cluster.
                nullable: true
                type: string
              limits:
                description: Bound the tenant's load on each replica.
                nullable: true
                properties:
                  burst:
                    description: How many requests may arrive at once above that rate.
                    minimum: 0
                    nullable: true
                    type: integer
                  inFlight:
                    description: How many ordinary requests may be unanswered at a
                      time.
                    minimum: 0
                    nullable: true
                    type: integer
                  requestsPerSecond:
                    description: The sustained rate of requests.
                    minimum: 0
                    nullable: true
                    type: integer
                  streams:
                    description: How many watches, logs, execs and port-forwards may
                      be open.
                    minimum: 0
                    nullable: true
                    type: integer
                type: object
                x-kubernetes-preserve-unknown-fields: true
              members:
                description: The callers who act as this tenant.
                items:
                  nullable: true
                  properties:
                    claims:
                      description: Match tokens in which each claim has, or contains,
                        the value.
                      nullable: true
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    everyone:
                      description: Matches every caller that the source verifies.
                      nullable: true
                      type: boolean
                    expires:
                      description: Ends the grant. A date alone means the start of
                        that day, UTC.
                      nullable: true
                      type: string
                    group:
                      description: Matches the members of one group of the source.
                      nullable: true
                      type: string
                    namespaces:
                      description: Limits the member to some of the tenant's namespaces.
                        An entry may end in *, as in payments-pr-*.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    onRequest:
                      description: Makes the member grant nothing until a request
                        for it is approved.
                      nullable: true
                      properties:
                        approvers:
                          description: The callers who may approve, deny and end a
                            request.
                          items:
                            nullable: true
                            properties:
                              claims:
                                description: Match tokens in which each claim has,
                                  or contains, the value.
                                nullable: true
                                type: object
                                x-kubernetes-preserve-unknown-fields: true
                              everyone:
                                description: Matches every caller that the source
                                  verifies.
                                nullable: true
                                type: boolean
                              group:
                                description: Matches the members of one group of the
                                  source.
                                nullable: true
                                type: string
                              source:
                                description: The name of a source in the Gateway,
                                  or gatehouse.
                                nullable: true
                                type: string
                              user:
                                description: Matches one user of the source.
                                nullable: true
                                type: string
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          nullable: true
                          type: array
                        maxDuration:
                          description: The longest time that can be asked for.
                          nullable: true
                          type: string
                        selfApprove:
                          description: Lets the requester approve too.
                          nullable: true
                          type: boolean
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    profile:
                      description: What the member may do. Passthrough members have
                        none.
                      nullable: true
                      type: string
                    record:
                      description: Has these callers' execs and attaches recorded,
                        whichever grant admits them, and refuses them nodes/proxy.
                      nullable: true
                      type: boolean
                    source:
                      description: The name of a source in the Gateway, or gatehouse.
                      nullable: true
                      type: string
                    user:
                      description: Matches one user of the source.
                      nullable: true
                      type: string
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                nullable: true
                type: array
              namespaceSelector:
                description: Adds the namespaces that have certain labels.
                nullable: true
                properties:
                  matchExpressions:
                    description: Further conditions on labels.
                    items:
                      nullable: true
                      properties:
                        key:
                          description: The label's name.
                          nullable: true
                          type: string
                        operator:
                          description: In, NotIn, Exists or DoesNotExist.
                          nullable: true
                          type: string
                        values:
                          description: For In and NotIn.
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    nullable: true
                    type: array
                  matchLabels:
                    description: Labels with their values.
                    nullable: true
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                type: object
                x-kubernetes-preserve-unknown-fields: true
              namespaces:
                description: The tenant's namespaces, or ["*"] for the whole cluster.
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
              params:
                additionalProperties:
                  nullable: true
                  x-kubernetes-preserve-unknown-fields: true
                description: Values for the ${name} references and checks of profiles
                  and guards.
                nullable: true
                type: object
              passthrough:
                description: Sends members upstream under their own names, for clusters
                  that already have RBAC for each person.
                nullable: true
                properties:
                  groups:
                    description: The caller's groups that are passed on, or ["*"]
                      for all.
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  groupsPrefix:
                    description: 'Goes before each group that is passed on. A source
                      with groups ["*"] cannot use corp: if another passes on corp:ops,
                      since its callers could then join that group.'
                    nullable: true
                    type: string
                  usernamePrefix:
                    description: 'Goes before the caller''s user name. Two sources
                      cannot use corp: and corp:eu:, since a user of the first could
                      then pose as one of the second.'
                    nullable: true
                    type: string
                type: object
                x-kubernetes-preserve-unknown-fields: true
              record:
                description: Has the execs and attaches of every member recorded,
                  whichever tenant they open them in.
                nullable: true
                type: boolean
              selfService:
                description: Lets members create and delete namespaces. It needs `gatehouse
                  controller`.
                nullable: true
                properties:
                  annotations:
                    description: The keys of the annotations that it may have, besides
                      Helm's and kubectl's.
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  labels:
                    description: The keys of the labels that a new namespace may have,
                      besides Helm's.
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  max:
                    description: How many there may be, those that are being deleted
                      included.
                    minimum: 0
                    nullable: true
                    type: integer
                  prefix:
                    description: Starts the name of each such namespace.
                    nullable: true
                    type: string
                  profiles:
                    description: Those whose members may create and delete them.
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                type: object
                x-kubernetes-preserve-unknown-fields: true
              skipGuards:
                description: Names the guards that do not hold for this tenant.
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
              suspended:
                description: Leaves the members only their reads.
                nullable: true
                type: boolean
            type: object
            x-kubernetes-preserve-unknown-fields: true
          status:
            description: What `gatehouse controller` says of the resource.
            properties:
              conditions:
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      type: integer
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  type: object
                type: array
              credentialExpires:
                type: string
              members:
                type: integer
              namespaceCount:
                type: string
              namespaces:
                items:
                  type: string
                type: array
              observedGeneration:
                type: integer
              selfService:
                type: string
              server:
                type: string
              tenants:
                type: integer
            type: object
        required:
        - spec
        type: object
        x-kubernetes-preserve-unknown-fields: true
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    app.kubernetes.io/managed-by: gatehouse
  name: tenantsets.gatehouse.dev
spec:
  conversion:
    strategy: None
  group: gatehouse.dev
  names:
    categories:
    - gatehouse
    kind: TenantSet
    listKind: TenantSetList
    plural: tenantsets
    singular: tenantset
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .spec.forEach.kind
      name: Kind
      type: string
    - jsonPath: .status.tenants
      name: Tenants
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        properties:
          metadata:
            properties:
              name:
                maxLength: 63
                type: string
            type: object
          spec:
            nullable: true
            properties:
              forEach:
                description: Says what the templates are filled in for.
                nullable: true
                properties:
                  apiVersion:
                    description: That of the objects. They need `gatehouse controller`
                      and policy.fromCluster.
                    nullable: true
                    type: string
                  kind:
                    description: That of the objects.
                    nullable: true
                    type: string
                  selector:
                    description: Keeps to the objects that have certain labels.
                    nullable: true
                    properties:
                      matchExpressions:
                        description: Further conditions on labels.
                        items:
                          nullable: true
                          properties:
                            key:
                              description: The label's name.
                              nullable: true
                              type: string
                            operator:
                              description: In, NotIn, Exists or DoesNotExist.
                              nullable: true
                              type: string
                            values:
                              description: For In and NotIn.
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        nullable: true
                        type: array
                      matchLabels:
                        description: Labels with their values.
                        nullable: true
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  values:
                    description: Each become ${name}.
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                type: object
                x-kubernetes-preserve-unknown-fields: true
              templates:
                description: Whole Tenants and WorkloadClusters, in which ${name}
                  and ${namespace} are filled in.
                items:
                  nullable: true
                  properties:
                    apiVersion:
                      description: Gatehouse.dev/v1.
                      nullable: true
                      type: string
                    kind:
                      description: Tenant or WorkloadCluster.
                      nullable: true
                      type: string
                    metadata:
                      description: Has the name, which must differ for each value
                        or object.
                      nullable: true
                      properties:
                        annotations:
                          nullable: true
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        labels:
                          nullable: true
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        name:
                          nullable: true
                          type: string
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    spec:
                      description: Has the keys of that kind's.
                      nullable: true
                      properties:
                        baseline:
                          description: What each of the tenant's namespaces must have.
                            No confined tenant can change it.
                          nullable: true
                          properties:
                            labels:
                              description: Set on the Namespace. A stricter Pod Security
                                level that it already has stays.
                              nullable: true
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            objects:
                              description: Whole objects without a namespace, such
                                as a NetworkPolicy or a LimitRange.
                              items:
                                nullable: true
                                type: object
                                x-kubernetes-preserve-unknown-fields: true
                              nullable: true
                              type: array
                            quota:
                              description: The `hard` of a ResourceQuota.
                              nullable: true
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        cluster:
                          description: The WorkloadCluster that the tenant is in.
                            The default is the management cluster.
                          nullable: true
                          type: string
                        limits:
                          description: Bound the tenant's load on each replica.
                          nullable: true
                          properties:
                            burst:
                              description: How many requests may arrive at once above
                                that rate.
                              minimum: 0
                              nullable: true
                              type: integer
                            inFlight:
                              description: How many ordinary requests may be unanswered
                                at a time.
                              minimum: 0
                              nullable: true
                              type: integer
                            requestsPerSecond:
                              description: The sustained rate of requests.
                              minimum: 0
                              nullable: true
                              type: integer
                            streams:
                              description: How many watches, logs, execs and port-forwards
                                may be open.
                              minimum: 0
                              nullable: true
                              type: integer
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        members:
                          description: The callers who act as this tenant.
                          items:
                            nullable: true
                            properties:
                              claims:
                                description: Match tokens in which each claim has,
                                  or contains, the value.
                                nullable: true
                                type: object
                                x-kubernetes-preserve-unknown-fields: true
                              everyone:
                                description: Matches every caller that the source
                                  verifies.
                                nullable: true
                                type: boolean
                              expires:
                                description: Ends the grant. A date alone means the
                                  start of that day, UTC.
                                nullable: true
                                type: string
                              group:
                                description: Matches the members of one group of the
                                  source.
                                nullable: true
                                type: string
                              namespaces:
                                description: Limits the member to some of the tenant's
                                  namespaces. An entry may end in *, as in payments-pr-*.
                                nullable: true
                                x-kubernetes-preserve-unknown-fields: true
                              onRequest:
                                description: Makes the member grant nothing until
                                  a request for it is approved.
                                nullable: true
                                properties:
                                  approvers:
                                    description: The callers who may approve, deny
                                      and end a request.
                                    items:
                                      nullable: true
                                      properties:
                                        claims:
                                          description: Match tokens in which each
                                            claim has, or contains, the value.
                                          nullable: true
                                          type: object
                                          x-kubernetes-preserve-unknown-fields: true
                                        everyone:
                                          description: Matches every caller that the
                                            source verifies.
                                          nullable: true
                                          type: boolean
                                        group:
                                          description: Matches the members of one
                                            group of the source.
                                          nullable: true
                                          type: string
                                        source:
                                          description: The name of a source in the
                                            Gateway, or gatehouse.
                                          nullable: true
                                          type: string
                                        user:
                                          description: Matches one user of the source.
                                          nullable: true
                                          type: string
                                      type: object
                                      x-kubernetes-preserve-unknown-fields: true
                                    nullable: true
                                    type: array
                                  maxDuration:
                                    description: The longest time that can be asked
                                      for.
                                    nullable: true
                                    type: string
                                  selfApprove:
                                    description: Lets the requester approve too.
                                    nullable: true
                                    type: boolean
                                type: object
                                x-kubernetes-preserve-unknown-fields: true
                              profile:
                                description: What the member may do. Passthrough members
                                  have none.
                                nullable: true
                                type: string
                              record:
                                description: Has these callers' execs and attaches
                                  recorded, whichever grant admits them, and refuses
                                  them nodes/proxy.
                                nullable: true
                                type: boolean
                              source:
                                description: The name of a source in the Gateway,
                                  or gatehouse.
                                nullable: true
                                type: string
                              user:
                                description: Matches one user of the source.
                                nullable: true
                                type: string
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          nullable: true
                          type: array
                        namespaceSelector:
                          description: Adds the namespaces that have certain labels.
                          nullable: true
                          properties:
                            matchExpressions:
                              description: Further conditions on labels.
                              items:
                                nullable: true
                                properties:
                                  key:
                                    description: The label's name.
                                    nullable: true
                                    type: string
                                  operator:
                                    description: In, NotIn, Exists or DoesNotExist.
                                    nullable: true
                                    type: string
                                  values:
                                    description: For In and NotIn.
                                    nullable: true
                                    x-kubernetes-preserve-unknown-fields: true
                                type: object
                                x-kubernetes-preserve-unknown-fields: true
                              nullable: true
                              type: array
                            matchLabels:
                              description: Labels with their values.
                              nullable: true
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        namespaces:
                          description: The tenant's namespaces, or ["*"] for the whole
                            cluster.
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        params:
                          additionalProperties:
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          description: Values for the ${name} references and checks
                            of profiles and guards.
                          nullable: true
                          type: object
                        passthrough:
                          description: Sends members upstream under their own names,
                            for clusters that already have RBAC for each person.
                          nullable: true
                          properties:
                            groups:
                              description: The caller's groups that are passed on,
                                or ["*"] for all.
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                            groupsPrefix:
                              description: 'Goes before each group that is passed
                                on. A source with groups ["*"] cannot use corp: if
                                another passes on corp:ops, since its callers could
                                then join that group.'
                              nullable: true
                              type: string
                            usernamePrefix:
                              description: 'Goes before the caller''s user name. Two
                                sources cannot use corp: and corp:eu:, since a user
                                of the first could then pose as one of the second.'
                              nullable: true
                              type: string
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        record:
                          description: Has the execs and attaches of every member
                            recorded, whichever tenant they open them in.
                          nullable: true
                          type: boolean
                        selfService:
                          description: Lets members create and delete namespaces.
                            It needs `gatehouse controller`.
                          nullable: true
                          properties:
                            annotations:
                              description: The keys of the annotations that it may
                                have, besides Helm's and kubectl's.
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                            labels:
                              description: The keys of the labels that a new namespace
                                may have, besides Helm's.
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                            max:
                              description: How many there may be, those that are being
                                deleted included.
                              minimum: 0
                              nullable: true
                              type: integer
                            prefix:
                              description: Starts the name of each such namespace.
                              nullable: true
                              type: string
                            profiles:
                              description: Those whose members may create and delete
                                them.
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        skipGuards:
                          description: Names the guards that do not hold for this
                            tenant.
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        suspended:
                          description: Leaves the members only their reads.
                          nullable: true
                          type: boolean
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                nullable: true
                type: array
            type: object
            x-kubernetes-preserve-unknown-fields: true
          status:
            description: What `gatehouse controller` says of the resource.
            properties:
              conditions:
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      type: integer
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  type: object
                type: array
              credentialExpires:
                type: string
              members:
                type: integer
              namespaceCount:
                type: string
              namespaces:
                items:
                  type: string
                type: array
              observedGeneration:
                type: integer
              selfService:
                type: string
              server:
                type: string
              tenants:
                type: integer
            type: object
        required:
        - spec
        type: object
        x-kubernetes-preserve-unknown-fields: true
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    app.kubernetes.io/managed-by: gatehouse
  name: profiles.gatehouse.dev
spec:
  conversion:
    strategy: None
  group: gatehouse.dev
  names:
    categories:
    - gatehouse
    kind: Profile
    listKind: ProfileList
    plural: profiles
    singular: profile
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .spec.description
      name: Description
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        properties:
          metadata:
            properties:
              name:
                maxLength: 63
                type: string
            type: object
          spec:
            nullable: true
            properties:
              clusterRole:
                description: Names a ClusterRole to bind in the tenant's namespaces.
                nullable: true
                type: string
              description:
                description: One line for `gatehouse profile list`.
                nullable: true
                type: string
              dryRunGroups:
                description: Lists the aggregated API groups known to honour dryRun.
                  Writes to any other aggregated API cannot be checked, and are refused.
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
              params:
                additionalProperties:
                  nullable: true
                  properties:
                    checks:
                      description: Must hold for each value, which they see as `value`.
                      items:
                        nullable: true
                        properties:
                          expression:
                            description: Must be true. It sees object, oldObject,
                              request and params.
                            nullable: true
                            type: string
                          message:
                            description: Tells the caller what is wrong.
                            nullable: true
                            type: string
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      nullable: true
                      type: array
                    description:
                      description: Says what the value means.
                      nullable: true
                      type: string
                    optional:
                      description: Lets a tenant omit the param. It is then an empty
                        list, and a rule that refers to it with ${name} grants nothing
                        for it.
                      nullable: true
                      type: boolean
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                description: Declares the params that are optional or restricted.
                  Any other param that the rules name is required.
                nullable: true
                type: object
              rules:
                description: The profile's own grants, in place of a ClusterRole.
                items:
                  nullable: true
                  properties:
                    apiGroups:
                      description: The resources' groups; "" is the core group.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    checks:
                      description: Must hold for the object that a write would store.
                      items:
                        nullable: true
                        properties:
                          expression:
                            description: Must be true. It sees object, oldObject,
                              request and params.
                            nullable: true
                            type: string
                          message:
                            description: Tells the caller what is wrong.
                            nullable: true
                            type: string
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      nullable: true
                      type: array
                    clusterScoped:
                      description: Makes this a rule for resources outside any namespace.
                      nullable: true
                      type: boolean
                    eventsAbout:
                      description: Limits a list or watch of Events to those about
                        these objects, each written as Kind/name.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    labels:
                      description: Limits the rule to objects with these labels, before
                        and after a write.
                      nullable: true
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    names:
                      description: Limits the rule to these objects, for create, list
                        and watch too.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    namespaces:
                      description: 'Where the rule holds: the tenant''s by default,
                        or ["*"].'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    resources:
                      description: Plural names, with a subresource after a slash.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    stampLabels:
                      description: Adds Labels to objects that the caller creates,
                        for clients that cannot set them.
                      nullable: true
                      type: boolean
                    verbs:
                      description: Kubernetes verbs.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                nullable: true
                type: array
            type: object
            x-kubernetes-preserve-unknown-fields: true
          status:
            description: What `gatehouse controller` says of the resource.
            properties:
              conditions:
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      type: integer
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  type: object
                type: array
              credentialExpires:
                type: string
              members:
                type: integer
              namespaceCount:
                type: string
              namespaces:
                items:
                  type: string
                type: array
              observedGeneration:
                type: integer
              selfService:
                type: string
              server:
                type: string
              tenants:
                type: integer
            type: object
        required:
        - spec
        type: object
        x-kubernetes-preserve-unknown-fields: true
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    app.kubernetes.io/managed-by: gatehouse
  name: guards.gatehouse.dev
spec:
  conversion:
    strategy: None
  group: gatehouse.dev
  names:
    categories:
    - gatehouse
    kind: Guard
    listKind: GuardList
    plural: guards
    singular: guard
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .spec.description
      name: Description
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        properties:
          metadata:
            properties:
              name:
                maxLength: 63
                type: string
            type: object
          spec:
            nullable: true
            properties:
              description:
                description: One line for `gatehouse profile list`.
                nullable: true
                type: string
              dryRunGroups:
                description: Lists the aggregated API groups known to honour dryRun.
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
              mode:
                description: Enforce, the default, or warn, which serves what the
                  guard would refuse and says so.
                nullable: true
                type: string
              params:
                additionalProperties:
                  nullable: true
                  properties:
                    checks:
                      description: Must hold for each value, which they see as `value`.
                      items:
                        nullable: true
                        properties:
                          expression:
                            description: Must be true. It sees object, oldObject,
                              request and params.
                            nullable: true
                            type: string
                          message:
                            description: Tells the caller what is wrong.
                            nullable: true
                            type: string
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      nullable: true
                      type: array
                    description:
                      description: Says what the value means.
                      nullable: true
                      type: string
                    optional:
                      description: Lets a tenant omit the param. It is then an empty
                        list, and a rule that refers to it with ${name} grants nothing
                        for it.
                      nullable: true
                      type: boolean
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                description: Declares the params that the checks read. All are optional.
                nullable: true
                type: object
              rules:
                description: The guarded resources.
                items:
                  nullable: true
                  properties:
                    apiGroups:
                      description: The resources' groups; "" is the core group, and
                        *.example.com is every group below that domain.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    checks:
                      description: Must hold for the object that a write would store,
                        or, in a rule whose only verb is delete, for the object that
                        would be deleted.
                      items:
                        nullable: true
                        properties:
                          expression:
                            description: Must be true. It sees object, oldObject,
                              request and params.
                            nullable: true
                            type: string
                          message:
                            description: Tells the caller what is wrong.
                            nullable: true
                            type: string
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      nullable: true
                      type: array
                    deny:
                      description: Refuses every such request, with this message.
                      nullable: true
                      type: string
                    except:
                      description: Lists resources that the rule leaves out, with
                        their subresources.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    resources:
                      description: Plural names. Each covers its status subresource
                        too.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    verbs:
                      description: 'The guarded verbs: create, update and patch by
                        default.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                nullable: true
                type: array
            type: object
            x-kubernetes-preserve-unknown-fields: true
          status:
            description: What `gatehouse controller` says of the resource.
            properties:
              conditions:
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      type: integer
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  type: object
                type: array
              credentialExpires:
                type: string
              members:
                type: integer
              namespaceCount:
                type: string
              namespaces:
                items:
                  type: string
                type: array
              observedGeneration:
                type: integer
              selfService:
                type: string
              server:
                type: string
              tenants:
                type: integer
            type: object
        required:
        - spec
        type: object
        x-kubernetes-preserve-unknown-fields: true
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    app.kubernetes.io/managed-by: gatehouse
  name: workloadclusters.gatehouse.dev
spec:
  conversion:
    strategy: None
  group: gatehouse.dev
  names:
    categories:
    - gatehouse
    kind: WorkloadCluster
    listKind: WorkloadClusterList
    plural: workloadclusters
    singular: workloadcluster
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.server
      name: Server
      type: string
    - jsonPath: .status.credentialExpires
      name: Credential until
      type: string
    - jsonPath: .status.tenants
      name: Tenants
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        properties:
          metadata:
            properties:
              name:
                maxLength: 63
                type: string
            type: object
          spec:
            nullable: true
            properties:
              adminSecret:
                description: Holds an administrator's kubeconfig, with which `gatehouse
                  controller` installs the RBAC there and gets Gatehouse its credential.
                nullable: true
                properties:
                  key:
                    description: Where the kubeconfig is in its data. The default
                      is value, as Cluster API has it.
                    nullable: true
                    type: string
                  name:
                    description: The Secret's.
                    nullable: true
                    type: string
                  namespace:
                    description: The Secret's.
                    nullable: true
                    type: string
                type: object
                x-kubernetes-preserve-unknown-fields: true
              kubeconfig:
                description: The file with Gatehouse's own credential there, which
                  `gatehouse cluster add` writes. A resource or a template cannot
                  have it.
                nullable: true
                type: string
            type: object
            x-kubernetes-preserve-unknown-fields: true
          status:
            description: What `gatehouse controller` says of the resource.
            properties:
              conditions:
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      type: integer
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  type: object
                type: array
              credentialExpires:
                type: string
              members:
                type: integer
              namespaceCount:
                type: string
              namespaces:
                items:
                  type: string
                type: array
              observedGeneration:
                type: integer
              selfService:
                type: string
              server:
                type: string
              tenants:
                type: integer
            type: object
        required:
        - spec
        type: object
        x-kubernetes-preserve-unknown-fields: true
    served: true
    storage: true
    subresources:
      status: {}
