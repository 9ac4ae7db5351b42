apiVersion: 1
providers:
  - name: somstream
    options:
      path: /etc/grafana/dashboards
