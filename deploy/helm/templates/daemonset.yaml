apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "omnistat-lite.metadata" . | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "omnistat-lite.labels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "omnistat-lite.labels" . | nindent 8 }}
      {{- with include "omnistat-lite.ownToken" . }}
      annotations:
        checksum/token: {{ sha256sum . | quote }} # a pod reads the token once, so a new one restarts it
      {{- end }}
    spec:
      hostNetwork: true # or the name and the network traffic would be the pod's, not the node's
      hostPID: true # for the GPUs' processes
      serviceAccountName: {{ include "omnistat-lite.name" . }}
      automountServiceAccountToken: false
      {{- with .Values.nodeSelector }}
      nodeSelector:
        {{- range $name, $value := . }}
        {{ quote $name }}: {{ include "omnistat-lite.text" $value | quote }}
        {{- end }}
      {{- end }}
      {{- range .Values.tolerations }}
      {{- if hasKey . "value" }}{{ $_ := set . "value" (include "omnistat-lite.text" .value) }}{{ end }}
      {{- end }}
      tolerations: {{ toJson .Values.tolerations }}
      {{- with .Values.runtimeClassName }}
      runtimeClassName: {{ quote . }}
      {{- end }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- if not (kindIs "string" .) }}{{ fail "image.pullSecrets must be the name of one secret" }}{{ end }}
        - name: {{ quote . }}
      {{- end }}
      containers:
        - name: collector
          {{- $repository := required "Set image.repository: no image is published, so build deploy/Dockerfile and push it" .Values.image.repository }}
          image: "{{ $repository }}:{{ .Values.image.tag | default .Chart.AppVersion | include "omnistat-lite.text" }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [--port, {{ include "omnistat-lite.port" . | quote }}{{ if not (include "omnistat-lite.tokenSecret" .) }}, --no-token{{ end }}]
          env:
            # NVIDIA's runtime then brings NVML, and no GPU is taken from the workloads.
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: utility}
            {{- with include "omnistat-lite.tokenSecret" . }}
            - name: OMNISTAT_TOKEN
              valueFrom:
                secretKeyRef: {name: {{ quote . }}, key: token}
            {{- end }}
          ports:
            - {name: metrics, containerPort: {{ include "omnistat-lite.port" . }}}
          readinessProbe:
            httpGet: {path: /health, port: metrics}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /health, port: metrics}
            initialDelaySeconds: 30
            timeoutSeconds: 5
          resources:
            requests: {cpu: 10m, memory: 128Mi}
          securityContext:
            privileged: true # opens the GPUs without claiming them
            runAsUser: 0
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- if .Values.configMap }}
            - {name: config, mountPath: /etc/metrics, readOnly: true}
            {{- end }}
            {{- if .Values.rocmPath }}
            - {name: rocm, mountPath: /opt/rocm, readOnly: true}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        {{- with .Values.configMap }}
        - name: config
          configMap: {name: {{ quote . }}}
        {{- end }}
        {{- with .Values.rocmPath }}
        - name: rocm
          hostPath: {path: {{ quote . }}, type: Directory}
        {{- end }}
