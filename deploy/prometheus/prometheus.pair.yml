# For a pair of daemons on PostgreSQL, here by the names that kubernetes/pair.yaml gives them.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  # The alerts expect this job name. Other pairs and single daemons go in the same job.
  - job_name: somstream
    static_configs:
      # The two targets must differ in no label but instance.
      - targets: ["somstream-pair-0.somstream-pair:9766", "somstream-pair-1.somstream-pair:9766"]
        labels: {pair: somstream-pair}
    # A model's instance is its pair, so that its series and alerts go on through a takeover.
    metric_relabel_configs:
      - source_labels: [pair, model]
        regex: (.+);.+
        target_label: instance
