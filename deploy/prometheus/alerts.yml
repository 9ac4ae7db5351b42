# Each alert has a section in docs/runbook.md, and a case in alerts.test.yml.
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
        expr: somstream_ready == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "somstream {{ $labels.instance }} is running but serves no requests."
          runbook: docs/runbook.md#somstreamnotready

      - alert: SomstreamRestarting
        expr: changes(process_start_time_seconds{job="somstream"}[30m]) > 2
        labels: {severity: warning}
        annotations:
          summary: "somstream {{ $labels.instance }} has restarted {{ $value }} times in 30 minutes."
          runbook: docs/runbook.md#somstreamrestarting

      - alert: SomstreamStorageFailing
        expr: >-
          increase(somstream_commits_total{status="failed"}[10m]) > 0
          or increase(somstream_snapshots_total{status="failed"}[10m]) > 0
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

      - alert: SomstreamRequestsFailing
        expr: >-
          sum without (status) (rate(somstream_requests_total{status!~"ok|busy"}[5m]))
          / sum without (status) (rate(somstream_requests_total[5m])) > 0.05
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

  - name: somstream-models
    rules:
      - record: model:somstream_samples:rate5m
        expr: rate(somstream_samples_learned_total[5m]) + rate(somstream_samples_answered_total[5m])

      - alert: SomstreamModelDamaged
        expr: somstream_model_damaged == 1
        labels: {severity: critical}
        annotations:
          summary: "The stored data of {{ $labels.model }} failed its checksum."
          runbook: docs/runbook.md#somstreammodeldamaged

      # Only for a model that is busy most of the time, so that one fed in batches stays quiet.
      - alert: SomstreamModelSilent
        expr: >-
          model:somstream_samples:rate5m == 0
          and quantile_over_time(0.5, model:somstream_samples:rate5m[1d]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} has stopped getting samples."
          runbook: docs/runbook.md#somstreammodelsilent

      - alert: SomstreamNovelSamples
        expr: somstream_novel_ratio > 0.2
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the latest samples of {{ $labels.model }} are novel; 1% is normal."
          runbook: docs/runbook.md#somstreamnovelsamples

      - alert: SomstreamModelDrifting
        expr: somstream_drifting == 1
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "The stream of {{ $labels.model }} keeps moving away from its latest version."
          runbook: docs/runbook.md#somstreammodeldrifting

      - alert: SomstreamSensorDead
        expr: somstream_feature_missing_ratio >= 0.99
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.feature }} is missing from the samples of {{ $labels.model }}."
          runbook: docs/runbook.md#somstreamsensordead

      # Against the last day, so that a column which is always constant stays quiet.
      - alert: SomstreamSensorStuck
        expr: somstream_stuck_features > min_over_time(somstream_stuck_features[1d])
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "A feature of {{ $labels.model }} that used to vary is stuck at one value."
          runbook: docs/runbook.md#somstreamsensorstuck

      - alert: SomstreamAccuracyFell
        expr: somstream_accuracy_ratio < avg_over_time(somstream_accuracy_ratio[1d]) - 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The accuracy of {{ $labels.model }} has fallen to {{ $value | humanizePercentage }}."
          runbook: docs/runbook.md#somstreamaccuracyfell
