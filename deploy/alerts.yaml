groups:
  - name: ucp
    rules:
      - alert: UcpDatabaseAway
        expr: ucp_database_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot reach its database, and refuses writes."
      - alert: UcpOperationStuck
        expr: max(ucp_oldest_operation_age_seconds) > 2 * 3600
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "An operation has been open for over two hours. `ucp operation list` says why."
      - alert: UcpProviderFailing
        expr: |
          sum by (provider) (rate(ucp_provider_calls_total{outcome="error"}[5m]))
            / sum by (provider) (rate(ucp_provider_calls_total[5m])) > 0.2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over a fifth of the calls to {{ $labels.provider }} fail. `ucp provider list` has the last error."
      - alert: UcpSheddingLoad
        expr: sum by (limit) (rate(ucp_shed_total{limit!="rate"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Requests are being refused by the limit on {{ $labels.limit }}."
      - alert: UcpDrift
        expr: sum(increase(ucp_drift_repaired_total[3h])) > 100
        labels: {severity: info}
        annotations:
          summary: "Many resources changed without going through ucp."
      - alert: UcpWebhookFailing
        expr: sum(rate(ucp_webhook_deliveries_total{outcome="error"}[10m])) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Deliveries have been failing for an hour. `ucp webhook list` says which."
