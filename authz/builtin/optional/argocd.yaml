apiVersion: gatehouse.dev/v1
kind: Guard
metadata: {name: argocd}
spec:
  description: Holds a tenant's Argo CD applications to its own projects and destinations
  params:
    argoProjects:
      description: The AppProjects that the tenant may name.
    argoDestinations:
      description: >-
        Where the tenant may deploy besides its own namespaces: CLUSTER/NAMESPACE
        or CLUSTER/*, by the cluster's name or address. "*" leaves it to the project.
    argoGenerators:
      description: >-
        The generators that an ApplicationSet may use besides list, matrix and
        merge. git/REPO-URL allows the git generator for one repository.
    argoNamespaceMetadata:
      description: The labels and annotations that managedNamespaceMetadata may set.
    argoSecretTypes:
      description: The values of the label argocd.argoproj.io/secret-type that the tenant's Secrets may have, besides scm-creds.
    adminResources:
      description: The administrator's resources that the tenant may write unchecked, as RESOURCE.GROUP.
  rules:
    - apiGroups: [argoproj.io]
      resources: [applications, applicationsets]
      checks:
        - expression: >-
            (request.resource == 'applications' ? object : object.?spec.?template.orValue({}))
              .?spec.?project.orValue('') in params.argoProjects
          message: the project must be in the tenant's param argoProjects
        # A generator's template is laid over the ApplicationSet's, field by field.
        - expression: >-
            '*' in params.argoDestinations ||
            cel.bind(base, (request.resource == 'applications' ? object : object.?spec.?template.orValue({})).?spec.?destination.orValue({}),
              ([{}] + findObjects(object.?spec.?generators.orValue([]), ['template'])).all(template,
                cel.bind(over, template.?spec.?destination.orValue({}),
                cel.bind(server, over.?server.orValue('') != '' ? over.server : base.?server.orValue(''),
                cel.bind(name, over.?name.orValue('') != '' ? over.name : base.?name.orValue(''),
                cel.bind(target, over.?namespace.orValue('') != '' ? over.namespace : base.?namespace.orValue(''),
                  (server + name == '' ? ['in-cluster'] : [server, name]).all(cluster,
                    cluster == '' ||
                    (cluster + '/' + target) in params.argoDestinations || (cluster + '/*') in params.argoDestinations ||
                    (cluster in ['in-cluster', 'https://kubernetes.default.svc'] && (target == '' || target in request.tenantNamespaces)))))))))
          message: >-
            the destination must be a namespace of the tenant's in this cluster,
            or be in its param argoDestinations, as CLUSTER/NAMESPACE, CLUSTER/* or *
        # A Namespace's labels decide its Pod Security level.
        - expression: >-
            findObjects(object.?spec.orValue({}), ['managedNamespaceMetadata']).all(metadata,
              [?metadata.?labels, ?metadata.?annotations].all(entries, entries.all(key, key in params.argoNamespaceMetadata)))
          message: the keys of managedNamespaceMetadata must be in the tenant's param argoNamespaceMetadata

    - apiGroups: [argoproj.io]
      resources: [applicationsets]
      checks:
        - expression: >-
            findObjects(object.?spec.?generators.orValue([]), ['template']).all(template,
              template.?spec.?project.orValue('') == '' || template.spec.project in params.argoProjects)
          message: the project of a generator's template must be in the tenant's param argoProjects
        # A patch can change everything but the project.
        - expression: object.?spec.?templatePatch.orValue('') == '' || '*' in params.argoDestinations
          message: a templatePatch can change the destination, which needs * in the tenant's param argoDestinations
        # No project limits a generator, and most use Argo CD's own credentials.
        # Nested ones have no schema, and their keys are filled in as templates
        # and read without regard to case. So only known keys pass.
        - expression: >-
            findObjects({'generators': object.?spec.?generators.orValue([])}, ['generators', 'matrix', 'merge']).all(generator, generator.all(key,
              key in ['list', 'git', 'matrix', 'merge', 'selector', 'generators', 'mergeKeys', 'template'] ||
              key in params.argoGenerators))
          message: a generator other than list, matrix and merge must be in the tenant's param argoGenerators
        - expression: >-
            'git' in params.argoGenerators ||
            findObjects({'generators': object.?spec.?generators.orValue([])}, ['generators']).all(generator, generator.?git.orValue({}).all(key, value,
              key in ['directories', 'files', 'pathParamPrefix', 'requeueAfterSeconds', 'revision', 'template', 'values'] ||
              (key == 'repoURL' && ('git/' + value) in params.argoGenerators)))
          message: the git generator reads with Argo CD's credentials, and needs git or git/REPO-URL in the tenant's param argoGenerators

    # In Argo CD's namespace, this label makes a Secret a cluster or a repository
    # for every project. A cluster can name a program for the controller to run.
    - apiGroups: [""]
      resources: [secrets]
      checks:
        - expression: >-
            [?object.?metadata.?labels[?'argocd.argoproj.io/secret-type']].all(label,
              label == 'scm-creds' || label in params.argoSecretTypes)
          message: the label argocd.argoproj.io/secret-type must have a value in the tenant's param argoSecretTypes

    # Workflows and Rollouts share this group, so its other kinds are left alone.
    - apiGroups: [argoproj.io]
      resources: [appprojects]
      checks:
        - expression: (request.resource + '.' + request.apiGroup) in params.adminResources
          message: this kind is the administrator's to write, unless RESOURCE.GROUP is in the tenant's param adminResources
