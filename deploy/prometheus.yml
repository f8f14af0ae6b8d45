global:
  scrape_interval: 15s # also timeInterval in grafana/datasources.yaml

scrape_configs:
  - job_name: omnistat-lite
    honor_labels: true # keeps the node's name in `instance`
    static_configs:
      - targets: ["127.0.0.1:5000"]
