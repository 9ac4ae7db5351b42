# Each alert has a section in docs/runbook.md, and a case in alerts.test.yml.
# The label `pair` comes from the scrape: see prometheus.pair.yml.
groups:
  - name: somstream-daemon
    rules:
      - alert: SomstreamDown
        expr: up{job="somstream"} == 0 or absent(up{job="somstream"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "somstream {{ $labels.instance }} does not answer scrapes."
          runbook: docs/runbook.md#somstreamdown

      - alert: SomstreamNotReady
        # Over a window, since a very slow disk lets it be ready for a moment after each commit.
        expr: min_over_time(somstream_ready[90s]) == 0 unless min_over_time(somstream_standby[90s]) == 1
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "somstream {{ $labels.instance }} is running but serves no requests."
          runbook: docs/runbook.md#somstreamnotready

      - alert: SomstreamNoActiveDaemon
        expr: count without (instance) (up{job="somstream", pair!=""}) unless on (job, pair) somstream_ready == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No daemon of {{ $labels.pair }} serves requests."
          runbook: docs/runbook.md#somstreamnoactivedaemon

      # It waits out the 10 minutes that a start may take.
      - alert: SomstreamNoStandby
        expr: count without (instance) (somstream_ready{pair!=""} == 1) unless on (job, pair) somstream_standby == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "No daemon of {{ $labels.pair }} could take over from the active one."
          runbook: docs/runbook.md#somstreamnostandby

      # Over a window, since a restart forgets the count, and may come before anyone has been told.
      - alert: SomstreamCommitsLost
        expr: max_over_time(somstream_lost_commits[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "The database of {{ $labels.instance }} has lost at least {{ $value }} acknowledged commits."
          runbook: docs/runbook.md#somstreamcommitslost

      - alert: SomstreamHung
        expr: somstream_healthy == 0
        labels: {severity: critical}
        annotations:
          summary: "A commit or the main thread of {{ $labels.instance }} has hung for 2 minutes."
          runbook: docs/runbook.md#somstreamhung

      - alert: SomstreamRestarting
        expr: changes(process_start_time_seconds{job="somstream"}[30m]) > 2
        labels: {severity: warning}
        annotations:
          summary: "somstream {{ $labels.instance }} has restarted {{ $value }} times in 30 minutes."
          runbook: docs/runbook.md#somstreamrestarting

      # It stays until a commit succeeds, since failures also cease when the senders give up.
      # A standby commits nothing, and the commit that it had under way when it was replaced has to fail.
      - alert: SomstreamStorageFailing
        expr: >-
          (
            increase(somstream_commits_total{status="failed"}[10m]) > 0
            or increase(somstream_snapshots_total{status="failed"}[10m]) > 0
            or max without (alertname, alertstate, severity) (ALERTS{alertname="SomstreamStorageFailing"})
              and on (job, instance) up{job="somstream"}
              unless on (job, instance) increase(somstream_commits_total{status="ok"}[10m]) > 0
          )
          unless on (job, instance) somstream_standby == 1
        labels: {severity: critical}
        annotations:
          summary: "somstream {{ $labels.instance }} cannot write its state."
          runbook: docs/runbook.md#somstreamstoragefailing

      - alert: SomstreamDiskFilling
        expr: >-
          somstream_disk_free_bytes / somstream_disk_size_bytes < 0.05
          or somstream_disk_free_bytes < 2 * somstream_state_bytes
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The disk that holds the state of {{ $labels.instance }} is nearly full."
          runbook: docs/runbook.md#somstreamdiskfilling

      - alert: SomstreamModelMemoryLow
        expr: somstream_model_memory_reserved_bytes / somstream_model_memory_limit_bytes > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The models of {{ $labels.instance }} have reserved {{ $value | humanizePercentage }} of their memory."
          runbook: docs/runbook.md#somstreammodelmemorylow

      - alert: SomstreamOverloaded
        expr: >-
          sum without (op, status) (rate(somstream_requests_total{status="busy"}[2m])) > 0
          or somstream_queued_bytes / somstream_queue_limit_bytes > 0.8
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Samples reach {{ $labels.instance }} faster than it learns them."
          runbook: docs/runbook.md#somstreamoverloaded

      - alert: SomstreamSlowAnswers
        expr: >-
          histogram_quantile(0.99,
            rate(somstream_request_duration_seconds_bucket{op=~"encode|classify"}[5m])) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "1% of {{ $labels.op }} requests to {{ $labels.instance }} take over {{ $value | humanizeDuration }}."
          runbook: docs/runbook.md#somstreamslowanswers

      # The status unavailable means that the client left before its request's turn, which is no fault.
      # Nor is it one that a standby refuses those who look for the active daemon.
      - alert: SomstreamRequestsFailing
        expr: >-
          sum without (status) (rate(somstream_requests_total{status!~"ok|busy|unavailable"}[5m]))
          / sum without (status) (rate(somstream_requests_total{status!="unavailable"}[5m])) > 0.05
          unless on (job, instance) somstream_standby == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of {{ $labels.op }} requests to {{ $labels.instance }} fail."
          runbook: docs/runbook.md#somstreamrequestsfailing

      - alert: SomstreamIngestLosingSamples
        expr: rate(somstream_ingest_errors_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refuses ingested messages, and their senders are not told."
          runbook: docs/runbook.md#somstreamingestlosingsamples

  # An alert must last as long as its fault, so no rule compares with a past that the fault itself fills.
  # What is normal for a model is recorded instead, by rules that read their own last value. That lies in
  # Prometheus's storage, and is found again after a gap of up to 7 days. The order of these rules matters.
  - name: somstream-models
    interval: 1m
    rules:
      # The alerts that fire, and whose end cannot be told just now. Each alert below stays while it is here.
      - record: alert:somstream_held
        expr: |
          max without (alertname, alertstate, severity) (label_replace(
            # The daemon is down or starting.
            ALERTS{alertname=~"Somstream.+", alertstate="firing", model!="", pair=""}
              and on (job, instance) up{job="somstream"}
              unless on (job, instance) (somstream_ready == 1 or somstream_standby == 1)
            # The pair has no active daemon, or a new one. Prometheus may then mark a series as gone from the
            # former just after it has read it from the new one, which hides it until the next scrape.
            or ALERTS{alertname=~"Somstream.+", alertstate="firing", model!="", pair!=""}
              and on (job, pair) up{job="somstream"}
              unless on (job, pair) (somstream_ready and min_over_time(somstream_ready[2m]) == 1)
            # The model is listed, but is not loaded or not measured yet.
            or ALERTS{alertname=~"Somstream.+", alertname!~".+(Damaged|OutOfService)", alertstate="firing"}
              and on (job, instance, model) somstream_model_damaged
              unless on (job, instance, model) somstream_model_info
            # A pinned version has no accuracy while none of the latest samples has a label.
            or ALERTS{alertname="SomstreamAccuracyFell", alertstate="firing"}
              and on (job, instance, model) somstream_model_info
              unless on (job, instance, model) somstream_accuracy_ratio
            # A restart forgot the latest samples that were encoded, and 512 new ones have yet to come.
            or ALERTS{alertname=~"Somstream(NovelSamples|SensorDead|SensorStuck)", alertstate="firing"}
              and on (job, instance, model) (
                somstream_samples_answered_total < 512 and resets(somstream_samples_answered_total[1d]) > 0
                unless increase(somstream_samples_learned_total[1h]) >= 512
              ),
            "alert", "$1", "alertname", "(.+)"))

      # The count of learned samples outlives a restart, so it falls only for a model made anew or restored.
      - record: model:somstream_replaced
        expr: somstream_samples_learned_total < last_over_time(model:somstream_samples_learned:last[7d])
      - record: model:somstream_samples_learned:last
        expr: somstream_samples_learned_total

      - alert: SomstreamModelDamaged
        expr: |
          somstream_model_damaged == 1
          or max without (alert) (alert:somstream_held{alert="SomstreamModelDamaged"})
        labels: {severity: critical}
        annotations:
          summary: "The stored data of {{ $labels.model }} failed its checks."
          runbook: docs/runbook.md#somstreammodeldamaged

      - alert: SomstreamModelOutOfService
        expr: |
          somstream_model_out_of_service == 1
          or max without (alert) (alert:somstream_held{alert="SomstreamModelOutOfService"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.model }} is not loaded, although no damage was found. Do not drop it."
          runbook: docs/runbook.md#somstreammodeloutofservice

      - record: model:somstream_samples:rate5m
        expr: rate(somstream_samples_learned_total[5m]) + rate(somstream_samples_answered_total[5m])
      # Present for a model that is busy most of the time, so that one fed in batches stays quiet.
      - record: model:somstream_mostly_busy
        expr: quantile_over_time(0.5, model:somstream_samples:rate5m[1d]) > 0
      # The same after half a day or more, which counts for a week: a second silence may follow a long one.
      - record: model:somstream_steadily_busy
        expr: model:somstream_mostly_busy and model:somstream_samples:rate5m offset 12h
      # 1 once such a model has been quiet for 15 minutes, and 0 only when a sample comes.
      - record: model:somstream_silent
        expr: |
          0 * (model:somstream_samples:rate5m > 0)
          or 1 + (max_over_time(model:somstream_samples:rate5m[15m]) == 0)
            and model:somstream_samples:rate5m offset 15m
            and (model:somstream_mostly_busy or last_over_time(model:somstream_steadily_busy[7d]))
            and somstream_samples_learned_total
          or last_over_time(model:somstream_silent[7d]) and somstream_samples_learned_total
      - alert: SomstreamModelSilent
        expr: |
          model:somstream_silent == 1
          or max without (alert) (alert:somstream_held{alert="SomstreamModelSilent"})
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} has stopped getting samples."
          runbook: docs/runbook.md#somstreammodelsilent

      # An incident's sign and worst feature may change while it is open, and new labels would page again.
      - alert: SomstreamIncident
        expr: |
          max without (alertname, alertstate, severity) (ALERTS{alertname="SomstreamIncident"})
            and on (job, instance, model, incident) somstream_incident_score
          or on (job, instance, model, incident) max without (sign) (somstream_incident_score)
          or max without (alert) (alert:somstream_held{alert="SomstreamIncident"})
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.feature }} of {{ $labels.model }} is not normal (incident {{ $labels.incident }})."
          runbook: docs/runbook.md#somstreamincident

      # On a fast stream, an incident can open and end between two looks.
      - alert: SomstreamBriefIncident
        expr: |
          max without (how) (somstream_incident_ended{how="passed"} unless somstream_incident_ended offset 5m)
          and on (job, instance, model) increase(somstream_incidents_total[5m]) > 0
          unless on (job, instance, model, incident) last_over_time(ALERTS{alertname="SomstreamIncident"}[10m])
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.feature }} of {{ $labels.model }} was briefly not normal (incident {{ $labels.incident }})."
          runbook: docs/runbook.md#somstreambriefincident

      - alert: SomstreamChangeAbsorbed
        expr: |
          max without (how) (somstream_incident_ended{how="absorbed"})
          and on (job, instance, model) increase(somstream_incidents_absorbed_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.feature }} of {{ $labels.model }} has not recovered, and now counts as normal (incident {{ $labels.incident }})."
          runbook: docs/runbook.md#somstreamchangeabsorbed

      # Where a monitor follows the stream, incidents replace this and the alerts for drift and stuck sensors.
      - alert: SomstreamNovelSamples
        expr: |
          somstream_novel_ratio > 0.2 unless on (job, instance, model) somstream_monitored == 1
          or max without (alert) (alert:somstream_held{alert="SomstreamNovelSamples"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Over 20% of the latest samples of {{ $labels.model }} are novel; 1% is normal."
          runbook: docs/runbook.md#somstreamnovelsamples

      - alert: SomstreamModelDrifting
        expr: |
          somstream_drifting == 1 unless on (job, instance, model) somstream_monitored == 1
          or max without (alert) (alert:somstream_held{alert="SomstreamModelDrifting"})
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "The stream of {{ $labels.model }} keeps moving away from its latest version."
          runbook: docs/runbook.md#somstreammodeldrifting

      - alert: SomstreamSensorDead
        expr: |
          somstream_feature_missing_ratio >= 0.99
          or max without (alert) (alert:somstream_held{alert="SomstreamSensorDead"})
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.feature }} is missing from the samples of {{ $labels.model }}."
          runbook: docs/runbook.md#somstreamsensordead

      # The fewest that were ever stuck for half an hour on end. So a column that is always constant stays
      # quiet, and so does a set point that changes now and then.
      - record: model:somstream_stuck_features:usual
        expr: |
          Inf + model:somstream_replaced
          or last_over_time(model:somstream_stuck_features:usual[7d])
            <= max_over_time(somstream_stuck_features[30m])
          or max_over_time(somstream_stuck_features[30m])
      - alert: SomstreamSensorStuck
        expr: |
          somstream_stuck_features > model:somstream_stuck_features:usual
            unless on (job, instance, model) somstream_monitored == 1
          or max without (alert) (alert:somstream_held{alert="SomstreamSensorStuck"})
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "A feature of {{ $labels.model }} that used to vary is stuck at one value."
          runbook: docs/runbook.md#somstreamsensorstuck

      # The mean of the last day, in which an accuracy over 5 points below it counts as the mean itself.
      - record: model:somstream_accuracy:usual
        expr: |
          (avg_over_time(model:somstream_accuracy:counted[1d]) or last_over_time(model:somstream_accuracy:usual[7d]))
          and somstream_accuracy_ratio
          unless last_over_time(model:somstream_replaced[1d])
      # With one class, every answer is right.
      - record: model:somstream_accuracy:counted
        expr: |
          (model:somstream_accuracy:usual > somstream_accuracy_ratio + 0.05 or somstream_accuracy_ratio)
          unless somstream_classes < 2
      - alert: SomstreamAccuracyFell
        expr: |
          somstream_accuracy_ratio < model:somstream_accuracy:usual - 0.1
          or max without (alert) (alert:somstream_held{alert="SomstreamAccuracyFell"})
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The accuracy of {{ $labels.model }} is over 10 points below its usual level."
          runbook: docs/runbook.md#somstreamaccuracyfell
