{{- with include "omnistat-lite.ownToken" . }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "omnistat-lite.metadata" $ | nindent 2 }}
data:
  token: {{ quote . }}
{{- end }}
