# For `promtool test rules`. Each alert has a case that fires and a near one that does not.
rule_files: [../../../monitoring/alerts.yml]
evaluation_interval: 1m
tests:
  - name: One target of two is down, and then both
    interval: 1m
    input_series:
      - {series: 'up{job="hitl", instance="a"}', values: 0x20}
      - {series: 'up{job="hitl", instance="b"}', values: 1x10 0x10}
    alert_rule_test:
      - {alertname: HitlNotScraped, eval_time: 10m}
      - alertname: HitlNotScraped
        eval_time: 14m
        exp_alerts:
          - exp_labels: {job: hitl, severity: page}
            exp_annotations: &not_scraped
              summary: No hitl web process gives metrics. It or PostgreSQL is down, or the token is refused.
              runbook: docs/guides/runbook.md#a-service-is-down

  - name: There is no target at all
    interval: 1m
    input_series:
      - {series: 'up{job="other"}', values: 1x5}
    alert_rule_test:
      - alertname: HitlNotScraped
        eval_time: 3m
        exp_alerts: [{exp_labels: {severity: page}, exp_annotations: *not_scraped}]

  - name: Beat dies, which also explains the stale totals
    interval: 1m
    input_series:
      - {series: 'hitl_last_sweep_age_seconds{job="hitl"}', values: 3x9 0+60x30}
      - {series: 'hitl_oldest_uncounted_event_age_seconds{job="hitl"}', values: 0x9 0+60x30}
    alert_rule_test:
      - {alertname: HitlSweepStopped, eval_time: 12m}
      - alertname: HitlSweepStopped
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: hitl, severity: page}
            exp_annotations:
              summary: hitl beat has not swept for 5m 0s, so no timer fires.
              runbook: docs/guides/runbook.md#a-service-is-down
      - {alertname: HitlMetricsBehind, eval_time: 35m}

  - name: Beat sweeps, but neither seals nor counts
    interval: 1m
    input_series:
      - {series: 'hitl_last_sweep_age_seconds{job="hitl"}', values: 3x30}
      - {series: 'hitl_oldest_uncounted_event_age_seconds{job="hitl"}', values: 0+60x30}
      - {series: 'hitl_oldest_unsealed_event_age_seconds{job="hitl"}', values: 0+60x30}
    alert_rule_test:
      - {alertname: HitlMetricsBehind, eval_time: 12m}
      - {alertname: HitlAuditUnsealed, eval_time: 17m}
      - alertname: HitlMetricsBehind
        eval_time: 17m
        exp_alerts:
          - exp_labels: {job: hitl, severity: ticket}
            exp_annotations:
              summary: The totals are 17m 0s behind the audit trail.
              runbook: docs/guides/runbook.md#seals-or-metrics-are-behind
      - alertname: HitlAuditUnsealed
        eval_time: 25m
        exp_alerts:
          - exp_labels: {job: hitl, severity: ticket}
            exp_annotations:
              summary: An audit event has gone unsealed for 25m 0s.
              runbook: docs/guides/runbook.md#seals-or-metrics-are-behind

  - name: Clicks may wait less long than tools
    interval: 1m
    input_series:
      - {series: 'hitl_queue_oldest_age_seconds{job="hitl", queue="control"}', values: 90x5 0x10}
      - {series: 'hitl_queue_oldest_age_seconds{job="hitl", queue="tools"}', values: 90x5 360x10}
    alert_rule_test:
      - alertname: HitlQueueStalled
        eval_time: 4m
        exp_alerts:
          - exp_labels: {job: hitl, queue: control, severity: page}
            exp_annotations:
              summary: Work on the control queue has waited 1m 30s.
              runbook: docs/guides/runbook.md#a-queue-is-behind
      - alertname: HitlQueueStalled
        eval_time: 10m
        exp_alerts:
          - exp_labels: {job: hitl, queue: tools, severity: page}
            exp_annotations:
              summary: Work on the tools queue has waited 6m 0s.
              runbook: docs/guides/runbook.md#a-queue-is-behind

  - name: A failover that clears itself pages nobody, and a restore does
    interval: 1m
    input_series:
      - {series: 'hitl_recovery_needed{job="hitl", instance="a"}', values: 0 0 1 0 0 1x5}
    alert_rule_test:
      - {alertname: HitlRecoveryNeeded, eval_time: 2m}
      - {alertname: HitlRecoveryNeeded, eval_time: 3m}
      - alertname: HitlRecoveryNeeded
        eval_time: 7m
        exp_alerts:
          - exp_labels: {job: hitl, severity: page}
            exp_annotations:
              summary: The database was restored or failed over. Calls are held until `hitl recover`.
              runbook: docs/guides/runbook.md#the-database-was-restored-or-failed-over

  - name: Two targets tell of the same failed jobs and the same unknown outcome
    interval: 1m
    input_series:
      - {series: 'hitl_failed_jobs{job="hitl", instance="a", queue="control"}', values: 0x9 2x30}
      - {series: 'hitl_failed_jobs{job="hitl", instance="b", queue="control"}', values: 0x9 2x30}
      - {series: 'hitl_unknown_outcomes_open{job="hitl", instance="a"}', values: 1x40}
      - {series: 'hitl_unknown_outcomes_open{job="hitl", instance="b"}', values: 1x40}
    alert_rule_test:
      - {alertname: HitlJobsFailed, eval_time: 9m}
      - {alertname: HitlOutcomeUnknown, eval_time: 25m}
      - alertname: HitlJobsFailed
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: hitl, queue: control, severity: ticket}
            exp_annotations:
              summary: "Jobs given up on the control queue: 2."
              runbook: docs/guides/runbook.md#a-job-keeps-failing
      - alertname: HitlOutcomeUnknown
        eval_time: 35m
        exp_alerts:
          - exp_labels: {job: hitl, severity: ticket}
            exp_annotations:
              summary: "Calls that may or may not have happened: 1."
              runbook: docs/guides/runbook.md#a-calls-outcome-is-unknown

  - name: Failures and expiries count when they are both many and a large share
    interval: 1m
    input_series:
      - {series: 'hitl_workflow_outcomes_total{job="hitl", outcome="failed"}', values: 0+1x60}
      - {series: 'hitl_workflow_outcomes_total{job="hitl", outcome="completed"}', values: 0+1x60}
      - {series: 'hitl_workflow_outcomes_total{job="busy", outcome="failed"}', values: 0+1x60}
      - {series: 'hitl_workflow_outcomes_total{job="busy", outcome="completed"}', values: 0+9x60}
      - {series: 'hitl_workflow_outcomes_total{job="quiet", outcome="failed"}', values: 0x30 2x30}
      - {series: 'hitl_approval_outcomes_total{job="hitl", outcome="expired"}', values: 0+1x60}
      - {series: 'hitl_approval_outcomes_total{job="hitl", outcome="approved"}', values: 0+1x60}
      - {series: 'hitl_approval_outcomes_total{job="busy", outcome="expired"}', values: 0+1x60}
      - {series: 'hitl_approval_outcomes_total{job="busy", outcome="approved"}', values: 0+9x60}
      - {series: 'hitl_approval_outcomes_total{job="quiet", outcome="expired"}', values: 0x9 2x50}
    alert_rule_test:
      - alertname: HitlWorkflowsFailing
        eval_time: 50m
        exp_alerts:
          - exp_labels: {job: hitl, severity: ticket}
            exp_annotations:
              summary: 50% of workflows fail.
              runbook: docs/guides/runbook.md#workflows-fail
      - alertname: HitlApprovalsExpiring
        eval_time: 50m
        exp_alerts:
          - exp_labels: {job: hitl, severity: ticket}
            exp_annotations:
              summary: 50% of approvals expire unanswered.
              runbook: docs/guides/runbook.md#approvals-expire-or-are-asked-again

  - name: Asking again counts only after a rejection
    interval: 1m
    input_series:
      - {series: 'hitl_repeat_requests_total{job="hitl", tool="pay", kind="blocked"}', values: 0+1x30}
      - {series: 'hitl_repeat_requests_total{job="hitl", tool="mail", kind="after_request"}', values: 0+1x30}
    alert_rule_test:
      - {alertname: HitlAgentInsists, eval_time: 8m}
      - alertname: HitlAgentInsists
        eval_time: 25m
        exp_alerts:
          - exp_labels: {job: hitl, tool: pay, severity: ticket}
            exp_annotations:
              summary: Agents keep asking for pay after a rejection.
              runbook: docs/guides/runbook.md#approvals-expire-or-are-asked-again

  - name: After ten hours refunds go unasked. Lookups always did, and payments have merely stopped
    interval: 5m
    input_series:
      - {series: 'hitl_calls_judged_total{job="hitl", tool="refund", verdict="ask"}', values: 0+1x120 120x100}
      - {series: 'hitl_calls_judged_total{job="hitl", tool="refund", verdict="allow"}', values: 0+3x220}
      - {series: 'hitl_calls_judged_total{job="hitl", tool="lookup", verdict="ask"}', values: 0x220}
      - {series: 'hitl_calls_judged_total{job="hitl", tool="lookup", verdict="allow"}', values: 0+3x220}
      - {series: 'hitl_calls_judged_total{job="hitl", tool="pay", verdict="ask"}', values: 0+1x120 120x100}
      - {series: 'hitl_calls_judged_total{job="hitl", tool="pay", verdict="allow"}', values: 0x220}
    alert_rule_test:
      - {alertname: HitlGateSilent, eval_time: 15h}
      - alertname: HitlGateSilent
        eval_time: 17h
        exp_alerts:
          - exp_labels: {job: hitl, tool: refund, severity: ticket}
            exp_annotations:
              summary: The gate has stopped no call of refund for six hours, as it used to.
              runbook: docs/guides/runbook.md#the-gate-has-gone-quiet

  - name: Cards are late for a while, and then a request expires unposted
    interval: 1m
    input_series:
      - {series: 'hitl_cards_late{job="hitl"}', values: 0x4 8x10}
      - {series: 'hitl_approvals_expired_unposted_total{job="hitl", tool="refund"}', values: 0x9 1x5}
    alert_rule_test:
      - {alertname: HitlCardsLate, eval_time: 6m}
      - {alertname: HitlExpiredUnposted, eval_time: 9m}
      - alertname: HitlCardsLate
        eval_time: 9m
        exp_alerts:
          - exp_labels: {job: hitl, severity: page}
            exp_annotations:
              summary: "Requests that reviewers have not been told of: 8."
              runbook: docs/guides/runbook.md#a-card-is-late
      - alertname: HitlExpiredUnposted
        eval_time: 11m
        exp_alerts:
          - exp_labels: {job: hitl, severity: ticket}
            exp_annotations:
              summary: Requests have expired before any reviewer was told of them.
              runbook: docs/guides/runbook.md#a-card-is-late
