groups:
  - name: driftgate
    rules:
      - alert: DriftgateUnreachable
        expr: absent(time() - max(driftgate_canary_success_timestamp_seconds) < 120)
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: No canary has reached driftgate's webhook, or no sidecar leads
          description: Writes may be passing unrecorded, and ApplicationSets with overrides may be blocked. Run `driftgate doctor`.
      - alert: DriftgateFailingOpen
        expr: sum(rate(apiserver_admission_webhook_fail_open_count{name=~".*[.]driftgate[.]io"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The API server keeps admitting writes that driftgate did not answer
          description: Look for a replica that is slow or cut off, and at `driftgate history` for gaps.
      - alert: DriftgateLedgerFailing
        expr: sum(rate(driftgate_ledger_errors_total[2m])) > 0
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: driftgate cannot write to its ledger
          description: Entries queue in memory until the queue is full. Check the database and its disk.
      - alert: DriftgateEntriesDropped
        expr: sum(increase(driftgate_ledger_dropped_total[15m])) > 0
        labels: {severity: critical}
        annotations:
          summary: driftgate has dropped ledger entries
          description: A gap stands for them. Check the database, and consider a larger ledger.queue.
      - alert: DriftgateSettlingBehind
        expr: max(driftgate_settle_pending) > 1000
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: driftgate settles writes more slowly than they come
          description: Refresh signals and Events are late. Consider a higher settle.rate.
      - alert: DriftgateWatchFailing
        expr: sum by (kind) (rate(driftgate_watch_errors_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: driftgate cannot watch {{ $labels.kind }} objects
          description: It decides on what it last saw. `driftgate doctor` names a missing permission.
      - alert: DriftgateSlow
        expr: histogram_quantile(0.99, sum by (le) (rate(driftgate_review_duration_seconds_bucket[5m]))) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: driftgate is delaying writes to the cluster
          description: One answer in a hundred takes over 100 ms. Check the webhook container's CPU.
      - alert: DriftgateSettingsRefused
        expr: max(driftgate_config_reload_failing) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: driftgate cannot use its config file
          description: The last good settings hold, which a restart would lose. `driftgate doctor` names the mistake.
      - alert: DriftgateCertificateUnusable
        expr: max(driftgate_certificate_reload_failing) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: driftgate cannot load its certificate
          description: It serves the last good one, which a restart would lose. The webhook's log has the reason.
      - alert: DriftgateCertificateExpiring
        expr: min(driftgate_certificate_expiry_timestamp_seconds) - time() < 14 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: driftgate's certificate expires within two weeks
          description: Run `driftgate doctor`.
      - alert: DriftgateOpenDrift
        expr: max by (project) (driftgate_open_drift) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: Live objects have departed from git for an hour
          description: "`driftgate drift --project {{ $labels.project }}` lists them. Commit them, or revert them."
      - alert: DriftgateDeletionHeld
        expr: max(driftgate_held_deletions) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: driftgate holds a mass deletion
          description: "`driftgate deletions` lists it. Mend git or the generator, or approve it."
      - alert: DriftgateTooMuchDrift
        expr: max(driftgate_known_drift_incomplete) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: There is more open drift than driftgate's webhook can hold
          description: Fields that were edited before may be unguarded. `driftgate drift --would-deny` shows who writes.
      - alert: DriftgateSinkFailing
        expr: max by (sink) (driftgate_notify_failing) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A sink does not take driftgate's notifications
          description: They wait in the ledger. Run `driftgate notify --test`.
