# promtool test rules alerts.test.yml
# Each route is named for what it shows.
rule_files: [alerts.yml]
evaluation_interval: 15s

tests:
  - name: more than ten dead letters a minute, over all instances
    interval: 1m
    input_series:
      - { series: 'nixie_records_total{instance="a", route="ten", owner="o", outcome="dead_lettered"}', values: 0+10x9 }
      - { series: 'nixie_records_total{instance="a", route="eleven", owner="o", outcome="dead_lettered"}', values: 0+5x9 }
      - { series: 'nixie_records_total{instance="b", route="eleven", owner="o", outcome="dead_lettered"}', values: 0+6x9 }
      - { series: 'nixie_records_total{instance="a", route="retries", owner="o", outcome="retried"}', values: 0+99x9 }
    alert_rule_test:
      - eval_time: 5m
        alertname: NixieDeadLetterRate
        exp_alerts:
          - exp_labels: { route: eleven, owner: o, severity: critical }
            exp_annotations:
              summary: eleven wrote 11 dead letters in a minute
              runbook_url: docs/runbook.md#nixiedeadletterrate

  - name: a ratio above one in a thousand
    interval: 1m
    input_series:
      - { series: 'nixie_records_total{route="at", owner="o", topic="t", outcome="dead_lettered"}', values: 0+1x9 }
      - { series: 'nixie_records_total{route="at", owner="o", topic="t", outcome="processed"}', values: 0+999x9 }
      - { series: 'nixie_records_total{route="above", owner="o", topic="t", outcome="dead_lettered"}', values: 0+2x9 }
      - { series: 'nixie_records_total{route="above", owner="o", topic="t", outcome="processed"}', values: 0+998x9 }
      - { series: 'nixie_records_total{route="above", owner="o", topic="t", outcome="retried"}', values: 0+9000x9 }
      - { series: 'nixie_records_total{route="idle", owner="o", topic="t", outcome="dead_lettered"}', values: 7+0x9 }
    alert_rule_test:
      - eval_time: 8m
        alertname: NixieDeadLetterRatio
        exp_alerts:
          - exp_labels: { route: above, owner: o, topic: t, severity: warning }
            exp_annotations:
              summary: above dead-letters 0.2% of t
              runbook_url: docs/runbook.md#nixiedeadletterratio

  - name: a run of poison records, also when it has just ended
    interval: 1m
    input_series:
      - { series: 'nixie_consecutive_parked{route="r", owner="o", topic="t", partition="0"}', values: 9 9 9 9 }
      - { series: 'nixie_consecutive_parked_peak{route="r", owner="o", topic="t", partition="1"}', values: 0 10 0 0 }
    alert_rule_test:
      - eval_time: 3m
        alertname: NixiePoisonRun
        exp_alerts:
          - exp_labels: { route: r, owner: o, topic: t, partition: "1", severity: critical }
            exp_annotations:
              summary: r parked 10 records in a row from t:1; check for a schema change
              runbook_url: docs/runbook.md#nixiepoisonrun

  - name: one quarantine before the first scrape counts, and an old one after a gap in scrapes does not
    interval: 1m
    input_series:
      - { series: 'nixie_uptime_seconds{instance="a"}', values: _ _ 20+60x30 }
      - { series: 'nixie_records_total{instance="a", route="new", owner="o", topic="t", outcome="quarantined"}', values: _ _ 1+0x30 }
      - { series: 'nixie_uptime_seconds{instance="b"}', values: 9000 stale _ 9180+60x30 }
      - { series: 'nixie_records_total{instance="b", route="old", owner="o", topic="t", outcome="quarantined"}', values: 5 stale _ 5+0x30 }
    alert_rule_test:
      - eval_time: 5m
        alertname: NixieQuarantine
        exp_alerts:
          - exp_labels: { route: new, owner: o, topic: t, severity: warning }
            exp_annotations:
              summary: new has quarantined records of t
              runbook_url: docs/runbook.md#nixiequarantine
      - eval_time: 20m
        alertname: NixieQuarantine
        exp_alerts: []

  - name: parked defects
    interval: 1m
    input_series:
      - { series: 'nixie_records_total{route="parks", owner="o", class="defect", outcome="dead_lettered"}', values: 0 0 1 1 }
      - { series: 'nixie_records_total{route="retries", owner="o", class="defect", outcome="retried"}', values: 0 0 1 1 }
      - { series: 'nixie_records_total{route="rejects", owner="o", class="rejected", outcome="dead_lettered"}', values: 0 0 1 1 }
    alert_rule_test:
      - eval_time: 3m
        alertname: NixieParkedDefects
        exp_alerts:
          - exp_labels: { route: parks, owner: o, severity: warning }
            exp_annotations:
              summary: parks has parked records for a trap or an unclassified error
              runbook_url: docs/runbook.md#nixieparkeddefects

  - name: sources that nobody reads
    interval: 1m
    input_series:
      - { series: 'nixie_missing_sources{route="deleted", owner="o"}', values: 1+0x5 }
      - { series: 'nixie_missing_sources{route="whole", owner="o"}', values: 0+0x5 }
      - { series: 'nixie_unowned_partitions{route="lasting", owner="o"}', values: 3+0x5 }
      - { series: 'nixie_unowned_partitions{route="brief", owner="o"}', values: 0+0x4 3 }
    alert_rule_test:
      - eval_time: 5m
        alertname: NixieSourceMissing
        exp_alerts:
          - exp_labels: { route: deleted, owner: o, severity: critical }
            exp_annotations:
              summary: A source of deleted does not exist, or may not be read
              runbook_url: docs/runbook.md#nixiesourcemissing
      - eval_time: 5m
        alertname: NixiePartitionUnowned
        exp_alerts:
          - exp_labels: { route: lasting, owner: o, severity: critical }
            exp_annotations:
              summary: No instance reads 3 of the partitions of lasting
              runbook_url: docs/runbook.md#nixiepartitionunowned

  - name: trouble that lasts
    interval: 1m
    input_series:
      - { series: 'nixie_blocked_partitions{route="lasting", owner="o"}', values: 2+0x20 }
      - { series: 'nixie_blocked_partitions{route="brief", owner="o"}', values: 0+0x15 1+0x4 }
      - { series: 'nixie_route_held{route="lasting", owner="o", reason="breaker"}', values: 1+0x20 }
      - { series: 'nixie_route_held{route="brief", owner="o", reason="breaker"}', values: 0+0x14 1+0x5 }
      - { series: 'nixie_stuck_offset{route="lasting", owner="o", topic="t", partition="0", reason="fails_in_place"}', values: 12345678+0x20 }
      - { series: 'nixie_stuck_offset{route="lasting", owner="o", topic="t", partition="1", reason="write_fails"}', values: 3+0x20 }
      - { series: 'nixie_stuck_offset{route="moving", owner="o", topic="t", partition="0", reason="fills_max_pending"}', values: 3+9x20 }
    alert_rule_test:
      - eval_time: 16m
        alertname: NixiePartitionBlocked
        exp_alerts:
          - exp_labels: { route: lasting, owner: o, severity: critical }
            exp_annotations:
              summary: lasting waits for Kafka, which blocks 2 of its partitions
              runbook_url: docs/runbook.md#nixiepartitionblocked
      - eval_time: 16m
        alertname: NixieRouteHeld
        exp_alerts:
          - exp_labels: { route: lasting, owner: o, reason: breaker, severity: critical }
            exp_annotations:
              summary: "lasting is held: breaker"
              runbook_url: docs/runbook.md#nixierouteheld
      - eval_time: 16m
        alertname: NixieRecordStuck
        exp_alerts:
          - exp_labels: { route: lasting, owner: o, topic: t, partition: "0", severity: warning }
            exp_annotations:
              summary: lasting keeps failing on t:0:12345678
              runbook_url: docs/runbook.md#nixierecordstuck

  - name: a record that has failed for over 15 minutes, with the waiting records of all instances
    interval: 1m
    input_series:
      - { series: 'nixie_oldest_failure_age_seconds{instance="a", route="old", owner="o"}', values: 0+60x17 0+0x2 }
      - { series: 'nixie_oldest_failure_age_seconds{instance="b", route="old", owner="o"}', values: 5+0x20 }
      - { series: 'nixie_waiting_records{instance="a", route="old", owner="o"}', values: 1200000+0x17 0+0x2 }
      - { series: 'nixie_waiting_records{instance="b", route="old", owner="o"}', values: 34+0x20 }
      - { series: 'nixie_oldest_failure_age_seconds{instance="a", route="recent", owner="o"}', values: 600+0x20 }
      - { series: 'nixie_oldest_failure_age_seconds{instance="b", route="recent", owner="o"}', values: 600+0x20 }
      - { series: 'nixie_waiting_records{instance="a", route="recent", owner="o"}', values: 9000+0x20 }
    alert_rule_test:
      - { eval_time: 15m, alertname: NixieWaitingTooLong, exp_alerts: [] }
      - eval_time: 16m
        alertname: NixieWaitingTooLong
        exp_alerts:
          - exp_labels: { route: old, owner: o, severity: warning }
            exp_annotations:
              summary: "A record of old has been failing for over 15 minutes; waiting records: 1200034"
              runbook_url: docs/runbook.md#nixiewaitingtoolong
      - { eval_time: 18m, alertname: NixieWaitingTooLong, exp_alerts: [] }

  - name: over a million waiting records on one instance warn, and its limit pages
    interval: 1m
    input_series:
      - { series: 'nixie_waiting_records{instance="a", route="full", owner="o"}', values: 5000000+0x5 }
      - { series: 'nixie_route_held{instance="a", route="full", owner="o", reason="too_many_waiting"}', values: 1+0x5 }
      - { series: 'nixie_waiting_records{instance="a", route="spread", owner="o"}', values: 1000000+0x5 }
      - { series: 'nixie_waiting_records{instance="b", route="spread", owner="o"}', values: 1000000+0x5 }
    alert_rule_test:
      - eval_time: 3m
        alertname: NixieTooManyWaiting
        exp_alerts:
          - exp_labels: { route: full, owner: o, severity: warning }
            exp_annotations:
              summary: 5000000 records of full wait on one instance, which can keep 5 million
              runbook_url: docs/runbook.md#nixietoomanywaiting
      - eval_time: 3m
        alertname: NixieRouteHeld
        exp_alerts:
          - exp_labels: { route: full, owner: o, reason: too_many_waiting, severity: critical }
            exp_annotations:
              summary: "full is held: too_many_waiting"
              runbook_url: docs/runbook.md#nixierouteheld

  - name: a broken deploy pages once, and hides no outage of another route
    interval: 1m
    input_series:
      - { series: 'nixie_route_held{route="deploy", owner="o", reason="broken_deploy"}', values: 1+0x5 }
      - { series: 'nixie_route_held{route="deploy", owner="o", reason="breaker"}', values: 1+0x5 }
      - { series: 'nixie_route_held{route="outage", owner="o", reason="broken_deploy"}', values: 0+0x5 }
      - { series: 'nixie_route_held{route="outage", owner="o", reason="breaker"}', values: 1+0x5 }
      - { series: 'nixie_route_held{route="brief", owner="o", reason="broken_deploy"}', values: 0 0 0 1 0 }
    alert_rule_test:
      - eval_time: 3m30s
        alertname: NixieBrokenDeploy
        exp_alerts:
          - exp_labels: { route: deploy, owner: o, severity: critical }
            exp_annotations:
              summary: Most records of deploy fail as after a broken deploy, and will become dead letters
              runbook_url: docs/runbook.md#nixiebrokendeploy
      - eval_time: 3m30s
        alertname: NixieRouteHeld
        exp_alerts:
          - exp_labels: { route: outage, owner: o, reason: breaker, severity: critical }
            exp_annotations:
              summary: "outage is held: breaker"
              runbook_url: docs/runbook.md#nixierouteheld

  - name: a pause pages nobody, until it seems forgotten
    interval: 1m
    input_series:
      - { series: 'nixie_route_held{route="r", owner="o", reason="paused"}', values: 1+0x40 }
    alert_rule_test:
      - { eval_time: 20m, alertname: NixieRouteHeld, exp_alerts: [] }
      - { eval_time: 20m, alertname: NixieRoutePaused, exp_alerts: [] }
      - eval_time: 31m
        alertname: NixieRoutePaused
        exp_alerts:
          - exp_labels: { route: r, owner: o, severity: warning }
            exp_annotations:
              summary: r is still paused
              runbook_url: docs/runbook.md#nixieroutepaused

  - name: a release that was rolled back, and not one that was swapped in
    interval: 1m
    input_series:
      - { series: 'nixie_plugin_swaps_total{route="r", owner="o", result="rolled_back"}', values: 0 0 1+0x30 }
      - { series: 'nixie_plugin_swaps_total{route="r", owner="o", result="swapped"}', values: 0+1x32 }
    alert_rule_test:
      - eval_time: 3m
        alertname: NixiePluginNotTaken
        exp_alerts:
          - exp_labels: { route: r, owner: o, result: rolled_back, severity: warning }
            exp_annotations:
              summary: "r runs an older plugin than was meant: rolled_back"
              runbook_url: docs/runbook.md#nixiepluginnottaken
      - { eval_time: 20m, alertname: NixiePluginNotTaken, exp_alerts: [] }

  - name: lag that grows, and not lag that is large
    interval: 1m
    input_series:
      - { series: 'nixie_lag_records{route="grows", owner="o", topic="t"}', values: 0+50x30 }
      - { series: 'nixie_lag_records{route="level", owner="o", topic="t"}', values: 90000+0x30 }
      - { series: 'nixie_lag_records{route="burst", owner="o", topic="t"}', values: 0+0x9 90000-1000x20 }
      - { series: 'nixie_lag_records{route="tiny", owner="o", topic="t"}', values: 0+1x30 }
    alert_rule_test:
      - eval_time: 25m
        alertname: NixieLagGrowing
        exp_alerts:
          - exp_labels: { route: grows, owner: o, topic: t, severity: warning }
            exp_annotations:
              summary: The lag of grows on t keeps growing
              runbook_url: docs/runbook.md#nixielaggrowing

  - name: a route that no instance reports, and not one that has moved to another
    interval: 1m
    input_series:
      - { series: 'nixie_blocked_partitions{instance="a", route="gone", owner="o"}', values: 0 0 stale }
      - { series: 'nixie_blocked_partitions{instance="a", route="moved", owner="o"}', values: 0 0 stale }
      - { series: 'nixie_blocked_partitions{instance="b", route="moved", owner="p"}', values: _ _ _ 0+0x9 }
    alert_rule_test:
      - eval_time: 8m
        alertname: NixieRouteGone
        exp_alerts:
          - exp_labels: { route: gone, owner: o, severity: critical }
            exp_annotations:
              summary: No instance reports gone
              runbook_url: docs/runbook.md#nixieroutegone

  - name: a backlog that grows, and not one that is large or had one burst
    interval: 1m
    input_series:
      - { series: 'nixie_open_letters{route="grows", owner="o", topic="t"}', values: 0+1x200 }
      - { series: 'nixie_open_letters{route="level", owner="o", topic="t"}', values: 9000+0x200 }
      - { series: 'nixie_open_letters{route="burst", owner="o", topic="t"}', values: 0+0x150 9000+0x49 }
    alert_rule_test:
      - eval_time: 190m
        alertname: NixieBacklogGrowing
        exp_alerts:
          - exp_labels: { route: grows, owner: o, topic: t, severity: warning }
            exp_annotations:
              summary: The open dead letters of grows on t keep growing
              runbook_url: docs/runbook.md#nixiebackloggrowing

  - name: an open dead letter with less than three days left
    interval: 1m
    input_series:
      - { series: 'nixie_oldest_letter_expiry_seconds{route="soon", owner="o", topic="t"}', values: 259199+0x2 }
      - { series: 'nixie_oldest_letter_expiry_seconds{route="later", owner="o", topic="t"}', values: 259200+0x2 }
    alert_rule_test:
      - eval_time: 1m
        alertname: NixieEvidenceExpiring
        exp_alerts:
          - exp_labels: { route: soon, owner: o, topic: t, severity: critical }
            exp_annotations:
              summary: An open dead letter of soon on t expires within three days
              runbook_url: docs/runbook.md#nixieevidenceexpiring

  - name: redrives of which over a tenth come back, if there are ten at least
    interval: 1m
    input_series:
      - { series: 'nixie_redriven_records_total{route="failing", owner="o", outcome="processed"}', values: 0+0x60 80 }
      - { series: 'nixie_redriven_records_total{route="failing", owner="o", outcome="dead_lettered"}', values: 0+0x60 20 }
      - { series: 'nixie_redriven_records_total{route="fine", owner="o", outcome="processed"}', values: 0+0x60 95 }
      - { series: 'nixie_redriven_records_total{route="fine", owner="o", outcome="quarantined"}', values: 0+0x60 5 }
      - { series: 'nixie_redriven_records_total{route="few", owner="o", outcome="processed"}', values: 0+0x61 }
      - { series: 'nixie_redriven_records_total{route="few", owner="o", outcome="dead_lettered"}', values: 0+0x60 2 }
    alert_rule_test:
      - eval_time: 61m
        alertname: NixieRedrivesFailing
        exp_alerts:
          - exp_labels: { route: failing, owner: o, severity: warning }
            exp_annotations:
              summary: Over a tenth of the redriven records of failing were parked again
              runbook_url: docs/runbook.md#nixieredrivesfailing
