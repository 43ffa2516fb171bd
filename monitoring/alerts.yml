# Prometheus rules for hitl. See docs/guides/monitoring.md.
#
# Every web process gives the same figures, so these take the `max` over a job's targets.
# `runbook` is a path in hitl's repository.
groups:
  - name: hitl
    rules:
      - record: hitl:calls_judged:increase6h
        expr: sum by (job, tool) (max by (job, tool, verdict) (increase(hitl_calls_judged_total[6h])))

      - record: hitl:calls_stopped:increase6h
        expr: >-
          sum by (job, tool) (max by (job, tool, verdict) (
            increase(hitl_calls_judged_total{verdict=~"ask|deny"}[6h])
          ))

      - record: hitl:approval_outcomes:increase6h
        expr: >-
          sum by (job, outcome) (max by (job, tool, outcome) (
            increase(hitl_approval_outcomes_total{outcome!="covered"}[6h])
          ))

      - alert: HitlNotScraped
        expr: max by (job) (up{job=~"hitl.*"}) == 0 or absent(up{job=~"hitl.*"})
        for: 2m
        labels: {severity: page}
        annotations:
          summary: No hitl web process gives metrics. It or PostgreSQL is down, or the token is refused.
          runbook: docs/guides/runbook.md#a-service-is-down

      - alert: HitlSweepStopped
        expr: min by (job) (hitl_last_sweep_age_seconds) > 120
        for: 1m
        labels: {severity: page}
        annotations:
          summary: hitl beat has not swept for {{ $value | humanizeDuration }}, so no timer fires.
          runbook: docs/guides/runbook.md#a-service-is-down

      - alert: HitlRecoveryNeeded
        expr: max by (job) (hitl_recovery_needed) > 0
        for: 1m
        labels: {severity: page}
        annotations:
          summary: The database was restored or failed over. Calls are held until `hitl recover`.
          runbook: docs/guides/runbook.md#the-database-was-restored-or-failed-over

      - alert: HitlQueueStalled
        expr: >-
          max by (job, queue) (hitl_queue_oldest_age_seconds{queue="control"}) > 60
          or max by (job, queue) (hitl_queue_oldest_age_seconds) > 300
        for: 2m
        labels: {severity: page}
        annotations:
          summary: Work on the {{ $labels.queue }} queue has waited {{ $value | humanizeDuration }}.
          runbook: docs/guides/runbook.md#a-queue-is-behind

      - alert: HitlCardsLate
        expr: max by (job) (hitl_cards_late) > 0
        for: 3m
        labels: {severity: page}
        annotations:
          summary: "Requests that reviewers have not been told of: {{ $value }}."
          runbook: docs/guides/runbook.md#a-card-is-late

      - alert: HitlExpiredUnposted
        expr: >-
          sum by (job) (max by (job, tool) (increase(hitl_approvals_expired_unposted_total[1h]))) > 0
        labels: {severity: ticket}
        annotations:
          summary: Requests have expired before any reviewer was told of them.
          runbook: docs/guides/runbook.md#a-card-is-late

      - alert: HitlJobsFailed
        expr: max by (job, queue) (hitl_failed_jobs) > 0
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "Jobs given up on the {{ $labels.queue }} queue: {{ $value }}."
          runbook: docs/guides/runbook.md#a-job-keeps-failing

      - alert: HitlOutcomeUnknown
        expr: max by (job) (hitl_unknown_outcomes_open) > 0
        for: 30m
        labels: {severity: ticket}
        annotations:
          summary: "Calls that may or may not have happened: {{ $value }}."
          runbook: docs/guides/runbook.md#a-calls-outcome-is-unknown

      - alert: HitlWorkflowsFailing
        expr: >-
          max by (job) (increase(hitl_workflow_outcomes_total{outcome="failed"}[30m]))
          / sum by (job) (max by (job, outcome) (increase(hitl_workflow_outcomes_total[30m]))) > 0.2
          and max by (job) (increase(hitl_workflow_outcomes_total{outcome="failed"}[30m])) >= 5
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $value | humanizePercentage }} of workflows fail."
          runbook: docs/guides/runbook.md#workflows-fail

      - alert: HitlGateSilent
        # At last week's rate, the last six hours' calls would have been stopped ten times or more.
        expr: >-
          hitl:calls_stopped:increase6h == 0
          and hitl:calls_judged:increase6h
            * sum_over_time(hitl:calls_stopped:increase6h[7d] offset 6h)
            / sum_over_time(hitl:calls_judged:increase6h[7d] offset 6h) >= 10
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: The gate has stopped no call of {{ $labels.tool }} for six hours, as it used to.
          runbook: docs/guides/runbook.md#the-gate-has-gone-quiet

      - alert: HitlApprovalsExpiring
        expr: >-
          sum by (job) (hitl:approval_outcomes:increase6h{outcome="expired"})
          / sum by (job) (hitl:approval_outcomes:increase6h) > 0.25
          and sum by (job) (hitl:approval_outcomes:increase6h{outcome="expired"}) >= 5
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $value | humanizePercentage }} of approvals expire unanswered."
          runbook: docs/guides/runbook.md#approvals-expire-or-are-asked-again

      - alert: HitlAgentInsists
        expr: >-
          sum by (job, tool) (max by (job, tool, kind) (
            increase(hitl_repeat_requests_total{kind=~"after_rejection|blocked"}[1h])
          )) >= 10
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: Agents keep asking for {{ $labels.tool }} after a rejection.
          runbook: docs/guides/runbook.md#approvals-expire-or-are-asked-again

      - alert: HitlAuditUnsealed
        expr: min by (job) (hitl_oldest_unsealed_event_age_seconds) > 900
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: An audit event has gone unsealed for {{ $value | humanizeDuration }}.
          runbook: docs/guides/runbook.md#seals-or-metrics-are-behind

      - alert: HitlMetricsBehind
        expr: >-
          min by (job) (hitl_oldest_uncounted_event_age_seconds) > 600
          unless min by (job) (hitl_last_sweep_age_seconds) > 120
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: The totals are {{ $value | humanizeDuration }} behind the audit trail.
          runbook: docs/guides/runbook.md#seals-or-metrics-are-behind
