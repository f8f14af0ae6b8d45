apiVersion: v1
kind: Service
metadata:
  {{- include "omnistat-lite.metadata" . | nindent 2 }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "omnistat-lite.labels" . | nindent 4 }}
  ports:
    - name: metrics
      port: {{ include "omnistat-lite.port" . }}
      targetPort: metrics
  {{- if eq .Values.service.type "NodePort" }}
      nodePort: {{ .Values.service.NodePort.nodePort }}
  externalTrafficPolicy: Local # a node answers with its own figures, never another's
  {{- end }}
