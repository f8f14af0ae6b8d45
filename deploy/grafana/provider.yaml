apiVersion: 1
providers:
  - name: omnistat-lite
    type: file
    options: {path: /etc/grafana/dashboards}
