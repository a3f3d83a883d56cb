# Alerts for nixie. Each has the route's `owner` as a label, for Alertmanager to route by.
# They need a scrape at least every 30 s. See docs/monitoring.md.
groups:
  - name: nixie
    interval: 15s
    rules:
      # An exact count. increase() would estimate, and would miss what a new process did before its first scrape.
      - record: nixie:records:last_minute
        expr: |
          sum by (route, owner, topic, outcome, class) (
            (nixie_records_total and on (job, instance) nixie_uptime_seconds < 60)
            or (nixie_records_total - nixie_records_total offset 1m >= 0)
          )

      - record: nixie:dead_letters:last_minute
        expr: sum by (route, owner) (nixie:records:last_minute{outcome="dead_lettered"})

      - record: nixie:dead_letter_ratio:5m
        expr: |
          sum by (route, owner, topic) (sum_over_time(nixie:records:last_minute{outcome="dead_lettered"}[5m]))
          / (sum by (route, owner, topic) (sum_over_time(nixie:records:last_minute{outcome!="retried"}[5m])) > 0)

      - record: nixie:lag_records:sum
        expr: sum by (route, owner, topic) (nixie_lag_records)

      - alert: NixieDeadLetterRate
        expr: max_over_time(nixie:dead_letters:last_minute[5m]) > 10
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.route }} wrote {{ $value }} dead letters in a minute"
          runbook_url: docs/runbook.md#nixiedeadletterrate

      - alert: NixieDeadLetterRatio
        expr: nixie:dead_letter_ratio:5m > 0.001
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.route }} dead-letters {{ $value | humanizePercentage }} of {{ $labels.topic }}"
          runbook_url: docs/runbook.md#nixiedeadletterratio

      - alert: NixiePoisonRun
        expr: |
          max by (route, owner, topic, partition) (
            nixie_consecutive_parked >= 10 or max_over_time(nixie_consecutive_parked_peak[5m]) >= 10
          )
        labels:
          severity: critical
        annotations:
          summary: >-
            {{ $labels.route }} parked {{ $value }} records in a row from {{ $labels.topic }}:{{ $labels.partition }};
            check for a schema change
          runbook_url: docs/runbook.md#nixiepoisonrun

      - alert: NixieQuarantine
        expr: sum by (route, owner, topic) (max_over_time(nixie:records:last_minute{outcome="quarantined"}[15m])) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.route }} has quarantined records of {{ $labels.topic }}"
          runbook_url: docs/runbook.md#nixiequarantine

      - alert: NixieParkedDefects
        expr: |
          sum by (route, owner) (
            max_over_time(nixie:records:last_minute{class="defect", outcome=~"dead_lettered|quarantined|diverted"}[15m])
          ) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.route }} has parked records for a trap or an unclassified error"
          runbook_url: docs/runbook.md#nixieparkeddefects

      - alert: NixiePartitionBlocked
        expr: sum by (route, owner) (nixie_blocked_partitions) > 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.route }} waits for Kafka, which blocks {{ $value }} of its partitions"
          runbook_url: docs/runbook.md#nixiepartitionblocked

      - alert: NixieSourceMissing
        expr: max by (route, owner) (nixie_missing_sources) > 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "A source of {{ $labels.route }} does not exist, or may not be read"
          runbook_url: docs/runbook.md#nixiesourcemissing

      - alert: NixiePartitionUnowned
        expr: max by (route, owner) (nixie_unowned_partitions) > 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "No instance reads {{ $value }} of the partitions of {{ $labels.route }}"
          runbook_url: docs/runbook.md#nixiepartitionunowned

      - alert: NixieRecordStuck
        expr: |
          max by (route, owner, topic, partition) (
            nixie_stuck_offset{reason!="write_fails"} == nixie_stuck_offset offset 15m
          )
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.route }} keeps failing on
            {{ $labels.topic }}:{{ $labels.partition }}:{{ $value | printf "%.0f" }}
          runbook_url: docs/runbook.md#nixierecordstuck

      # Its value is the number of records that wait.
      - alert: NixieWaitingTooLong
        expr: |
          sum by (route, owner) (nixie_waiting_records)
          and max by (route, owner) (nixie_oldest_failure_age_seconds) > 15 * 60
        labels:
          severity: warning
        annotations:
          summary: >-
            A record of {{ $labels.route }} has been failing for over 15 minutes;
            waiting records: {{ $value | printf "%.0f" }}
          runbook_url: docs/runbook.md#nixiewaitingtoolong

      # The limit is for each instance. NixieRouteHeld fires when one reaches it.
      - alert: NixieTooManyWaiting
        expr: max by (route, owner) (nixie_waiting_records) > 1000000
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $value | printf "%.0f" }} records of {{ $labels.route }} wait on one instance, which can keep 5 million
          runbook_url: docs/runbook.md#nixietoomanywaiting

      # It fires sooner than NixieRouteHeld, because this hold ends by itself, in dead letters.
      - alert: NixieBrokenDeploy
        expr: max by (route, owner) (nixie_route_held{reason="broken_deploy"}) > 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "Most records of {{ $labels.route }} fail as after a broken deploy, and will become dead letters"
          runbook_url: docs/runbook.md#nixiebrokendeploy

      # A broken deploy opens the breaker too, and must not page twice.
      - alert: NixieRouteHeld
        expr: |
          max by (route, owner, reason) (
            nixie_route_held{reason!~"paused|broken_deploy|breaker"}
            or (nixie_route_held{reason="breaker"} unless ignoring (reason) nixie_route_held{reason="broken_deploy"} > 0)
          ) > 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.route }} is held: {{ $labels.reason }}"
          runbook_url: docs/runbook.md#nixierouteheld

      - alert: NixieRoutePaused
        expr: max by (route, owner) (nixie_route_held{reason="paused"}) > 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.route }} is still paused"
          runbook_url: docs/runbook.md#nixieroutepaused

      - alert: NixiePluginNotTaken
        expr: sum by (route, owner, result) (increase(nixie_plugin_swaps_total{result!="swapped"}[15m])) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.route }} runs an older plugin than was meant: {{ $labels.result }}"
          runbook_url: docs/runbook.md#nixiepluginnottaken

      # Its recent low is above its earlier high, which a burst that is worked off never gives.
      - alert: NixieLagGrowing
        expr: |
          min_over_time(nixie:lag_records:sum[5m]) > 100
          and min_over_time(nixie:lag_records:sum[5m]) > max_over_time(nixie:lag_records:sum[5m] offset 10m)
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "The lag of {{ $labels.route }} on {{ $labels.topic }} keeps growing"
          runbook_url: docs/runbook.md#nixielaggrowing

      - alert: NixieBacklogGrowing
        expr: |
          max by (route, owner, topic) (nixie_open_letters)
          - max by (route, owner, topic) (nixie_open_letters offset 1h) > 10
        for: 2h
        labels:
          severity: warning
        annotations:
          summary: "The open dead letters of {{ $labels.route }} on {{ $labels.topic }} keep growing"
          runbook_url: docs/runbook.md#nixiebackloggrowing

      - alert: NixieEvidenceExpiring
        expr: min by (route, owner, topic) (nixie_oldest_letter_expiry_seconds) < 3 * 86400
        labels:
          severity: critical
        annotations:
          summary: "An open dead letter of {{ $labels.route }} on {{ $labels.topic }} expires within three days"
          runbook_url: docs/runbook.md#nixieevidenceexpiring

      - alert: NixieRedrivesFailing
        expr: |
          sum by (route, owner) (increase(nixie_redriven_records_total{outcome=~"processed|skipped"}[1h]))
          / (sum by (route, owner) (increase(nixie_redriven_records_total[1h])) >= 10) < 0.9
        labels:
          severity: warning
        annotations:
          summary: "Over a tenth of the redriven records of {{ $labels.route }} were parked again"
          runbook_url: docs/runbook.md#nixieredrivesfailing

      # Every other alert needs a running nixie.
      - alert: NixieRouteGone
        expr: |
          group by (route, owner) (last_over_time(nixie_blocked_partitions[1h]))
          unless on (route) nixie_blocked_partitions
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "No instance reports {{ $labels.route }}"
          runbook_url: docs/runbook.md#nixieroutegone
