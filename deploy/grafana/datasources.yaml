apiVersion: 1
datasources:
  - name: Prometheus
    type: prometheus
    access: proxy
    url: http://127.0.0.1:9090
    isDefault: true
    jsonData: {timeInterval: 15s}
  - name: omnistat-lite serve --port 9091
    type: prometheus
    access: proxy
    url: http://127.0.0.1:9091
    jsonData: {timeInterval: 1s}
