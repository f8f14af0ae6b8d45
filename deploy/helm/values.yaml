platform: k8s # or openshift, which lets the pods use the privileged security context constraint
nodeSelector: {}
tolerations: []

image:
  repository: "" # required: no image is published, so build deploy/Dockerfile and push it
  tag: "" # default: the chart's appVersion
  pullPolicy: IfNotPresent
  pullSecrets: "" # the name of one secret

service:
  type: ClusterIP # or NodePort. The collector takes the same `port` on every node
  ClusterIP:
    port: 5000
  NodePort:
    port: 5000
    nodePort: 32500

configMap: "" # one with the key config.json, as for AMD's Device Metrics Exporter

# Every scrape must send a token. The chart makes one, in the secret RELEASE-collector, and upgrades keep it.
tokenSecret: "" # a secret of your own to use instead, with the key `token`
noToken: false # true makes none, so anyone who can reach a node may read its jobs' and users' names

rocmPath: "" # AMD: the nodes' ROCm, such as /opt/rocm. Without it the GPUs are read from sysfs
runtimeClassName: "" # NVIDIA: nvidia, unless that is the nodes' default runtime

serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
