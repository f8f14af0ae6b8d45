# GRAFANA_PASSWORD=... docker compose -f compose.yaml -f compose.amd.yaml up --build
# In a network of its own the collector would count the container's traffic as the node's.
# So all three share the host's, and each listens on loopback only, where the collector needs no token.
name: omnistat-lite

services:
  collector:
    build: {context: .., dockerfile: deploy/Dockerfile}
    command: [--listen, 127.0.0.1, --port, "5000"]
    network_mode: host
    uts: host # the node's name
    pid: host # the GPUs' processes,
    cgroup: host # and the containers that they run in
    volumes: ["/run/omnistat-lite:/run/omnistat-lite:ro"] # the job files of the SLURM prolog
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --web.listen-address=127.0.0.1:9090
    network_mode: host
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - prometheus:/prometheus
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.1.0
    user: "${GRAFANA_UID:-472}:0" # `omnistat-lite serve` answers only the user who started it
    environment:
      GF_SERVER_HTTP_ADDR: 127.0.0.1
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?choose a password for the user admin}
    network_mode: host
    volumes:
      - ./grafana/datasources.yaml:/etc/grafana/provisioning/datasources/omnistat-lite.yaml:ro
      - ./grafana/provider.yaml:/etc/grafana/provisioning/dashboards/omnistat-lite.yaml:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    restart: unless-stopped

volumes:
  prometheus:
  grafana:
