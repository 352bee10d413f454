# promtool test rules alerts_test.yaml
# A case without exp_alerts expects the alert to be silent.
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  - name: one replica fails, then both
    interval: 1m
    input_series:
      - {series: 'up{job="gatehouse", instance="a"}', values: 0x30}
      - {series: 'up{job="gatehouse", instance="b"}', values: 1x19 0x10}
    alert_rule_test:
      - {eval_time: 5m, alertname: GatehouseReplicaDown}
      - eval_time: 15m
        alertname: GatehouseReplicaDown
        exp_alerts:
          - exp_labels: {severity: warning, job: gatehouse, instance: a}
            exp_annotations: {summary: "a does not answer Prometheus."}
      - {eval_time: 15m, alertname: GatehouseDown}
      - {eval_time: 25m, alertname: GatehouseReplicaDown}
      - eval_time: 25m
        alertname: GatehouseDown
        exp_alerts:
          - exp_labels: {severity: critical, job: gatehouse}
            exp_annotations: {summary: "No Gatehouse answers Prometheus."}

  - name: no target at all
    interval: 1m
    input_series:
      - {series: 'up{job="other"}', values: 1x5}
    alert_rule_test:
      - eval_time: 5m
        alertname: GatehouseDown
        exp_alerts:
          - exp_labels: {severity: critical, job: gatehouse}
            exp_annotations: {summary: "No Gatehouse answers Prometheus."}

  - name: refusals by policy are no outage
    interval: 1m
    input_series:
      - {series: 'gatehouse_requests_total{outcome="forbidden"}', values: 0+60x40}
      - {series: 'gatehouse_requests_total{outcome="unavailable"}', values: 0x19 60+60x20}
    alert_rule_test:
      - {eval_time: 19m, alertname: GatehouseRequestsUnavailable}
      - eval_time: 35m
        alertname: GatehouseRequestsUnavailable
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "Gatehouse cannot serve 50% of requests; look at the apiserver, the issuers and the audit log."}

  - name: only the tenant at its limit is named
    interval: 1m
    input_series:
      - {series: 'gatehouse_requests_total{tenant="a", outcome="served"}', values: 0+180x30}
      - {series: 'gatehouse_requests_total{tenant="a", outcome="limited"}', values: 0+60x30}
      - {series: 'gatehouse_requests_total{tenant="b", outcome="served"}', values: 0+6000x30}
      - {series: 'gatehouse_requests_total{tenant="b", outcome="limited"}', values: 0+60x30}
      - {series: 'gatehouse_requests_total{outcome="limited"}', values: 0+60x30}
    alert_rule_test:
      - eval_time: 25m
        alertname: GatehouseTenantLimited
        exp_alerts:
          - exp_labels: {severity: warning, tenant: a}
            exp_annotations: {summary: "25% of the requests of a exceed its limits."}

  - name: requests turn slow
    interval: 1m
    input_series:
      - {series: 'gatehouse_added_latency_seconds_bucket{le="0.1024"}', values: 0+100x20 2050+50x30}
      - {series: 'gatehouse_added_latency_seconds_bucket{le="1.6384"}', values: 0+100x51}
      - {series: 'gatehouse_added_latency_seconds_bucket{le="+Inf"}', values: 0+100x51}
    alert_rule_test:
      - {eval_time: 20m, alertname: GatehouseSlow}
      - eval_time: 45m
        alertname: GatehouseSlow
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "Gatehouse adds more than 250 ms to one request in a hundred."}

  - name: connections and records are lost once
    interval: 1m
    input_series:
      - {series: 'gatehouse_connections_refused_total{instance="a"}', values: 0x5 3x30}
      - {series: 'gatehouse_audit_dropped_total{instance="a"}', values: 0x5 3x30}
    alert_rule_test:
      - eval_time: 8m
        alertname: GatehouseConnectionsRefused
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "a is turning connections away."}
      - eval_time: 8m
        alertname: GatehouseAuditRecordsLost
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations: {summary: "a has lost audit records of refused requests."}
      - {eval_time: 30m, alertname: GatehouseConnectionsRefused}
      - {eval_time: 30m, alertname: GatehouseAuditRecordsLost}

  - name: expired tokens are ordinary, bad signatures are not
    interval: 1m
    input_series:
      - {series: 'gatehouse_authentication_failures_total{reason="expired"}', values: 0+600x20}
      - {series: 'gatehouse_authentication_failures_total{reason="signature"}', values: 0+600x20}
    alert_rule_test:
      - eval_time: 20m
        alertname: GatehouseAuthenticationFailures
        exp_alerts:
          - exp_labels: {severity: warning, reason: signature}
            exp_annotations: {summary: "More than one authentication a second fails with the reason signature."}

  - name: of two four-hour certificates, one is renewed
    interval: 1m
    input_series:
      - {series: 'gatehouse_certificate_expiry_timestamp_seconds{certificate="serving"}', values: 14400x159 24000x100}
      - {series: 'gatehouse_certificate_expiry_timestamp_seconds{certificate="upstream"}', values: 14400x260}
    alert_rule_test:
      - {eval_time: 159m, alertname: GatehouseCertificateNotRenewed}
      - eval_time: 190m
        alertname: GatehouseCertificateNotRenewed
        exp_alerts:
          - exp_labels: {severity: warning, certificate: upstream}
            exp_annotations: {summary: "The upstream certificate is overdue for renewal."}
      - {eval_time: 190m, alertname: GatehouseCertificateExpiring}
      - eval_time: 220m
        alertname: GatehouseCertificateExpiring
        exp_alerts:
          - exp_labels: {severity: critical, certificate: upstream}
            exp_annotations: {summary: "The upstream certificate is about to expire, or has."}
      - eval_time: 250m
        alertname: GatehouseCertificateExpiring
        exp_alerts:
          - exp_labels: {severity: critical, certificate: upstream}
            exp_annotations: {summary: "The upstream certificate is about to expire, or has."}

  - name: a certificate had expired before the first scrape
    interval: 1m
    input_series:
      - {series: 'gatehouse_certificate_expiry_timestamp_seconds{certificate="serving"}', values: -60x5}
    alert_rule_test:
      - eval_time: 1m
        alertname: GatehouseCertificateExpiring
        exp_alerts:
          - exp_labels: {severity: critical, certificate: serving}
            exp_annotations: {summary: "The serving certificate is about to expire, or has."}

  - name: one issuer stops answering
    interval: 1m
    input_series:
      - {series: 'gatehouse_issuer_keys_fetched_timestamp_seconds{instance="a", source="up"}', values: 0+60x90}
      - {series: 'gatehouse_issuer_keys_fetched_timestamp_seconds{instance="a", source="down"}', values: 60x90}
    alert_rule_test:
      - {eval_time: 55m, alertname: GatehouseIssuerUnreachable}
      - eval_time: 80m
        alertname: GatehouseIssuerUnreachable
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, source: down}
            exp_annotations: {summary: "a cannot fetch the keys of the source down."}

  - name: a backlog that moves is no stall
    interval: 1m
    input_series:
      - {series: 'gatehouse_audit_backlog_bytes{instance="busy"}', values: 900 400 800 300 700 200 900 400 800}
      - {series: 'gatehouse_audit_backlog_bytes{instance="idle"}', values: 0x8}
      - {series: 'gatehouse_audit_backlog_bytes{instance="full"}', values: 500+500x3 2000x4}
    alert_rule_test:
      - eval_time: 8m
        alertname: GatehouseAuditStalled
        exp_alerts:
          - exp_labels: {severity: critical, instance: full}
            exp_annotations: {summary: "full cannot write its audit log, and refuses writes."}

  - name: flags that stay up
    interval: 1m
    input_series:
      - {series: 'gatehouse_state_readable{instance="a"}', values: 1x69 0x70}
      - {series: 'gatehouse_resources_readable{instance="a"}', values: 1x69 0x70}
      - {series: 'gatehouse_config_last_reload_successful{instance="a"}', values: 1x69 0x70}
      - {series: 'gatehouse_config_restart_required{instance="a"}', values: 0x69 1x70}
      - {series: 'gatehouse_rbac_drift{instance="a"}', values: 0x69 1x70}
    alert_rule_test:
      - {eval_time: 71m, alertname: GatehouseStateUnreadable}
      - {eval_time: 71m, alertname: GatehouseResourcesUnreadable}
      - {eval_time: 71m, alertname: GatehouseReloadFailed}
      - {eval_time: 71m, alertname: GatehouseRestartRequired}
      - {eval_time: 71m, alertname: GatehouseRBACDrift}
      - eval_time: 135m
        alertname: GatehouseStateUnreadable
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations: {summary: "New revocations do not reach a."}
      - eval_time: 135m
        alertname: GatehouseResourcesUnreadable
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations: {summary: "a cannot read the cluster's resources, and refuses the members of their tenants."}
      - eval_time: 135m
        alertname: GatehouseReloadFailed
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "a runs on an older configuration, and would not start on the present one."}
      - eval_time: 135m
        alertname: GatehouseRestartRequired
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "a needs a restart to follow its configuration."}
      - eval_time: 135m
        alertname: GatehouseRBACDrift
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "The installed RBAC does not match the configuration; run gatehouse apply."}

  - name: no replica reaches one workload cluster, and one replica reaches another
    interval: 1m
    input_series:
      - {series: 'gatehouse_cluster_up{instance="a", cluster="alpha"}', values: 0x30}
      - {series: 'gatehouse_cluster_up{instance="a", cluster="beta"}', values: 0x30}
      - {series: 'gatehouse_cluster_up{instance="b", cluster="beta"}', values: 1x30}
    alert_rule_test:
      - {eval_time: 5m, alertname: GatehouseWorkloadClusterDown}
      - eval_time: 20m
        alertname: GatehouseWorkloadClusterDown
        exp_alerts:
          - exp_labels: {severity: warning, cluster: alpha}
            exp_annotations: {summary: "No replica reaches the workload cluster alpha."}

  - name: one agent renews, and one is offline
    interval: 1m
    input_series:
      - {series: 'gatehouse_enrollment_lifetime_seconds{instance="a"}', values: 3600x70}
      - {series: 'gatehouse_enrollment_expiry_timestamp_seconds{instance="a", user="online"}', values: 3600x29 5400x29 7200x10}
      - {series: 'gatehouse_enrollment_expiry_timestamp_seconds{instance="a", user="offline"}', values: 3600x70}
      - {series: 'gatehouse_enrollment_expiry_timestamp_seconds{instance="b", user="offline"}', values: 3600x70}
    alert_rule_test:
      - {eval_time: 35m, alertname: GatehouseAgentNotRenewing}
      - eval_time: 45m
        alertname: GatehouseAgentNotRenewing
        exp_alerts:
          - exp_labels: {severity: warning, user: offline}
            exp_annotations: {summary: "The agent offline has stopped renewing its credential; once that ends, it needs a new join token."}

  - name: memory is short once, and one replica's refusals go on
    interval: 1m
    input_series:
      - {series: 'gatehouse_memory_short_seconds_total{instance="a"}', values: 0x9 2x30}
      - {series: 'gatehouse_audit_counted_total{instance="a"}', values: 0+600x40}
      - {series: 'gatehouse_audit_counted_total{instance="b"}', values: 0x9 5000x30}
    alert_rule_test:
      - {eval_time: 8m, alertname: GatehouseMemoryShort}
      - eval_time: 11m
        alertname: GatehouseMemoryShort
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "a is short of memory, and refuses the tenants that hold the most."}
      - {eval_time: 20m, alertname: GatehouseMemoryShort}
      - eval_time: 27m
        alertname: GatehouseRefusalsCounted
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "a refuses more requests than it records one by one."}
