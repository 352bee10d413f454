# Prometheus rules for Gatehouse, scraped as the job gatehouse.
# docs/operations.md says what to do about each alert.
groups:
  - name: gatehouse
    rules:
      - alert: GatehouseDown
        expr: sum by (job, namespace) (up{job="gatehouse"}) == 0 or absent(up{job="gatehouse"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No Gatehouse answers Prometheus.

      - alert: GatehouseReplicaDown
        expr: up{job="gatehouse"} == 0 and on (job, namespace) up{job="gatehouse"} == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer Prometheus."

      - alert: GatehouseRequestsUnavailable
        expr: |
          sum by (job, namespace) (rate(gatehouse_requests_total{outcome="unavailable"}[5m]))
            / sum by (job, namespace) (rate(gatehouse_requests_total[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Gatehouse cannot serve {{ $value | humanizePercentage }} of requests; look at the apiserver, the issuers and the audit log."

      - alert: GatehouseTenantLimited
        expr: |
          sum by (job, namespace, tenant) (rate(gatehouse_requests_total{tenant!="", outcome="limited"}[5m]))
            / sum by (job, namespace, tenant) (rate(gatehouse_requests_total[5m])) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the requests of {{ $labels.tenant }} exceed its limits."

      - alert: GatehouseSlow
        expr: histogram_quantile(0.99, sum by (job, namespace, le) (rate(gatehouse_added_latency_seconds_bucket[5m]))) > 0.25
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Gatehouse adds more than 250 ms to one request in a hundred.

      - alert: GatehouseConnectionsRefused
        expr: increase(gatehouse_connections_refused_total[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is turning connections away."

      - alert: GatehouseMemoryShort
        expr: increase(gatehouse_memory_short_seconds_total[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is short of memory, and refuses the tenants that hold the most."

      - alert: GatehouseRefusalsCounted
        expr: rate(gatehouse_audit_counted_total[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refuses more requests than it records one by one."

      # Probes send no credential, and clients renew an expired one by themselves.
      - alert: GatehouseAuthenticationFailures
        expr: sum by (job, namespace, reason) (rate(gatehouse_authentication_failures_total{reason!~"missing|expired|unavailable"}[5m])) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "More than one authentication a second fails with the reason {{ $labels.reason }}."

      # A healthy certificate is renewed with a third of its life left, whether
      # that life is a day or a year. The most that was left in the last month
      # stands for its life.
      - record: certificate:gatehouse_certificate_remaining_seconds:min
        expr: min by (job, namespace, certificate) (gatehouse_certificate_expiry_timestamp_seconds - time())
      - record: certificate:gatehouse_certificate_remaining_seconds:max30d
        expr: max_over_time(certificate:gatehouse_certificate_remaining_seconds:min[30d])

      - alert: GatehouseCertificateNotRenewed
        expr: |
          certificate:gatehouse_certificate_remaining_seconds:min
            < clamp(certificate:gatehouse_certificate_remaining_seconds:max30d / 4, 0, 7 * 86400)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.certificate }} certificate is overdue for renewal."

      - alert: GatehouseCertificateExpiring
        expr: |
          certificate:gatehouse_certificate_remaining_seconds:min
            < clamp(certificate:gatehouse_certificate_remaining_seconds:max30d / 10, 0, 86400)
        labels: {severity: critical}
        annotations:
          summary: "The {{ $labels.certificate }} certificate is about to expire, or has."

      - alert: GatehouseIssuerUnreachable
        expr: time() - gatehouse_issuer_keys_fetched_timestamp_seconds > 3600
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot fetch the keys of the source {{ $labels.source }}."

      # An agent renews when at least half of the lifetime is left.
      - alert: GatehouseAgentNotRenewing
        expr: |
          max by (job, namespace, user) (gatehouse_enrollment_expiry_timestamp_seconds) - time()
            < on (job, namespace) group_left () 0.4 * min by (job, namespace) (gatehouse_enrollment_lifetime_seconds)
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The agent {{ $labels.user }} has stopped renewing its credential; once that ends, it needs a new join token."

      - alert: GatehouseStateUnreadable
        expr: gatehouse_state_readable == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "New revocations do not reach {{ $labels.instance }}."

      - alert: GatehouseResourcesUnreadable
        expr: gatehouse_resources_readable == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot read the cluster's resources, and refuses the members of their tenants."

      - alert: GatehouseAuditStalled
        expr: min_over_time(gatehouse_audit_backlog_bytes[2m]) > 0 and resets(gatehouse_audit_backlog_bytes[2m]) == 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot write its audit log, and refuses writes."

      - alert: GatehouseAuditRecordsLost
        expr: increase(gatehouse_audit_dropped_total[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has lost audit records of refused requests."

      - alert: GatehouseReloadFailed
        expr: gatehouse_config_last_reload_successful == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} runs on an older configuration, and would not start on the present one."

      - alert: GatehouseRestartRequired
        expr: gatehouse_config_restart_required == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} needs a restart to follow its configuration."

      - alert: GatehouseRBACDrift
        expr: max by (job, namespace) (gatehouse_rbac_drift) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The installed RBAC does not match the configuration; run gatehouse apply.

      - alert: GatehouseWorkloadClusterDown
        expr: max by (job, namespace, cluster) (gatehouse_cluster_up) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "No replica reaches the workload cluster {{ $labels.cluster }}."
