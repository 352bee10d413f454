- name: an application in the tenant's namespace
  params: {argoProjects: [team]}
  object:
    apiVersion: argoproj.io/v1alpha1
    kind: Application
    spec: {project: team, destination: {server: "https://kubernetes.default.svc", namespace: team-a-2}}
- name: the default project
  params: {argoProjects: [team]}
  object:
    apiVersion: argoproj.io/v1alpha1
    kind: Application
    spec: {project: default, destination: {name: in-cluster, namespace: team-a}}
  refused: the project must be
  allowedBy: {argoProjects: [default]}
- name: a namespace of others
  params: {argoProjects: [team]}
  object:
    apiVersion: argoproj.io/v1alpha1
    kind: Application
    spec: {project: team, destination: {name: in-cluster, namespace: team-b}}
  refused: the destination must be
  allowedBy: {argoDestinations: [in-cluster/team-b]}
- name: another cluster, under the name of the tenant's namespace
  params: {argoProjects: [team]}
  object:
    apiVersion: argoproj.io/v1alpha1
    kind: Application
    spec: {project: team, destination: {server: "https://prod.example.com", namespace: team-a}}
  refused: the destination must be
  allowedBy: {argoDestinations: ["https://prod.example.com/*"]}
- name: a Namespace's labels
  params: {argoProjects: [team]}
  object:
    apiVersion: argoproj.io/v1alpha1
    kind: Application
    spec: {project: team, destination: {name: in-cluster, namespace: team-a}, syncPolicy: {managedNamespaceMetadata: {labels: {tier: web}}}}
  refused: managedNamespaceMetadata
  allowedBy: {argoNamespaceMetadata: [tier]}
- name: a set from lists
  params: {argoProjects: [team]}
  object:
    apiVersion: argoproj.io/v1alpha1
    kind: ApplicationSet
    spec:
      template: {metadata: {}, spec: {project: team, destination: {name: in-cluster, namespace: team-a}}}
      generators: [{matrix: {generators: [{list: {elements: [{env: dev}]}}]}}]
- name: a set whose chart has values with the names of generators
  params: {argoProjects: [team]}
  object:
    apiVersion: argoproj.io/v1alpha1
    kind: ApplicationSet
    spec:
      template:
        metadata: {}
        spec:
          project: team
          destination: {name: in-cluster, namespace: team-a}
          source:
            repoURL: https://charts.example
            helm: {valuesObject: {matrix: {serverName: chat.example}, generators: [{git: {depth: 1}}]}}
      generators: [{list: {elements: [{env: dev}]}}]
- name: a set with a templated project
  params: {argoProjects: [team]}
  object:
    apiVersion: argoproj.io/v1alpha1
    kind: ApplicationSet
    spec:
      template: {metadata: {}, spec: {project: "{{env}}", destination: {name: in-cluster, namespace: team-a}}}
      generators: [{list: {elements: [{env: dev}]}}]
  refused: the project must be
  allowedBy: {argoProjects: ["{{env}}"]}
- name: a set with a templated destination
  params: {argoProjects: [team]}
  object:
    apiVersion: argoproj.io/v1alpha1
    kind: ApplicationSet
    spec:
      template: {metadata: {}, spec: {project: team, destination: {name: "{{env}}"}}}
      generators: [{list: {elements: [{env: dev}]}}]
  refused: the destination must be
  allowedBy: {argoDestinations: ["*"]}
- name: another project in a generator's template
  params: {argoProjects: [team]}
  object:
    apiVersion: argoproj.io/v1alpha1
    kind: ApplicationSet
    spec:
      template: {metadata: {}, spec: {project: team, destination: {name: in-cluster, namespace: team-a}}}
      generators: [{list: {template: {metadata: {}, spec: {project: default, destination: {}}}}}]
  refused: of a generator's template
  allowedBy: {argoProjects: [team, default]}
- name: another namespace in a generator's template
  params: {argoProjects: [team]}
  object:
    apiVersion: argoproj.io/v1alpha1
    kind: ApplicationSet
    spec:
      template: {metadata: {}, spec: {project: team, destination: {name: in-cluster, namespace: team-a}}}
      generators: [{list: {template: {metadata: {}, spec: {project: "", destination: {namespace: team-b}}}}}]
  refused: the destination must be
  allowedBy: {argoDestinations: [in-cluster/team-b]}
- name: another cluster in a generator's template
  params: {argoProjects: [team]}
  object:
    apiVersion: argoproj.io/v1alpha1
    kind: ApplicationSet
    spec:
      template: {metadata: {}, spec: {project: team, destination: {name: in-cluster, namespace: team-a}}}
      generators: [{list: {template: {metadata: {}, spec: {project: team, destination: {name: prod, namespace: web}}}}}]
  refused: the destination must be
  allowedBy: {argoDestinations: [prod/web]}
- name: a templatePatch
  params: {argoProjects: [team]}
  object:
    apiVersion: argoproj.io/v1alpha1
    kind: ApplicationSet
    spec:
      template: {metadata: {}, spec: {project: team, destination: {name: in-cluster, namespace: team-a}}}
      generators: [{list: {elements: [{env: dev}]}}]
      templatePatch: "spec: {}"
  refused: a templatePatch
  allowedBy: {argoDestinations: ["*"]}
- name: the generator of clusters
  params: {argoProjects: [team]}
  object:
    apiVersion: argoproj.io/v1alpha1
    kind: ApplicationSet
    spec:
      template: {metadata: {}, spec: {project: team, destination: {name: in-cluster, namespace: team-a}}}
      generators: [{clusters: {}}]
  refused: a generator other than
  allowedBy: {argoGenerators: [clusters]}
- name: the generator of one repository
  params: {argoProjects: [team], argoGenerators: [git/other]}
  object:
    apiVersion: argoproj.io/v1alpha1
    kind: ApplicationSet
    spec:
      template: {metadata: {}, spec: {project: team, destination: {name: in-cluster, namespace: team-a}}}
      generators: [{git: {repoURL: mine, revision: main}}]
  refused: the git generator
  allowedBy: {argoGenerators: [git/mine]}
- name: a nested generator
  params: {argoProjects: [team]}
  object:
    apiVersion: argoproj.io/v1alpha1
    kind: ApplicationSet
    spec:
      template: {metadata: {}, spec: {project: team, destination: {name: in-cluster, namespace: team-a}}}
      generators: [{matrix: {generators: [{merge: {generators: [{pullRequest: {}}]}}]}}]
  refused: a generator other than
  allowedBy: {argoGenerators: [pullRequest]}
- name: nested generators under another spelling
  params: {argoProjects: [team]}
  object:
    apiVersion: argoproj.io/v1alpha1
    kind: ApplicationSet
    spec:
      template: {metadata: {}, spec: {project: team, destination: {name: in-cluster, namespace: team-a}}}
      generators: [{matrix: {generators: [{merge: {Generators: [{clusters: {}}]}}]}}]
  refused: a generator other than
  allowedBy: {argoGenerators: [Generators]}
- name: a second repository under another spelling
  params: {argoProjects: [team], argoGenerators: [git/mine]}
  object:
    apiVersion: argoproj.io/v1alpha1
    kind: ApplicationSet
    spec:
      template: {metadata: {}, spec: {project: team, destination: {name: in-cluster, namespace: team-a}}}
      generators: [{matrix: {generators: [{merge: {generators: [{git: {repoURL: mine, repourl: theirs}}]}}]}}]
  refused: the git generator
  allowedBy: {argoGenerators: [git]}
- name: a Secret that registers a cluster
  object:
    apiVersion: v1
    kind: Secret
    metadata: {labels: {argocd.argoproj.io/secret-type: cluster}}
  refused: the label argocd
  allowedBy: {argoSecretTypes: [cluster]}
- name: a Secret with a generator's token
  object:
    apiVersion: v1
    kind: Secret
    metadata: {labels: {argocd.argoproj.io/secret-type: scm-creds}}
- name: an AppProject
  object:
    apiVersion: argoproj.io/v1alpha1
    kind: AppProject
    spec: {sourceRepos: ["*"]}
  refused: the administrator's to write
  allowedBy: {adminResources: [appprojects.argoproj.io]}
