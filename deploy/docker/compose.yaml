# somstream, Prometheus and Grafana, with every port on this machine's loopback. See docs/deployment.md.
name: somstream

x-confined: &confined
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  somstream:
    <<: *confined
    image: somstream
    build:
      context: ../..
      dockerfile: deploy/docker/Dockerfile
    command:
      - serve
      - --bind=tcp://0.0.0.0:7766
      - --http=0.0.0.0:9766
      - --state=/var/lib/somstream/state
      - --keys=/etc/somstream/keys
      # A browser on the host comes in through Docker's bridge, which is not loopback. Remove this
      # line if you publish port 9766 to other machines.
      - --page-host=localhost
    ports: ["127.0.0.1:7766:7766", "127.0.0.1:9766:9766"]
    volumes: ["state:/var/lib/somstream", "keys:/etc/somstream/keys"]
    # The daemon keeps within this limit, or else within the machine's memory. Set it on a shared machine.
    # mem_limit: 4g
    read_only: true
    tmpfs: [/tmp]
    stop_grace_period: 2m

  prometheus:
    <<: *confined
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ../prometheus:/etc/prometheus:ro
      - prometheus:/prometheus

  grafana:
    <<: *confined
    image: grafana/grafana:12.1.0
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?choose a password for the Grafana user admin}
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/somstream.json
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ../grafana/datasource.yml:/etc/grafana/provisioning/datasources/somstream.yml:ro
      - ../grafana/provider.yml:/etc/grafana/provisioning/dashboards/somstream.yml:ro
      - ../grafana/dashboard.json:/etc/grafana/dashboards/somstream.json:ro
      - grafana:/var/lib/grafana

volumes:
  state:
  keys:
  prometheus:
  grafana:
