apiVersion: gatehouse.dev/v1
kind: Guard
metadata: {name: karmada}
spec:
  description: Stops a tenant from having Karmada read or write in other namespaces, or place work on others' clusters
  params:
    karmadaClusters:
      description: If set, the only member clusters on which the tenant may place anything.
    karmadaNamespaces:
      description: >-
        Namespaces besides its own that the tenant may have Karmada read from
        and write to, or "*" for all of them and for cluster-scoped objects.
    karmadaOverridePaths:
      description: The paths, such as /kind, at which an override may change what an object is.
    karmadaPermanentIDs:
      description: The permanent IDs that the tenant may set by hand, as when it restores a backup.
    karmadaWorkNamespaces:
      description: The namespaces, besides execution namespaces, in which the tenant may create Works.
  rules:
    # Karmada reads what a binding names with its own rights, and sends it to
    # the binding's clusters.
    - apiGroups: [work.karmada.io]
      resources: [resourcebindings, clusterresourcebindings]
      checks:
        - expression: >-
            '*' in params.karmadaNamespaces ||
            [?object.?spec.?resource].all(resource, cel.bind(ns, resource.?namespace.orValue(''),
              (ns != '' && ns == request.namespace) || ns in request.tenantNamespaces || ns in params.karmadaNamespaces))
          message: spec.resource must be in one of the tenant's namespaces, or of its param karmadaNamespaces
        - expression: >-
            size(params.karmadaClusters) == 0 ||
            ([?object.?spec] + object.?spec.?requiredBy.orValue([])).all(holder,
              holder.?clusters.orValue([]).all(cluster, cluster.?name.orValue('') in params.karmadaClusters))
          message: spec.clusters and spec.requiredBy may name only clusters in the tenant's param karmadaClusters
        # The scheduler leaves a binding without a placement alone.
        - expression: >-
            size(params.karmadaClusters) == 0 ||
            [?object.?spec.?placement].all(placement,
              cel.bind(affinities, [?placement.?clusterAffinity] + placement.?clusterAffinities.orValue([]),
                size(affinities) > 0 &&
                (affinities + affinities.map(affinity, affinity.?overflowAffinities.orValue([])).flatten()).all(affinity,
                  size(affinity.?clusterNames.orValue([])) > 0 && sets.contains(params.karmadaClusters, affinity.clusterNames))))
          message: &placement every affinity of spec.placement must list clusterNames from the tenant's param karmadaClusters; without them it can match any cluster

    # Karmada finds an object's Works by this ID alone, and deletes them with it.
    # Its webhook adds the label, which no field manager then owns.
    - apiGroups: [work.karmada.io, networking.karmada.io]
      resources: [resourcebindings, clusterresourcebindings, multiclusterservices]
      checks:
        - expression: >-
            cel.bind(label, request.resource.substring(0, size(request.resource) - 1) + '.karmada.io/permanent-id',
              [?object.metadata.?labels[?label]].all(id,
                id in params.karmadaPermanentIDs ||
                (oldObject != null && id == oldObject.metadata.?labels[?label].orValue('')) ||
                (has(object.metadata.managedFields) && object.metadata.managedFields.all(manager,
                  !manager.?fieldsV1[?'f:metadata'][?'f:labels'][?'f:' + label].hasValue()))))
          message: the permanent-id label could claim another object's Works; leave it out, or list it in the tenant's param karmadaPermanentIDs

    # No Work is delivered from another namespace, but controllers still find
    # it there by its labels, and it stops them from updating others' objects.
    - apiGroups: [work.karmada.io]
      resources: [works]
      verbs: [create]
      checks:
        - expression: request.namespace.startsWith('karmada-es-') || request.namespace in params.karmadaWorkNamespaces
          message: a Work belongs in an execution namespace, or in one of the tenant's param karmadaWorkNamespaces

    # In a namespaced policy, a selector without a namespace means the policy's.
    # In a cluster-wide one it means all, and so does an empty list of them.
    - apiGroups: [policy.karmada.io]
      resources: [propagationpolicies, clusterpropagationpolicies, clusteroverridepolicies]
      checks:
        - expression: >-
            '*' in params.karmadaNamespaces ||
            cel.bind(selectors, object.?spec.?resourceSelectors.orValue([]),
              (request.namespace != '' || size(selectors) > 0) &&
              selectors.all(selector, cel.bind(ns, selector.?namespace.orValue(''),
                (request.namespace != '' && ns in ['', request.namespace]) || ns in request.tenantNamespaces || ns in params.karmadaNamespaces)))
          message: resourceSelectors must stay in the tenant's namespaces, or those of its param karmadaNamespaces

    - apiGroups: [policy.karmada.io]
      resources: [propagationpolicies, clusterpropagationpolicies]
      checks:
        - expression: >-
            size(params.karmadaClusters) == 0 ||
            cel.bind(affinities, [?object.?spec.?placement.?clusterAffinity] + object.?spec.?placement.?clusterAffinities.orValue([]),
              size(affinities) > 0 &&
              (affinities + affinities.map(affinity, affinity.?overflowAffinities.orValue([])).flatten()).all(affinity,
                size(affinity.?clusterNames.orValue([])) > 0 && sets.contains(params.karmadaClusters, affinity.clusterNames)))
          message: *placement

    # The member applies whatever an override makes of an object, with every
    # right. Karmada's patch library ignores what precedes a path's first slash.
    - apiGroups: [policy.karmada.io]
      resources: [overridepolicies, clusteroverridepolicies]
      checks:
        - expression: >-
            '*' in params.karmadaNamespaces ||
            ([?object.?spec] + object.?spec.?overrideRules.orValue([])).all(rule,
              rule.?overriders.?plaintext.orValue([]).all(change, change.?path.orValue('') != '/metadata/namespace' ||
                (change.?operator.orValue('') != 'remove' && cel.bind(ns, change.?value.orValue(''),
                  (ns != '' && ns == request.namespace) || ns in request.tenantNamespaces || ns in params.karmadaNamespaces))))
          message: an override may move an object only to one of the tenant's namespaces, or of its param karmadaNamespaces
        - expression: >-
            ([?object.?spec] + object.?spec.?overrideRules.orValue([])).all(rule, cel.bind(overriders, rule.?overriders.orValue({}),
              (overriders.?plaintext.orValue([]).map(change, change.?path.orValue('')).filter(path, path != '/metadata/namespace') +
               overriders.?fieldOverrider.orValue([]).map(change, change.?fieldPath.orValue('')) +
               overriders.?imageOverrider.orValue([]).filter(change, has(change.predicate)).map(change, change.predicate.?path.orValue(''))
              ).all(path, path in params.karmadaOverridePaths ||
                (path.matches('^/[^/]') && !path.matches('^/(apiVersion|kind|metadata|metadata/namespace)/*$')))))
          message: an override's path must start with a slash and leave apiVersion, kind, the namespace and metadata as a whole alone, or be in the tenant's param karmadaOverridePaths

    # Without providers or consumers, every cluster is one.
    - apiGroups: [networking.karmada.io]
      resources: [multiclusterservices]
      checks:
        - expression: >-
            size(params.karmadaClusters) == 0 ||
            ([object.?spec.?providerClusters.orValue([]), object.?spec.?consumerClusters.orValue([])].all(clusters,
               size(clusters) > 0 && clusters.all(cluster, cluster.?name.orValue('') in params.karmadaClusters)) &&
             [?object.spec.?range.?clusterNames, ?object.spec.?serviceProvisionClusters, ?object.spec.?serviceConsumptionClusters].all(names,
               sets.contains(params.karmadaClusters, names)))
          message: providerClusters and consumerClusters must both be listed, and every cluster be in the tenant's param karmadaClusters

    - apiGroups: [policy.karmada.io]
      resources: [federatedresourcequotas]
      checks:
        - expression: >-
            size(params.karmadaClusters) == 0 ||
            object.?spec.?staticAssignments.orValue([]).all(assignment, assignment.?clusterName.orValue('') in params.karmadaClusters)
          message: staticAssignments may name only clusters in the tenant's param karmadaClusters

    - apiGroups: [apps.karmada.io]
      resources: [workloadrebalancers]
      checks:
        - expression: >-
            '*' in params.karmadaNamespaces ||
            object.?spec.?workloads.orValue([]).all(workload, cel.bind(ns, workload.?namespace.orValue(''),
              ns in request.tenantNamespaces || ns in params.karmadaNamespaces))
          message: every workload must be in one of the tenant's namespaces, or of its param karmadaNamespaces
