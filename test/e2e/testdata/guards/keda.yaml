# Triggers, event sources and ClusterTriggerAuthentications.
- name: triggers with the namespace's own credentials
  object:
    apiVersion: keda.sh/v1alpha1
    kind: ScaledObject
    spec:
      scaleTargetRef: {name: app}
      triggers:
        - {type: cpu, metadata: {value: "50"}}
        - {type: rabbitmq, metadata: {hostFromEnv: HOST}, authenticationRef: {name: own}}
        - {type: aws-sqs-queue, metadata: {identityOwner: pod}, authenticationRef: {kind: TriggerAuthentication, name: own}}
        - {type: aws-sqs-queue, metadata: {identityOwner: ""}}
        - {type: mongodb, metadata: {connectionString: "mongodb://app:p%41ss@db.example/?authMechanism=SCRAM-SHA-256&appName=a%20b"}}
        - {type: mongodb, metadata: {scheme: mongodb+srv, host: db.example, dbName: orders}}
- name: a ScaledObject with a listed and an unlisted shared authentication
  params: {kedaClusterAuthentications: [queue]}
  object:
    apiVersion: keda.sh/v1alpha1
    kind: ScaledObject
    spec:
      scaleTargetRef: {name: app}
      triggers:
        - {type: rabbitmq, metadata: {}, authenticationRef: {kind: ClusterTriggerAuthentication, name: queue}}
        - {type: rabbitmq, metadata: {}, authenticationRef: &billing {kind: ClusterTriggerAuthentication, name: billing}}
  refused: a ClusterTriggerAuthentication must be
  allowedBy: &both {kedaClusterAuthentications: [queue, billing]}
- name: a ScaledJob with a shared authentication
  object:
    apiVersion: keda.sh/v1alpha1
    kind: ScaledJob
    spec: {jobTargetRef: {template: {}}, triggers: [{type: rabbitmq, metadata: {}, authenticationRef: *billing}]}
  refused: a ClusterTriggerAuthentication must be
  allowedBy: *both

- name: identityOwner operator
  object:
    apiVersion: keda.sh/v1alpha1
    kind: ScaledJob
    spec: {jobTargetRef: {template: {}}, triggers: [{type: aws-sqs-queue, metadata: {identityOwner: operator}}]}
  refused: identityOwner other than pod
  allowedBy: &operator {kedaPodIdentities: [operator]}
- name: identityOwner workload, which a trigger takes for the operator
  params: {kedaPodIdentities: [aws/workload]}
  object:
    apiVersion: keda.sh/v1alpha1
    kind: ScaledObject
    spec: {scaleTargetRef: {name: app}, triggers: [{type: aws-sqs-queue, metadata: {identityOwner: workload}}]}
  refused: identityOwner other than pod
  allowedBy: *operator
- name: identityOwner in capitals
  object:
    apiVersion: keda.sh/v1alpha1
    kind: ScaledObject
    spec: {scaleTargetRef: {name: app}, triggers: [{type: prometheus, metadata: {identityOwner: Pod}}]}
  refused: identityOwner other than pod
  allowedBy: *operator
- name: identityOwner with a space
  object:
    apiVersion: keda.sh/v1alpha1
    kind: ScaledObject
    spec: {scaleTargetRef: {name: app}, triggers: [{type: kafka, metadata: {identityOwner: "pod "}}]}
  refused: identityOwner other than pod
  allowedBy: *operator
- name: a key file in the operator's pod
  object:
    apiVersion: keda.sh/v1alpha1
    kind: ScaledObject
    spec: {scaleTargetRef: {name: app}, triggers: [{type: gcp-storage, metadata: {credentialsFromEnvFile: KEY_PATH}}]}
  refused: credentialsFromEnvFile reads
  allowedBy: *operator
- name: MongoDB with the operator's AWS role
  object:
    apiVersion: keda.sh/v1alpha1
    kind: ScaledObject
    spec:
      scaleTargetRef: {name: app}
      triggers: [{type: mongodb, metadata: {connectionString: "mongodb://db.example/?authMechanism=MongoDB-AWS"}}]
  refused: MONGODB-AWS
  allowedBy: *operator
- name: MongoDB with an escaped mechanism
  object:
    apiVersion: keda.sh/v1alpha1
    kind: ScaledObject
    spec:
      scaleTargetRef: {name: app}
      triggers: [{type: mongodb, metadata: {connectionString: "mongodb://db.example/?authMechanism=%4DONGODB-AWS"}}]
  refused: MONGODB-AWS
  allowedBy: *operator
- name: MongoDB with options in its scheme
  object:
    apiVersion: keda.sh/v1alpha1
    kind: ScaledObject
    spec:
      scaleTargetRef: {name: app}
      triggers: [{type: mongodb, metadata: {scheme: "mongodb://db.example/?authMechanism=MONGODB-OIDC&appName="}}]
  refused: MONGODB-OIDC
  allowedBy: *operator
- name: MongoDB with options that start in its scheme and go on in its database's name
  object:
    apiVersion: keda.sh/v1alpha1
    kind: ScaledObject
    spec:
      scaleTargetRef: {name: app}
      triggers: [{type: mongodb, metadata: {scheme: "mongodb://id@db.example/?appName=", dbName: "db&authMechanism=MONGODB-OIDC"}}]
  refused: MONGODB-OIDC
  allowedBy: *operator
- name: a trigger of an unlisted type
  params: {kedaTriggerTypes: [cpu]}
  object:
    apiVersion: keda.sh/v1alpha1
    kind: ScaledObject
    spec: {scaleTargetRef: {name: app}, triggers: [{type: cpu, metadata: {}}, {type: mongodb, metadata: {}}]}
  refused: every trigger's type
  allowedBy: {kedaTriggerTypes: [cpu, mongodb]}

- name: an event source with the namespace's own authentication
  object:
    apiVersion: eventing.keda.sh/v1alpha1
    kind: CloudEventSource
    spec: {destination: {}, authenticationRef: {name: own}}
- name: an event source with a shared authentication
  object:
    apiVersion: eventing.keda.sh/v1alpha1
    kind: CloudEventSource
    spec: {destination: {}, authenticationRef: *billing}
  refused: a ClusterTriggerAuthentication must be
  allowedBy: *both
- name: a cluster's event source with a shared authentication
  clusterScoped: true
  object:
    apiVersion: eventing.keda.sh/v1alpha1
    kind: ClusterCloudEventSource
    spec: {destination: {}, authenticationRef: *billing}
  refused: a ClusterTriggerAuthentication must be
  allowedBy: *both

- name: writing a shared authentication that the tenant may only name
  clusterScoped: true
  params: *both
  object: {apiVersion: keda.sh/v1alpha1, kind: ClusterTriggerAuthentication, metadata: {name: queue}, spec: {}}
  refused: the administrator's to write
  allowedBy: {kedaWritableAuthentications: [queue]}
