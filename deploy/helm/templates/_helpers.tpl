{{- define "omnistat-lite.name" -}}
{{ printf "%s-collector" .Release.Name }}
{{- end }}

{{- define "omnistat-lite.labels" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "omnistat-lite.metadata" -}}
name: {{ include "omnistat-lite.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "omnistat-lite.labels" . | nindent 2 }}
{{- end }}

{{- define "omnistat-lite.port" -}}
{{- if not (has .Values.service.type (list "ClusterIP" "NodePort")) }}
{{- fail "service.type must be ClusterIP or NodePort" }}
{{- end }}
{{- (get .Values.service .Values.service.type).port }}
{{- end }}
