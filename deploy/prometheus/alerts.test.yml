# promtool test rules alerts.test.yml
# In each case the instance or pair "bad" must raise the alert, but not too soon, and "good" must not.
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: SomstreamDown
    interval: 1m
    input_series:
      - {series: 'up{job="somstream",instance="bad"}', values: 1x9 0x10}
      - {series: 'up{job="somstream",instance="good"}', values: 1x9 0 1x9}
    alert_rule_test:
      - {alertname: SomstreamDown, eval_time: 5m, exp_alerts: []}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SomstreamDown",alertstate="firing"})
        eval_time: 15m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]

  - name: SomstreamNotReady
    interval: 1m
    input_series:
      - {series: 'somstream_ready{instance="bad"}', values: 0x20}
      - {series: 'somstream_ready{instance="good"}', values: 0x8 1x11}
    alert_rule_test:
      - {alertname: SomstreamNotReady, eval_time: 5m, exp_alerts: []}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SomstreamNotReady",alertstate="firing"})
        eval_time: 15m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]

  - name: SomstreamNotReady
    interval: 1m
    input_series:
      - {series: 'somstream_ready{instance="bad"}', values: 0 1 0 1 0 1 0 1 0 1 0 1 0 1 0 1 0 1 0 1}
      - {series: 'somstream_ready{instance="good"}', values: 1x5 0 1x14}
    alert_rule_test:
      - {alertname: SomstreamNotReady, eval_time: 5m, exp_alerts: []}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SomstreamNotReady",alertstate="firing"})
        eval_time: 15m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]

  - name: SomstreamNotReady
    interval: 1m
    input_series:
      - {series: 'somstream_ready{instance="bad"}', values: 0x20}
      - {series: 'somstream_standby{instance="bad"}', values: 1 0x19}
      - {series: 'somstream_ready{instance="good"}', values: 0x20}
      - {series: 'somstream_standby{instance="good"}', values: 1x20}
    alert_rule_test:
      - {alertname: SomstreamNotReady, eval_time: 5m, exp_alerts: []}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SomstreamNotReady",alertstate="firing"})
        eval_time: 15m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]

  - name: SomstreamNoActiveDaemon
    interval: 1m
    input_series:
      - {series: 'up{job="somstream",pair="bad",instance="bad-0"}', values: 1x9 0x10}
      - {series: 'up{job="somstream",pair="bad",instance="bad-1"}', values: 1x20}
      - {series: 'somstream_ready{job="somstream",pair="bad",instance="bad-0"}', values: 1x9 stale}
      - {series: 'somstream_ready{job="somstream",pair="bad",instance="bad-1"}', values: 0x20}
      - {series: 'up{job="somstream",pair="good",instance="good-0"}', values: 1x9 0x10}
      - {series: 'up{job="somstream",pair="good",instance="good-1"}', values: 1x20}
      - {series: 'somstream_ready{job="somstream",pair="good",instance="good-0"}', values: 1x9 stale}
      - {series: 'somstream_ready{job="somstream",pair="good",instance="good-1"}', values: 0x10 1x9}
      - {series: 'up{job="somstream",instance="alone"}', values: 0x20}
    alert_rule_test:
      - {alertname: SomstreamNoActiveDaemon, eval_time: 10m, exp_alerts: []}
    promql_expr_test:
      - expr: count by (pair) (ALERTS{alertname="SomstreamNoActiveDaemon",alertstate="firing"})
        eval_time: 11m
        exp_samples: [{labels: '{pair="bad"}', value: 1}]

  - name: SomstreamNoActiveDaemon
    interval: 1m
    input_series:
      - {series: 'up{job="somstream",pair="bad",instance="bad-0"}', values: 1x4 0x15}
      - {series: 'up{job="somstream",pair="bad",instance="bad-1"}', values: 1x9 0x10}
      - {series: 'somstream_ready{job="somstream",pair="bad",instance="bad-1"}', values: 1x9 stale}
    alert_rule_test:
      - {alertname: SomstreamNoActiveDaemon, eval_time: 10m, exp_alerts: []}
    promql_expr_test:
      - expr: count by (pair) (ALERTS{alertname="SomstreamNoActiveDaemon",alertstate="firing"})
        eval_time: 15m
        exp_samples: [{labels: '{pair="bad"}', value: 1}]

  - name: SomstreamNoStandby
    interval: 1m
    input_series:
      - {series: 'somstream_ready{job="somstream",pair="bad",instance="bad-0"}', values: 1x30}
      - {series: 'somstream_standby{job="somstream",pair="bad",instance="bad-0"}', values: 0x30}
      - {series: 'somstream_standby{job="somstream",pair="bad",instance="bad-1"}', values: 1x4 stale}
      - {series: 'somstream_ready{job="somstream",pair="good",instance="good-0"}', values: 1x30}
      - {series: 'somstream_standby{job="somstream",pair="good",instance="good-0"}', values: 0x30}
      - {series: 'somstream_standby{job="somstream",pair="good",instance="good-1"}', values: 1x9 0x9 1x10}
      - {series: 'somstream_ready{job="somstream",pair="none active",instance="none active-0"}', values: 0x30}
      - {series: 'somstream_ready{job="somstream",instance="alone"}', values: 1x30}
    alert_rule_test:
      - {alertname: SomstreamNoStandby, eval_time: 19m, exp_alerts: []}
    promql_expr_test:
      - expr: count by (pair) (ALERTS{alertname="SomstreamNoStandby",alertstate="firing"})
        eval_time: 25m
        exp_samples: [{labels: '{pair="bad"}', value: 1}]

  - name: SomstreamCommitsLost
    interval: 1m
    input_series:
      - {series: 'somstream_lost_commits{instance="bad"}', values: 0x9 3 0x10}
      - {series: 'somstream_lost_commits{instance="good"}', values: 0x20}
    alert_rule_test:
      - {alertname: SomstreamCommitsLost, eval_time: 9m, exp_alerts: []}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SomstreamCommitsLost",alertstate="firing"})
        eval_time: 15m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]

  - name: SomstreamHung
    interval: 1m
    input_series:
      - {series: 'somstream_healthy{instance="bad"}', values: 1x9 0x10}
      - {series: 'somstream_healthy{instance="good"}', values: 1x20}
    alert_rule_test:
      - {alertname: SomstreamHung, eval_time: 5m, exp_alerts: []}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SomstreamHung",alertstate="firing"})
        eval_time: 15m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]

  - name: SomstreamRestarting
    interval: 1m
    input_series:
      - {series: 'process_start_time_seconds{job="somstream",instance="bad"}', values: 1x3 2x3 3x3 4x8}
      - {series: 'process_start_time_seconds{job="somstream",instance="good"}', values: 1x3 2x16}
    alert_rule_test:
      - {alertname: SomstreamRestarting, eval_time: 5m, exp_alerts: []}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SomstreamRestarting",alertstate="firing"})
        eval_time: 15m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]

  - name: SomstreamStorageFailing
    interval: 1m
    input_series:
      - {series: 'somstream_commits_total{status="failed",instance="bad"}', values: 0x9 1x10}
      - {series: 'somstream_commits_total{status="failed",instance="good"}', values: 3x20}
    alert_rule_test:
      - {alertname: SomstreamStorageFailing, eval_time: 5m, exp_alerts: []}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SomstreamStorageFailing",alertstate="firing"})
        eval_time: 15m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]

  - name: SomstreamStorageFailing
    interval: 1m
    input_series:
      - {series: 'somstream_snapshots_total{status="failed",instance="bad"}', values: 0x9 1x10}
      - {series: 'somstream_snapshots_total{status="failed",instance="good"}', values: 0x20}
    alert_rule_test:
      - {alertname: SomstreamStorageFailing, eval_time: 5m, exp_alerts: []}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SomstreamStorageFailing",alertstate="firing"})
        eval_time: 15m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]

  - name: SomstreamDiskFilling
    interval: 1m
    input_series:
      - {series: 'somstream_disk_free_bytes{instance="bad"}', values: 40x20}
      - {series: 'somstream_disk_free_bytes{instance="good"}', values: 60x20}
      - {series: 'somstream_disk_size_bytes{instance="bad"}', values: 1000x20}
      - {series: 'somstream_disk_size_bytes{instance="good"}', values: 1000x20}
    alert_rule_test:
      - {alertname: SomstreamDiskFilling, eval_time: 5m, exp_alerts: []}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SomstreamDiskFilling",alertstate="firing"})
        eval_time: 15m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]

  - name: SomstreamDiskFilling
    interval: 1m
    input_series:
      - {series: 'somstream_disk_free_bytes{instance="bad"}', values: 400x20}
      - {series: 'somstream_disk_free_bytes{instance="good"}', values: 400x20}
      - {series: 'somstream_state_bytes{instance="bad"}', values: 300x20}
      - {series: 'somstream_state_bytes{instance="good"}', values: 100x20}
    alert_rule_test:
      - {alertname: SomstreamDiskFilling, eval_time: 5m, exp_alerts: []}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SomstreamDiskFilling",alertstate="firing"})
        eval_time: 15m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]

  - name: SomstreamOverloaded
    interval: 1m
    input_series:
      - {series: 'somstream_requests_total{op="learn",status="busy",instance="bad"}', values: 0+5x20}
      - {series: 'somstream_requests_total{op="learn",status="busy",instance="good"}', values: 0x5 50x14}
    alert_rule_test:
      - {alertname: SomstreamOverloaded, eval_time: 5m, exp_alerts: []}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SomstreamOverloaded",alertstate="firing"})
        eval_time: 15m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]

  - name: SomstreamOverloaded
    interval: 1m
    input_series:
      - {series: 'somstream_queued_bytes{instance="bad"}', values: 90x20}
      - {series: 'somstream_queued_bytes{instance="good"}', values: 50x20}
      - {series: 'somstream_queue_limit_bytes{instance="bad"}', values: 100x20}
      - {series: 'somstream_queue_limit_bytes{instance="good"}', values: 100x20}
    alert_rule_test:
      - {alertname: SomstreamOverloaded, eval_time: 5m, exp_alerts: []}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SomstreamOverloaded",alertstate="firing"})
        eval_time: 15m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]

  - name: SomstreamModelMemoryLow
    interval: 1m
    input_series:
      - {series: 'somstream_model_memory_reserved_bytes{instance="bad"}', values: 50x5 95x15}
      - {series: 'somstream_model_memory_reserved_bytes{instance="good"}', values: 80x20}
      - {series: 'somstream_model_memory_limit_bytes{instance="bad"}', values: 100x20}
      - {series: 'somstream_model_memory_limit_bytes{instance="good"}', values: 100x20}
    alert_rule_test:
      - {alertname: SomstreamModelMemoryLow, eval_time: 5m, exp_alerts: []}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SomstreamModelMemoryLow",alertstate="firing"})
        eval_time: 15m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]

  - name: SomstreamSlowAnswers
    interval: 1m
    input_series:
      - {series: 'somstream_request_duration_seconds_bucket{op="encode",le="0.5",instance="bad"}', values: 0+90x20}
      - {series: 'somstream_request_duration_seconds_bucket{op="encode",le="0.5",instance="good"}', values: 0+100x20}
      - {series: 'somstream_request_duration_seconds_bucket{op="encode",le="1.0",instance="bad"}', values: 0+100x20}
      - {series: 'somstream_request_duration_seconds_bucket{op="encode",le="1.0",instance="good"}', values: 0+100x20}
      - {series: 'somstream_request_duration_seconds_bucket{op="encode",le="+Inf",instance="bad"}', values: 0+100x20}
      - {series: 'somstream_request_duration_seconds_bucket{op="encode",le="+Inf",instance="good"}', values: 0+100x20}
    alert_rule_test:
      - {alertname: SomstreamSlowAnswers, eval_time: 5m, exp_alerts: []}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SomstreamSlowAnswers",alertstate="firing"})
        eval_time: 15m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]

  - name: SomstreamRequestsFailing
    interval: 1m
    input_series:
      - {series: 'somstream_requests_total{op="learn",status="bad_request",instance="bad"}', values: 0+10x20}
      - {series: 'somstream_requests_total{op="learn",status="bad_request",instance="good"}', values: 0+1x20}
      - {series: 'somstream_requests_total{op="learn",status="ok",instance="bad"}', values: 0+90x20}
      - {series: 'somstream_requests_total{op="learn",status="ok",instance="good"}', values: 0+99x20}
      - {series: 'somstream_requests_total{op="learn",status="unavailable",instance="bad"}', values: 0+500x20}
      - {series: 'somstream_requests_total{op="learn",status="unavailable",instance="good"}', values: 0+500x20}
    alert_rule_test:
      - {alertname: SomstreamRequestsFailing, eval_time: 5m, exp_alerts: []}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SomstreamRequestsFailing",alertstate="firing"})
        eval_time: 15m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]

  - name: SomstreamIngestLosingSamples
    interval: 1m
    input_series:
      - {series: 'somstream_ingest_errors_total{instance="bad"}', values: 0+1x20}
      - {series: 'somstream_ingest_errors_total{instance="good"}', values: 0x5 1x14}
    alert_rule_test:
      - {alertname: SomstreamIngestLosingSamples, eval_time: 5m, exp_alerts: []}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SomstreamIngestLosingSamples",alertstate="firing"})
        eval_time: 15m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]

  - name: SomstreamModelDamaged
    interval: 1m
    input_series:
      - {series: 'somstream_model_damaged{instance="bad"}', values: 0x9 1x10}
      - {series: 'somstream_model_damaged{instance="good"}', values: 0x20}
    alert_rule_test:
      - {alertname: SomstreamModelDamaged, eval_time: 5m, exp_alerts: []}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SomstreamModelDamaged",alertstate="firing"})
        eval_time: 15m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]

  - name: SomstreamModelOutOfService
    interval: 1m
    input_series:
      - {series: 'somstream_model_out_of_service{instance="bad"}', values: 0x9 1x10}
      - {series: 'somstream_model_out_of_service{instance="good"}', values: 0x13 1 1 0x5}
    alert_rule_test:
      - {alertname: SomstreamModelOutOfService, eval_time: 5m, exp_alerts: []}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SomstreamModelOutOfService",alertstate="firing"})
        eval_time: 15m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]

  - name: SomstreamModelSilent
    interval: 1m
    input_series:
      - {series: 'somstream_samples_learned_total{instance="bad"}', values: 0+10x60 600x30}
      - {series: 'somstream_samples_learned_total{instance="good"}', values: 0x50 600x40}
      - {series: 'somstream_samples_answered_total{instance="bad"}', values: 0x91}
      - {series: 'somstream_samples_answered_total{instance="good"}', values: 0x91}
    alert_rule_test:
      - {alertname: SomstreamModelSilent, eval_time: 70m, exp_alerts: []}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SomstreamModelSilent",alertstate="firing"})
        eval_time: 90m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]

  - name: SomstreamIncident
    interval: 1m
    input_series:
      - {series: 'somstream_incident_score{model="m",incident="1",feature="flow",sign="level",instance="bad"}', values: _x8 4x3 stale}
      - {series: 'somstream_incident_score{model="m",incident="1",feature="heat",sign="noise",instance="bad"}', values: _x12 4x7}
      - {series: 'somstream_incident_score{model="m",incident="1",feature="flow",sign="level",instance="good"}', values: _x8 4x3 stale}
    alert_rule_test:
      - {alertname: SomstreamIncident, eval_time: 7m, exp_alerts: []}
    promql_expr_test:
      - expr: count by (instance, feature) (ALERTS{alertname="SomstreamIncident",alertstate="firing"})
        eval_time: 15m
        exp_samples: [{labels: '{instance="bad",feature="flow"}', value: 1}]

  - name: SomstreamBriefIncident
    interval: 1m
    input_series:
      - {series: 'somstream_incidents_total{model="m",instance="bad"}', values: 0x12 1x20}
      - {series: 'somstream_incident_ended{model="m",incident="1",how="passed",instance="bad"}', values: _x13 1x20}
      - {series: 'somstream_incidents_total{model="m",instance="good"}', values: 0x11 1x20}
      - {series: 'somstream_incident_score{model="m",incident="1",instance="good"}', values: _x12 4 stale}
      - {series: 'somstream_incident_ended{model="m",incident="1",how="passed",instance="good"}', values: _x13 1x20}
    alert_rule_test:
      - {alertname: SomstreamBriefIncident, eval_time: 20m, exp_alerts: []}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SomstreamBriefIncident",alertstate="firing"})
        eval_time: 15m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]

  - name: SomstreamChangeAbsorbed
    interval: 1m
    input_series:
      - {series: 'somstream_incidents_absorbed_total{model="m",instance="bad"}', values: 0x9 1x80}
      - {series: 'somstream_incident_ended{model="m",incident="1",how="absorbed",instance="bad"}', values: _x10 1x80}
      - {series: 'somstream_incidents_absorbed_total{model="m",instance="good"}', values: 1x90}
      - {series: 'somstream_incident_ended{model="m",incident="1",how="absorbed",instance="good"}', values: 1x90}
    alert_rule_test:
      - {alertname: SomstreamChangeAbsorbed, eval_time: 75m, exp_alerts: []}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SomstreamChangeAbsorbed",alertstate="firing"})
        eval_time: 15m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]

  - name: SomstreamNovelSamples
    interval: 1m
    input_series:
      - {series: 'somstream_novel_ratio{instance="bad"}', values: 0.01x8 0.6x11}
      - {series: 'somstream_novel_ratio{instance="good"}', values: 0.01x11 0.6x2 0.02x6}
      - {series: 'somstream_monitored{instance="bad"}', values: 0x20}
      - {series: 'somstream_novel_ratio{instance="monitored"}', values: 0.6x20}
      - {series: 'somstream_monitored{instance="monitored"}', values: 1x20}
    alert_rule_test:
      - {alertname: SomstreamNovelSamples, eval_time: 12m, exp_alerts: []}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SomstreamNovelSamples",alertstate="firing"})
        eval_time: 15m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]

  - name: SomstreamModelDrifting
    interval: 1m
    input_series:
      - {series: 'somstream_drifting{instance="bad"}', values: 1x45}
      - {series: 'somstream_drifting{instance="good"}', values: 1x20 0x25}
      - {series: 'somstream_drifting{instance="monitored"}', values: 1x45}
      - {series: 'somstream_monitored{instance="monitored"}', values: 1x45}
    alert_rule_test:
      - {alertname: SomstreamModelDrifting, eval_time: 25m, exp_alerts: []}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SomstreamModelDrifting",alertstate="firing"})
        eval_time: 40m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]

  - name: SomstreamSensorDead
    interval: 1m
    input_series:
      - {series: 'somstream_feature_missing_ratio{feature="flow",instance="bad"}', values: 1x20}
      - {series: 'somstream_feature_missing_ratio{feature="flow",instance="good"}', values: 0.3x20}
    alert_rule_test:
      - {alertname: SomstreamSensorDead, eval_time: 5m, exp_alerts: []}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SomstreamSensorDead",alertstate="firing"})
        eval_time: 15m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]

  - name: SomstreamSensorStuck
    interval: 1m
    input_series:
      - {series: 'somstream_stuck_features{instance="bad"}', values: 2x9 3x40}
      - {series: 'somstream_stuck_features{instance="good"}', values: 2x50}
      - {series: 'somstream_stuck_features{instance="monitored"}', values: 2x9 3x40}
      - {series: 'somstream_monitored{instance="monitored"}', values: 1x50}
    alert_rule_test:
      - {alertname: SomstreamSensorStuck, eval_time: 25m, exp_alerts: []}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SomstreamSensorStuck",alertstate="firing"})
        eval_time: 45m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]

  - name: SomstreamAccuracyFell
    interval: 1m
    input_series:
      - {series: 'somstream_accuracy_ratio{instance="bad"}', values: 0.95x59 0.6x30}
      - {series: 'somstream_accuracy_ratio{instance="good"}', values: 0.6x90}
    alert_rule_test:
      - {alertname: SomstreamAccuracyFell, eval_time: 65m, exp_alerts: []}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SomstreamAccuracyFell",alertstate="firing"})
        eval_time: 80m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]

  - name: A standby raises nothing, although it lost a commit to its successor and refuses requests
    interval: 1m
    input_series:
      - {series: 'up{job="somstream",pair="p",instance="a"}', values: 1x40}
      - {series: 'up{job="somstream",pair="p",instance="b"}', values: 1x40}
      - {series: 'somstream_ready{job="somstream",pair="p",instance="a"}', values: 1x4 0x35}
      - {series: 'somstream_ready{job="somstream",pair="p",instance="b"}', values: 0x4 1x35}
      - {series: 'somstream_standby{job="somstream",pair="p",instance="a"}', values: 0x4 1x35}
      - {series: 'somstream_standby{job="somstream",pair="p",instance="b"}', values: 1x4 0x35}
      - {series: 'somstream_commits_total{job="somstream",pair="p",instance="a",status="failed"}', values: 0x4 1x35}
      - {series: 'somstream_requests_total{job="somstream",pair="p",instance="a",op="learn",status="not_ready"}', values: 0x4 1+1x35}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[40m])', eval_time: 40m, exp_samples: []}

  # The model's series is hidden from minute 10 to 12, the last of them after the new daemon is ready.
  - name: An incident fires all through a takeover, and ends when it is over
    interval: 1m
    input_series:
      - {series: 'up{job="somstream",pair="p",instance="a"}', values: 1x9 0x20}
      - {series: 'up{job="somstream",pair="p",instance="b"}', values: 1x30}
      - {series: 'somstream_ready{job="somstream",pair="p",instance="a"}', values: 1x9 stale}
      - {series: 'somstream_ready{job="somstream",pair="p",instance="b"}', values: 0x11 1x18}
      - {series: 'somstream_incident_score{job="somstream",pair="p",instance="p",model="m",incident="1"}', values: 4x9 stale _ _ 4x6 stale}
    promql_expr_test:
      - expr: count_over_time(ALERTS{model="m"}[1h])
        eval_time: 30m
        exp_samples:
          - labels: '{alertname="SomstreamIncident",alertstate="firing",severity="critical",job="somstream",pair="p",instance="p",model="m",incident="1"}'
            value: 20

  - name: With no label for the pair, an incident moves to the new daemon, and the standby lets go of it
    interval: 1m
    input_series:
      - {series: 'up{job="somstream",instance="a"}', values: 1x20}
      - {series: 'somstream_ready{job="somstream",instance="a"}', values: 1x9 0x10}
      - {series: 'somstream_standby{job="somstream",instance="a"}', values: 0x9 1x10}
      - {series: 'somstream_incident_score{job="somstream",instance="a",model="m",incident="1"}', values: 4x9 stale}
      - {series: 'somstream_incident_score{job="somstream",instance="b",model="m",incident="1"}', values: _x10 4x10}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{model="m"})
        eval_time: 12m
        exp_samples: [{labels: '{instance="b"}', value: 1}]

  - name: SomstreamDown, when there is no target at all
    interval: 1m
    input_series:
      - {series: 'up{job="other"}', values: 1x10}
    alert_rule_test:
      - alertname: SomstreamDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: somstream, severity: critical}
            exp_annotations:
              summary: somstream  does not answer scrapes.
              runbook: docs/runbook.md#somstreamdown
